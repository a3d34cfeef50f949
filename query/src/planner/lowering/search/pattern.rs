//! Finds the pairs below a step of a plan, and rebuilds that step over an [`AllPairs`].

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinType, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection};

use super::assemble::{Wanted, assemble};
use super::conditions::distance_column;
use super::pairing::{Pairing, is_distance, kept_by};
use super::ranking::Ranking;
use super::{steps, sums};
use crate::exprs::build::Build;
use crate::exprs::{Approximately, any_expression, any_node, any_part};
use crate::operators::search::MatchKind;
use crate::planner::lowering::Recognition::{self, Match, NearMiss, Unrelated};
use crate::planner::lowering::flat::Flat;
use crate::planner::lowering::inspect::varies_between_calls;

/// Whether the rule has anything to look for in `plan`.
pub(crate) fn has_distance(plan: &LogicalPlan) -> bool {
    any_node(plan, |node| any_expression(node, is_distance))
}

/// `plan` is the top of some projections and filters, which say what is read of the step below them.
pub(crate) fn recognise(plan: &LogicalPlan) -> Result<Recognition<LogicalPlan>> {
    let above = Flat::of(plan)?;
    match above.base {
        LogicalPlan::Aggregate(it) if matches!(it.group_expr[..], [Expr::GroupingSet(_)]) => {
            Ok(Unrelated)
        }
        LogicalPlan::Sort(_) | LogicalPlan::Window(_) | LogicalPlan::Aggregate(_) => {
            match below_step(plan, &above)? {
                Unrelated => as_pairs(plan, &above),
                other => Ok(other),
            }
        }
        LogicalPlan::Join(join) if let Some(pairs) = outer_pairs(join) => {
            as_matches(plan, &above, join, pairs)
        }
        _ => as_pairs(plan, &above),
    }
}

/// Why `plan`, which [`recognise`] has left as it was, is no search.
pub(crate) fn near_miss(plan: &LogicalPlan) -> Result<Recognition<LogicalPlan>> {
    // A filter further up may yet bound a window.
    let above = Flat::of(plan)?;
    let is_open = matches!(above.base, LogicalPlan::Window(_)) && above.filters.is_empty();
    Ok(match recognise(plan)? {
        NearMiss(reason) if !is_open => NearMiss(reason),
        _ => Unrelated,
    })
}

/// `plan` itself gives pairs.
fn as_pairs(plan: &LogicalPlan, above: &Flat<'_>) -> Result<Recognition<LogicalPlan>> {
    let computed = above.columns.iter().filter(|it| any_part(it, is_distance));
    let probes = Vec::from_iter(tests_of_distances(above).chain(computed).cloned());
    if probes.is_empty() {
        return Ok(Unrelated);
    }
    let Match(pairs) = Pairing::of_flat(above, &probes)? else { return Ok(Unrelated) };
    let outputs = lift(&pairs, plan.columns().into_iter().map(Expr::Column))?;
    let wanted = Wanted { reads: outputs.clone(), ..Wanted::default() };
    assemble(pairs, wanted)?.try_map(|(node, _)| project(node, Vec::new(), outputs, plan))
}

/// The conditions of `flat`, and of an inner join below it, that read a distance.
fn tests_of_distances<'a>(flat: &'a Flat<'_>) -> impl Iterator<Item = &'a Expr> {
    let on = match flat.base {
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => join.filter.as_slice(),
        _ => &[],
    };
    flat.filters.iter().chain(on).filter(|it| any_part(it, is_distance))
}

/// The pairs of a join that keeps the rows of one side, if its condition reads their distance.
fn outer_pairs(join: &Join) -> Option<Pairing> {
    kept_by(join).filter(|_| !join.null_aware).and(Pairing::across(join, join.filter.as_slice()))
}

fn as_matches(
    plan: &LogicalPlan,
    above: &Flat<'_>,
    join: &Join,
    pairs: Pairing,
) -> Result<Recognition<LogicalPlan>> {
    let Some((kind, side)) = kept_by(join) else { return Ok(Unrelated) };
    // Without a match the distance is NULL, which the call itself is only if its vectors are columns.
    let is_plain = pairs.vectors.iter().all(|it| matches!(it, Expr::Column(_)));
    let lifted = |exprs: &[Expr]| {
        if is_plain { lift(&pairs, exprs.iter().cloned()) } else { Ok(exprs.to_vec()) }
    };
    let (filters, outputs) = (lifted(&above.filters)?, lifted(&above.columns)?);
    let last = join.schema.columns().pop().filter(|_| kind == MatchKind::Mark);
    let reads = [&filters[..], &outputs].concat();
    let wanted = Wanted { reads, last, join: Some((kind, side)), ..Wanted::default() };
    assemble(pairs, wanted)?.try_map(|(node, _)| project(node, filters, outputs, plan))
}

