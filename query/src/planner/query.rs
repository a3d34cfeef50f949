//! Plans a whole bound query.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{MemTable, TableProvider, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::physical_plan::ExecutionPlan;

use super::{Gradient, as_node, has_subqueries};
use crate::exprs::{any_expression, any_node};
use crate::operators::{SpoolTable, spread_in_order};
use crate::sources::StoredTable;

/// Optimises `plan` and makes it physical. A query that reads one table row by row keeps its order.
pub(crate) async fn plan_query(
    state: &mut SessionState,
    plan: &LogicalPlan,
) -> Result<Arc<dyn ExecutionPlan>> {
    let plan = state.optimize(plan)?;
    plan_optimised(state, &plan).await
}

pub(crate) async fn plan_optimised(
    state: &mut SessionState,
    plan: &LogicalPlan,
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut threads = 1;
    if is_row_by_row(plan, |table| table.is::<StoredTable>() || table.is::<MemTable>()) {
        let options = state.config_mut().options_mut();
        let allowed = std::mem::replace(&mut options.execution.target_partitions, 1);
        if options.optimizer.enable_round_robin_repartition {
            threads = allowed;
        }
    }
    let plan = state.query_planner().create_physical_plan(plan, state).await?;
    spread_in_order(plan, threads, state.config().batch_size())
}

/// Whether a plan made from `plan` would stay right later: it reads no file, no clock and no table but stored ones.
pub(crate) fn is_reusable(plan: &LogicalPlan) -> bool {
    let is_stable_call = |part: &Expr| matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable);
    !any_node(plan, |node| match node {
        LogicalPlan::TableScan(scan) => !source_as_provider(&scan.source).is_ok_and(|it| {
            it.is::<StoredTable>() || it.is::<SpoolTable>() || it.is::<CteWorkTable>()
        }),
        // Its plan holds the session that it was made in.
        _ if as_node::<Gradient>(node).is_some() => true,
        _ => any_expression(node, is_stable_call),
    })
}

/// Whether `plan` only picks and computes rows of one table, which `has_order`.
pub(super) fn is_row_by_row(plan: &LogicalPlan, has_order: fn(&dyn TableProvider) -> bool) -> bool {
    use LogicalPlan::{Copy, Filter, Limit, Projection, SubqueryAlias, TableScan};
    match plan {
        _ if has_subqueries(plan) => false,
        Copy(_) | Projection(_) | Filter(_) | Limit(_) | SubqueryAlias(_) => {
            plan.inputs().into_iter().all(|input| is_row_by_row(input, has_order))
        }
        TableScan(scan) => source_as_provider(&scan.source).is_ok_and(|table| has_order(&*table)),
        _ => false,
    }
}
