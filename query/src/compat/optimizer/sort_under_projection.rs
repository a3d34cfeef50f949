//! Where a projection between an OFFSET and its sort drops the sort's key, DataFusion sees no use for
//! the order and removes the sort. So a limit is moved down to its sort.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-optimizer/src/ensure_requirements/enforce_sorting/mod.rs>

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Limit, LogicalPlan};

/// Moves a limit one step down, if its sort is further below.
pub(super) fn sink_limit(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Limit(Limit { skip, fetch, input }) if hides_a_sort(&input) => {
            Arc::unwrap_or_clone(input).map_children(|below| {
                let (skip, fetch, input) = (skip.clone(), fetch.clone(), Arc::new(below));
                Ok(Transformed::yes(LogicalPlan::Limit(Limit { skip, fetch, input })))
            })
        }
        other => Ok(Transformed::no(other)),
    }
}

fn hides_a_sort(plan: &LogicalPlan) -> bool {
    let below = match plan {
        LogicalPlan::Projection(projection) => &projection.input,
        LogicalPlan::SubqueryAlias(alias) => &alias.input,
        _ => return false,
    };
    matches!(**below, LogicalPlan::Sort(_)) || hides_a_sort(below)
}
