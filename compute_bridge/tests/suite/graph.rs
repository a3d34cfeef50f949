//! Joining and grouping by key, against nested loops.

use std::collections::BTreeMap;

use compute_bridge::graph::{Key, Keys, NO_NODE, join};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn assert_matches_nested_loops<K: Key + std::fmt::Debug>(
    edges: &[(Option<K>, i64)],
    nodes: &[Option<K>],
    outer: bool,
) {
    let mut expected = BTreeMap::<i64, Vec<(u32, u32)>>::new();
    for (edge, (key, group)) in (0..).zip(edges) {
        let mut found: Vec<u32> = (0..)
            .zip(nodes)
            .filter(|(_, node)| key.is_some() && *node == key)
            .map(|(row, _)| row)
            .collect();
        if outer && found.is_empty() {
            found.push(NO_NODE);
        }
        found.into_iter().for_each(|node| expected.entry(*group).or_default().push((edge, node)));
    }
    for group in expected.values_mut() {
        group.sort_by_key(|&(edge, node)| (node == NO_NODE, nodes.get(node as usize), node, edge));
    }

    let joined = join(
        Keys { len: edges.len(), at: |row: usize| edges[row].0 },
        Keys { len: nodes.len(), at: |row: usize| nodes[row] },
        outer,
        |_| Ok(()),
    )
    .unwrap();
    let groups: Vec<i64> =
        joined.matches.edges.iter().map(|&edge| edges[edge as usize].1).collect();
    let grouped = joined.group(|position| groups[position]);
    let pair = |at: u32| (grouped.matches.edges[at as usize], grouped.matches.nodes[at as usize]);
    let actual: Vec<Vec<_>> =
        grouped.offsets.windows(2).map(|group| (group[0]..group[1]).map(pair).collect()).collect();
    assert_eq!(actual, expected.into_values().collect::<Vec<_>>());
}

fn keys<K: std::fmt::Debug + Clone + 'static>(
    pool: Vec<K>,
) -> impl Strategy<Value = Option<K>> + Clone {
    proptest::option::weighted(0.9, proptest::sample::select(pool))
}

fn integers() -> impl Strategy<Value = Option<i64>> + Clone {
    prop_oneof![30 => keys((-4..8).collect()), 1 => keys(vec![i64::MIN, i64::MAX, 1 << 40])]
}

fn words() -> impl Strategy<Value = Option<&'static [u8]>> + Clone {
    keys(["", "a", "ab", "b", "é"].map(str::as_bytes).into())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn integer_keys(edges in vec((integers(), -2..3i64), 0..40), nodes in vec(integers(), 0..12), outer: bool) {
        assert_matches_nested_loops(&edges, &nodes, outer);
    }

    #[test]
    fn byte_keys(edges in vec((words(), -2..3i64), 0..40), nodes in vec(words(), 0..8), outer: bool) {
        assert_matches_nested_loops(&edges, &nodes, outer);
    }
}

#[test]
fn edges_that_span_many_tasks() {
    let edges: Vec<_> = (0..50_000).map(|edge| (Some(edge % 7), edge % 1000)).collect();
    assert_matches_nested_loops(&edges, &[Some(5), Some(1), None, Some(5)], false);
}

#[test]
fn a_join_past_the_limit_is_refused() {
    let same = || Keys { len: 70_000, at: |_| Some(0) };
    assert!(
        join(same(), same(), false, |_| Ok(())).unwrap_err().to_string().contains("past the limit")
    );
}
