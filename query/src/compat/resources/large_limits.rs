//! DataFusion takes any LIMIT for a small one. A grouping allocates room for ten times as many rows
//! before it has seen any, and a sort keeps them in a heap that cannot spill.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-plan/src/aggregates/topk/hash_table.rs>

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::Plan;
use crate::types::width::width;

/// What a grouping allocates for each row of its limit.
const GROUP_BYTES: usize = 512;
/// The rows of a small limit fill no more batches than this.
const MOST_BATCHES: usize = 8;

pub(super) fn repair(operator: Plan, batch_bytes: usize) -> Result<Transformed<Plan>> {
    let is_large = |rows: usize, width| rows.saturating_mul(width) > MOST_BATCHES * batch_bytes;
    if let Some(grouping) = operator.downcast_ref::<AggregateExec>()
        && grouping.limit_options().is_some_and(|it| is_large(it.limit, GROUP_BYTES))
    {
        // It was only a hint: the limit itself is further up.
        return Ok(Transformed::yes(Arc::new(grouping.with_new_limit_options(None))));
    }
    if let Some(sort) = operator.downcast_ref::<SortExec>()
        && let Some(rows) = sort.fetch()
        && is_large(rows, width(operator.schema().fields()))
    {
        let whole = Arc::new(sort.with_fetch(None));
        return Ok(Transformed::yes(Arc::new(LocalLimitExec::new(whole, rows))));
    }
    Ok(Transformed::no(operator))
}
