//! Databases in folders: reopening, locking, backups, compaction and skipping.

use std::path::Path;

use gemmdb::Database;

use crate::support::{Way, command, failure_of, files_in, folder_of, query, refusal, stdout_of};

const FIXTURE_SQL: &str = include_str!("../fixtures/format-1.sql");

fn segment_files(folder: &Path) -> usize {
    folder.join("segments").read_dir().unwrap().count()
}

fn assert_holds_the_fixture(database: &Database) {
    assert_eq!(
        query(database, "SELECT * FROM items"),
        [
            "1 it's [1.0, 2.5] [[0.1, 0.2]] 2024-02-29 12.50 {flag: true, tags: [a, NULL]} 7",
            "3 a name that is too long for a view NULL NULL NULL 1.00 NULL 7",
        ]
    );
    assert_eq!(query(database, "SELECT * FROM graph.heavy"), ["1 2"]);
    assert_eq!(query(database, "SELECT count(*) FROM nothing"), ["0"]);
    assert_eq!(query(database, "SELECT count(*) FROM graph.edges WHERE src > 1"), ["1"]);
    query(database, "INSERT INTO items (id) VALUES (4)");
    assert_eq!(query(database, "SELECT name, added FROM items WHERE id = 4"), ["two '' quotes 7"]);
    assert!(refusal(database, "INSERT INTO items (name) VALUES ('x')").contains("NOT NULL"));
    assert!(
        refusal(database, "UPDATE items SET name = repeat('x', 41)").contains("longer than 40")
    );
}

#[test]
fn a_database_of_format_1_opens_whole() {
    let folder = folder_of(&files_in(Path::new("tests/fixtures/format-1")));
    assert_eq!(gemmdb::check(&folder).unwrap().damage, [""; 0]);
    let head = || std::fs::read_to_string(folder.path().join("HEAD")).unwrap();
    query(&Database::open(&folder).unwrap(), "SELECT * FROM items");
    assert!(head().starts_with("gemmdb format 1"));
    query(&Database::open(&folder).unwrap(), "CREATE TABLE later (n INT)");
    assert!(head().starts_with("gemmdb format 2"));
    assert_holds_the_fixture(&Database::open(&folder).unwrap());
}

/// `tests/fixtures/format-2.sql` made it.
#[test]
fn a_database_of_format_2_opens_whole() {
    let folder = folder_of(&files_in(Path::new("tests/fixtures/format-2")));
    assert_eq!(gemmdb::check(&folder).unwrap().damage, [""; 0]);
    let database = Database::open(&folder).unwrap();
    let rows =
        ["10 a [1.0, 0.0]", "30 c [3.0, 0.0]", "40 d [4.0, 0.0]", "50 e [5.0, 0.0]", "60 f NULL"];
    assert_eq!(query(&database, "SELECT * FROM named"), rows);
    assert_eq!(query(&database, "INSERT INTO docs (name) VALUES ('g') RETURNING id"), ["70"]);
    for (values, cause) in
        [("10, 'x', NULL", "PRIMARY KEY"), ("1, 'a', NULL", "UNIQUE"), ("1, 'x', [0, 0]", "CHECK")]
    {
        assert!(refusal(&database, &format!("INSERT INTO docs VALUES ({values})")).contains(cause));
    }
}

#[test]
fn a_change_to_one_row_writes_no_segment() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open(&folder).unwrap();
    query(
        &database,
        "CREATE TABLE t (id BIGINT PRIMARY KEY, v FLOAT[16]) AS SELECT value, random_vector(16, value) FROM range(40000); CHECKPOINT",
    );
    let bytes = || files_in(folder.path()).values().map(Vec::len).sum::<usize>();
    let before = bytes();
    query(
        &database,
        "DELETE FROM t WHERE id = 7; UPDATE t SET v = -v WHERE id = 8; INSERT OR REPLACE INTO t VALUES (9, NULL)",
    );
    assert!(bytes() - before < 16 << 10, "{before} grew to {}", bytes());
    query(&database, "DELETE FROM t WHERE id % 2 = 0");
    assert!(bytes() < before);
}

