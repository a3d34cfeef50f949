//! Searches and sums of products over inputs that SQL alone cannot make, or under budgets.

use std::sync::Arc;

use gemmdb::arrow::array::{ArrayRef, FixedSizeListArray, LargeListArray, ListArray, RecordBatch};
use gemmdb::arrow::datatypes::Float32Type;
use gemmdb::datafusion::prelude::SessionContext;
use gemmdb::{Database, Device, Value};

use crate::support::{Way, has_gpu, lines, query, try_query};

#[tokio::test]
async fn a_slice_is_read_from_its_offset() {
    let rows = || [[70.0, 70.0], [2.0, 3.0], [4.0, 5.0]].map(|row| Some(row.map(Some)));
    let columns: [ArrayRef; 3] = [
        Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(rows())),
        Arc::new(LargeListArray::from_iter_primitive::<Float32Type, _, _>(rows())),
        Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(rows(), 2)),
    ];
    for column in columns {
        let context = SessionContext::new();
        gemmdb::extend_session(&context).unwrap();
        context
            .register_batch("t", RecordBatch::try_from_iter([("v", column.slice(1, 2))]).unwrap())
            .unwrap();
        for way in Way::available(&Database::in_memory().unwrap()) {
            for setting in way.settings().split(';') {
                context.sql(setting).await.unwrap();
            }
            let found = context
                .sql("SELECT inner_product(v, [1, 10]) AS d FROM t ORDER BY d LIMIT 5")
                .await
                .unwrap();
            assert_eq!(lines(&found.collect().await.unwrap()), ["32.0", "54.0"]);
        }
    }
}

