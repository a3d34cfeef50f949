//! Subqueries that filter a cross product, but read only one of its sides.
//!
//! A subquery that refers to a vector runs once for each outer row, not for each distinct value. Over
//! a product, that would be once for each pair.

use std::mem::take;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{ExprSchema, Result};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator};

use super::push_down::conditions_of;
use super::{Unnester, outer_columns};
use crate::exprs::build::{Build, holds};
use crate::exprs::is_volatile;

impl Unnester<'_> {
    /// The rows of `input` that meet the `plain` conditions. If they are pairs, each subquery of `test`
    /// that one side can answer is joined to that side, and its value is added to `known`.
    pub(super) fn before_pairing(
        &mut self,
        input: LogicalPlan,
        mut plain: Vec<Expr>,
        test: &Expr,
        known: &mut Vec<(Expr, Expr)>,
    ) -> Result<LogicalPlan> {
        let LogicalPlan::Join(join) = &input else { return input.filter(plain) };
        let mut sides = [&join.left, &join.right].map(|side| side.as_ref().clone());
        // Any other condition may spare the subquery most rows, or those on which it would fail.
        let can_wait = |condition: &Expr| {
            sides.iter().any(|side| can_test(side, condition)) || tells_apart(condition)
        };
        if join.join_type != JoinType::Inner
            || !conditions_of(join).is_empty()
            || !plain.iter().all(can_wait)
        {
            return input.filter(plain);
        }
        for side in &mut sides {
            let subqueries = answered_by(side, test)?;
            if subqueries.is_empty() {
                continue;
            }
            let own = Vec::from_iter(plain.extract_if(.., |it| can_test(side, it)));
            *side = take(side).filter(own)?;
            for subquery in subqueries {
                self.replace(subquery, side, known)?;
            }
        }
        let [left, right] = sides;
        let pairs = if known.is_empty() { input } else { left.join(JoinType::Inner, right, [])? };
        pairs.filter(plain)
    }
}

fn can_test(side: &LogicalPlan, condition: &Expr) -> bool {
    !condition.is_volatile() && condition.column_refs().iter().all(|it| holds(side.schema(), it))
}

/// Whether it is like `a.id <> b.id`, which leaves nearly all pairs.
fn tells_apart(condition: &Expr) -> bool {
    matches!(condition, Expr::BinaryExpr(it) if it.op == Operator::NotEq
        && matches!((&*it.left, &*it.right), (Expr::Column(_), Expr::Column(_))))
}

/// The subqueries of `test` that refer to a vector and to `side` alone, and give all its pairs one value.
fn answered_by(side: &LogicalPlan, test: &Expr) -> Result<Vec<Expr>> {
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
    test.apply(|part| {
        if matches!(part, Expr::ScalarSubquery(it) if is_answered(&it.subquery)) {
            found.push(part.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}
