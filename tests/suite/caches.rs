//! Kept plans, indexes, graphs and device copies never change an answer.

use std::sync::Arc;

use futures::TryStreamExt;
use gemmdb::arrow::array::ListArray;
use gemmdb::arrow::datatypes::Int64Type;
use gemmdb::datafusion::common::ScalarValue;
use gemmdb::{Database, Value};
use proptest::prelude::Rng;
use query::{Argument, Engine, Session};

use crate::support::{Way, has_gpu, lines, query, seeded, try_query};

/// `#` stands for a random number. Vectors hold whole numbers, so every device sums them exactly.
const CHANGES: &[&str] = &[
    "CREATE OR REPLACE TABLE n AS SELECT value AS id, CAST([value % 5, #] AS FLOAT[2]) AS x FROM range(12)",
    "CREATE OR REPLACE TABLE n AS SELECT CAST([#, value] AS DOUBLE[2]) AS x, CAST(value AS INT) AS id FROM range(9)",
    "CREATE OR REPLACE TABLE e AS SELECT value % 11 AS src, (value + #) % 4 AS dst, 1.0 AS w FROM range(30)",
    "CREATE OR REPLACE VIEW v AS SELECT id + # AS id, x FROM n",
    "INSERT INTO n (id, x) VALUES (#, [#, #])",
    "INSERT INTO n (id, x) SELECT value % 50, [value % 7, #] FROM range(17000)",
    "INSERT INTO e VALUES (#, #, 2)",
    "UPDATE n SET x = [#, #] WHERE id = #",
    "UPDATE n SET id = id + 1 WHERE id > #",
    "UPDATE e SET w = # WHERE dst = 1",
    "DELETE FROM n WHERE id % 3 = #",
    "DELETE FROM e WHERE src = #",
    "ALTER TABLE n ADD COLUMN extra INT DEFAULT #",
    "ALTER TABLE n DROP COLUMN extra",
    "ALTER TABLE n RENAME TO old",
    "DROP TABLE IF EXISTS n; ALTER TABLE old RENAME TO n",
    "BEGIN",
    "COMMIT",
    "ROLLBACK",
    "SET compute.lowering = false",
    "RESET compute.lowering",
    "SET datafusion.sql_parser.default_null_ordering = 'nulls_first'",
    "RESET datafusion.sql_parser.default_null_ordering",
];

const QUERIES: &[&str] = &[
    "SELECT id, x FROM n ORDER BY l2_distance(x, [$1, 1]), id, x LIMIT $2",
    "SELECT DISTINCT * FROM (SELECT id FROM v WHERE id <> $2 ORDER BY inner_product(x, [$1, 2]), id LIMIT 3) ORDER BY 1",
    "SELECT dst, sum(w * x) FROM e JOIN n ON id = src AND id >= $1 AND w < $2 + 1 GROUP BY dst ORDER BY dst",
    "SELECT a.src, b.dst, sum(a.w * b.w) FROM e a JOIN e b ON a.dst = b.src WHERE a.src < $1 + $2 GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT sum(gemm(x, [[$1, 0], [1, $2]])) FROM v",
    "SELECT * FROM wcc((SELECT src, dst FROM e WHERE src > $1 AND dst < $2)) ORDER BY id",
    "SELECT count(*), (SELECT count(*) FROM e WHERE src IN ($1, $2, 7, 8, 9)) FROM n",
    "SELECT * FROM n WHERE id = (SELECT max(src) FROM e WHERE dst = $1) - $2 ORDER BY id, x LIMIT 4",
    "SELECT nullif(dst, $1) AS d, ntile($2 + 1) OVER (ORDER BY dst) FROM e GROUP BY dst ORDER BY d",
    "WITH RECURSIVE r AS (SELECT $1 AS i UNION ALL SELECT i + 1 FROM r WHERE i < $2) SELECT count(*) FROM r, e",
];

async fn run(session: &Session, sql: &str, values: &[i64]) -> Result<Vec<String>, String> {
    let argument = |&value: &i64| Argument { value: value.into(), is_typed: true };
    let outcome = async {
        let mut script = session.script(sql, values.iter().map(argument).collect())?;
        let mut batches = Vec::new();
        while !script.is_finished() {
            batches = session.run_next(&mut script).await?.rows.try_collect().await?;
        }
        gemmdb::Result::Ok(lines(&batches))
    };
    outcome.await.map_err(|cause: gemmdb::Error| cause.to_string())
}

