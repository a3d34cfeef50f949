//! To read fewer fields from a file, `s['a']` is pushed towards the scan. On its way it takes in the call that
//! made `s`, so an `svd` of which three fields are read is computed three times.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/optimizer/src/extract_leaf_expressions.rs>

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::Rewritten;
use crate::exprs::{any_node, any_part};

pub(super) fn keep_whole(plan: LogicalPlan, rule: &dyn Fn(LogicalPlan) -> Rewritten) -> Rewritten {
    let calls = |expr: &Expr| {
        any_part(
            expr,
            |part| matches!(part, Expr::ScalarFunction(call) if call.name() != "get_field"),
        )
    };
    let makes_struct = |node: &LogicalPlan| {
        let LogicalPlan::Projection(it) = node else { return false };
        let mut columns = it.expr.iter().zip(it.schema.fields());
        columns.any(|(expr, field)| matches!(field.data_type(), DataType::Struct(_)) && calls(expr))
    };
    if any_node(&plan, makes_struct) { Ok(Transformed::no(plan)) } else { rule(plan) }
}
