//! Read-only handles beside a writer, and opening a folder twice.

use gemmdb::{Database, Error, StorageError};

use crate::support::{command, failure_of, files_in, query, stdout_of, try_query};

#[test]
fn a_reader_keeps_its_snapshot_through_a_compaction_and_then_sees_the_latest_commit() {
    let folder = tempfile::tempdir().unwrap();
    let write = |sql| stdout_of(command().arg(folder.path()).args(["-c", sql]));
    write("CREATE TABLE t (id BIGINT PRIMARY KEY) AS SELECT * FROM range(200000)");
    let reader = Database::open_read_only(&folder).unwrap();
    query(&reader, "BEGIN; SELECT 1");
    write("DELETE FROM t WHERE id > 3; CHECKPOINT");
    assert_eq!(query(&reader, "SELECT max(id) FROM t"), ["199999"]);
    assert_eq!(query(&reader, "COMMIT; SELECT max(id) FROM t"), ["3"]);
}

#[test]
fn a_reader_changes_nothing_but_its_temporary_tables() {
    let folder = tempfile::tempdir().unwrap();
    let writer = Database::open(&folder).unwrap();
    query(&writer, "CREATE TABLE t AS SELECT 1 AS n");
    let (files, reader) = (files_in(folder.path()), Database::open_read_only(&folder).unwrap());
    for sql in ["DELETE FROM t", "CREATE TABLE u (n INT)", "CHECKPOINT", "CREATE SCHEMA s"] {
        assert!(
            matches!(try_query(&reader, sql, &[]), Err(Error::Storage(StorageError::ReadOnly))),
            "{sql}"
        );
    }
    query(
        &reader,
        "CREATE TEMP TABLE u AS SELECT value FROM range(300000), t; DELETE FROM u WHERE value > 9",
    );
    assert_eq!(query(&reader, "SELECT count(*) FROM u"), ["10"]);
    let printed = stdout_of(
        command().arg("--read-only").arg(folder.path()).args(["--format", "csv", "-c", "FROM t"]),
    );
    assert_eq!(printed, "n\n1\n");
    let absent = folder.path().join("absent");
    assert!(
        failure_of(command().arg("--read-only").arg(absent).args(["-c", "FROM t"]))
            .1
            .contains("cannot open")
    );
    assert!(files_in(folder.path()) == files);
}

#[test]
fn a_second_open_shares_the_folder_that_is_there_now() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    let first = Database::open(&path).unwrap();
    query(&Database::open(path.join("../db")).unwrap(), "CREATE TABLE t AS SELECT 1 AS n");
    assert_eq!(query(&first, "FROM t"), ["1"]);
    std::fs::remove_dir_all(&path).unwrap();
    let second = Database::open(&path).unwrap();
    assert_eq!(query(&second, "SHOW TABLES"), [""; 0]);
}
