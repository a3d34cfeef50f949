//! Joins on one integer key, beside DataFusion's own.

use gemmdb::Database;

use crate::support::{Way, query};

/// How the numbers of a table's rows become its keys: dense, repeated, far apart, and with one hub.
const KEYS: [&str; 5] = [
    "value",
    "(value * 7 % 101)::SMALLINT",
    "(value - 900) * 1000000000000007 % 9000000000000000000",
    "(18446744073709551615::UBIGINT - (value * 3)::UBIGINT)",
    "CASE WHEN value % 3 = 0 AND value < 900 THEN 5 ELSE value * 2 END",
];

#[test]
fn every_kind_of_join_has_the_plain_plans_rows() {
    let database = Database::in_memory().unwrap();
    for (key, sizes) in
        KEYS.into_iter().flat_map(|key| [[0, 9], [9000, 70], [1300, 2000]].map(|it| (key, it)))
    {
        for (table, rows) in ["a", "b"].into_iter().zip(sizes) {
            query(&database, &format!("CREATE OR REPLACE TABLE {table} AS
                SELECT CASE WHEN value % 17 <> 3 THEN {key} END AS k, value AS id, value % 2 = 0 AS is_even
                FROM range({rows})"));
        }
        for kind in ["INNER", "LEFT", "RIGHT", "FULL"] {
            let sql =
                format!("SELECT a.k, a.id, b.id, b.is_even FROM a {kind} JOIN b ON a.k = b.k");
            let [plain, own] = [Way::Plain, Way::Cpu].map(|way| {
                let mut rows = query(&database, &format!("{}; {sql}", way.settings()));
                rows.sort();
                rows
            });
            assert!(plain == own, "{sql} on {key} for {sizes:?}");
            let plan = query(&database, &format!("EXPLAIN {sql}")).concat();
            assert!(sizes[0] == 0 || plan.contains("IntegerJoinExec"), "{plan}");
        }
    }
}

#[test]
fn a_limit_ends_a_join_of_too_many_pairs() {
    let database = Database::in_memory().unwrap();
    query(&database, "CREATE TABLE t AS SELECT value % 2 AS k, value AS id FROM range(2000000)");
    assert_eq!(query(&database, "SELECT a.id, b.id FROM t a JOIN t b USING (k) LIMIT 3").len(), 3);
}

#[test]
fn the_side_of_fewer_bytes_is_held() {
    let database = Database::in_memory().unwrap();
    let columns = Vec::from_iter((0..30).map(|it| format!("c{it}")));
    query(
        &database,
        &format!(
            "CREATE TABLE narrow AS SELECT value AS k FROM range(100000);
        CREATE TABLE wide AS SELECT value AS k, value AS {} FROM range(80000)",
            columns.join(", value AS ")
        ),
    );
    let sql = format!("SELECT max({}) FROM narrow JOIN wide USING (k)", columns.join(" + "));
    assert_eq!(query(&database, &format!("SET compute.memory_limit = '16MB'; {sql}")), ["2399970"]);
}
