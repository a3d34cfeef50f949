//! A join has one flag for whether NULL keys match. DataFusion sets it for IS NOT DISTINCT FROM, and
//! then gives that join keys from `=`, or passes the flag on as it reorders joins.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/optimizer/src/eliminate_cross_join.rs>

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Join, LogicalPlan, Operator, binary_expr};

use crate::exprs::any_node;

/// Turns such keys back into a condition. The last rule of each pass makes keys of them again.
pub(super) fn as_condition(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::Join(join) = &mut plan
        && has_null_safe_keys(join)
    {
        let same = |(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right);
        join.filter = conjunction(join.on.drain(..).map(same).chain(join.filter.take()));
        join.null_equality = NullEquality::NullEqualsNothing;
    }
    Ok(plan)
}

pub(super) fn all_as_conditions(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !any_node(&plan, |node| matches!(node, LogicalPlan::Join(it) if has_null_safe_keys(it))) {
        return Ok(plan);
    }
    plan.transform_up_with_subqueries(|node| as_condition(node).map(Transformed::yes)).data()
}

/// The sides of an INTERSECT may share names, which no condition could tell apart. It gets no more keys.
fn has_null_safe_keys(join: &Join) -> bool {
    join.null_equality == NullEquality::NullEqualsNull
        && join.left.schema().join(join.right.schema()).is_ok_and(|it| it.check_names().is_ok())
}
