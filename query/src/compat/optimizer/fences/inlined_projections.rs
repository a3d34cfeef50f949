//! A filter that sinks through a projection gets a copy of each expression that it reads. A Parquet
//! scan then draws `random()` once for the filter and again for the result, and steps such as
//! `SELECT x * x + x AS x` make the filter grow exponentially.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-plan/src/projection.rs>, `gather_filters_for_pushdown`

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::projection::ProjectionExec;

use super::{Fence, Plan, Stops};

/// The most column references that one in a filter may turn into.
const MOST_GROWTH: usize = 1 << 10;

/// Also gives the factor by which a filter may grow on its way down through `plan`.
pub(super) fn fence(plan: Plan) -> Result<(Plan, usize)> {
    let mut below = 1;
    let plan = plan.map_children(|input| {
        let (input, growth) = fence(input)?;
        below = below.max(growth);
        Ok(Transformed::yes(input))
    });
    let plan = plan?.data;
    let Some(projection) = plan.downcast_ref::<ProjectionExec>() else { return Ok((plan, below)) };
    let exprs = || projection.expr().iter().map(|item| &item.expr);
    let own = exprs().map(column_uses).fold(1, usize::max);
    let is_too_deep = own > 1 && below > 1 && own * below > MOST_GROWTH;
    if !is_too_deep && !exprs().any(is_volatile) {
        return Ok((plan, own * below));
    }
    let fenced =
        plan.map_children(|input| Ok(Transformed::yes(Fence::against(Stops::Filters, input))));
    Ok((fenced?.data, own))
}

fn column_uses(expr: &PhysicalExprRef) -> usize {
    usize::from(expr.is::<Column>()) + expr.children().into_iter().map(column_uses).sum::<usize>()
}
