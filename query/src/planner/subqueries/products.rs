//! Subqueries that filter a cross product, but read only one of its sides.
//!
//! A subquery that refers to a vector runs once for each outer row, not for each distinct value. Over
//! a product, that would be once for each pair.

use std::mem::take;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{ExprSchema, Result};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator};

use super::push_down::conditions_of;
use super::{Unnester, has_subquery, outer_columns};
use crate::exprs::build::{Build, holds};
use crate::exprs::is_volatile;

impl Unnester<'_> {
    /// The rows of `input` that meet the `plain` conditions. If they are pairs, each subquery of the
    /// `tests` that one side can answer is joined to that side, and its value is added to `known`.
    pub(super) fn before_pairing(
        &mut self,
        input: LogicalPlan,
        mut plain: Vec<Expr>,
        tests: &[Expr],
        known: &mut Vec<(Expr, Expr)>,
    ) -> Result<LogicalPlan> {
        let LogicalPlan::Join(join) = &input else { return input.filter(plain) };
        let mut sides = [&join.left, &join.right].map(|side| Arc::unwrap_or_clone(side.clone()));
        let is_within = |expr: &Expr, side: &LogicalPlan| {
            expr.column_refs().iter().all(|column| holds(side.schema(), column))
        };
        // A join on keys may leave far fewer rows than either side has.
        let is_key = |condition: &Expr| {
            matches!(condition, Expr::BinaryExpr(it) if matches!(it.op, Operator::Eq | Operator::IsNotDistinctFrom))
                && !sides.iter().any(|side| is_within(condition, side))
        };
        if join.join_type != JoinType::Inner
            || !conditions_of(join).is_empty()
            || plain.iter().any(is_key)
        {
            return input.filter(plain);
        }
        for side in &mut sides {
            let subqueries = answered_by(side, tests)?;
            if subqueries.is_empty() {
                continue;
            }
            let own = plain
                .extract_if(.., |it| is_within(it, side) && !it.is_volatile() && !has_subquery(it));
            let own: Vec<_> = own.collect();
            *side = take(side).filter(own)?;
            for subquery in subqueries {
                self.replace(subquery, side, known)?;
            }
        }
        let [left, right] = sides;
        if known.is_empty() { input } else { left.join(JoinType::Inner, right, [])? }.filter(plain)
    }
}

/// The subqueries of `tests` that refer to a vector and to `side` alone, and give all its pairs one value.
fn answered_by(side: &LogicalPlan, tests: &[Expr]) -> Result<Vec<Expr>> {
    let is_answered = |subquery: &LogicalPlan| {
        let columns = outer_columns(subquery);
        let is_vector = |column| {
            side.schema().field_from_column(column).is_ok_and(|it| it.data_type().is_nested())
        };
        columns.iter().all(|column| holds(side.schema(), column))
            && columns.iter().any(is_vector)
            && subquery.max_rows().is_some_and(|rows| rows <= 1)
            && !is_volatile(subquery)
    };
    let mut found = Vec::new();
    for test in tests {
        test.apply(|part| {
            if matches!(part, Expr::ScalarSubquery(it) if is_answered(&it.subquery)) {
                found.push(part.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(found)
}
