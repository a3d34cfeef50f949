//! Lowered and plain searches give the same rows and the same bits of each distance.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::agreement::{assert_plans_agree, or_null, table};

const FUNCTIONS: &[&str] =
    &["l2_distance", "l1_distance", "cosine_distance", "inner_product", "-inner_product"];
/// Each has a place for the distance. Several are only weakly monotone, or not at all.
const SCORES: &[&str] = &[
    "#",
    "#",
    "1 - #",
    "0.7 * (1 - #) + 0.3 * c.n / 40",
    "# / (nullif(c.n, 4) % 3)",
    "exp(-#)",
    "round(#, 1)",
    "power(# - 1, 2)",
    "CAST(tanh(#) AS FLOAT)",
    "1e17 - #",
];
const DIRECTIONS: &[&str] = &["", "", "DESC", "DESC NULLS LAST", "NULLS FIRST"];
/// `n` is unique, so there is one right answer.
const TIES: &[&str] = &["c.n", "c.n DESC", "c.tag DESC NULLS LAST, c.n % 3, c.n"];
const FILTERS: &[&str] = &["true", "c.n % 3 > 0", "c.tag <> 'a' OR c.n < 5"];

/// Each has places for the score, the order, the filter and k.
const QUERIES: &[&str] = &[
    "SELECT c.n, {score} AS d FROM items c WHERE {filter} ORDER BY {order} LIMIT {k}",
    "SELECT c.v, c.tag FROM items c WHERE {filter} ORDER BY {order} LIMIT {k} OFFSET 2",
    "SELECT q.n, c.n, {score} FROM queries q, items c WHERE {filter} QUALIFY row_number() OVER (PARTITION BY q.n ORDER BY {order}) <= {k}",
    "SELECT * FROM (SELECT q.n AS asker, c.n, row_number() OVER (PARTITION BY q.n ORDER BY {order}) AS place
     FROM items c JOIN queries q ON c.tag <> q.tag WHERE {filter}) WHERE place < {k} + 2 AND place > 1",
    "SELECT q.n, c.n FROM items q JOIN items c ON q.n <> c.n WHERE q.n < 9 AND ({filter})
     QUALIFY row_number() OVER (PARTITION BY q.n % 4 ORDER BY {order}, q.n) <= {k}",
    "SELECT q.n, c.n, c.v FROM queries q, (SELECT n, tag, array_reverse(v) AS v FROM items UNION ALL SELECT n + 100, tag, v FROM items) c
     WHERE {filter} ORDER BY {order}, q.n LIMIT {k}",
    "SELECT c.n, o.n, c.v FROM items c JOIN queries o ON o.tag = c.tag WHERE {filter} ORDER BY {order}, o.n LIMIT {k}",
    "SELECT c.n, o.n FROM queries o LEFT JOIN items c ON o.n = c.n % 5 AND ({filter}) ORDER BY {order}, o.n LIMIT {k}",
    "SELECT q.n, c.n, rank() OVER (PARTITION BY q.n ORDER BY {score} {direction}) AS place
     FROM queries q JOIN items c ON c.tag = q.tag WHERE {filter} QUALIFY place <= {k}",
    "SELECT q.n, c.n FROM queries q JOIN items c ON c.tag IS NOT DISTINCT FROM q.tag AND c.n > q.n
     QUALIFY row_number() OVER (PARTITION BY q.n ORDER BY {order}) <= {k}",
    "SELECT q.n, c.n FROM queries q, items c WHERE NOT EXISTS (SELECT 1 FROM items s WHERE s.tag = q.tag AND s.n + 1 = c.n)
     QUALIFY row_number() OVER (PARTITION BY q.n ORDER BY {order}) <= {k}",
    "SELECT q.n, c.n, s.n FROM queries q CROSS JOIN items c LEFT JOIN items s ON s.tag = q.tag AND s.n = c.n WHERE s.n IS NULL
     QUALIFY row_number() OVER (PARTITION BY q.n ORDER BY {order}) <= {k}",
    "SELECT q.n, l.* FROM queries q LEFT JOIN LATERAL (SELECT c.n, {score} FROM items c
     WHERE c.n NOT IN (SELECT nullif(s.n, 30) FROM items s WHERE s.tag = q.tag) ORDER BY {order} LIMIT {k}) l ON true",
    "SELECT q.n, c.n FROM queries q, items c WHERE {distance} < 1.5 AND {distance} > 0 AND c.n IN (SELECT n * 2 FROM items)
     QUALIFY row_number() OVER (PARTITION BY q.n ORDER BY {order}) <= {k}",
    "SELECT DISTINCT ON (c.n) c.n, q.n FROM items c, queries q WHERE {filter} ORDER BY c.n, {score} {direction}, q.n DESC",
    "SELECT c.n, (SELECT q.n FROM queries q ORDER BY {score} {direction}, q.n LIMIT 1) FROM items c WHERE {filter}",
    "SELECT c.tag, q.n, max({score}) FROM items c, queries q WHERE {filter} GROUP BY c.tag, q.n",
    "SELECT c.tag, q.n, c.n FROM items c, queries q QUALIFY rank() OVER (PARTITION BY q.n % 5, c.tag ORDER BY {score} {direction}) = 1",
    "SELECT q.n, min({score}), cardinality(arg_min(nullif(c.n, 7), {score}, {k})) FROM queries q, items c WHERE {filter} GROUP BY q.n",
    "SELECT c.n, {distance} FROM items c WHERE {score} < 0.5 AND ({filter})",
    "SELECT q.n, c.n, {score} FROM items q JOIN items c ON q.n < c.n AND {score} >= 0.9 WHERE q.n < 9",
    "SELECT q.n, count(c.n), max({distance}) FROM queries q LEFT JOIN items c ON {score} <= 1 AND c.tag = q.tag GROUP BY q.n",
    "SELECT c.n FROM items c WHERE NOT EXISTS (SELECT 1 FROM queries q WHERE {score} < 0.5 AND q.tag <> c.tag)",
    "SELECT q.n, EXISTS (SELECT 1 FROM items c WHERE {score} > 1 AND ({filter})) FROM queries q",
    "SELECT q.n, count({score}), median({score}) FROM queries q, items c WHERE {filter} GROUP BY q.n",
];

