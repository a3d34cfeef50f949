//! Recognises `sum(alpha * x)`, where alpha is a `group_softmax` over the same groups.

use compute_bridge::{Metric, Reduce};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinType, NullEquality, Result};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};

use super::{Attention, End, PRODUCT_COLUMN};
use crate::exprs::as_call;
use crate::functions::aggregates::ReduceTensors;
use crate::functions::{Distance, Elementwise, GroupSoftmax};
use crate::planner::lowering::Recognition;
use crate::planner::lowering::flat::{Flat, below_steps};
use crate::planner::lowering::inspect::{
    below_column_choices, is_exact_key, is_over, is_window_call_to, varies_between_calls,
};
use crate::planner::lowering::planned_input::over_inputs;

const NOT_THE_SUM: &str =
    "the only aggregate over group_softmax is not sum(alpha * x) by its partitions";
const NOT_THE_SCORE: &str =
    "the score is not computed from one inner_product of two columns, one of them beside x";
const NOT_THE_JOINS: &str =
    "the score is not over inner joins, on keys alone, of edges with the two tables of vectors";

pub(crate) fn recognise(plan: &LogicalPlan) -> Result<Recognition<Attention>> {
    let LogicalPlan::Aggregate(aggregate) = plan else { return Ok(Recognition::Unrelated) };
    let LogicalPlan::Window(window) = below_steps(&aggregate.input) else {
        return Ok(Recognition::Unrelated);
    };
    let [Expr::WindowFunction(call)] = &Vec::from_iter(
        window.window_expr.iter().map(|expr| expr.clone().unalias_nested().data),
    )[..] else {
        return Ok(Recognition::Unrelated);
    };
    if !is_window_call_to::<GroupSoftmax>(call) {
        return Ok(Recognition::Unrelated);
    }
    let (above, below) = (Flat::of(&aggregate.input)?, Flat::of(&window.input)?);
    let Some(alpha) = window
        .schema
        .columns()
        .pop()
        .filter(|_| above.filters.is_empty() && matches!(above.base, LogicalPlan::Window(_)))
    else {
        return Ok(Recognition::NearMiss("a filter lies between group_softmax and the GROUP BY"));
    };
    Ok(analyse(plan, aggregate, call, &Expr::Column(alpha), [&above, &below])
        .map_or_else(Recognition::NearMiss, Recognition::Match))
}

