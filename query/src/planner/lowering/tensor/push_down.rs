//! Moves an expression down a plan: through projections, and into one side of a join.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use super::formula::{is_formula, map_leaves};
use crate::planner::lowering::inspect::{is_over, varies_between_calls};
use crate::planner::lowering::positions::with_inputs;

/// Each projection can double an expression, so inlining stops at this many parts.
const MOST_PARTS: usize = 500;

/// What each column of `plan` is, over its input, if `plan` only computes or renames them.
pub(super) fn definitions(plan: &LogicalPlan) -> Option<(Vec<Expr>, &LogicalPlan)> {
    match plan {
        LogicalPlan::Projection(it) if !it.expr.iter().any(varies_between_calls) => Some((
            it.expr.iter().map(|expr| expr.clone().unalias_nested().data).collect(),
            &it.input,
        )),
        LogicalPlan::SubqueryAlias(it) => {
            Some((it.input.schema().columns().into_iter().map(Expr::Column).collect(), &it.input))
        }
        _ => None,
    }
}

/// `expr` with `definitions` in place of its `columns`, unless that makes it too large.
pub(super) fn inline(
    expr: &Expr,
    columns: &DFSchema,
    definitions: &[Expr],
) -> Result<Option<Expr>> {
    let substitute =
        |part: Expr| match part.try_as_col().and_then(|it| columns.maybe_index_of_column(it)) {
            Some(position) => Ok(Transformed::yes(definitions[position].clone())),
            None => Ok(Transformed::no(part)),
        };
    let (inlined, mut parts) = (expr.clone().transform_up(substitute).data()?, 0);
    inlined.apply(|_| {
        parts += 1;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok((parts <= MOST_PARTS).then_some(inlined))
}

/// `plan` with one more column, `expr`, computed below as many joins as can be. `None` if it stays above all of them.
///
/// It may then be evaluated on rows that a join drops. If that fails, the plain plan takes over.
pub(super) fn with_column(
    plan: &LogicalPlan,
    expr: &Expr,
    name: &str,
) -> Result<Option<LogicalPlan>> {
    let on_top = |plan: &LogicalPlan| {
        let columns =
            plan.schema().columns().into_iter().map(Expr::Column).chain([expr.clone().alias(name)]);
        Projection::try_new(columns.collect(), Arc::new(plan.clone())).map(LogicalPlan::Projection)
    };
    match (plan, definitions(plan)) {
        (_, Some((exprs, input))) => {
            let Some(inlined) = inline(expr, plan.schema(), &exprs)? else { return Ok(None) };
            let Some(input) = with_column(input, &inlined, name)? else { return Ok(None) };
            let LogicalPlan::Projection(projection) = plan else {
                return with_inputs(plan, vec![input]).map(Some);
            };
            let exprs =
                projection.expr.iter().cloned().chain([Expr::Column(column_named(&input, name)?)]);
            Ok(Some(LogicalPlan::Projection(Projection::try_new(
                exprs.collect(),
                Arc::new(input),
            )?)))
        }
        (LogicalPlan::Filter(_) | LogicalPlan::Window(_), _)
            if has_join(plan) && is_over(expr, plan.inputs()[0]) =>
        {
            let input = with_column(plan.inputs()[0], expr, name)?;
            input.map(|input| with_inputs(plan, vec![input])).transpose()
        }
        (LogicalPlan::Join(join), _) => {
            let mut sides = vec![LogicalPlan::clone(&join.left), LogicalPlan::clone(&join.right)];
            let Some(side) = sides.iter().position(|side| is_over(expr, side)) else {
                return Ok(None);
            };
            let gets_nulls = join.join_type == JoinType::Full
                || join.join_type == [JoinType::Right, JoinType::Left][side];
            if gets_nulls && !is_null_with_its_columns(expr, sides[side].schema())? {
                return Ok(None);
            }
            sides[side] =
                with_column(&sides[side], expr, name)?.map_or_else(|| on_top(&sides[side]), Ok)?;
            with_inputs(plan, sides).map(Some)
        }
        _ => on_top(plan).map(Some),
    }
}

pub(super) fn column_named(plan: &LogicalPlan, name: &str) -> Result<Column> {
    plan.schema().qualified_field_with_unqualified_name(name).map(Column::from)
}

pub(super) fn has_join(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Join(_) => true,
        LogicalPlan::Aggregate(_) => false,
        other => matches!(other.inputs()[..], [input] if has_join(input)),
    }
}

fn is_null_with_its_columns(expr: &Expr, columns: &DFSchema) -> Result<bool> {
    let mut has_column = expr.try_as_col().is_some();
    if is_formula(expr, columns) {
        map_leaves(expr, columns, &mut |leaf, _| {
            has_column |= leaf.try_as_col().is_some();
            Ok(leaf.clone())
        })?;
    }
    Ok(has_column)
}
