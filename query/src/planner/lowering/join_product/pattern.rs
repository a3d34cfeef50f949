//! Recognises the sums of products over joins.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, ExprSchemable, Join, LogicalPlan, Operator,
};

use super::{JoinProduct, Side};
use crate::operators::join_product::Output;
use crate::planner::lowering::Recognition;
use crate::planner::lowering::inspect::{
    down_to_join, is_call_to, is_exact_key, is_over, varies_between_calls,
};
use crate::planner::lowering::planned_input::over_inputs;

pub(crate) fn recognise(plan: &LogicalPlan) -> Result<Recognition<JoinProduct>> {
    let LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, schema, .. }) = plan
    else {
        return Ok(Recognition::Unrelated);
    };
    let exprs =
        group_expr.iter().chain(aggr_expr).map(|expr| expr.clone().unalias_nested().data).collect();
    let Some((mut groups, join)) = down_to_join(exprs, input)? else {
        return Ok(Recognition::Unrelated);
    };
    let aggregates = groups.split_off(group_expr.len());
    if !aggregates.iter().any(|aggregate| factors(aggregate, join).is_some()) {
        return Ok(Recognition::Unrelated);
    }
    Ok(match analyse(groups, &aggregates, join) {
        Ok((sides, outputs)) => Recognition::Match(JoinProduct {
            sides,
            outputs,
            schema: schema.clone(),
            plain: over_inputs(plan, &[&join.left, &join.right])?,
        }),
        Err(reason) => Recognition::NearMiss(reason),
    })
}

fn analyse(
    groups: Vec<Expr>,
    aggregates: &[Expr],
    join: &Join,
) -> Result<([Side; 2], Vec<Output>), &'static str> {
    let is_plain = join.join_type == JoinType::Inner
        && join.filter.is_none()
        && join.null_equality == NullEquality::NullEqualsNothing;
    if !is_plain || join.on.is_empty() {
        return Err("the join is not an inner one on equal keys alone");
    }
    if groups.is_empty() || groups.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
        return Err("there is no plain GROUP BY");
    }
    let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
    if !groups.iter().chain(&left_keys).all(|key| is_exact_key(key, &join.schema)) {
        return Err("a key is a float or a nested value");
    }
    if groups.iter().chain(aggregates).any(varies_between_calls) {
        return Err("an expression is volatile");
    }

    let mut sides =
        [(&join.left, left_keys), (&join.right, right_keys)].map(|(input, join_keys)| Side {
            input: LogicalPlan::clone(input),
            join_keys,
            group_keys: Vec::new(),
            factors: Vec::new(),
        });
    let mut outputs = Vec::new();
    for key in groups {
        let side = sides
            .iter()
            .position(|side| is_over(&key, &side.input))
            .ok_or("a GROUP BY key depends on both sides")?;
        outputs.push(Output::Key { side, index: sides[side].group_keys.len() });
        sides[side].group_keys.push(key);
    }
    for aggregate in aggregates {
        if is_call_to::<Count>(aggregate)
            && only_argument(aggregate)
                .and_then(Expr::as_literal)
                .is_some_and(|value| !value.is_null())
        {
            outputs.push(Output::CountRows);
            continue;
        }
        let factors = factors(aggregate, join)
            .ok_or("an aggregate is neither count(*) nor the sum of a product of the two sides")?;
        if !factors.iter().all(|factor| {
            factor.get_type(&join.schema).is_ok_and(|data_type| data_type.is_floating())
        }) {
            return Err(
                "integers and decimals are summed exactly; CAST them to DOUBLE for a matrix product",
            );
        }
        outputs.push(Output::Sum(sides[0].factors.len()));
        sides.iter_mut().zip(factors).for_each(|(side, factor)| side.factors.push(factor.clone()));
    }
    Ok((sides, outputs))
}

fn only_argument(aggregate: &Expr) -> Option<&Expr> {
    let Expr::AggregateFunction(call) = aggregate else { return None };
    let is_plain =
        !call.params.distinct && call.params.filter.is_none() && call.params.order_by.is_empty();
    call.params.args.first().filter(|_| is_plain && call.params.args.len() == 1)
}

/// From the left and from the right.
fn factors<'a>(aggregate: &'a Expr, join: &Join) -> Option<[&'a Expr; 2]> {
    let is_integer = |expr: &Expr| expr.get_type(&join.schema).is_ok_and(|own| own.is_integer());
    let product = match only_argument(aggregate).filter(|_| is_call_to::<Sum>(aggregate))? {
        Expr::Cast(cast)
            if cast.field.data_type() == &DataType::Float64 || is_integer(&cast.expr) =>
        {
            &cast.expr
        }
        other => other,
    };
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Multiply, right }) = product else {
        return None;
    };
    let is_from = |factor: &Expr, side| factor.any_column_refs() && is_over(factor, side);
    [[&**left, &**right], [right, left]]
        .into_iter()
        .find(|[a, b]| is_from(a, &join.left) && is_from(b, &join.right))
}
