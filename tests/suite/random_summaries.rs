//! Lowered and plain plans agree on outer products, small matrices, sliding windows and sums over all pairs.
//!
//! The numbers are small multiples of a half, so sums are exact in any order. The rest is rounded.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::agreement::{KEY_STYLES, assert_plans_agree, or_null, table};

const GROUPS: &[&str] = &[
    "SELECT g, sum(outer_product(v, v)), count(*) FROM a GROUP BY g",
    "SELECT a.g, avg(a.w * outer_product(a.v, b.v[2:3])), sum(a.w * b.v) FROM a JOIN b ON a.g = b.g GROUP BY 1",
    "SELECT g, sum(-outer_product(v, v)), avg(w * transpose(outer_product(v, v[1:2]))), vec_max(-v), sum(-v * w) FROM a GROUP BY g",
    "SELECT sum(outer_product(a.v - b.v, a.v)) FROM a JOIN b USING (g)",
    "SELECT avg(outer_product(v * 2, one_hot(1 + id % 2, 2))) FROM a WHERE w IS NOT NULL",
    "SELECT g, sum(outer_product(v, v) / 2) FILTER (WHERE w > 0), avg(v) FROM a GROUP BY g",
    "SELECT g, round(covar_matrix(v) + 1e-7, 6) + 0 FROM a GROUP BY g",
    "SELECT a.g, round(ridge(b.v, a.w, 0.5) + 1e-7, 6) + 0 FROM a LEFT JOIN b USING (g) GROUP BY 1",
    "SELECT a.id, round(gemm(c, a.v - m) + 1e-7, 4) + 0
     FROM a JOIN (SELECT g, sum(v) AS m, covar_matrix(v) AS c FROM b GROUP BY g) USING (g)",
];

const MATRICES: &[&str] = &[
    "SELECT id, gemm(m, transpose(m), m - w), gemm(v, m) FROM (SELECT *, outer_product(v, v * v) AS m FROM a)",
    "SELECT g, round(solve(sum(outer_product(v, v)) + 0.5 * eye(3), sum(w * v)) + 1e-7, 6) + 0 FROM a GROUP BY g",
    "SELECT a.id, gemm(s, a.v), gemm(a.v, s) FROM a JOIN (SELECT g, sum(outer_product(v, abs(v))) AS s FROM b GROUP BY g) USING (g)",
    "SELECT x.id, y.id, gemm(x.v - y.v, s) FROM a x, a y, (SELECT id < 2 AS k, sum(outer_product(v, v + 1)) AS s FROM b GROUP BY 1)",
    "SELECT a.id, round(gemm(inverse(s + eye(3)), a.v) + 1e-7, 6) + 0
     FROM a LEFT JOIN (SELECT g, sum(outer_product(v, v)) AS s FROM b GROUP BY g) USING (g)",
    "SELECT x.id, y.id, round(solve(s + 2 * eye(3), x.v + y.v) + 1e-7, 6) + 0
     FROM a x JOIN (SELECT g, sum(outer_product(v, v)) AS s FROM b GROUP BY g) USING (g), a y",
    "SELECT id, round(solve([[2, 1, 0], [0, 0, 4], [1, 3, 1]], v) + 1e-7, 6) + 0 FROM a",
    "SELECT g, sum(gemm([[1, 0, 2], [0, -1, 1]], m)), vec_max(relu(transpose(m))[1])
     FROM (SELECT g, outer_product(v, v[1:2]) AS m FROM a) GROUP BY g",
];

const WINDOWS: &[&str] = &[
    "SELECT id, avg(v) OVER (PARTITION BY g ORDER BY id ROWS 2 PRECEDING) FROM a",
    "SELECT *, v - sum(w * v) OVER (ORDER BY w DESC, id ROWS BETWEEN 1 PRECEDING AND 3 FOLLOWING) FROM a",
    "SELECT id, vec_max(v) OVER f, vec_min(abs(v)) FILTER (WHERE w > 0) OVER f FROM a
     WINDOW f AS (PARTITION BY g, w ORDER BY id DESC ROWS BETWEEN 1 FOLLOWING AND 2 FOLLOWING)",
    "SELECT b.v, sum(a.v) OVER (ORDER BY a.g NULLS FIRST, a.id, b.id ROWS BETWEEN 4 PRECEDING AND 1 PRECEDING)
     FROM a JOIN b USING (g)",
    "SELECT g, sum(s) FROM (SELECT g, sum(v * 2) OVER (ORDER BY id ROWS 1 PRECEDING) AS s FROM a WHERE w <> 1) GROUP BY g",
];

