//! What a worker refuses. `python/tests/test_cluster.py` has what it answers.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::support::{command, failure_of, files_in, stdout_of};

const TOKEN: &str = "open sesame";
const TABLE: &str = "CREATE TABLE t AS SELECT value AS n FROM range(200000); COPY t TO 't.parquet'";
const LARGEST: &str = "SELECT max(n) AS n FROM t";

pub struct Worker {
    process: Child,
    pub address: String,
}

impl Worker {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let address = BufReader::new(process.stdout.take().unwrap()).lines().next();
        Self { address: address.expect("a worker prints its address").unwrap(), process }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

/// The command in `folder`, with the token.
pub fn member(folder: &Path) -> Command {
    let mut command = command();
    command.current_dir(folder).env("GEMMDB_CLUSTER_TOKEN", TOKEN);
    command
}

pub fn on_workers(addresses: &str, sql: &str) -> [String; 4] {
    let sql =
        format!("SET compute.workers = '{addresses}'; SET compute.distribute_above = '0'; {sql}");
    ["--format".into(), "csv".into(), "-c".into(), sql]
}

fn folder_with_table() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    stdout_of(member(folder.path()).args(["db", "-c", TABLE]));
    folder
}

#[test]
fn a_worker_starts_only_with_a_token_and_safe_from_the_network() {
    let refusal = |command: &mut Command| failure_of(command).1;
    let folder = tempfile::tempdir().unwrap();
    let worker = || {
        let mut command = member(folder.path());
        command.arg("worker");
        command
    };
    assert!(
        refusal(worker().env_remove("GEMMDB_CLUSTER_TOKEN"))
            .contains("GEMMDB_CLUSTER_TOKEN is not set")
    );
    assert!(
        refusal(worker().env("GEMMDB_CLUSTER_TOKEN", ""))
            .contains("GEMMDB_CLUSTER_TOKEN is not set")
    );
    assert!(refusal(worker().args(["--listen", "0.0.0.0:0"])).contains("--tls-cert and --tls-key"));
    assert!(refusal(worker().args(["--allow", "nowhere"])).contains("cannot allow nowhere"));
    assert!(
        refusal(worker().args(["--set", "compute.threads=many"]))
            .contains("compute.threads must be")
    );
    assert!(Worker::start(&mut worker()).address.starts_with("127.0.0.1:"));
}

#[test]
fn a_wrong_token_is_refused_and_no_token_is_shown() {
    let folder = folder_with_table();
    let worker = Worker::start(member(folder.path()).arg("worker"));
    let ask = |sql: &str| {
        let mut command = member(folder.path());
        command.arg("db").args(on_workers(&worker.address, sql));
        command
    };
    let (_, refusal) = failure_of(ask(LARGEST).env("GEMMDB_CLUSTER_TOKEN", "open barley"));
    assert_eq!(
        refusal,
        format!("error: worker {}: it has another GEMMDB_CLUSTER_TOKEN\n", worker.address)
    );
    let shown = format!(
        "EXPLAIN VERBOSE {LARGEST}; EXPLAIN ANALYZE {LARGEST}; SHOW ALL; SELECT * FROM system.workers"
    );
    let shown = stdout_of(&mut ask(&shown));
    assert!(
        shown.contains("GatherExec") && shown.contains("ready") && !shown.contains("sesame"),
        "{shown}"
    );
}

#[test]
fn a_worker_reads_only_what_it_is_allowed_and_writes_nothing_there() {
    let (folder, elsewhere) = (folder_with_table(), tempfile::tempdir().unwrap());
    let allowed =
        Worker::start(member(elsewhere.path()).args(["worker", "--allow"]).arg(folder.path()));
    let confined = Worker::start(member(elsewhere.path()).arg("worker"));
    let ask = |worker: &Worker, sql: &str| {
        let mut command = member(folder.path());
        command.args(["db", "--read-only"]).args(on_workers(&worker.address, sql));
        command
    };
    let mut queries = vec![LARGEST.to_owned(), "SELECT max(n) AS n FROM 't.parquet'".into()];
    #[cfg(unix)]
    {
        let link = elsewhere.path().join("link.parquet");
        std::os::unix::fs::symlink(folder.path().join("t.parquet"), &link).unwrap();
        queries.push(format!("SELECT max(n) AS n FROM '{}'", link.display()));
    }
    let before = files_in(folder.path());
    for sql in queries {
        assert_eq!(stdout_of(&mut ask(&allowed, &sql)), "n\n199999\n");
        let (_, refusal) = failure_of(&mut ask(&confined, &sql));
        let start = format!("error: worker {}: cannot read ", confined.address);
        assert!(refusal.starts_with(&start) && refusal.contains("add --allow"), "{refusal}");
    }
    assert!(before == files_in(folder.path()));
}

#[test]
fn tls_needs_a_certificate_that_the_coordinator_trusts() {
    let folder = folder_with_table();
    for name in ["own", "other"] {
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        fs::write(folder.path().join(format!("{name}.pem")), made.cert.pem()).unwrap();
        fs::write(folder.path().join(format!("{name}.key")), made.signing_key.serialize_pem())
            .unwrap();
    }
    let tls = ["worker", "--tls-cert", "own.pem", "--tls-key", "own.key"];
    let worker = Worker::start(member(folder.path()).args(tls));
    let ask = |address: &str, authority: &str| {
        let mut command = member(folder.path());
        command.env("GEMMDB_CLUSTER_CA", authority).arg("db").args(on_workers(address, LARGEST));
        command
    };
    let secure = worker.address.replace("127.0.0.1", "https://localhost");
    assert_eq!(stdout_of(&mut ask(&secure, "own.pem")), "n\n199999\n");
    assert!(failure_of(&mut ask(&secure, "other.pem")).1.contains("certificate"));
    assert!(failure_of(&mut ask(&worker.address, "own.pem")).1.contains("no worker answers"));
}
