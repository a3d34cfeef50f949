//! `s3://` against a real server on loopback, and `http://` against a small one of the test's own.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use crate::support::{failure_of, stdout_of};
use crate::workers::{Worker, member, on_workers};

const ROWS: &str = "SELECT value AS id, 'p' || value % 2 AS part, CAST([value, 1] AS FLOAT[2]) AS v FROM range(1000)";
/// `.ci/s3` starts its server with these.
const KEY: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "gemmdb"), ("AWS_SECRET_ACCESS_KEY", "only-for-tests")];

/// A folder of its own in the bucket `tests`.
struct Bucket {
    endpoint: String,
    local: TempDir,
    url: String,
}

impl Bucket {
    fn new() -> Option<Self> {
        let Ok(endpoint) = std::env::var("GEMMDB_TEST_S3") else {
            // Unlike `eprintln!`, this is shown for a test that passes.
            std::io::stderr()
                .write_all(b"skipping a test of S3: GEMMDB_TEST_S3 is not set\n")
                .unwrap();
            return None;
        };
        let local = tempfile::Builder::new().prefix("run").rand_bytes(12).tempdir().unwrap();
        let url = format!("s3://tests/{}", local.path().file_name().unwrap().display());
        Some(Self { endpoint, local, url })
    }

    fn command(&self) -> Command {
        let mut command = without_aws(&self.local);
        command.envs(KEY).env("AWS_ENDPOINT_URL", &self.endpoint);
        command
    }

    /// `@` stands for the folder.
    fn sql(&self, sql: &str) -> Command {
        let mut command = self.command();
        command.args(["--format", "csv", "-c", &sql.replace('@', &self.url)]);
        command
    }

    fn cell(&self, sql: &str) -> String {
        stdout_of(&mut self.sql(sql)).lines().last().unwrap_or_default().into()
    }
}

fn without_aws(folder: &TempDir) -> Command {
    let mut command = member(folder.path());
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
        command.env_remove(name);
    }
    command
}

#[test]
fn each_format_survives_a_round_trip() {
    let Some(bucket) = Bucket::new() else { return };
    for name in [
        "t.parquet",
        "t.arrow",
        "t.csv",
        "t.tsv.gz",
        "t.jsonl",
        "a #1 100%.parquet",
        "a #1 100%.csv",
    ] {
        let sql = format!("COPY ({ROWS}) TO '@/{name}'; SELECT sum(id), sum(v[1]) FROM '@/{name}'");
        assert_eq!(bucket.cell(&sql), "499500,499500.0", "{name}");
    }
    let load = "CREATE TABLE t (id INT, part TEXT, v FLOAT[2]); COPY t FROM '@/t.csv'; SELECT count(v) FROM t";
    assert_eq!(bucket.cell(load), "1000");
    let edges =
        "COPY (SELECT 1 AS src, 2 AS dst) TO '@/e.csv'; SELECT * FROM read_edgelist('@/e.csv')";
    assert_eq!(bucket.cell(edges), "1,2");
    let external =
        "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '@/t.parquet'; SELECT count(*) FROM t";
    assert_eq!(bucket.cell(external), "1000");
    for missing in ["@/none.parquet", "@/none.csv"] {
        let (_, refusal) = failure_of(&mut bucket.sql(&format!("SELECT * FROM '{missing}'")));
        assert!(refusal.contains("/none.") && refusal.len() < 300, "{refusal}");
    }
}

#[test]
fn patterns_and_folders_mean_what_they_do_on_a_disk() {
    let Some(bucket) = Bucket::new() else { return };
    let copy = |name: &str| format!("COPY ({ROWS}) TO '@/{name}';");
    bucket.cell(
        &["f/a1.parquet", "f/a2.parquet", "f/b.parquet", "f/sub/a3.parquet", "f1/a.csv"]
            .map(copy)
            .concat(),
    );
    let counts = [
        ("f/a*.parquet", "2000"),
        ("f/a?.parquet", "2000"),
        ("f/**/a*.parquet", "3000"),
        ("f/", "4000"),
        ("f", "4000"),
        ("f1/*.csv", "1000"),
    ];
    for (pattern, count) in counts {
        assert_eq!(bucket.cell(&format!("SELECT count(*) FROM '@/{pattern}'")), count, "{pattern}");
    }
    let partitioned = format!("COPY ({ROWS}) TO '@/by/' STORED AS PARQUET PARTITIONED BY (part)");
    assert_eq!(
        bucket.cell(&format!("{partitioned}; SELECT min(id) FROM '@/by/' WHERE part = 'p1'")),
        "1"
    );
    assert!(failure_of(&mut bucket.sql(&partitioned)).1.contains("is not empty"));
}

#[test]
fn a_failed_copy_leaves_no_object_and_keeps_the_old_one() {
    let Some(bucket) = Bucket::new() else { return };
    let failing = "SELECT 1 / (300000 - value) AS n, value % 2 AS part FROM range(300001)";
    bucket.cell("COPY (SELECT 7 AS n) TO '@/old.csv'");
    for target in ["'@/old.csv'", "'@/new.csv'", "'@/parts/' STORED AS CSV PARTITIONED BY (part)"] {
        let (_, refusal) = failure_of(&mut bucket.sql(&format!("COPY ({failing}) TO {target}")));
        assert!(refusal.contains("by zero"), "{refusal}");
    }
    assert_eq!(bucket.cell("SELECT count(*), max(n) FROM '@/**/*.csv'"), "1,7");
}

