//! Questions about expressions and plans.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// The columns that the expressions of `plan` may name.
pub(crate) fn visible_columns(plan: &LogicalPlan) -> Arc<DFSchema> {
    match plan.inputs()[..] {
        [] => plan.schema().clone(),
        [input] => input.schema().clone(),
        ref inputs => Arc::new(merge_schema(inputs)),
    }
}

/// Whether a node of `plan` or of its subqueries `is_wanted`.
pub(crate) fn any_node(
    plan: &LogicalPlan,
    mut is_wanted: impl FnMut(&LogicalPlan) -> bool,
) -> bool {
    let stop_at = |node: &LogicalPlan| {
        Ok(if is_wanted(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    !matches!(plan.apply_with_subqueries(stop_at), Ok(TreeNodeRecursion::Continue))
}

/// Whether a part of `expr`, outside its subqueries, `is_wanted`.
pub(crate) fn any_part(expr: &Expr, is_wanted: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(is_wanted(part))).unwrap_or(true)
}

/// Whether two runs of `plan` may give different rows.
pub(crate) fn is_volatile(plan: &LogicalPlan) -> bool {
    any_node(plan, |node| any_expression(node, Expr::is_volatile_node))
}

/// Whether a part of an expression of `node` itself `is_wanted`.
pub(crate) fn any_expression(node: &LogicalPlan, is_wanted: impl Fn(&Expr) -> bool) -> bool {
    let stop_at = |expr: &Expr| {
        Ok(if any_part(expr, &is_wanted) {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    !matches!(node.apply_expressions(stop_at), Ok(TreeNodeRecursion::Continue))
}