/// The input of a sort, a window or an aggregate gives pairs.
fn below_step(plan: &LogicalPlan, above: &Flat<'_>) -> Result<Recognition<LogicalPlan>> {
    let (step, input) = (above.base, above.base.inputs()[0]);
    let (below, exprs) = (Flat::of(input)?, step.expressions());
    let ranking = Ranking::of(step, &above.filters, &|expr| below.inline(expr.clone()).ok());
    let inlined = exprs.iter().map(|it| below.inline(it.clone())).collect::<Result<Vec<_>>>()?;
    let score = ranking.iter().map(|it| unmarked(it.order[0].expr.clone()));
    let is_approximate =
        ranking.as_ref().is_ok_and(|it| Approximately::key(&it.order[0].expr).is_some());
    let probes =
        Vec::from_iter(score.chain(inlined.into_iter().filter(|it| any_part(it, is_distance))));
    let pairs = match (Pairing::of_flat(&below, &probes)?, step) {
        (Match(pairs), _) => pairs,
        (NearMiss(reason), _) => return Ok(NearMiss(reason)),
        // Pairs that are only counted have their distance in a condition.
        (Unrelated, LogicalPlan::Aggregate(aggregate))
            if let tests = Vec::from_iter(tests_of_distances(&below).cloned())
                && let Match(pairs) = Pairing::of_flat(&below, &tests)?
                && sums::recognise(&pairs, aggregate, &lift(&pairs, exprs.clone())?).is_some() =>
        {
            pairs
        }
        (Unrelated, _) => return Ok(Unrelated),
    };
    if exprs.iter().any(varies_between_calls) {
        return Ok(NearMiss("an expression is volatile"));
    }

    // From here on, expressions name the pair columns, and those that the step adds.
    let ranking =
        Ranking::of(step, &above.filters, &|expr| lift(&pairs, [expr.clone()]).ok()?.pop());
    let wanted = Wanted {
        step: lift(&pairs, exprs)?,
        ranking: Some(ranking),
        is_approximate,
        ..Wanted::default()
    };
    let rebuilt = match step {
        LogicalPlan::Sort(sort) => steps::sort(pairs, wanted, sort, above),
        LogicalPlan::Aggregate(aggregate) => steps::aggregate(pairs, wanted, aggregate, above),
        _ => steps::window(pairs, wanted, above),
    };
    rebuilt?.try_map(|(rows, filters, outputs)| project(rows, filters, outputs, plan))
}

/// `exprs`, which are over the plan that `pairs` stand for, over the pair columns.
pub(super) fn lift(pairs: &Pairing, exprs: impl IntoIterator<Item = Expr>) -> Result<Vec<Expr>> {
    exprs.into_iter().map(|expr| with_distance(pairs, pairs.inline(expr)?)).collect()
}

/// `expr` with the column of the distance for each call of it.
pub(super) fn with_distance(pairs: &Pairing, expr: Expr) -> Result<Expr> {
    let substitute = |part: Expr| {
        let part = unmarked(part);
        Ok(if pairs.is_own_call(&part) {
            Transformed::yes(distance_column())
        } else {
            Transformed::no(part)
        })
    };
    expr.transform_down(substitute).data()
}

fn unmarked(key: Expr) -> Expr {
    Approximately::key(&key).cloned().unwrap_or(key)
}

/// The rows of `input` that pass `filters`, with `outputs` as the columns of `like`.
fn project(
    input: LogicalPlan,
    filters: Vec<Expr>,
    outputs: Vec<Expr>,
    like: &LogicalPlan,
) -> Result<LogicalPlan> {
    let rows = filters.into_iter().try_fold(input, |rows, filter| rows.filter([filter]))?;
    let name = |(expr, column): (Expr, Column)| expr.alias_qualified(column.relation, column.name);
    let exprs = outputs.into_iter().zip(like.columns()).map(name).collect();
    Projection::try_new_with_schema(exprs, Arc::new(rows), like.schema().clone())
        .map(LogicalPlan::Projection)
}