#[test]
fn everything_survives_a_reopen_and_a_backup() {
    let folder = tempfile::tempdir().unwrap();
    stdout_of(command().current_dir(&folder).args([
        "my.db",
        "-c",
        FIXTURE_SQL,
        "-c",
        "BACKUP TO 'copy'",
    ]));
    let in_memory = Database::in_memory().unwrap();
    query(&in_memory, FIXTURE_SQL);
    in_memory.backup(folder.path().join("saved")).unwrap();
    assert!(
        in_memory.backup(folder.path().join("copy")).unwrap_err().to_string().contains("exists")
    );
    let inside = Database::open(folder.path().join("copy"))
        .unwrap()
        .backup(folder.path().join("copy/segments/99.arrows"));
    assert!(inside.unwrap_err().to_string().contains("inside the database"));
    for name in ["my.db", "copy", "saved"] {
        assert_holds_the_fixture(&Database::open(folder.path().join(name)).unwrap());
    }
}

#[test]
fn a_backup_beside_a_writer_is_one_commit() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open(folder.path().join("live")).unwrap();
    query(&database, "CREATE TABLE a AS SELECT 0 AS n; CREATE TABLE b AS SELECT 0 AS n");
    let writer = database.clone();
    let writer = std::thread::spawn(move || {
        query(&writer, &"BEGIN; UPDATE a SET n = n + 1; UPDATE b SET n = n - 1; COMMIT;".repeat(20))
    });
    for number in (0..).take_while(|&number| number == 0 || !writer.is_finished()) {
        let path = folder.path().join(number.to_string());
        database.backup(&path).unwrap();
        assert_eq!(query(&Database::open(path).unwrap(), "SELECT a.n + b.n FROM a, b"), ["0"]);
    }
    writer.join().unwrap();
}

#[test]
fn the_lock_lasts_exactly_as_long_as_the_handle() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open(&folder).unwrap();
    drop(Database::open(&folder).unwrap());
    assert!(
        failure_of(command().arg(folder.path()).args(["-c", "SELECT 1"])).1.contains("is in use")
    );
    let unread =
        database.sql_blocking("CREATE TABLE t AS SELECT 0 AS id; SELECT * FROM t", &[]).unwrap();
    drop(database);

    for id in 1..200 {
        query(&Database::open(&folder).unwrap(), &format!("INSERT INTO t VALUES ({id})"));
    }
    assert_eq!(
        query(&Database::open(&folder).unwrap(), "SELECT count(DISTINCT id) FROM t"),
        ["200"]
    );
    assert!(segment_files(folder.path()) <= 8);
    assert_eq!(unread.collect_blocking().unwrap()[0].num_rows(), 1);
}

#[test]
fn files_last_while_they_are_read_and_no_longer() {
    let folder = tempfile::tempdir().unwrap();
    let writer = Database::open(&folder).unwrap();
    let reader = writer.clone();
    query(&writer, "CREATE TABLE t AS SELECT 1 AS id; CHECKPOINT");
    query(&reader, "BEGIN; SELECT 1");
    query(&writer, "DROP TABLE t; BEGIN; CREATE TABLE u AS SELECT * FROM range(200000); ROLLBACK");
    assert_eq!(
        (query(&reader, "SELECT id FROM t"), segment_files(folder.path())),
        (vec!["1".into()], 1)
    );
    query(&reader, "COMMIT");
    assert_eq!(segment_files(folder.path()), 0);
}

#[test]
fn a_wide_schema_stays_out_of_the_files_that_are_never_synced() {
    let folder = tempfile::tempdir().unwrap();
    let columns: Vec<_> =
        (0..1200).map(|n| format!("{n} AS column_with_a_long_name_{n}")).collect();
    query(
        &Database::open(&folder).unwrap(),
        &format!("CREATE TABLE t AS SELECT {}; CHECKPOINT", columns.join(", ")),
    );
    let database = Database::open(&folder).unwrap();
    assert_eq!(query(&database, "SELECT column_with_a_long_name_1199 FROM t"), ["1199"]);
    assert!(!files_in(folder.path()).keys().any(|path| path.parent().unwrap().ends_with("blobs")));
}