#[tokio::test(flavor = "multi_thread")]
async fn random_statements_give_the_same_answers_with_the_caches_off() {
    let [on, off] = [256, 0].map(|entries| {
        let session = Session::new(Engine::with_cache_entries(
            Default::default(),
            Default::default(),
            entries,
        ))
        .unwrap();
        // A second handle reads what is committed, while the first may be in a transaction.
        [session.clone(), session]
    });
    let device = if has_gpu(on[0].engine().bridge().open_gpu()) { "gpu" } else { "cpu" };
    run(&on[0], &format!("SET compute.device = '{device}'"), &[]).await.unwrap();
    let (mut random, mut answers) = (seeded(15), 0);
    for step in 0..400 {
        let is_change = step < 4 || random.random_ratio(1, 5);
        let (handle, sql, values) = if is_change {
            let text = CHANGES[if step < 4 { step } else { random.random_range(0..CHANGES.len()) }];
            let mut number = |letter| {
                if letter == '#' { char::from(random.random_range(b'0'..b'6')) } else { letter }
            };
            (0, String::from_iter(text.chars().map(&mut number)), Vec::new())
        } else {
            let text = QUERIES[random.random_range(0..QUERIES.len())];
            let values = vec![random.random_range(0..4), random.random_range(1..4)];
            (random.random_range(0..2), text.into(), values)
        };
        let expected = run(&off[handle], &sql, &values).await;
        for _ in 0..if is_change { 1 } else { 2 } {
            assert_eq!(
                run(&on[handle], &sql, &values).await,
                expected,
                "step {step}: {sql} {values:?}"
            );
        }
        answers += usize::from(!is_change && expected.is_ok_and(|rows| !rows.is_empty()));
    }
    assert!(answers > 200, "only {answers} queries had rows");
    let on_device = format!("SELECT count(*) > 50 FROM system.decisions WHERE device = '{device}'");
    assert_eq!(run(&on[1], &on_device, &[]).await.unwrap(), ["true"]);
}

#[test]
fn stored_vectors_stay_on_the_gpu_behind_filters_and_projections() {
    let database = Database::in_memory().unwrap();
    if !has_gpu(database.open_gpu()) {
        return;
    }
    query(&database, &Way::Gpu.settings());
    query(
        &database,
        "CREATE TABLE t AS SELECT value AS id, random_vector(64, value) AS v FROM range(20000);
         CREATE VIEW shifted AS SELECT id + 0 AS id, v FROM t",
    );
    let nearest = "ORDER BY l2_distance(v, random_vector(64, 1)) LIMIT 3";
    let families = [
        vec![
            format!("SELECT id FROM t {nearest}"),
            format!("SELECT id FROM (SELECT id + 0 AS id, v FROM t) {nearest}"),
            format!("SELECT id FROM shifted WHERE id < 500 {nearest}"),
            format!("SELECT id FROM t WHERE id = ANY(range(0, 9000, 2)) {nearest}"),
            format!(
                "SELECT id, r FROM (SELECT id, random() AS r, v FROM t) WHERE id < 900 AND r >= 0 {nearest}"
            ),
        ],
        ["t", "shifted"]
            .map(|table| format!("SELECT id, gemm(v, CAST(eye(64) AS FLOAT[64][64])) FROM {table}"))
            .into(),
    ];
    for family in families {
        query(&database, &family[0]);
        for sql in family {
            let before = database.decisions().len();
            query(&database, &sql);
            let decisions = &database.decisions()[before..];
            let uploaded: usize = decisions.iter().map(|it| it.phases.bytes_uploaded).sum();
            assert!(decisions.iter().any(|it| it.device == Way::Gpu.device()), "{sql}");
            // The column has 5 MB. The rest is a query, a selection of rows or the weights.
            assert!(uploaded < 200_000, "{sql} uploaded {uploaded} bytes");
        }
    }
}

