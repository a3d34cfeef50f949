//! Queries that need more memory than there is: they spill, or fail and say why.

use std::process::Command;
use std::sync::Arc;

use gemmdb::Database;
use gemmdb::arrow::array::{ArrayRef, BooleanArray, FixedSizeListArray, Int64Array, RecordBatch};
use gemmdb::arrow::buffer::{BooleanBuffer, Buffer};
use gemmdb::arrow::datatypes::{DataType, Field};

use crate::support::{command, query, refusal, stdout_of};

/// 8 MB of vectors in one segment, and a limit of half that.
fn vectors() -> Database {
    let database = Database::in_memory().unwrap();
    query(
        &database,
        "CREATE TABLE t AS SELECT value AS id, value * 7 % 4000 AS k, zeros(250) + value AS v FROM range(4000);
         SET compute.memory_limit = '4MB'",
    );
    database
}

fn spills(database: &Database, sql: &str) -> bool {
    let plan = query(database, &format!("EXPLAIN ANALYZE {sql}")).concat();
    plan.split("spill_count=").skip(1).any(|count| !count.starts_with('0'))
}

#[test]
fn sorts_and_groupings_over_vectors_spill() {
    let database = vectors();
    let by_k = Vec::from_iter((0..4000).map(|k| format!("{k} {}.0", k * 1143 % 4000)));
    for sorted in [
        "SELECT k, v FROM t ORDER BY k",
        "SELECT k, v FROM t ORDER BY k LIMIT 100000",
        "SELECT k, CAST(v AS DOUBLE[]) AS v FROM t ORDER BY k",
        "SELECT k, sum(v) AS v FROM t GROUP BY k ORDER BY k",
        "SELECT DISTINCT k, v FROM t ORDER BY k",
        "SELECT k, sum(v) OVER (PARTITION BY k ORDER BY id ROWS 1 PRECEDING) AS v FROM t ORDER BY k",
    ] {
        assert!(spills(&database, sorted), "{sorted}");
        let firsts = query(&database, sorted).into_iter();
        let firsts = firsts.map(|row| row.split(',').next().unwrap().replace('[', ""));
        assert_eq!(Vec::from_iter(firsts), by_k, "{sorted}");
    }
    let within =
        "DROP TABLE t; SELECT peak <= budget, used FROM system.budgets WHERE name = 'memory_limit'";
    assert_eq!(query(&database, within), ["true 0.0"]);
}

#[test]
fn partitions_that_spill_side_by_side_all_finish() {
    let database = vectors();
    query(
        &database,
        "SET compute.lowering = false; SET compute.memory_limit = '70MB'; SET datafusion.execution.target_partitions = 4",
    );
    let groups = "SELECT sum(v) AS s FROM t, range(4) GROUP BY id, value";
    let total = format!("SELECT count(*), sum(s[1]) FROM ({groups})");
    assert!(spills(&database, &total));
    assert_eq!(query(&database, &total), ["16000 31992000.0"]);
}

#[test]
fn what_cannot_spill_fails_and_is_named() {
    let database = vectors();
    for (sql, name) in [
        ("SELECT sum(v) OVER () FROM t", "a window"),
        ("SELECT sum(v) OVER (ORDER BY id / 10000) FROM t", "a window"),
        ("SELECT a.v, b.v FROM t a JOIN t b ON a.id = b.k", "a join"),
        ("SELECT a.v, b.v FROM t a LEFT JOIN t b ON a.id < b.k - 3998", "a join"),
        ("SELECT a.v, b.v FROM t a, t b", "a join"),
        ("SELECT array_agg(v) FROM t", "an aggregate"),
        ("SELECT matrix_agg(1, 1, 1.0, 5000, 5000) FROM t GROUP BY id % 100", "matrix_agg"),
        ("SELECT covar_matrix(zeros(16000) + id) FROM t", "covar_matrix"),
        ("SELECT repeat('ab', 100000000)", "repeat"),
        ("SELECT replace(repeat('a', 10000), 'a', repeat('b', 10000))", "replace"),
        ("SELECT lpad('a', 100000 * id) FROM t WHERE id < 99", "lpad"),
        ("SELECT array_repeat(v, 100000) FROM t", "array_repeat"),
        ("SELECT array_resize([1], 100000000, 0)", "array_resize"),
        ("SELECT range(100000000)", "range"),
        (
            "SELECT range(TIMESTAMP '2000-01-01', TIMESTAMP '2003-01-01', INTERVAL '1 second')",
            "range",
        ),
    ] {
        let message = refusal(&database, sql);
        assert!(message.contains(&format!("out of memory: {name} needs")), "{sql}: {message}");
        assert!(message.contains("compute.memory_limit of 4.0 MB"), "{sql}: {message}");
    }
}

#[test]
fn sizes_that_no_machine_has_room_for_are_harmless() {
    let database = Database::in_memory().unwrap();
    let most = i64::MAX;
    let distinct = "SELECT DISTINCT value % 2 k FROM range(3) ORDER BY k LIMIT 2147483647";
    assert_eq!(query(&database, distinct), ["0", "1"]);
    let greatest =
        "SELECT max(value) m FROM range(3) GROUP BY value % 2 ORDER BY m DESC NULLS LAST";
    assert_eq!(query(&database, &format!("{greatest} LIMIT {}", most / 4)), ["2", "1"]);
    assert_eq!(
        query(&database, &format!("SELECT ntile({most}) OVER () FROM range(2)")),
        ["1", "2"]
    );
    for (sql, cause) in [
        (format!("SELECT approx_percentile_cont(value, 0.5, {most}) FROM range(9)"), "centroids"),
        (format!("SELECT approx_percentile_cont_with_weight(1, 1, 0.5, {most})"), "centroids"),
        (format!("SELECT generate_series(1, {most})"), "past the limit"),
        (format!("SELECT rpad('a', {most})"), "past the limit"),
        (
            "CREATE TABLE t AS FROM range(1000000); ALTER TABLE t ADD COLUMN v FLOAT[100000000]"
                .into(),
            "out of memory",
        ),
    ] {
        let message = refusal(&database, &sql);
        assert!(message.contains(cause), "{sql}: {message}");
    }
}

