//! Several handles on one database.

use gemmdb::{Database, Error, StorageError};

use crate::support::{command, query, refusal, try_query};

fn two_handles() -> (Database, Database) {
    let database = Database::in_memory().unwrap();
    query(&database, "CREATE TABLE t (n BIGINT NOT NULL) AS VALUES (1)");
    (database.clone(), database)
}

#[test]
fn readers_keep_their_snapshots_while_one_writer_works() {
    let (writer, reader) = two_handles();
    query(&writer, "BEGIN; INSERT INTO t VALUES (2); CREATE VIEW v AS SELECT sum(n) FROM t");
    assert_eq!(query(&writer, "SELECT * FROM v"), ["3"]);
    assert_eq!(query(&reader, "BEGIN; SELECT * FROM t"), ["1"]);
    query(&writer, "COMMIT");
    assert!(refusal(&reader, "SELECT * FROM v").contains("not found"));
    let stale = try_query(&reader, "DELETE FROM t", &[]);
    assert!(matches!(stale, Err(Error::Storage(StorageError::Conflict))), "{stale:?}");
    assert_eq!(query(&reader, "ROLLBACK; SELECT * FROM v"), ["3"]);
}

#[test]
fn a_second_writer_is_told_and_a_dropped_handle_rolls_back() {
    let (first, second) = two_handles();
    query(&first, "BEGIN; DELETE FROM t");
    assert!(refusal(&second, "INSERT INTO t VALUES (2)").contains("another handle's transaction"));
    drop(first);
    assert_eq!(query(&second, "INSERT INTO t VALUES (2); SELECT * FROM t"), ["1", "2"]);
}

#[test]
fn a_transaction_that_lacks_statements_cannot_commit() {
    let (database, other) = two_handles();
    refusal(&database, "BEGIN; DELETE FROM t; INSERT INTO t VALUES (NULL); COMMIT");
    assert!(refusal(&database, "INSERT INTO t VALUES (5)").contains("ROLLBACK it"));
    query(&other, "INSERT INTO t VALUES (2)");
    assert!(refusal(&database, "COMMIT").contains("was rolled back"));
    assert_eq!(query(&database, "SELECT * FROM t"), ["1", "2"]);
}

#[test]
fn no_update_is_lost_between_threads() {
    let (database, _) = two_handles();
    std::thread::scope(|threads| {
        for _ in 0..4 {
            let own = database.clone();
            threads.spawn(move || query(&own, &"BEGIN; UPDATE t SET n = n + 1; COMMIT;".repeat(5)));
            threads.spawn(|| query(&database, &"UPDATE t SET n = n + 1;".repeat(5)));
        }
    });
    assert_eq!(query(&database, "SELECT * FROM t"), ["41"]);
}

fn is_conflict(database: &Database, sql: &str) -> bool {
    matches!(try_query(database, sql, &[]), Err(Error::Storage(StorageError::Conflict)))
}

#[test]
fn transactions_conflict_only_over_what_they_have_read() {
    let (first, second) = two_handles();
    query(&first, "CREATE TABLE u AS VALUES (1); CREATE TABLE w AS VALUES (1); BEGIN; FROM t");
    query(&second, "INSERT INTO u VALUES (2); INSERT INTO w VALUES (2)");
    query(&first, "UPDATE t SET n = n + 1");
    query(&second, "BEGIN; INSERT INTO u VALUES (3); CREATE TABLE x (n INT); COMMIT");
    assert_eq!(
        query(&first, "INSERT INTO w VALUES (3); COMMIT; SELECT count(*) FROM t, u, w"),
        ["9"]
    );
}

#[test]
fn of_two_that_each_change_what_the_other_has_read_only_one_commits() {
    let (first, second) = two_handles();
    query(&first, "CREATE TABLE u AS FROM t; BEGIN; INSERT INTO t SELECT sum(n) FROM u");
    query(&second, "BEGIN; INSERT INTO u SELECT sum(n) FROM t; COMMIT");
    assert!(is_conflict(&first, "COMMIT") && !first.is_in_transaction());
    assert_eq!(query(&first, "FROM t"), ["1"]);
}

#[test]
fn of_two_that_wait_for_each_other_one_is_told() {
    let (first, second) = two_handles();
    query(&first, "CREATE TABLE u AS FROM t; BEGIN; DELETE FROM t");
    query(&second, "BEGIN; DELETE FROM u");
    let finish = |database: &Database, sql| {
        let is_told = is_conflict(database, sql);
        query(database, if is_told { "ROLLBACK" } else { "COMMIT" });
        is_told
    };
    std::thread::scope(|threads| {
        let other = threads.spawn(|| finish(&first, "DELETE FROM u"));
        assert_ne!(finish(&second, "DELETE FROM t"), other.join().unwrap());
    });
}

#[test]
fn a_temporary_table_is_its_handles_alone_and_only_hides_a_stored_one() {
    let (first, second) = two_handles();
    query(&first, "CREATE OR REPLACE TEMP TABLE t AS VALUES (7); CREATE TEMP VIEW v AS FROM t");
    query(&second, "BEGIN; UPDATE t SET n = 2");
    query(&first, "INSERT INTO t VALUES (8); BEGIN; DELETE FROM t; ROLLBACK");
    assert_eq!(query(&first, "FROM v"), ["7", "8"]);
    assert!(refusal(&second, "FROM v").contains("not found"));
    query(&second, "COMMIT");
    assert!(refusal(&first, "CREATE OR REPLACE TABLE t (n INT)").contains("DROP it first"));
    assert!(refusal(&first, "CREATE VIEW w AS FROM t").contains("only a TEMPORARY view"));
    assert_eq!(query(&first, "DROP TABLE t; FROM v"), ["2"]);
}

#[test]
fn the_command_warns_of_a_transaction_that_it_rolls_back() {
    let folder = tempfile::tempdir().unwrap();
    let output = command()
        .arg(folder.path())
        .args(["-c", "BEGIN; CREATE TABLE t (n INT)"])
        .output()
        .unwrap();
    assert!(
        output.status.success()
            && String::from_utf8(output.stderr).unwrap().contains("rolled back")
    );
    assert_eq!(query(&Database::open(&folder).unwrap(), "SHOW TABLES"), [""; 0]);
}