const PAIRS: &[&str] = &[
    "SELECT a.id, count(*) FILTER (WHERE a.id <> b.id AND inner_product(a.v, b.v) > a.w) FROM a, b GROUP BY 1",
    "SELECT b.g, count(*), sum(b.w * (a.v <+> b.v)) FROM a JOIN b ON a.v <+> b.v <= 4 * a.w + b.w GROUP BY 1",
    "SELECT a.id, round(avg(exp(-power(a.v <-> b.v, 2) / 8)), 9) FROM a, b GROUP BY 1",
    "SELECT id, (SELECT round(sum(norm(a.v - b.v) ^ 2 * 0.3), 4) FROM b WHERE b.id < a.id) FROM a",
    "SELECT sum(CASE WHEN a.v <=> b.v < a.w OR NOT a.w = b.w THEN 1 ELSE 0 END), count(*) FROM a, b",
    "SELECT id, (SELECT count(*) FROM b WHERE b.id <> a.id AND a.v <-> b.v > a.w) FROM a",
    "SELECT a.w, count(*) FILTER (WHERE inner_product(a.v, b.v) = b.w) FROM a, b WHERE a.id >= b.id GROUP BY 1",
];

/// Half of the pairs of tables have no NULL and no NaN, which some kernels leave to their fallbacks.
fn tables() -> impl Strategy<Value = String> {
    let kinds = (select(KEY_STYLES), select(&["FLOAT", "DOUBLE"][..]), any::<bool>());
    kinds.prop_flat_map(|((key_type, spell), float, is_clean)| {
        let spoiled = move |value: BoxedStrategy<String>, special: &str| match is_clean {
            true => value,
            false => or_null(prop_oneof![30 => value, 1 => Just(special.to_owned())]).boxed(),
        };
        let half = || (-4..=4).prop_map(|halves| format!("{:?}", f64::from(halves) / 2.0));
        let rows = || {
            let vector = vec(half(), 3).prop_map(|it| format!("[{}]", it.join(", ")));
            let (v, w) =
                (spoiled(vector.boxed(), "[1, 'NaN'::FLOAT, 0]"), spoiled(half().boxed(), "-0.0"));
            vec((or_null((0..4i64).prop_map(spell)), w, v), 4..25).prop_map(|rows| {
                let row = |(id, (g, w, v))| format!("{id}, {g}, {w}, {v}");
                rows.into_iter().enumerate().map(row).collect()
            })
        };
        let columns = format!("id INT, g {key_type}, w {float}, v {float}[3]");
        (table("a", columns.clone(), rows()), table("b", columns, rows())).prop_map(|(a, b)| a + &b)
    })
}

fn assert_agreement(queries: &'static [&str], count: u32, operator: &str, op: &str) {
    let cases = (tables(), select(queries).prop_map(String::from));
    assert!(assert_plans_agree(count, cases, operator).iter().any(|decision| decision.op == op));
}

#[test]
fn lowered_and_plain_summaries_of_groups_agree() {
    assert_agreement(GROUPS, 80, "group_gram", "group_gram");
}

#[test]
fn lowered_and_plain_arithmetic_on_small_matrices_agrees() {
    assert_agreement(MATRICES, 60, "TensorExec", "grouped_gemm");
}

#[test]
fn lowered_and_plain_windows_agree() {
    assert_agreement(WINDOWS, 50, "kernel=spmm, rows=", "spmm");
}

#[test]
fn lowered_and_plain_sums_over_pairs_agree() {
    assert_agreement(PAIRS, 80, "PairSumsExec", "pair_sums");
}
