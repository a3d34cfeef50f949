//! Brings the formulas of a subquery up into the node that reads it, so that one program has them all.

use datafusion::common::{DFSchema, JoinType, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

use super::Lowering;
use super::formula::{is_formula, map_leaves, tensor_type};
use super::maps::has_formula;
use super::push_down::{definitions, inline};
use crate::exprs::as_call;
use crate::exprs::build::{Build, as_exprs, named};
use crate::functions::SimpleFunction;
use crate::planner::lowering::inspect::is_ordered;
use crate::types::tensor::Shape;

/// What lies below the formulas of `input`. `exprs` are rewritten to be over that.
pub(super) fn through_formulas(
    lowering: &mut Lowering,
    input: &LogicalPlan,
    mut exprs: Vec<&mut Expr>,
) -> Result<LogicalPlan> {
    let mut input = input.clone();
    while computes(&input) && !is_ordered(&input) {
        let (columns, below) = match (definitions(&input), as_model_join(&input)) {
            (Some((columns, below)), _) => (columns, below.clone()),
            (_, Some((join, rows))) if let Some(it) = unfold(lowering, join, rows)? => it,
            _ => break,
        };
        let inlined = exprs.iter().map(|expr| inline(expr, input.schema(), &columns));
        let Some(inlined) = inlined.collect::<Result<Option<Vec<_>>>>()? else { break };
        exprs.iter_mut().zip(inlined).for_each(|(expr, inlined)| **expr = inlined);
        input = below;
    }
    Ok(input)
}

/// Whether a formula or an outer product lies below nothing but projections and joins with a model.
fn computes(plan: &LogicalPlan) -> bool {
    match (definitions(plan), as_model_join(plan)) {
        (Some((exprs, below)), _) => {
            let is_outer = |it: &Expr| {
                as_call::<SimpleFunction>(it).is_some_and(|(it, _)| it.is("outer_product"))
            };
            exprs.iter().any(|it| is_formula(it, below.schema()) || is_outer(it)) || computes(below)
        }
        (_, Some((join, rows))) => computes([&join.left, &join.right][rows]),
        _ => false,
    }
}

/// A cross join of some rows with the weights of a model, and which of its inputs has the rows.
fn as_model_join(plan: &LogicalPlan) -> Option<(&Join, usize)> {
    let LogicalPlan::Join(join) = plan else { return None };
    let is_cross = join.join_type == JoinType::Inner && join.on.is_empty() && join.filter.is_none();
    match [&join.left, &join.right].map(|side| has_matrix(side.schema())) {
        [_, true] if is_cross => Some((join, 0)),
        [true, false] if is_cross => Some((join, 1)),
        _ => None,
    }
}

fn has_matrix(columns: &DFSchema) -> bool {
    let types = as_exprs(&columns.columns()).into_iter().filter_map(|it| tensor_type(&it, columns));
    types.map(|it| it.shape).any(|shape| matches!(shape, Shape::Matrix(..)))
}

/// What each column of `join` is, over a join whose input `rows` gives the operands of its formulas instead.
fn unfold(
    lowering: &mut Lowering,
    join: &Join,
    rows: usize,
) -> Result<Option<(Vec<Expr>, LogicalPlan)>> {
    let mut sides = [&join.left, &join.right].map(|side| LogicalPlan::clone(side));
    let mut columns = sides.each_ref().map(|side| as_exprs(&side.columns()));
    let below = through_formulas(lowering, &sides[rows], columns[rows].iter_mut().collect())?;
    if computes(&below) {
        return Ok(None);
    }
    // The operands get new names, because both sides may have the same model.
    let mut operands = Vec::new();
    let mut operand = |operand: &Expr, _| {
        if !operand.any_column_refs() {
            return Ok(operand.clone());
        }
        let name = lowering.new_column();
        operands.push(named(operand.clone(), &name));
        Ok(name.into())
    };
    for column in &mut columns[rows] {
        *column = map_leaves(column, below.schema(), &mut operand)?;
    }
    if operands.iter().any(|it| has_formula(it, below.schema())) {
        return Ok(None);
    }
    sides[rows] = below.project(operands)?;
    let [left, right] = sides;
    Ok(Some((columns.concat(), left.join(JoinType::Inner, right, [])?)))
}
