//! Faults of DataFusion's optimiser that show in a plan and not in its rows.

use gemmdb::Database;

use super::Upstream;
use crate::support::query;

#[test]
fn endless_limits() {
    let sql = "EXPLAIN SELECT * FROM range(9) ORDER BY value % 2 LIMIT 9223372036854775807";
    assert!(Upstream::new().query(sql).unwrap().concat().concat().contains("TopK"));
    assert!(!query(&Database::in_memory().unwrap(), sql).concat().contains("TopK"));
}

#[test]
fn computed_structs() {
    let sql = "EXPLAIN WITH c AS (SELECT named_struct('a', sqrt(value), 'b', value) AS s, value FROM range(9)),
        d AS (SELECT coalesce(s, named_struct('a', 0e0, 'b', value)) AS s FROM c) SELECT s['a'], s['b'] FROM d";
    let plan = |sql: &str| query(&Database::in_memory().unwrap(), sql).remove(0);
    let upstream = Upstream::new().query(sql).unwrap().remove(0).concat();
    assert!(plan(sql).matches("CASE").count() < upstream.matches("CASE").count(), "{upstream}");
    let factors = plan(
        "EXPLAIN WITH f AS (SELECT svd([[value, 1]]) AS f FROM range(9)) SELECT f['s'], f['vt'] FROM f",
    );
    assert_eq!(factors.matches("svd(").count(), 1, "{factors}");
}
