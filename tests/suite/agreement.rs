//! Runs a query on random tables in every [`Way`], and requires the same rows and types of each.

use gemmdb::{Database, Decision};
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Way, lines, query};

/// A type of key, and how a small number becomes one.
pub type KeyStyle = (&'static str, fn(i64) -> String);

pub const KEY_STYLES: &[KeyStyle] = &[
    ("INT", |key| key.to_string()),
    ("BIGINT", |key| ((key - 3) * 1_000_000_000_000_007).to_string()),
    ("BIGINT UNSIGNED", |key| (u64::MAX / 6 * key as u64).to_string()),
    ("VARCHAR", |key| format!("'{}'", "é".repeat(3 * key as usize))),
];

pub fn or_null(value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    weighted(0.88, value).prop_map(|value| value.unwrap_or("NULL".into()))
}

pub fn table(
    name: &'static str,
    columns: String,
    rows: impl Strategy<Value = Vec<String>>,
) -> impl Strategy<Value = String> {
    rows.prop_map(move |rows| {
        // Several INSERTs make several segments.
        let inserts: String = rows
            .chunks(9)
            .map(|rows| format!("INSERT INTO {name} VALUES ({});", rows.join("), (")))
            .collect();
        format!("CREATE OR REPLACE TABLE {name} ({columns}); {inserts}")
    })
}

/// Each of `cases` is a script that makes tables, and a query whose plan must have `operator`.
/// Gives the decisions that were made.
pub fn assert_plans_agree(
    count: u32,
    cases: impl Strategy<Value = (String, String)>,
    operator: &str,
) -> Vec<Decision> {
    let database = Database::in_memory().unwrap();
    let ways = Way::available(&database);
    let config = Config {
        cases: count,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&cases, |(tables, sql)| {
        query(&database, &tables);
        let answers = ways.iter().map(|way| {
            let rows = database.sql_blocking(&format!("{}; {sql}", way.settings()), &[]).unwrap();
            let types: Vec<_> = rows
                .schema()
                .fields()
                .iter()
                .map(|field| (field.name().clone(), field.data_type().clone()))
                .collect();
            let mut rows = lines(&rows.collect_blocking().unwrap());
            rows.sort();
            (types, rows)
        });
        let answers: Vec<_> = answers.collect();
        answers.iter().try_for_each(|answer| {
            prop_assert_eq!(answer, &answers[0]);
            Ok(())
        })?;
        let plan = query(&database, &format!("EXPLAIN {sql}")).concat();
        prop_assert!(plan.contains(operator), "{}", plan);
        Ok(())
    });
    outcome.unwrap();
    for way in &ways[1..] {
        let kernel_calls =
            database.decisions().iter().filter(|decision| decision.device == way.device()).count();
        assert!(kernel_calls > count as usize / 2, "only {kernel_calls} calls ran as {way:?}");
    }
    database.decisions()
}
