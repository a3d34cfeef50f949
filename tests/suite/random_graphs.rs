//! Lowered and plain plans agree on graphs with NULLs, duplicates and missing endpoints.
//!
//! The numbers are small multiples of a half, so sums are exact in any order and rows must be equal.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::agreement::{KEY_STYLES, assert_plans_agree, or_null, table};

const AGGREGATES: &[&str] = &[
    "sum(n.x)",
    "sum(e.w * n.x), avg(n.x), vec_max(n.x), count(*)",
    "vec_min(n.x * e.w), vec_max(n.x * e.w), avg(n.x * e.w), sum(e.w), count(n.x)",
    "sum((e.w + n.k) * relu(n.x - 1)), max(n.k)",
    "sum(n.x) FILTER (WHERE e.w > 0), count(*) FILTER (WHERE n.k > 0), sum(n.x + e.w)",
    "sum(n.k * n.x), count(DISTINCT e.src), min(e.w)",
];

const JOINS: &[&str] = &[
    "edges e JOIN nodes n ON n.id = e.src",
    "nodes n JOIN edges e ON e.src = n.id",
    "edges e LEFT JOIN nodes n ON n.id = e.src",
    "nodes n RIGHT JOIN edges e ON n.id = e.src",
    "(SELECT * FROM edges WHERE w <> 1) e JOIN (SELECT * FROM nodes WHERE k < 2) n ON n.id = e.src",
    "edges e JOIN nodes n ON n.id = e.src AND n.k <= e.w",
    "edges e JOIN nodes n ON n.id = e.src AND n.id = e.dst",
    "edges e JOIN nodes n ON n.id = e.src JOIN nodes d ON d.id = e.dst",
    "edges e JOIN nodes n ON n.id = e.src JOIN nodes s ON s.id = n.id JOIN nodes d ON d.id = e.dst AND d.k >= n.k",
];

const GROUPS: &[&str] = &["e.dst", "e.dst", "e.dst, n.k"];

fn number() -> impl Strategy<Value = String> {
    let special =
        select(&["'NaN'::FLOAT", "'inf'::FLOAT", "'-inf'::FLOAT"][..]).prop_map(String::from);
    prop_oneof![60 => (-4..=4).prop_map(|halves| format!("{:?}", f64::from(halves) / 2.0)), 1 => special]
}

fn graph() -> impl Strategy<Value = String> {
    let types = (
        select(KEY_STYLES),
        select(&["FLOAT", "DOUBLE"][..]),
        select(&["FLOAT", "DOUBLE"][..]),
        1..=5usize,
        any::<bool>(),
    );
    types.prop_flat_map(|((key_type, spell), element, weight, width, is_fixed)| {
        let key = move || or_null((0..7i64).prop_map(spell));
        let vector =
            or_null(vec(number(), width).prop_map(|values| format!("[{}]", values.join(", "))));
        let node = (key(), 0..3, vector).prop_map(|(id, k, x)| format!("{id}, {k}, {x}"));
        let edge = (
            key(),
            key(),
            or_null((-4..=4).prop_map(|halves| format!("{:?}", f64::from(halves) / 2.0))),
        );
        let edge = edge.prop_map(|(src, dst, w)| format!("{src}, {dst}, {w}"));
        let size = if is_fixed { width.to_string() } else { String::new() };
        let nodes =
            table("nodes", format!("id {key_type}, k INT, x {element}[{size}]"), vec(node, 0..12));
        let edges =
            table("edges", format!("src {key_type}, dst {key_type}, w {weight}"), vec(edge, 0..30));
        (nodes, edges).prop_map(|(nodes, edges)| nodes + &edges)
    })
}

#[test]
fn lowered_and_plain_plans_agree() {
    let sql = (select(AGGREGATES), select(JOINS), select(GROUPS)).prop_map(
        |(aggregates, join, groups)| {
            format!("SELECT {groups}, {aggregates} FROM {join} GROUP BY {groups}")
        },
    );
    assert_plans_agree(120, (graph(), sql), "TensorExec");
}