#[test]
fn a_column_stays_on_the_device_through_filters_and_writes() {
    let database = Database::in_memory().unwrap();
    if !has_gpu(database.open_gpu()) {
        return;
    }
    query(&database, "SET compute.device = 'gpu';
        CREATE TABLE t AS SELECT value AS id, CAST([value, 0, 0, 0, 0, 0, 0, 0] AS FLOAT[8]) AS v FROM range(20000)");
    let nearest = |filter: &str| {
        let sql =
            format!("SELECT id FROM t WHERE {filter} ORDER BY l2_distance(v, $1), id LIMIT $2");
        let target = Value::vector([vec![17_000.0f32], vec![0.0; 7]].concat()).unwrap();
        let ids = try_query(&database, &sql, &[target, 2i64.into()]).unwrap().join(" ");
        let decision = database.decisions().pop().unwrap();
        assert_eq!((decision.op, decision.device), ("topk", Device::Gpu));
        (ids, decision.phases.bytes_uploaded)
    };
    // Each row has 32 bytes and a norm, and a filter costs 4 bytes for each row that passes it.
    assert_eq!(nearest("true"), ("17000 16999".into(), 20_000 * 36 + 32));
    assert_eq!(nearest("id >= 19000"), ("19000 19001".into(), 1000 * 4 + 32));
    query(&database, "INSERT INTO t VALUES (-1, [17000, 0.5, 0, 0, 0, 0, 0, 0])");
    assert_eq!(nearest("true"), ("17000 -1".into(), 36 + 32));
    query(&database, "DELETE FROM t WHERE id = 17000; UPDATE t SET v = v + 9 WHERE id = 16999");
    assert_eq!(nearest("true").0, "-1 17001");
}

#[test]
fn rows_that_a_parameter_chooses_stay_on_the_device_once_its_value_recurs() {
    let database = Database::in_memory().unwrap();
    if !has_gpu(database.open_gpu()) {
        return;
    }
    query(
        &database,
        "SET compute.device = 'gpu';
        CREATE TABLE t AS SELECT value AS id, CAST([value, 0] AS FLOAT[2]) AS v FROM range(20000);
        CREATE TABLE stock AS SELECT value AS id, value % 10 AS shop FROM range(20000)",
    );
    let nearest = |shop: i64| {
        let sql =
            "SELECT id FROM t JOIN stock USING (id) WHERE shop = $1 ORDER BY v <-> [0, 0] LIMIT 1";
        let id = try_query(&database, sql, &[shop.into()]).unwrap().join(" ");
        let decision = database.decisions().pop().unwrap();
        assert_eq!((decision.op, decision.device), ("topk", Device::Gpu));
        format!("{id} {}", if decision.phases.bytes_uploaded < 100 { "kept" } else { "new" })
    };
    assert_eq!(
        [3, 4, 3, 4, 3, 4, 5].map(nearest),
        ["3 new", "4 new", "3 new", "4 new", "3 kept", "4 kept", "5 new"]
    );
    query(&database, "UPDATE stock SET shop = 4 WHERE id = 3");
    assert_eq!([3, 4].map(nearest), ["13 new", "3 new"]);
}

#[test]
fn a_join_that_explodes_fits_in_64_mb() {
    let database = Database::in_memory().unwrap();
    query(
        &database,
        "CREATE TABLE twos AS SELECT value * 7 % 90000 / 300 AS i, value * 7 % 300 AS j, 2.0::DOUBLE AS v FROM range(90000)",
    );
    // With less room than the product needs, the plain plan takes over.
    let sales = "(SELECT value % 100 AS p, value % 2 AS r, 1.0::DOUBLE AS qty FROM range(200000))";
    let revenue =
        format!("SELECT sum(qty * v) FROM twos JOIN {sales} s ON j = p AND i = 0 GROUP BY r");
    assert!(query(&database, &format!("EXPLAIN {revenue}")).concat().contains("SumProductExec"));
    assert_eq!(
        query(&database, &format!("SET compute.memory_limit = '4MB'; {revenue}")),
        ["200000.0"; 2]
    );
    query(&database, "SET compute.memory_limit = '64MB'");
    for way in Way::available(&database).into_iter().filter(|&way| way != Way::Plain) {
        let product =
            "SELECT sum(a.v * b.v) AS v FROM twos a JOIN twos b ON a.j = b.i GROUP BY a.i, b.j";
        assert_eq!(
            query(
                &database,
                &format!("{}; SELECT count(*), min(v), max(v) FROM ({product})", way.settings())
            ),
            ["90000 1200.0 1200.0"]
        );
        let decision = database.decisions().pop().unwrap();
        assert_eq!((decision.op, decision.device), ("gemm", way.device()));
    }
}

#[test]
fn a_stream_larger_than_the_memory_limit_is_searched_and_fitted() {
    let database = Database::in_memory().unwrap();
    query(
        &database,
        "SET compute.memory_limit = '1MB'; SET datafusion.execution.batch_size = 1000;
        CREATE VIEW t AS SELECT value AS id, [1, value] * 1.0 AS v FROM range(80000)",
    );
    assert_eq!(
        query(&database, "SELECT id FROM t ORDER BY l1_distance(v, [0, 70000.2]) LIMIT 3"),
        ["70000", "70001", "69999"]
    );
    assert!(database.decisions().len() > 2);
    assert_eq!(
        query(
            &database,
            "SELECT round(lstsq(v, 5 - 2 * id)[1], 6), round(pca(v, 1)['variance'][1]) FROM t"
        ),
        ["5.0 533340000.0"]
    );
}

#[test]
fn only_the_leading_groups_of_a_late_interaction_are_scored_exactly() {
    let database = Database::in_memory().unwrap();
    let vector = "CAST([sin(value), sin(value * value), cos(3 * value), value % 3] AS FLOAT[4])";
    query(&database, &format!("
        CREATE TABLE tokens AS SELECT value % 500 AS doc, CASE WHEN value % 700 > 0 THEN {vector} END AS v FROM range(3000);
        CREATE TABLE terms AS SELECT value AS id, value % 3 AS kind, {vector} AS v FROM range(9)"));
    for (best, key, order) in [
        ("max(inner_product(t.v, q.v))", "q.id", "sum(best) DESC"),
        ("max(cosine_similarity(t.v, q.v))", "q.id", "avg(best)"),
        ("min(l2_distance(t.v, q.v))", "q.id", "sum(best)"),
        ("max(inner_product(t.v, q.v))", "q.kind", "sum(best) DESC"),
    ] {
        let sql = format!("SELECT doc, count(*) FROM (SELECT doc, {best} AS best FROM tokens t, terms q GROUP BY doc, {key})
            GROUP BY doc ORDER BY {order}, doc LIMIT 5");
        let answer = |way: Way| query(&database, &format!("{}; {sql}", way.settings()));
        let answers = Vec::from_iter(Way::available(&database).into_iter().map(answer));
        assert!(answers.iter().all(|it| *it == answers[0]), "{sql}: {answers:?}");
        let plan = query(&database, &format!("EXPLAIN {sql}")).concat();
        assert!(plan.contains("for the first 5 groups"), "{plan}");
    }
}

#[test]
fn an_ordering_of_keys_is_tested_in_the_kernel() {
    let database = Database::in_memory().unwrap();
    // More rows than a tile has, with keys that repeat, and some that are NULL.
    query(&database, "CREATE TABLE t AS SELECT value AS id, CASE WHEN value % 11 > 0 THEN value / 2 - 40 END AS k,
        chr((65 + value % 26)::INT) AS name, random_vector(8, value) AS v FROM range(300)");
    for test in ["a.k < b.k", "a.k <= b.k", "b.k < a.k", "a.name >= b.name"] {
        let pairs = format!("SELECT a.id, b.id FROM t a JOIN t b ON {test}");
        let nearest = "row_number() OVER (PARTITION BY a.id ORDER BY a.v <-> b.v, b.id) <= 2";
        for sql in [format!("{pairs} AND a.v <=> b.v < 0.2"), format!("{pairs} QUALIFY {nearest}")]
        {
            let run =
                |way: &Way| query(&database, &format!("{}; {sql} ORDER BY 1, 2", way.settings()));
            let expected = run(&Way::Plain);
            assert!(expected.len() > 100, "{sql}");
            for way in &Way::available(&database)[1..] {
                assert_eq!(run(way), expected, "{sql}");
                assert_eq!(database.decisions().pop().unwrap().device, way.device());
            }
        }
    }
}

#[test]
fn kept_items_are_not_shared_between_opposite_orderings() {
    let database = Database::in_memory().unwrap();
    query(
        &database,
        "CREATE TABLE t AS SELECT value AS id, [value % 10, 0]::FLOAT[2] AS v FROM range(20000);
        CREATE TABLE q AS SELECT 1000::BIGINT AS id, [0, 0]::FLOAT[2] AS v FROM range(2)",
    );
    for (test, count) in [("<", "200"), ("<", "200"), (">", "3798"), ("<=", "202")] {
        let sql =
            format!("SELECT count(*) FROM t JOIN q ON t.id {test} q.id AND t.v <-> q.v < 0.5");
        assert_eq!(query(&database, &sql), [count], "{test}");
    }
}