#[test]
fn a_small_change_to_the_edges_revises_the_sparse_matrix() {
    let database = Database::in_memory().unwrap();
    query(
        &database,
        "CREATE TABLE n AS SELECT value AS id, CAST([value % 5, value] AS FLOAT[2]) AS x FROM range(300);
         CREATE TABLE e AS SELECT value AS nr, value * 7 % 300 AS src, 'g' || value % 41 AS dst, 1.0 * (value % 3) AS w
         FROM range(30000)",
    );
    let sql = "SELECT dst, sum(w * x), vec_max(x), count(*) FROM e JOIN n ON id = src WHERE nr <> 7
               GROUP BY dst ORDER BY dst";
    let changes = [
        (
            "INSERT INTO e VALUES (-1, 3, 'g1', 2), (-2, 3, 'a new group', 5), (-3, 4, NULL, 1)",
            true,
        ),
        ("INSERT INTO e VALUES (-4, 3, 'g1', 2), (-5, 999, 'no such node', 1)", true),
        ("DELETE FROM e WHERE nr IN (-1, -2, 7, 8, 29999)", true),
        ("UPDATE e SET w = w + 1, dst = 'g0' WHERE nr % 1000 = 0", true),
        ("DELETE FROM e WHERE dst = 'g17'", true),
        ("BEGIN; DELETE FROM e WHERE src = 3", true),
        ("ROLLBACK", true),
        ("INSERT INTO e VALUES (-6, 3, 'g1', NULL)", false),
        ("DELETE FROM e WHERE nr = -6", false),
        ("UPDATE n SET x = [1, 1] WHERE id = 3", false),
        ("DELETE FROM e WHERE nr < 15000", false),
    ];
    query(&database, sql);
    let analyze = format!("EXPLAIN ANALYZE {sql}");
    for (change, is_revised) in changes {
        query(&database, change);
        let plan = query(&database, &analyze).join("\n");
        let scan = plan.lines().find(|line| line.contains("table=e")).unwrap();
        assert_eq!(!scan.contains("output_rows="), is_revised, "{change}\n{plan}");
        let answer = query(&database, sql);
        let plain = format!("SET compute.lowering = false; {sql}");
        assert_eq!(answer, query(&database, &plain), "{change}");
        query(&database, "RESET compute.lowering");
    }
}

#[test]
fn a_refused_reservation_leaves_the_cache_as_it_was() {
    let database = Database::in_memory().unwrap();
    query(
        &database,
        "SET compute.memory_limit = '40MB';
         CREATE TABLE t AS SELECT value AS id, random_vector(4, value) AS v FROM range(50000);
         SELECT id FROM t ORDER BY l2_distance(v, [1, 2, 3, 4]) LIMIT 1",
    );
    let used = || query(&database, "SELECT used FROM system.budgets WHERE name = 'memory_limit'");
    assert_eq!(used(), ["200000.0"]);
    let refusal = try_query(
        &database,
        "SELECT gemm(transpose(m), m) FROM (SELECT stack(zeros(3000)) AS m)",
        &[],
    );
    assert!(refusal.unwrap_err().to_string().contains("out of memory"));
    assert_eq!(used(), ["200000.0"]);
}

#[test]
fn a_repeated_query_sees_the_present_file_and_clock() {
    let (database, folder) = (Database::in_memory().unwrap(), tempfile::tempdir().unwrap());
    let file = folder.path().join("t.parquet").display().to_string();
    query(
        &database,
        &format!("COPY (SELECT 0 AS a) TO '{file}'; CREATE VIEW v AS SELECT * FROM '{file}'"),
    );
    for value in ["1", "22"] {
        query(&database, &format!("COPY (SELECT {value} AS a) TO '{file}'"));
        assert_eq!(query(&database, "SELECT (SELECT a FROM v)"), [value]);
    }
    assert_ne!(query(&database, "SELECT now()"), query(&database, "SELECT now()"));
}