/// Few distinct values make ties, and neighbouring floats make near-ties.
fn element(is_double: bool) -> impl Strategy<Value = String> {
    let (near_one, extremes) = match is_double {
        true => ("1.0000000000000002", ["1e300", "-1.7e308", "1e-300", "5e-324", "1e119"]),
        false => ("1.0000001", ["1e30", "-3e38", "1e-30", "1e-45", "9e11"]),
    };
    let special = select(&["'NaN'::FLOAT", "'inf'::FLOAT", "NULL"][..]);
    let text = prop_oneof![80 => select(vec!["0.0", "1.0", "-1.0", "0.1", "0.3", near_one]), 6 => select(extremes.to_vec()), 1 => special];
    text.prop_map(String::from)
}

fn vectors(
    name: &'static str,
    width: usize,
    rows: std::ops::Range<usize>,
) -> impl Strategy<Value = String> {
    (any::<bool>(), any::<bool>()).prop_flat_map(move |(is_double, is_fixed)| {
        let vector = or_null(
            vec(element(is_double), width).prop_map(|values| format!("[{}]", values.join(", "))),
        );
        let tag = or_null(select(&["'a'", "'b'", "'c'"][..]).prop_map(String::from));
        let rows = vec((tag, vector), rows.clone());
        let rows = rows.prop_map(|rows| {
            rows.iter().enumerate().map(|(n, (tag, v))| format!("{n}, {tag}, {v}")).collect()
        });
        let element = if is_double { "DOUBLE" } else { "FLOAT" };
        let size = if is_fixed { width.to_string() } else { String::new() };
        table(name, format!("n INT, tag VARCHAR, v {element}[{size}]"), rows)
    })
}

#[test]
fn lowered_and_plain_searches_agree() {
    let tables = (1..=4usize)
        .prop_flat_map(|width| (vectors("items", width, 0..45), vectors("queries", width, 1..7)));
    let parts = (
        select(QUERIES),
        select(FUNCTIONS),
        select(SCORES),
        select(DIRECTIONS),
        select(TIES),
        select(FILTERS),
        select(&[1, 3, 7, 99][..]),
    );
    let sql = parts.prop_map(|(query, function, score, direction, ties, filter, k)| {
        let other =
            if query.contains("q.") { "q.v" } else { "(SELECT v FROM queries WHERE n = 0)" };
        let distance = format!("{function}(c.v, {other})");
        let score = score.replace('#', &format!("({distance})"));
        let order = format!("{score} {direction}, {ties}");
        query
            .replace("{score}", &score)
            .replace("{direction}", direction)
            .replace("{distance}", &distance)
            .replace("{order}", &order)
            .replace("{filter}", filter)
            .replace("{k}", &k.to_string())
    });
    assert_plans_agree(
        150,
        (tables.prop_map(|(items, queries)| items + &queries), sql),
        "AllPairsExec",
    );
}