#[test]
fn scans_skip_by_bounds_and_keep_their_answers() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open(&folder).unwrap();
    query(
        &database,
        "SET datafusion.execution.target_partitions = 1;
         CREATE TABLE t AS SELECT value AS id, lpad(value::TEXT, 5, '0') AS s, nullif(value / 8192, 1) AS holes,
             CASE value WHEN 9000 THEN 'NaN'::DOUBLE WHEN 20000 THEN -0.0 ELSE value + 1 END AS x
         FROM range(30000);
         INSERT INTO t VALUES (-1, repeat('z', 999), 7, 0)",
    );
    for (filter, count, scanned) in [
        ("id = 10000", 1, 8192),
        ("id < 0 OR id >= 29999", 2, 5425),
        ("id IN (1, 20000)", 2, 16384),
        ("id > 99999", 0, 0),
        ("to_timestamp(id)::TIME < '00:00:01' AND id::BOOLEAN < true", 1, 30001),
        ("s LIKE '0000%'", 10, 8193),
        ("s > 'y'", 1, 1),
        ("x > 1e9", 1, 8192),
        ("x <= 0", 2, 8193),
        ("holes IS NULL", 8192, 30001),
        ("holes = 3", 5424, 13616),
    ] {
        let sql = format!("SELECT count(*) FROM t WHERE {filter}");
        assert_eq!(query(&database, &sql), [count.to_string()], "{filter}");
        query(&database, "SET datafusion.explain.show_statistics = true");
        let plan =
            query(&database, &format!("EXPLAIN FORMAT INDENT SELECT * FROM t WHERE {filter}"))
                .join("\n");
        let scan = plan.lines().find(|line| line.contains("SegmentScanExec"));
        assert!(
            scan.map_or(scanned == 0, |scan| scan.contains(&format!("xact({scanned}), Bytes"))),
            "{filter}: {plan}"
        );
    }
    assert_eq!(query(&database, "DELETE FROM t WHERE id BETWEEN 16383 AND 16384"), ["2"]);
    assert_eq!(
        query(
            &database,
            "UPDATE t SET s = 'new' WHERE id = 29999; SELECT id FROM t WHERE s = 'new'"
        ),
        ["29999"]
    );
    assert_eq!(
        query(&database, "SELECT id FROM t WHERE id BETWEEN 16382 AND 16385"),
        ["16382", "16385"]
    );
}

#[test]
fn stored_vectors_stay_on_the_device_until_they_change() {
    let folder = tempfile::tempdir().unwrap();
    query(
        &Database::open(&folder).unwrap(),
        "CREATE TABLE nodes (id INT, label INT, x FLOAT[2]) AS VALUES (1, 0, [1, 2]), (2, 0, [3, 4]);
         CREATE TABLE edges (src INT, dst INT) AS VALUES (1, 2), (2, 2);
         CREATE TABLE m (a MATRIX(2, 2)) AS VALUES ([[1, 2], [3, 4]]); ALTER TABLE m ADD note TEXT",
    );
    let database = Database::open(&folder).unwrap();
    let Some(gpu) = Way::available(&database).into_iter().find(|&way| way == Way::Gpu) else {
        return;
    };
    query(&database, &gpu.settings());
    let run = |sql| {
        let rows = query(&database, sql);
        let decision = database.decisions().pop().unwrap();
        assert_eq!(decision.device, gpu.device());
        (rows.join("|"), decision.phases.bytes_uploaded > 0)
    };
    let square = "SELECT gemm(a, a) FROM m";
    assert_eq!(run(square), ("[[7.0, 10.0], [15.0, 22.0]]".into(), true));
    assert!(!run(square).1);
    let sums = "SELECT sum(x) FROM edges JOIN nodes ON id = src GROUP BY dst";
    assert_eq!((run(sums), run(sums).1), (("[4.0, 6.0]".into(), true), false));
    query(&database, "UPDATE nodes SET x = 2 * x WHERE id = 1; UPDATE m SET a = 2 * a");
    assert_eq!(run(sums), ("[5.0, 8.0]".into(), true));
    assert_eq!(run(square), ("[[28.0, 40.0], [60.0, 88.0]]".into(), true));
    query(&database, "BEGIN; DELETE FROM edges WHERE src = 2");
    assert_eq!(run(sums).0, "[2.0, 4.0]");
    query(&database, "ROLLBACK");
    assert_eq!(run(sums).0, "[5.0, 8.0]");
}

/// The kernel refuses to let a file grow, as it does on a full disk.
#[cfg(unix)]
#[test]
fn a_write_without_room_fails_and_the_database_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    query(&Database::open(&folder).unwrap(), "CREATE TABLE t AS SELECT 1 AS id");
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 8192; exec \"$@\"", "sh"])
        .arg(command().get_program());
    let (_, message) = failure_of(
        limited.arg(folder.path()).args(["-c", "INSERT INTO t SELECT * FROM range(2000000)"]),
    );
    assert!(message.contains("cannot write") && segment_files(folder.path()) == 0, "{message}");
    let database = Database::open(&folder).unwrap();
    assert_eq!(query(&database, "INSERT INTO t VALUES (2); SELECT id FROM t"), ["1", "2"]);
}
