//! Kills a real process as it opens a database, commits and compacts, while this one reads.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use gemmdb::Database;
use proptest::prelude::Rng;

use crate::support::{command, query, seeded};

/// Both tables change in each commit, and printing the count acknowledges it.
const COMMIT: &str = "BEGIN;
    INSERT INTO log SELECT n + 1, [n, n] FROM counter; 
    INSERT INTO counter VALUES (0, 0) ON CONFLICT DO UPDATE SET n = n + 1;
    COMMIT; SELECT n FROM counter;";

#[test]
fn no_kill_loses_or_tears_a_commit() {
    let folder = tempfile::tempdir().unwrap();
    let (path, script) = (folder.path().join("db"), folder.path().join("script.sql"));
    std::fs::write(
        &script,
        format!("SELECT n FROM counter; {}", format!("{COMMIT}{COMMIT} CHECKPOINT;").repeat(10)),
    )
    .unwrap();
    let tables = "CREATE TABLE log (id BIGINT PRIMARY KEY, v FLOAT[2]);
        CREATE TABLE counter (id INT PRIMARY KEY, n BIGINT) AS VALUES (0, 0)";
    query(&Database::open(&path).unwrap(), tables);

    let mut random = seeded(1);
    let mut acknowledged = 0;
    let mut kills_before_a_query = 0;
    let reader = Database::open_read_only(&path).unwrap();
    for kill in 0..std::env::var("GEMMDB_KILLS").map_or(200, |count| count.parse().unwrap()) {
        // The lock file comes back at the start of an open.
        std::fs::remove_file(path.join("lock")).unwrap();
        let mut child = command();
        child.arg(&path).args(["--format", "jsonl", "-f"]).arg(&script).stdout(Stdio::piped());
        let mut child = child.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        while !path.join("lock").exists() {
            assert_eq!(child.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_micros(100));
        }
        let is_during_open = kill % 4 == 0;
        // The others come in the first commit, the second, and the checkpoint after those.
        let mut printed: Vec<_> = lines.by_ref().take(kill % 4).collect();
        let latest = if is_during_open { 8_000 } else { 60_000 };
        std::thread::sleep(Duration::from_micros(random.random_range(0..latest)));
        child.kill().unwrap();
        assert!(child.wait().unwrap().code().is_none_or(|code| code == 0));
        printed.extend(lines);

        let count = |line: &String| {
            line.trim_matches(|letter: char| !letter.is_ascii_digit()).parse::<u64>().unwrap()
        };
        if let Some(first) = printed.first() {
            assert!(
                (acknowledged..=acknowledged + 1).contains(&count(first)),
                "kill {kill}: {first}"
            );
        }
        acknowledged = printed.last().map_or(acknowledged, count);
        kills_before_a_query += usize::from(printed.is_empty());
        // After the other kills it is the next process that recovers, and it may be killed too.
        let sql = "SELECT (SELECT n FROM counter), count(*), count(DISTINCT id), coalesce(max(id), 0) FROM log WHERE v[1] + 1 = id";
        let found = query(&reader, sql).remove(0);
        let whole = |n: &u64| found == format!("{n} {n} {n} {n}");
        acknowledged = (acknowledged..=acknowledged + 1).find(whole).expect(&found);
        if kill % 3 == 1 {
            assert_eq!(query(&Database::open(&path).unwrap(), sql), [found]);
        }
    }
    assert!(acknowledged > 0 && kills_before_a_query > 0);
    assert_eq!(gemmdb::check(&path).unwrap().damage, [""; 0]);
}

#[test]
fn no_kill_parts_an_index_from_its_table() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut random) = (folder.path().join("db"), seeded(2));
    query(
        &Database::open(&path).unwrap(),
        "CREATE TABLE t (age INT, id BIGINT, body TEXT, v FLOAT[16]);
        CREATE INDEX ON t USING ivf (v) WITH (lists = 12); CREATE INDEX ON t USING text (body)",
    );
    for kill in 0..8 {
        let replace = |age: usize| {
            format!(
                "BEGIN; DELETE FROM t;
            INSERT INTO t SELECT {age}, id, repeat('filler ', 9) || 'age{age}', v FROM ({}); COMMIT;
            SELECT {age} AS age; CHECKPOINT;",
                crate::indexes::clustered(0..1100, age)
            )
        };
        let script = String::from_iter((10 * kill..10 * kill + 10).map(replace));
        let (mut child, started) = (command(), Instant::now());
        child
            .arg(&path)
            .args(["--device", "cpu", "--format", "jsonl", "-c", &script])
            .stdout(Stdio::piped());
        let mut child = child.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        lines.next().unwrap();
        std::thread::sleep(started.elapsed().mul_f64(random.random()));
        child.kill().unwrap();
        child.wait().unwrap();

        let (acknowledged, database) = (10 * kill + lines.count(), Database::open(&path).unwrap());
        let age: usize = query(&database, "SELECT DISTINCT age FROM t").concat().parse().unwrap();
        assert!((acknowledged..=acknowledged + 1).contains(&age), "kill {kill}");
        let found = format!("SELECT (SELECT count(*) FROM bm25((SELECT id, body FROM t), 'age{age}')), (SELECT sum(indexed_rows) FROM system.indexes),
            (SELECT id FROM t ORDER BY v <=> (SELECT v FROM t WHERE id = 5) FETCH APPROX FIRST ROW ONLY)");
        assert_eq!(query(&database, &found), ["1100 2200 5"]);
        drop(database);
        assert_eq!(gemmdb::check(&path).unwrap().damage, [""; 0]);
    }
}