#[test]
fn parameters_work_wherever_a_constant_does() {
    let database = Database::in_memory().unwrap();
    query(&database, "CREATE TABLE t AS SELECT value AS id, 'r' || value AS s FROM range(40000)");
    let cases = [
        (
            "SELECT s FROM t WHERE id = $1",
            [("1", 1), ("39999", 39999)].map(|(it, n)| (format!("r{it}"), n)),
        ),
        ("SELECT count(*) FROM range($1)", [("3".into(), 3), ("4".into(), 4)]),
        ("SELECT count(*) FROM t WHERE id IN ($1, 5, 6, 7, 8)", [("5".into(), 1), ("4".into(), 5)]),
        ("SELECT sum(column1) FROM (VALUES ($1), (1))", [("3".into(), 2), ("6".into(), 5)]),
        (
            "SELECT CASE WHEN id < 0 THEN 6 / $1 ELSE id END FROM t WHERE id = 2",
            [("2".into(), 3), ("2".into(), 0)],
        ),
        (
            "SELECT max(l) FROM (SELECT lag(id, $1) OVER (ORDER BY id) AS l FROM t WHERE id < 9)",
            [("7".into(), 1), ("5".into(), 3)],
        ),
        (
            "SELECT max(n) FROM (SELECT count(*) OVER (ORDER BY id ROWS $1 PRECEDING) AS n FROM t WHERE id < 9)",
            [("2".into(), 1), ("4".into(), 3)],
        ),
        (
            "SELECT date_part('day', DATE '2024-01-10' - INTERVAL $1 DAY)",
            [("9".into(), 1), ("13".into(), -3)],
        ),
        (
            "SELECT count(*) FROM (SELECT DISTINCT ON (id * 1.0 % $1) s FROM t WHERE id < 9 ORDER BY id * 1.0 % $1, s)",
            [("3".into(), 3), ("4".into(), 4)],
        ),
        (
            "SELECT array_agg(DISTINCT id % ($1 + 1) ORDER BY id % ($1 + 1)) FROM t WHERE id < 9",
            [("[0, 1]".into(), 1), ("[0, 1, 2]".into(), 2)],
        ),
        ("SELECT coalesce(nullif($1, 2), -1)", [("1".into(), 1), ("-1".into(), 2)]),
    ];
    for (sql, runs) in cases {
        for (expected, value) in runs.iter().chain(&runs) {
            assert_eq!(
                try_query(&database, sql, &[Value::from(*value as i64)]).unwrap(),
                [expected.as_str()],
                "{sql}"
            );
        }
    }
    let texts = [
        ("SELECT date_part($1, DATE '2024-03-02')", [("month", "3"), ("day", "2")]),
        ("SELECT named_struct('a', 1, 'b''', 2)[$1]", [("a", "1"), ("b'", "2")]),
    ];
    for (sql, runs) in texts {
        for (text, expected) in runs {
            assert_eq!(
                try_query(&database, sql, &[Value::from(text)]).unwrap(),
                [expected],
                "{sql}"
            );
        }
    }
    let among = "SELECT count(*) FROM t WHERE id = ANY($1)";
    for (len, step, expected) in
        [(100_000, 2, "20000"), (100_000, 5, "8000"), (3, 30_000, "2"), (0, 1, "0")]
    {
        let ids = ListArray::from_iter_primitive::<Int64Type, _, _>([Some(
            (0..len).map(|it| Some(it * step)),
        )]);
        let ids = Value::from(ScalarValue::List(Arc::new(ids)));
        assert_eq!(try_query(&database, among, &[ids]).unwrap(), [expected]);
    }
}

#[test]
fn a_kept_write_follows_its_arguments_and_its_table() {
    let database = gemmdb::Database::in_memory().unwrap();
    let run = |sql: &str, value: gemmdb::Value| {
        crate::support::try_query(&database, sql, &[value]).map_err(|it| it.to_string())
    };
    let (insert, update) =
        ("INSERT INTO t VALUES ($1, $1 * 2)", "UPDATE t SET x = x + $1 WHERE id = $1");
    for x in ["INT", "DOUBLE"] {
        query(
            &database,
            &format!(
                "CREATE OR REPLACE TABLE t (id BIGINT PRIMARY KEY, x {x}) AS SELECT -1 - value, 0 FROM range(9000)"
            ),
        );
        for id in 1..5i64 {
            let counts = [
                run(insert, id.into()),
                run(update, id.into()),
                run("DELETE FROM t WHERE id = -$1", id.into()),
            ];
            assert_eq!(counts.map(Result::unwrap), [["1"]; 3]);
        }
        assert!(run(insert, 1i64.into()).unwrap_err().contains("duplicate key"));
        assert_eq!(
            query(&database, "SELECT count(*), sum(x)::INT, sum(id) FILTER (WHERE id > -6) FROM t"),
            ["9000 30 5"]
        );
    }
    query(&database, "CREATE OR REPLACE TABLE t (id DOUBLE, x DOUBLE)");
    run(insert, 0.5f64.into()).unwrap();
    query(&database, "ALTER TABLE t ALTER COLUMN x TYPE FLOAT");
    assert!(run(insert, 0.5f64.into()).unwrap_err().contains("lose precision"));
}
