//! Lowered and plain join products agree on tables with NULLs, duplicates, zeros and NaNs.
//!
//! The numbers are small multiples of a half, so sums are exact in any order and rows must be equal.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::agreement::{KEY_STYLES, assert_plans_agree, or_null, table};

const QUERIES: &[&str] = &[
    "SELECT a.i, b.j, sum(a.v * b.v) FROM a JOIN b ON a.j = b.i GROUP BY a.i, b.j",
    "SELECT b.i, a.i, count(*), sum(b.v * a.v) FROM a, b WHERE b.j = a.j GROUP BY b.i, a.i",
    "SELECT x.j, y.j, sum(x.v * y.v), sum((x.v - 1) * abs(y.v)) FROM a x JOIN a y ON x.i = y.i GROUP BY x.j, y.j",
    "SELECT a.i, sum(a.v * b.v) FROM a JOIN b ON a.j = b.i GROUP BY a.i",
    "SELECT b.i, b.j, sum(2 * a.v * b.v) FROM a JOIN b ON a.i = b.j AND a.j = b.i WHERE a.v <> 1 GROUP BY b.i, b.j",
    "SELECT b.j, sum(a.v * b.v) FROM a JOIN b ON a.j = b.i GROUP BY b.j",
];

fn tables() -> impl Strategy<Value = String> {
    (select(KEY_STYLES), select(&["FLOAT", "DOUBLE"][..]), 2..7i64).prop_flat_map(|((key_type, spell), value_type, keys)| {
        let key = move || or_null((0..keys).prop_map(spell));
        let special = select(&["'NaN'::FLOAT", "'inf'::FLOAT"][..]).prop_map(String::from);
        let value = prop_oneof![150 => (-4..=4).prop_map(|halves| format!("{:?}", f64::from(halves) / 2.0)), 1 => special].boxed();
        let rows = || vec((key(), key(), or_null(value.clone())).prop_map(|(i, j, v)| format!("{i}, {j}, {v}")), 0..25);
        let columns = format!("i {key_type}, j {key_type}, v {value_type}");
        (table("a", columns.clone(), rows()), table("b", columns, rows())).prop_map(|(a, b)| a + &b)
    })
}

#[test]
fn lowered_and_plain_products_agree() {
    let cases = (tables(), select(QUERIES).prop_map(String::from));
    let ops: BTreeSet<_> = assert_plans_agree(60, cases, "JoinProductExec")
        .iter()
        .map(|decision| decision.op)
        .collect();
    assert!(ops.contains("gemm") && ops.contains("spgemm"), "{ops:?}");
}
