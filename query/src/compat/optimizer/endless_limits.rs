//! However large a LIMIT is, it makes a sort beside it a top-k, which cannot spill.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-plan/src/sorts/sort.rs>

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{FetchType, Limit, LogicalPlan, SkipType};

/// A LIMIT that only keeps filters from passing. Anything near it is taken for none.
pub(crate) const NO_LIMIT: usize = i64::MAX as usize;

/// Whether `limit` is a bare [`NO_LIMIT`].
pub(crate) fn is_barrier(limit: &Limit) -> bool {
    matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(NO_LIMIT))))
        && matches!(limit.get_skip_type(), Ok(SkipType::Literal(0)))
}

pub(super) fn remove(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_endless = |limit: &Limit| matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(rows))) if rows > NO_LIMIT / 2);
    match plan {
        LogicalPlan::Limit(limit) if is_endless(&limit) => {
            Ok(Transformed::yes(match limit.get_skip_type()? {
                SkipType::Literal(0) => Arc::unwrap_or_clone(limit.input),
                _ => LogicalPlan::Limit(Limit { fetch: None, ..limit }),
            }))
        }
        _ => Ok(Transformed::no(plan)),
    }
}
