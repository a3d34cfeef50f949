//! A HALF is only stored. Whatever computes with one sees a FLOAT.
//!
//! The functions of vectors do that themselves. DataFusion would add two numbers in f16, and round an integer to compare it with one.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast};
use datafusion::optimizer::AnalyzerRule;

use crate::exprs::{any_expression, any_node, rewrite_named, visible_columns};
use crate::types::tensor::holds_halves;

#[derive(Debug)]
pub(crate) struct WidenHalves;

impl AnalyzerRule for WidenHalves {
    fn name(&self) -> &str {
        "widen_halves"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let makes_halves =
            |part: &Expr| matches!(part, Expr::Cast(it) if holds_halves(it.field.data_type()));
        let has_halves = |node: &LogicalPlan| {
            node.schema().fields().iter().any(|it| holds_halves(it.data_type()))
                || any_expression(node, makes_halves)
        };
        if !any_node(&plan, has_halves) {
            return Ok(plan);
        }
        plan.transform_up_with_subqueries(|node| {
            let columns = visible_columns(&node);
            let widened = |operand: Expr| match operand.get_type(&*columns) {
                Ok(DataType::Float16) => Ok(Transformed::yes(cast(operand, DataType::Float32))),
                _ => Ok(Transformed::no(operand)),
            };
            let compute = |expr: Expr| match expr {
                Expr::Alias(_) | Expr::Cast(_) | Expr::TryCast(_) | Expr::GroupingSet(_) => {
                    Ok(Transformed::no(expr))
                }
                Expr::ScalarFunction(ref call) if call.name() == "arrow_typeof" => {
                    Ok(Transformed::no(expr))
                }
                _ => expr.map_children(widened),
            };
            rewrite_named(node, |expr| expr.transform_up(compute))?
                .map_data(LogicalPlan::recompute_schema)
        })
        .data()
    }
}
