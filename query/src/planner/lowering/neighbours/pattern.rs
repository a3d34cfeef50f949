//! Recognises the aggregates over joins that the CSR kernel can compute.

use compute_bridge::Reduce;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, ExprSchema, Result};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, Join, LogicalPlan};

use super::NeighbourAggregate;
use super::sides::Sides;
use crate::exprs::as_call;
use crate::functions::Elementwise;
use crate::functions::aggregates::ReduceTensors;
use crate::planner::lowering::Recognition;
use crate::planner::lowering::inspect::{
    down_to_join, is_call_to, is_exact_key, is_over, varies_between_calls,
};
use crate::types::tensor::{Shape, TensorType};

/// An aggregate of the form `reduce(weight * feature) FILTER (WHERE filter)`.
#[derive(Debug, PartialEq)]
pub(super) struct Term<'a> {
    /// A vector or matrix that depends on the node alone.
    pub feature: &'a Expr,
    /// A scalar, from any columns of the joined row.
    pub weight: Option<&'a Expr>,
    pub filter: Option<&'a Expr>,
}

impl<'a> Term<'a> {
    pub fn of(aggregate: &'a Expr, sides: &Sides, joined: &DFSchema) -> Option<(Reduce, Self)> {
        let Expr::AggregateFunction(AggregateFunction { func, params }) = aggregate else {
            return None;
        };
        let (reduce, [argument], false) = (
            func.inner().downcast_ref::<ReduceTensors>()?.reduce,
            &params.args[..],
            params.distinct,
        ) else {
            return None;
        };
        let shape = |expr: &Expr| Some(TensorType::of(&expr.get_type(joined).ok()?)?.shape);
        let is_feature = |expr: &Expr| {
            shape(expr).is_some_and(|shape| shape != Shape::Scalar)
                && expr.any_column_refs()
                && is_over(expr, &sides.nodes)
        };
        let (feature, weight) = match as_call::<Elementwise>(argument) {
            _ if is_feature(argument) => (argument, None),
            Some((Elementwise { function: compute_bridge::Function::Multiply, .. }, [a, b])) => {
                let (feature, weight) = if is_feature(a) { (a, b) } else { (b, a) };
                (is_feature(feature) && shape(weight)? == Shape::Scalar)
                    .then_some((feature, Some(weight)))?
            }
            _ => return None,
        };
        Some((reduce, Self { feature, weight, filter: params.filter.as_deref() }))
    }
}

pub(crate) fn recognise(plan: &LogicalPlan) -> Result<Recognition<NeighbourAggregate>> {
    let LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, schema, .. }) = plan
    else {
        return Ok(Recognition::Unrelated);
    };
    if !aggr_expr
        .iter()
        .any(|expr| expr.exists(|part| Ok(is_call_to::<ReduceTensors>(part))).unwrap_or(false))
    {
        return Ok(Recognition::Unrelated);
    }
    let exprs =
        group_expr.iter().chain(aggr_expr).map(|expr| expr.clone().unalias_nested().data).collect();
    let Some((mut groups, join)) = down_to_join(exprs, input)? else {
        return Ok(match rests_on_a_join(input) {
            true => Recognition::NearMiss(
                "a filter, a window or another step lies between the join and the GROUP BY",
            ),
            false => Recognition::Unrelated,
        });
    };
    let aggregates = groups.split_off(group_expr.len());
    if let Some(obstacle) = obstacle(&groups, &aggregates, join) {
        return Ok(Recognition::NearMiss(obstacle));
    }

    let mut reason =
        "no aggregate is of a vector from one side of the join, alone or times one scalar";
    for vectors in vector_columns(&aggregates, &join.schema) {
        let Some(sides) = Sides::new(join, vectors) else {
            reason = "the join is neither an inner equi-join nor an outer one, on keys alone, towards the vectors";
            continue;
        };
        // Nodes that hold the group keys and are a join would be the very edges × dimensions
        // intermediate that the kernel is there to avoid.
        let holds_groups = groups
            .iter()
            .flat_map(Expr::column_refs)
            .any(|column| sides.nodes.schema().has_column(column));
        let reordered = sides.with_nodes_joined_last(vectors);
        let as_written = if sides.nodes_are_a_join() && holds_groups {
            if reordered.is_none() {
                reason = "the table of vectors could not be moved to the last join";
            }
            None
        } else {
            Some(sides)
        };
        for sides in reordered.into_iter().chain(as_written) {
            let Some(joined) = sides.joined().ok() else { continue };
            if !sides.edge_keys.iter().all(|key| is_exact_key(key, &joined)) {
                reason = "a join key is a float or a nested value";
            } else if aggregates
                .iter()
                .any(|aggregate| Term::of(aggregate, &sides, &joined).is_some())
            {
                return Ok(Recognition::Match(NeighbourAggregate {
                    sides,
                    groups,
                    aggregates,
                    aggregated: schema.clone(),
                    outputs: schema.columns().into_iter().map(Expr::Column).collect(),
                    schema: schema.clone(),
                }));
            }
        }
    }
    Ok(Recognition::NearMiss(reason))
}

fn rests_on_a_join(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Join(_) => true,
        LogicalPlan::Aggregate(_) => false,
        other => matches!(other.inputs()[..], [input] if rests_on_a_join(input)),
    }
}

fn obstacle(groups: &[Expr], aggregates: &[Expr], join: &Join) -> Option<&'static str> {
    if groups.is_empty() || groups.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
        Some("there is no plain GROUP BY")
    } else if !groups.iter().all(|key| is_exact_key(key, &join.schema)) {
        Some("a GROUP BY key is a float or a nested value")
    } else if !aggregates.iter().all(ignores_row_order) {
        Some(
            "an aggregate is none of sum, avg, min, max, count, vec_min and vec_max, or has an ORDER BY",
        )
    } else if groups.iter().chain(aggregates).any(varies_between_calls) {
        Some("an expression is volatile")
    } else {
        None
    }
}

fn ignores_row_order(aggregate: &Expr) -> bool {
    let known = [
        is_call_to::<ReduceTensors>,
        is_call_to::<Count>,
        is_call_to::<Sum>,
        is_call_to::<Avg>,
        is_call_to::<Min>,
        is_call_to::<Max>,
    ];
    known.iter().any(|is_call| is_call(aggregate))
        && matches!(aggregate, Expr::AggregateFunction(call) if call.params.order_by.is_empty())
}

/// The columns that may mark the nodes: those that the tensor aggregates read.
fn vector_columns<'a>(aggregates: &'a [Expr], schema: &DFSchema) -> Vec<&'a Column> {
    let mut columns: Vec<_> = aggregates
        .iter()
        .filter(|expr| is_call_to::<ReduceTensors>(expr))
        .flat_map(Expr::column_refs)
        .collect();
    let is_scalar = |column: &Column| {
        schema
            .field_from_column(column)
            .is_ok_and(|field| TensorType::of_list(field.data_type()).is_none())
    };
    // Scalar columns come last: `one_hot(n.label, 7)` is a vector of the nodes too.
    columns.sort_by_key(|&column| {
        (is_scalar(column), std::cmp::Reverse(schema.maybe_index_of_column(column)))
    });
    columns.dedup();
    columns
}
