//! What a declared key spares a plan. DataFusion is told of none, as it carries keys too far.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::lowering::has_subqueries;
use crate::exprs::build::holds;
use crate::sources::StoredTable;

/// Drops a DISTINCT over a key, and a LEFT JOIN to a key whose table is not read.
#[derive(Debug)]
pub(crate) struct UseKeys;

impl OptimizerRule for UseKeys {
    fn name(&self) -> &str {
        "use_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let (exprs, input) = match &plan {
            LogicalPlan::Aggregate(it)
                if it.aggr_expr.is_empty()
                    && it.group_expr.iter().all(|key| key.try_as_col().is_some())
                    && is_key(&it.input, &it.group_expr) =>
            {
                (&it.group_expr, &it.input)
            }
            LogicalPlan::Projection(Projection { expr, input, .. })
                if let LogicalPlan::Join(join) = &**input
                    && join.join_type == JoinType::Left
                    && !has_subqueries(&plan)
                    && expr
                        .iter()
                        .flat_map(Expr::column_refs)
                        .all(|it| holds(join.left.schema(), it))
                    && is_key(&join.right, join.on.iter().map(|(_, right)| right)) =>
            {
                (expr, &join.left)
            }
            _ => return Ok(Transformed::no(plan)),
        };
        let rows =
            Projection::try_new_with_schema(exprs.clone(), input.clone(), plan.schema().clone());
        Ok(Transformed::yes(LogicalPlan::Projection(rows?)))
    }
}

/// Whether no two rows of `plan` agree in all of `exprs`.
fn is_key<'a>(plan: &LogicalPlan, exprs: impl IntoIterator<Item = &'a Expr>) -> bool {
    let position = |expr: &Expr| match expr {
        Expr::Alias(alias) => plan.schema().maybe_index_of_column(alias.expr.try_as_col()?),
        other => plan.schema().maybe_index_of_column(other.try_as_col()?),
    };
    are_key_columns(plan, &Vec::from_iter(exprs.into_iter().filter_map(position)))
}

fn are_key_columns(plan: &LogicalPlan, columns: &[usize]) -> bool {
    use LogicalPlan::{Filter, Limit, Sort, SubqueryAlias};
    match plan {
        LogicalPlan::TableScan(scan) => StoredTable::scanned_by(scan).is_some_and(|table| {
            let read = table.columns(scan.projection.as_ref());
            table.is_key(&Vec::from_iter(columns.iter().map(|&at| read[at])))
        }),
        LogicalPlan::Projection(it) => is_key(&it.input, columns.iter().map(|&at| &it.expr[at])),
        Filter(_) | Limit(_) | Sort(_) | SubqueryAlias(_) => {
            are_key_columns(plan.inputs()[0], columns)
        }
        _ => false,
    }
}
