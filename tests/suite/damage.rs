//! A damaged database gives an error that names the damage, or all of its rows.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gemmdb::{Database, Error, StorageError};

use crate::support::{
    command, failure_of, files_in, folder_of, query, refusal, stdout_of, try_query,
};

const ROWS: [&str; 3] = ["1 [1.0, 1.0]", "2 [2.0, 2.0]", "3 [3.0, 3.0]"];

/// The files of a database after each of three commits. The first two have left the log by the end.
fn history() -> Vec<BTreeMap<PathBuf, Vec<u8>>> {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open(&folder).unwrap();
    query(&database, "CREATE TABLE t (id INT, v FLOAT[2])");
    let commit = |id| {
        query(&database, &format!("INSERT INTO t VALUES ({id}, [{id}, {id}])"));
        query(&database, if id == 2 { "CHECKPOINT" } else { "" });
        files_in(folder.path())
    };
    (1..=3).map(commit).collect()
}

fn rows_of(folder: &Path) -> gemmdb::Result<Vec<String>> {
    try_query(&Database::open(folder)?, "SELECT * FROM t", &[])
}

fn is_segment(path: &Path) -> bool {
    path.starts_with("segments")
}

#[test]
fn no_damage_to_one_file_shows_an_earlier_state() {
    let files = history().remove(2);
    assert_eq!(rows_of(folder_of(&files).path()).unwrap(), ROWS);
    for (path, whole) in files.iter().filter(|(path, _)| !path.ends_with("reserve")) {
        let used = whole.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let mut versions =
            vec![None, Some(Vec::new()), Some(whole[..whole.len().saturating_sub(64)].to_vec())];
        for at in (0..used).step_by(used / 8 + 1) {
            versions.push(Some([&whole[..at], whole.get(at + 64..).unwrap_or_default()].concat()));
            versions.push(Some([&whole[..at], &[!whole[at]], &whole[at + 1..]].concat()));
        }
        for version in versions {
            let mut damaged = files.clone();
            damaged.remove(path);
            damaged.extend(version.map(|bytes| (path.clone(), bytes)));
            let folder = folder_of(&damaged);
            let check = gemmdb::check(&folder).map(|report| report.damage.join("\n"));
            match (rows_of(folder.path()), check) {
                (Ok(rows), _) => assert_eq!(rows, ROWS, "{path:?}"),
                (Err(failure), check) => {
                    let part = path.iter().next().unwrap().to_str().unwrap();
                    let failure = failure.to_string();
                    let check = check.unwrap_or_else(|cause| cause.to_string());
                    assert!(
                        failure.contains(part) && check.contains(part),
                        "{path:?}: {failure}; {check}"
                    );
                    assert!(
                        failure.contains("is damaged") || part == "HEAD",
                        "{path:?}: {failure}"
                    );
                }
            }
            let left = files_in(folder.path());
            assert!(
                damaged.keys().filter(|path| is_segment(path)).all(|path| left.contains_key(path))
            );
        }
    }
}

#[test]
fn a_log_that_lost_commits_is_refused_and_left_alone() {
    let history = history();
    let mut files = history[2].clone();
    files.extend(history[1].clone().into_iter().filter(|(path, _)| !path.ends_with("HEAD")));
    let folder = folder_of(&files);
    let message = rows_of(folder.path()).unwrap_err().to_string();
    assert!(files_in(folder.path()) == files);
    assert!(message.contains("log-") && message.ends_with(" were made"), "{message}");
}

#[test]
fn check_names_a_damaged_column_and_the_rest_stays_usable() {
    let mut files = history().remove(2);
    let printed = stdout_of(command().arg("check").arg(folder_of(&files).path()));
    assert!(printed.starts_with("ok: 1 table, 3 rows, "), "{printed}");

    let (path, bytes) = files.iter_mut().rfind(|(path, _)| is_segment(path)).unwrap();
    let name = path.to_str().unwrap().to_owned();
    *bytes.last_mut().unwrap() ^= 1;
    let folder = folder_of(&files);
    let output = command().arg("check").arg(folder.path()).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        message.contains("table 't', column \"v\", rows ") && message.contains(&name),
        "{message}"
    );

    let database = Database::open(&folder).unwrap();
    assert_eq!(query(&database, "SELECT sum(id) FROM t"), ["6"]);
    assert!(matches!(
        try_query(&database, "SELECT v FROM t", &[]),
        Err(Error::Storage(StorageError::Damaged { .. }))
    ));
    let elsewhere = tempfile::tempdir().unwrap();
    let backup = elsewhere.path().join("backup");
    assert!(database.backup(&backup).is_err() && !backup.exists());
    assert!(refusal(&database, "UPDATE t SET v = v + v").contains(&name));
    query(&database, "INSERT INTO t (id) SELECT * FROM range(9); ALTER TABLE t DROP COLUMN v");
    drop(database);
    assert_eq!(gemmdb::check(&folder).unwrap().damage, [""; 0]);
}

#[test]
fn what_is_not_ours_is_refused_and_left_alone() {
    let mut newer = history().remove(0);
    newer.insert("HEAD".into(), b"gemmdb format 3\nsomething new".to_vec());
    let only = |name: &str| BTreeMap::from([(PathBuf::from(name), b"text".to_vec())]);
    for (files, cause) in [
        (newer, "has format version 3, but this gemmdb reads up to version 2"),
        (only("notes.txt"), "is not a gemmdb database"),
        (only("HEAD"), "names no gemmdb format"),
        (only("HEAD.backup"), "a backup that did not finish"),
    ] {
        let folder = folder_of(&files);
        let (_, message) = failure_of(command().arg(folder.path()).args(["-c", "SELECT 1"]));
        assert!(message.contains(cause), "{message}");
        assert_eq!(files_in(folder.path()), files);
    }
    let folder = folder_of(&only("script.sql"));
    assert!(failure_of(command().arg(folder.path().join("script.sql"))).1.contains("it is a file"));
    assert!(
        failure_of(command().arg("check").arg(folder.path().join("absent")))
            .1
            .contains("cannot open")
    );
    assert_eq!(files_in(folder.path()), only("script.sql"));
}

#[test]
fn a_row_is_verified_without_the_rest_of_its_chunk() {
    let folder = tempfile::tempdir().unwrap();
    query(
        &Database::open(&folder).unwrap(),
        "CREATE TABLE t (id BIGINT PRIMARY KEY, n INT, v DOUBLE[4]) AS
        SELECT value, 0, CASE WHEN value <> 8 THEN [value, 0.5, 0.5, 0.5] END FROM range(50000)",
    );
    let mut files = files_in(folder.path());
    let row = [40_000.0f64, 0.5].map(f64::to_le_bytes).concat();
    for bytes in files.values_mut() {
        if let Some(at) = bytes.windows(row.len()).position(|it| it == row) {
            bytes[at] ^= 1;
        }
    }
    let folder = folder_of(&files);
    let database = Database::open(&folder).unwrap();
    query(&database, "UPDATE t SET n = 1 WHERE id = 7");
    assert_eq!(
        query(&database, "SELECT n, v[1] FROM t WHERE id IN (7, 8) ORDER BY id"),
        ["1 7.0", "0 NULL"]
    );
    for sql in [
        "SELECT v FROM t WHERE id = 40000",
        "UPDATE t SET n = 1 WHERE id = 40000",
        "SELECT max(v[1]) FROM t",
    ] {
        assert!(
            try_query(&database, sql, &[]).unwrap_err().to_string().contains("is damaged"),
            "{sql}"
        );
    }
}
