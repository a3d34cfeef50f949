//! DataFusion pushes a condition without columns below any aggregate, though one over no rows still
//! gives a row. It also moves `random()` from groups to the rows that make them up.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/optimizer/src/push_down_filter.rs>

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};

use super::Rewritten;
use crate::exprs::any_part;

/// Applies DataFusion's `rule` to the conditions that may move.
pub(super) fn keep_pinned(plan: LogicalPlan, rule: &dyn Fn(LogicalPlan) -> Rewritten) -> Rewritten {
    let (mut conditions, mut input) = (Vec::new(), &plan);
    while let LogicalPlan::Filter(filter) = input {
        conditions.splice(0..0, split_conjunction(&filter.predicate));
        input = &filter.input;
    }
    let has_total = matches!(input, LogicalPlan::Aggregate(it)
            if matches!(it.group_expr[..], [] | [Expr::GroupingSet(_)]));
    let (pinned, free): (Vec<_>, Vec<_>) =
        conditions.into_iter().partition(|it| has_total || any_part(it, Expr::is_volatile_node));
    if pinned.is_empty() {
        return rule(plan);
    }
    // The free ones are a filter of their own, which is visited next.
    let mut filtered = input.clone();
    for conditions in [free, pinned] {
        if let Some(all) = conjunction(conditions.into_iter().cloned()) {
            filtered = LogicalPlan::Filter(Filter::try_new(all, Arc::new(filtered))?);
        }
    }
    Ok(Transformed::yes(filtered))
}