#[test]
fn batches_of_wide_rows_are_short() {
    let database = vectors();
    query(&database, "RESET compute.memory_limit");
    for (sql, row_bytes) in [
        ("SELECT zeros(20000) + value FROM range(200)", 160_000),
        ("SELECT w FROM (SELECT zeros(20000) + value AS w FROM range(1)), range(200)", 160_000),
        ("SELECT repeat('a', 160000) FROM range(200)", 160_000),
        ("SELECT a.v, b.v FROM t a JOIN t b ON a.id = b.k", 4000),
    ] {
        let batches = database.sql_blocking(sql, &[]).unwrap().collect_blocking().unwrap();
        let most_rows = batches.iter().map(RecordBatch::num_rows).max().unwrap();
        assert!(most_rows * row_bytes <= 8 << 20, "{sql}: {most_rows}");
    }
}

#[test]
fn datafusions_own_setting_is_the_same_limit() {
    let database = Database::in_memory().unwrap();
    let shown =
        query(&database, "SET datafusion.runtime.memory_limit = '2G'; SHOW compute.memory_limit");
    assert_eq!(shown, ["compute.memory_limit 2.0 GB"]);
}

/// Lists of 2²⁰ flags, which pass 2³² with the last. Only that has its first flag set.
pub fn long_column() -> ArrayRef {
    let (rows, width) = (4097, 1 << 20);
    let mut bytes = vec![0u8; rows * width / 8];
    bytes[(rows - 1) * width / 8] = 1;
    let flags =
        BooleanArray::new(BooleanBuffer::new(Buffer::from_vec(bytes), 0, rows * width), None);
    let item = Arc::new(Field::new_list_field(DataType::Boolean, true));
    Arc::new(FixedSizeListArray::new(item, width as i32, Arc::new(flags), None))
}

#[test]
fn a_join_finds_a_rows_own_list_past_four_billion_elements() {
    let database = Database::in_memory().unwrap();
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..4097));
    let rows = RecordBatch::try_from_iter([("id", ids), ("v", long_column())]).unwrap();
    database.register("t", rows.schema(), vec![rows]).unwrap();
    let sql = "SET datafusion.optimizer.join_reordering = false;
        SET datafusion.execution.target_partitions = 1;
        SELECT id, v[1] FROM t JOIN (VALUES (0), (4096)) wanted(id) USING (id) ORDER BY id";
    assert_eq!(query(&database, sql), ["0 false", "4096 true"]);
}

/// The command, under the limit that `ulimit` sets with `flags`.
fn capped(flags: &str) -> Command {
    let mut shell = Command::new("sh");
    let script = format!("ulimit {flags} && exec \"$@\"");
    shell.args(["-c", &script, "sh"]).arg(command().get_program()).args(["--format", "csv"]);
    shell
}

#[test]
#[cfg(target_os = "linux")]
fn the_default_limit_follows_rlimits() {
    for flags in ["-d 1500000", "-v 1500000"] {
        let sql = "SELECT budget BETWEEN 5e8 AND 1.25e9 AS fits FROM system.budgets WHERE name = 'memory_limit'";
        assert_eq!(stdout_of(capped(flags).args(["-c", sql])), "fits\ntrue\n", "{flags}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn no_heavy_query_aborts_a_process_with_little_memory() {
    let table = "CREATE VIEW t AS SELECT value AS id, value * 7 % 1000 AS k, one_hot(value + 1, 25000) AS v FROM range(1600)";
    for (sql, finishes) in [
        (
            "SELECT sum(v[1]) FROM (SELECT v, row_number() OVER (ORDER BY k) AS n FROM t) WHERE n > 0",
            true,
        ),
        ("SELECT sum(v) OVER () FROM t", false),
        ("SELECT array_agg(v) FROM t", false),
        ("SELECT array_agg(value) OVER () FROM range(100000)", false),
        ("SELECT a.v, b.v FROM t a JOIN t b ON a.id = b.k", false),
        ("SELECT a.v, b.v FROM t a, t b", false),
        ("SELECT zeros(value * 1000000) FROM range(99)", false),
        ("CREATE TABLE u AS FROM t", false),
        ("SELECT count(*) FROM t WHERE id = ANY((SELECT range(90000)) || [-1])", true),
        ("SELECT sum((SELECT range(30000))[id + 1]) FROM t", true),
        ("SELECT sum(l[id + 1]) FROM (SELECT array_agg(value) AS l FROM range(30000)), t", true),
        ("SELECT (SELECT range(90000)) FROM t", false),
        ("SELECT l[x + 1] FROM (SELECT range(20000) AS l), unnest(l) u(x)", false),
        ("SELECT covar_matrix(zeros(16000) + id) IS NULL FROM t GROUP BY id % 2", false),
    ] {
        let output = capped("-d 300000").args(["-c", table, "-c", sql]).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(i32::from(!finishes)), "{sql}: {message}");
        assert!(finishes || message.contains("out of memory"), "{sql}: {message}");
    }
}