fn analyse(
    plan: &LogicalPlan,
    aggregate: &Aggregate,
    call: &WindowFunction,
    alpha: &Expr,
    [above, below]: [&Flat<'_>; 2],
) -> Result<Attention, &'static str> {
    let from_below = |expr: &Expr| below.inline(expr.clone()).map_err(|_| NOT_THE_SUM);
    let from_above =
        |expr: &Expr| from_below(&above.inline(expr.clone()).map_err(|_| NOT_THE_SUM)?);
    let groups = aggregate.group_expr.iter().map(from_above).collect::<Result<Vec<_>, _>>()?;
    let partition =
        call.params.partition_by.iter().map(from_below).collect::<Result<Vec<_>, _>>()?;
    let is_same = !groups.is_empty()
        && groups.iter().all(|key| partition.contains(key))
        && partition.iter().all(|key| groups.contains(key));
    let ([sum], [score], true) = (&aggregate.aggr_expr[..], &call.params.args[..], is_same) else {
        return Err(NOT_THE_SUM);
    };
    let value = summed_column(&from_above(sum)?, alpha).ok_or(NOT_THE_SUM)?;

    let mut products = Vec::new();
    let name_product = |part: Expr| match as_call::<Distance>(&part) {
        Some((
            Distance { metric: Metric::InnerProduct, .. },
            [Expr::Column(a), Expr::Column(b)],
        )) => {
            products.push([a.clone(), b.clone()]);
            Ok(Transformed::yes(Expr::Column(Column::new_unqualified(PRODUCT_COLUMN))))
        }
        _ => Ok(Transformed::no(part)),
    };
    let score = from_below(score)?.transform_up(name_product).data().map_err(|_| NOT_THE_SCORE)?;
    products.dedup();
    let ([pair], false) = (&mut products[..], varies_between_calls(&score)) else {
        return Err(NOT_THE_SCORE);
    };

    let (mut tables, mut equalities) = (Vec::new(), Vec::new());
    gather_joins(below.base, &mut tables, &mut equalities, &[&pair[0], &pair[1]]);
    let holder =
        |column: &Column| tables.iter().position(|table| table.schema().has_column(column));
    if holder(&pair[0]) == holder(&value) {
        pair.swap(0, 1);
    }
    let (Some(first), Some(second), true) =
        (holder(&pair[0]), holder(&value), holder(&pair[1]) == holder(&value))
    else {
        return Err(NOT_THE_SCORE);
    };
    if tables.len() != 3 || first == second || !below.filters.is_empty() {
        return Err(NOT_THE_JOINS);
    }
    let edges = tables[3 - first - second];
    let end = |input: &LogicalPlan, vector: &Column| {
        let both_ways = equalities.iter().flat_map(|(a, b)| [(a, b), (b, a)]);
        let own = both_ways.filter(|(edge, key)| {
            is_over(edge, edges) && is_over(key, input) && is_exact_key(edge, edges.schema())
        });
        let (edge_keys, keys): (Vec<_>, _) =
            own.map(|(edge, key)| (edge.clone(), key.clone())).unzip();
        (!edge_keys.is_empty()).then_some(End {
            input: input.clone(),
            keys,
            edge_keys,
            vector: input.schema().maybe_index_of_column(vector)?,
        })
    };
    let ends = [
        end(tables[first], &pair[0]).ok_or(NOT_THE_JOINS)?,
        end(tables[second], &pair[1]).ok_or(NOT_THE_JOINS)?,
    ];
    if ends[0].keys.len() + ends[1].keys.len() != equalities.len()
        || !groups.iter().all(|key| is_exact_key(key, below.base.schema()))
    {
        return Err(NOT_THE_JOINS);
    }
    let value = tables[second].schema().maybe_index_of_column(&value).ok_or(NOT_THE_SUM)?;
    let plain =
        over_inputs(plan, &[edges, tables[first], tables[second]]).map_err(|_| NOT_THE_JOINS)?;
    Ok(Attention {
        edges: edges.clone(),
        ends,
        value,
        score,
        groups,
        schema: aggregate.schema.clone(),
        plain,
    })
}

fn summed_column(sum: &Expr, alpha: &Expr) -> Option<Column> {
    let Expr::AggregateFunction(call) = sum else { return None };
    let is_plain_sum = call.func.inner().downcast_ref::<ReduceTensors>()?.reduce == Reduce::Sum
        && !call.params.distinct
        && call.params.filter.is_none();
    match as_call::<Elementwise>(call.params.args.first().filter(|_| is_plain_sum)?)? {
        (Elementwise { function: compute_bridge::Function::Multiply, .. }, [a, b])
            if a == alpha || b == alpha =>
        {
            if a == alpha { b } else { a }.try_as_col().cloned()
        }
        _ => None,
    }
}

/// Takes apart the plain inner joins that bring `vectors` together with other tables.
fn gather_joins<'a>(
    plan: &'a LogicalPlan,
    tables: &mut Vec<&'a LogicalPlan>,
    equalities: &mut Vec<(Expr, Expr)>,
    vectors: &[&Column],
) {
    match below_column_choices(plan) {
        LogicalPlan::Join(join)
            if (join.join_type, &join.filter, join.null_equality)
                == (JoinType::Inner, &None, NullEquality::NullEqualsNothing)
                && vectors.iter().any(|vector| join.schema.has_column(vector)) =>
        {
            equalities.extend(join.on.iter().cloned());
            gather_joins(&join.left, tables, equalities, vectors);
            gather_joins(&join.right, tables, equalities, vectors);
        }
        _ => tables.push(plan),
    }
}