#[test]
fn a_missing_object_is_called_so_in_any_format() {
    let Some(bucket) = Bucket::new() else { return };
    for format in ["parquet", "csv", "arrow"] {
        let (_, refusal) = failure_of(&mut bucket.sql(&format!("SELECT * FROM '@/none.{format}'")));
        assert!(refusal.contains("there is no such file"), "{refusal}");
    }
}

#[test]
fn a_wrong_secret_is_an_error_that_does_not_show_it() {
    let Some(bucket) = Bucket::new() else { return };
    bucket.cell(&format!("COPY ({ROWS}) TO '@/t.parquet'; COPY ({ROWS}) TO '@/t.csv'"));
    for sql in
        ["SELECT * FROM '@/t.parquet'", "SELECT * FROM '@/t.csv'", "COPY (SELECT 1) TO '@/u.csv'"]
    {
        let (_, refusal) = failure_of(bucket.sql(sql).env("AWS_SECRET_ACCESS_KEY", "hunter2"));
        assert!(refusal.contains("403") && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn workers_read_only_the_buckets_that_they_are_allowed() {
    let Some(bucket) = Bucket::new() else { return };
    bucket
        .cell(&format!("COPY ({ROWS}) TO '@/in/t.parquet'; COPY ({ROWS}) TO '@/inner/t.parquet'"));
    let allowed = format!("{}/in", bucket.url);
    let workers =
        [(); 2].map(|()| Worker::start(bucket.command().args(["worker", "--allow", &allowed])));
    let ask = |folder: &str| {
        let (mut command, both) =
            (bucket.command(), format!("{}, {}", workers[0].address, workers[1].address));
        command.args(on_workers(
            &both,
            &format!("SELECT sum(id) AS n FROM '{}/{folder}/t.parquet'", bucket.url),
        ));
        command
    };
    assert_eq!(stdout_of(&mut ask("in")), "n\n499500\n");
    assert!(failure_of(&mut ask("inner")).1.contains("add --allow"));
}

/// Serves the files of `folder` on loopback, with ranges. Gives its URL, and the bytes that it has sent.
fn serve(folder: &TempDir) -> (String, Arc<Mutex<usize>>) {
    let (listener, sent) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(0)));
    let (url, folder, total) = (
        format!("http://{}", listener.local_addr().unwrap()),
        folder.path().to_owned(),
        sent.clone(),
    );
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = Vec::from_iter(
                BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|it| !it.is_empty()),
            );
            let Some((method, rest)) = head.first().and_then(|it| it.split_once(" /")) else {
                continue;
            };
            let file = fs::read(folder.join(rest.split(' ').next().unwrap())).unwrap();
            let range =
                head.iter().find_map(|it| it.strip_prefix("range: bytes=")?.split_once('-'));
            let bounds = range.map(|(first, last)| {
                (first.parse().unwrap(), last.parse().unwrap_or(file.len() - 1))
            });
            let ((first, last), status) = bounds.map_or(((0, file.len() - 1), 200), |it| (it, 206));
            let body = if method == "HEAD" { &[][..] } else { &file[first..=last] };
            *total.lock().unwrap() += body.len();
            let head = format!(
                "HTTP/1.1 {status} OK\r\nConnection: close\r\nContent-Length: {}\r\nContent-Range: bytes {first}-{last}/{}\r\n\r\n",
                last + 1 - first,
                file.len()
            );
            // A reader that only wanted the header hangs up.
            let _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    (url, sent)
}

#[test]
fn a_web_server_is_read_by_ranges() {
    let folder = tempfile::tempdir().unwrap();
    let sql = |sql: &str| {
        let mut command = without_aws(&folder);
        command.args(["--format", "csv", "-c", sql]);
        command
    };
    let wide = "SELECT value % 10 AS digit, random_vector(64, value) AS v FROM range(30000)";
    stdout_of(&mut sql(&format!(
        "COPY ({wide}) TO 't.parquet'; COPY ({ROWS}) TO 't.csv'; COPY ({ROWS}) TO 't.arrow'"
    )));
    for name in ["small.npy", "small.mtx"] {
        fs::copy(format!("examples/data/{name}"), folder.path().join(name)).unwrap();
    }
    let (url, sent) = serve(&folder);
    assert_eq!(
        stdout_of(&mut sql(&format!("SELECT sum(digit) AS n FROM '{url}/t.parquet'"))),
        "n\n135000\n"
    );
    assert!(
        *sent.lock().unwrap() * 5
            < fs::metadata(folder.path().join("t.parquet")).unwrap().len() as usize
    );
    for read in ["read_npy('@small.npy')", "read_mtx('@small.mtx')", "'@t.csv'", "'@t.arrow'"] {
        let from = |place: &str| {
            stdout_of(&mut sql(&format!(
                "SELECT * FROM {} ORDER BY 1, 2",
                read.replace('@', place)
            )))
        };
        assert_eq!(from(&format!("{url}/")), from(""));
    }
    assert!(
        failure_of(&mut sql(&format!("COPY (SELECT 1) TO '{url}/u.csv'")))
            .1
            .contains("not to http://")
    );
    let (_, refusal) = failure_of(&mut sql(&format!(
        "SELECT * FROM '{}/t.csv'",
        url.replace("//", "//me:hunter2@")
    )));
    assert!(refusal.starts_with("error: a URL cannot have a user, a password"), "{refusal}");
}
