//! Numbering keys, against a sorted map.

use std::collections::BTreeMap;

use compute_bridge::graph::{Codes, Key, Keys, NO_CODE};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn assert_numbered_in_order<K: Key>(keys: &[Option<K>]) {
    let mut first_rows = BTreeMap::new();
    for (key, row) in keys.iter().zip(0..).filter_map(|(key, row)| key.zip(Some(row))) {
        first_rows.entry(key).or_insert(row);
    }
    let distinct = Vec::from_iter(first_rows.keys().copied());
    let code =
        |key: &Option<K>| key.map_or(NO_CODE, |it| distinct.binary_search(&it).unwrap() as u32);
    let codes = Codes::new(Keys { len: keys.len(), at: |row: usize| keys[row] }).unwrap();
    assert_eq!(codes.of_row, Vec::from_iter(keys.iter().map(code)));
    assert_eq!(codes.first_rows, Vec::from_iter(first_rows.into_values()));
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
    fn integer_keys(keys in vec(integers(), 0..40)) {
        assert_numbered_in_order(&keys);
    }

    #[test]
    fn byte_keys(keys in vec(words(), 0..40)) {
        assert_numbered_in_order(&keys);
    }
}

#[test]
fn close_and_scattered_keys_that_span_many_tasks() {
    for step in [1, 1 << 30] {
        assert_numbered_in_order(&Vec::from_iter(
            (0..50_000).map(|row| Some(row * 7 % 1000 * step)),
        ));
    }
}

#[test]
fn rows_past_the_limit_are_refused() {
    let failure = Codes::new(Keys { len: 1 << 32, at: |_| Some(0) }).unwrap_err();
    assert!(failure.to_string().contains("past the limit"));
}
