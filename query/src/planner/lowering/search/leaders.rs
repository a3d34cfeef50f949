//! Tells a search when only the first groups by the sum of their cells are read, as in late interaction.

use compute_bridge::Leaders;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::{Expr, LogicalPlan, Sort};

use super::AllPairs;
use super::ranking::unaliased;
use super::score::as_signed_distance;
use crate::compat::values::uncanonical;
use crate::exprs::build::extension;
use crate::operators::search::PairEnding;
use crate::planner::lowering::flat::Flat;
use crate::planner::lowering::inspect::is_call_to;
use crate::planner::lowering::node::as_node;

pub(crate) fn name_leaders(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let Some(search) = with_leaders(&plan) else { return Ok(Transformed::no(plan)) };
    plan.transform_down(|node| {
        Ok(match as_node::<AllPairs>(&node) {
            Some(_) => Transformed::new(extension(search.clone()), true, TreeNodeRecursion::Stop),
            None => Transformed::no(node),
        })
    })
    .map(|named| Transformed::yes(named.data))
}

/// The search below `plan`, if that is `GROUP BY` its items' groups `ORDER BY` the sum of its distances `LIMIT` k.
fn with_leaders(plan: &LogicalPlan) -> Option<AllPairs> {
    let LogicalPlan::Sort(Sort { expr: order, input, fetch: Some(k) }) = plan else { return None };
    let unfiltered = |plan| Flat::of(plan).ok().filter(|flat| flat.filters.is_empty());
    let inline = |flat: &Flat<'_>, expr: &Expr| flat.inline(expr.clone()).ok().map(uncanonical);
    let groups = unfiltered(input)?;
    let LogicalPlan::Aggregate(aggregate) = groups.base else { return None };
    let cells = unfiltered(&aggregate.input)?;
    let mut search = as_node::<AllPairs>(cells.base)?.clone();
    let PairEnding::First(first) = &mut search.ending else { return None };

    let total = aggregate
        .schema
        .maybe_index_of_column(inline(&groups, &order.first()?.expr)?.try_as_col()?)?;
    let call = unaliased(aggregate.aggr_expr.get(total.checked_sub(aggregate.group_expr.len())?)?);
    let Expr::AggregateFunction(total) = &call else { return None };
    let adds_all = (is_call_to::<Sum>(&call) || is_call_to::<Avg>(&call))
        && total.params.filter.is_none()
        && !total.params.distinct;
    let falls =
        as_signed_distance(&inline(&cells, total.params.args.first()?)?, search.function.metric)?;

    let of_items = &search.pair_columns.columns()[..search.sides[0].outputs.len()];
    let is_of_items = |key: &Expr| key.column_refs().iter().any(|it| of_items.contains(it));
    let partition =
        first.numbering.as_ref()?.partition.iter().map(|key| uncanonical(key.expr.clone()));
    let own = Vec::from_iter(partition.filter(is_of_items));
    let keys =
        aggregate.group_expr.iter().map(|key| inline(&cells, key)).collect::<Option<Vec<_>>>()?;
    let has_cells = search.sides.iter().all(|side| !side.partition.is_empty()) && !first.keeps_ties;
    let is_by_group =
        own.iter().all(|key| keys.contains(key)) && keys.iter().all(|key| own.contains(key));
    first.leaders = Some(Leaders { k: *k, descending: order[0].asc == falls });
    (adds_all && has_cells && is_by_group).then_some(search)
}
