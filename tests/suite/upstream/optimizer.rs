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
