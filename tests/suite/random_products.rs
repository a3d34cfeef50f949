//! Lowered and plain sums of products agree on tables with NULLs, duplicates, zeros and NaNs.
//!
//! The numbers are small multiples of a half, so sums are exact in any order and rows must be equal.

use std::collections::BTreeSet;

use gemmdb::Database;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::agreement::{KEY_STYLES, assert_plans_agree, or_null, table};
use crate::support::{Way, query};

const QUERIES: &[&str] = &[
    "SELECT a.i, b.j, sum(a.v * b.v) FROM a JOIN b ON a.j = b.i GROUP BY a.i, b.j",
    "SELECT b.i, a.i, count(*), sum(b.v * a.v) FROM a, b WHERE b.j = a.j GROUP BY b.i, a.i",
    "SELECT x.j, y.j, sum(x.v * y.v), sum((x.v - 1) * abs(y.v)) FROM a x JOIN a y ON x.i = y.i GROUP BY x.j, y.j",
    "SELECT a.i, sum(a.v * b.v) FROM a JOIN b ON a.j = b.i GROUP BY a.i",
    "SELECT b.i, b.j, sum(2 * a.v * b.v) FROM a JOIN b ON a.i = b.j AND a.j = b.i WHERE a.v <> 1 GROUP BY b.i, b.j",
    "SELECT b.j, sum(a.v * b.v) FROM a JOIN b ON a.j = b.i GROUP BY b.j",
    "SELECT a.i, c.j, sum(a.v * b.v * c.v), count(b.v) FROM a JOIN b ON a.j = b.i JOIN a c ON b.j = c.i GROUP BY 1, 2",
    "SELECT c.j, avg(-(c.v * a.v) / 2 * b.v), sum(b.v) FROM a c, a, b WHERE b.j = c.i AND b.i = a.j GROUP BY 1",
    "SELECT sum(a.v * b.v * c.v), count(*) FROM a JOIN b ON a.j = b.i JOIN a c ON b.j = c.i AND c.j = a.i",
    "SELECT a.j, b.j, c.j, sum(a.v * b.v * c.v) FROM a JOIN b USING (i) JOIN b c USING (i) GROUP BY 1, 2, 3",
    "SELECT a.i, a.j, b.j, sum(a.v / signum(b.v)) FROM a JOIN b ON a.j = b.i AND a.i <> b.j GROUP BY 1, 2, 3",
    "SELECT x.j, y.j, count(*), sum(x.v * y.v) FILTER (WHERE x.v > 0) FROM a x JOIN a y USING (i) WHERE x.j < y.j GROUP BY 1, 2",
    "SELECT a.i, sum(length(a.v::TEXT) * -length(b.v::TEXT)) FROM a JOIN b ON a.j = b.i AND a.j = b.j GROUP BY 1",
    "SELECT p.i, sum(p.v * c.v) FROM (SELECT a.i, b.j, sum(a.v * b.v) AS v FROM a JOIN b ON a.j = b.i GROUP BY 1, 2) p JOIN b c ON p.j = c.i GROUP BY 1",
];

fn tables() -> impl Strategy<Value = String> {
    (select(KEY_STYLES), select(&["FLOAT", "DOUBLE"][..]), 2..7i64).prop_flat_map(|((key_type, spell), value_type, keys)| {
        let key = move || or_null((0..keys).prop_map(spell));
        let special = select(&["'NaN'::FLOAT", "'inf'::FLOAT", "'-inf'::FLOAT"][..]).prop_map(String::from);
        let value = prop_oneof![40 => (-4..=4).prop_map(|halves| format!("{:?}", f64::from(halves) / 2.0)), 1 => special].boxed();
        let rows = || vec((key(), key(), or_null(value.clone())).prop_map(|(i, j, v)| format!("{i}, {j}, {v}")), 0..25);
        let columns = format!("i {key_type}, j {key_type}, v {value_type}");
        (table("a", columns.clone(), rows()), table("b", columns, rows())).prop_map(|(a, b)| a + &b)
    })
}

#[test]
fn lowered_and_plain_products_agree() {
    let cases = (tables(), select(QUERIES).prop_map(String::from));
    let ops: BTreeSet<_> = assert_plans_agree(150, cases, "SumProductExec")
        .iter()
        .map(|decision| decision.op)
        .collect();
    assert!(ops.contains("gemm") && ops.contains("spmm") && ops.contains("spgemm"), "{ops:?}");
}

/// With these sizes the operands and the results of the steps are dense, sparse, or one of each.
#[test]
fn every_kind_of_step_agrees_with_the_plain_plan_before_and_after_a_write() {
    let database = Database::in_memory().unwrap();
    let cells = |name: &str, rows: usize, [height, width]: [usize; 2]| {
        format!(
            "CREATE OR REPLACE TABLE {name} AS SELECT value * value % 9973 % {height} AS i,
                value * 7919 % 10007 % {width} AS j, value % 7 - 3 AS v FROM range({rows});"
        )
    };
    let sql = "SELECT a.i, c.j, sum(a.v * b.v * c.v), count(*)
        FROM a JOIN b ON a.j = b.i JOIN c ON b.j = c.i GROUP BY 1, 2 ORDER BY 1, 2";
    for [m, k, l, n] in
        [[900, 800, 700, 900], [9, 2000, 900, 7], [40, 900, 40, 900], [900, 300, 90, 2]]
    {
        query(
            &database,
            &[cells("a", 900, [m, k]), cells("b", 900, [k, l]), cells("c", 200, [l, n])].concat(),
        );
        for change in ["SELECT 1", "UPDATE b SET v = v + 1 WHERE i % 2 = 0"] {
            query(&database, change);
            let answer = |way: Way| query(&database, &format!("{}; {sql}", way.settings()));
            let (expected, before) = (answer(Way::Plain), database.decisions().len());
            for way in Way::available(&database).into_iter().skip(1).flat_map(|way| [way; 2]) {
                assert_eq!(answer(way), expected, "{way:?}");
            }
            assert!(expected.len() > 1 && database.decisions().len() > before);
        }
    }
}

#[test]
fn a_repeated_product_reads_no_table() {
    let database = Database::in_memory().unwrap();
    query(
        &database,
        "CREATE TABLE m AS SELECT value / 5 AS i, value % 5 AS j, value AS v FROM range(25)",
    );
    let sql =
        "EXPLAIN ANALYZE SELECT a.i, sum(a.v * b.v) FROM m a JOIN m b ON a.j = b.i GROUP BY 1";
    let reads_rows = || query(&database, sql).concat().contains("output_rows=25");
    assert_eq!([reads_rows(), reads_rows()], [true, false]);
    query(&database, "UPDATE m SET v = 0 WHERE i = j");
    assert!(reads_rows());
}
