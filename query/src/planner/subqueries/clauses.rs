//! Takes the subqueries out of each kind of plan node, and joins them to its input.

use std::mem::take;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Filter, Join, JoinType, LogicalPlan, Values};

use super::domain::Outer;
use super::push_down::conditions_of;
use super::{Unnester, can_stay, has_subquery, scalar, subquery_of};
use crate::compat::values::union;
use crate::exprs::build::{Build, named, one_row};
use crate::exprs::{any_expression, any_part};
use crate::planner::spool::Spool;

pub(super) fn is_lateral(right: &LogicalPlan) -> bool {
    match right {
        LogicalPlan::SubqueryAlias(alias) => is_lateral(&alias.input),
        other => matches!(other, LogicalPlan::Subquery(_)),
    }
}

fn needs_join(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarSubquery(subquery) => !can_stay(&subquery.subquery),
        other => subquery_of(other).is_some(),
    }
}

fn has_join(expr: &Expr) -> bool {
    any_part(expr, needs_join)
}

impl Unnester<'_> {
    /// Unnests the subqueries of `plan` itself. Those below it and within them are done.
    pub(super) fn node(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if let LogicalPlan::Join(join) = &plan
            && is_lateral(&join.right)
        {
            return self.lateral(join);
        }
        if !any_expression(&plan, |part| subquery_of(part).is_some()) {
            return plan.recompute_schema();
        }
        let names = NamePreserver::new(&plan);
        let rewrite = |expr: Expr, each: &mut dyn FnMut(Expr) -> Result<Transformed<Expr>>| {
            let name = names.save(&expr);
            Ok(expr.transform_up(each)?.update_data(|expr| name.restore(expr)))
        };
        let plan = plan.map_expressions(|expr| rewrite(expr, &mut scalar::computed_once))?.data;
        let columns = plan.columns();
        match plan {
            LogicalPlan::Values(values) => self.all(values_as_union(values)?),
            LogicalPlan::Limit(limit) => {
                let filter = self.limit_as_filter(limit)?;
                self.all(filter)
            }
            _ if !any_expression(&plan, needs_join) => plan.recompute_schema(),
            LogicalPlan::Filter(Filter { predicate, input, .. }) => {
                self.filter(Arc::unwrap_or_clone(input), predicate)?.keep(&columns)
            }
            LogicalPlan::Join(join) => self.join(join)?.keep(&columns),
            _ => {
                let [input] = plan.inputs()[..] else {
                    return plan_err!("a subquery cannot stand here");
                };
                let (mut input, mut known) = (input.clone(), Vec::new());
                let mut each = |part| self.replace(part, &mut input, &mut known);
                let plan = plan.map_expressions(|expr| rewrite(expr, &mut each))?.data;
                let plan = plan.map_children(|_| Ok(Transformed::yes(take(&mut input))))?.data;
                plan.recompute_schema()?.keep(&columns)
            }
        }
    }

    /// If `expr` is a subquery, joins it to `input` and gives what reads its value from there.
    pub(super) fn replace(
        &mut self,
        expr: Expr,
        input: &mut LogicalPlan,
        known: &mut Vec<(Expr, Expr)>,
    ) -> Result<Transformed<Expr>> {
        if !needs_join(&expr) {
            return Ok(Transformed::no(expr));
        }
        if let Some((_, value)) = known.iter().find(|(other, _)| *other == expr) {
            return Ok(Transformed::yes(value.clone()));
        }
        let value;
        (*input, value) = match &expr {
            Expr::ScalarSubquery(subquery) => self.scalar(take(input), &subquery.subquery)?,
            test => self.truth(take(input), test)?,
        };
        known.push((expr, value.clone()));
        Ok(Transformed::yes(value))
    }

    fn filter(&mut self, input: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
        // The plain conditions go first: they make joins of the input, and spare the subqueries rows.
        let (tests, plain): (Vec<_>, Vec<_>) =
            split_conjunction_owned(condition).into_iter().partition(has_join);
        let mut known = Vec::new();
        // Each test spares the later ones rows too, so only the first may move.
        let mut plan = match tests.first() {
            Some(first) => self.before_pairing(input, plain, first, &mut known)?,
            None => input.filter(plain)?,
        };
        for test in tests {
            let mut each = |part| self.replace(part, &mut plan, &mut known);
            let (test, is_negated) = match test {
                Expr::Not(inner) if subquery_of(&inner).is_some() => (*inner, true),
                other => (other, false),
            };
            plan = if subquery_of(&test).is_some() && !matches!(test, Expr::ScalarSubquery(_)) {
                let test = test.map_children(|operand| operand.transform_up(&mut each)).data()?;
                self.rows_that_pass(plan, &test, is_negated)?
            } else {
                let test = test.transform_up(&mut each).data()?;
                plan.filter([if is_negated { !test } else { test }])?
            };
        }
        Ok(plan)
    }

    /// A condition that needs a join of its own cannot be tested within an outer join. So the pairs
    /// of rows that match are found first, and the join is made on their numbers.
    fn join(&mut self, join: Join) -> Result<LogicalPlan> {
        let (kind, on) = (join.join_type, conditions_of(&join));
        let (left, right) = (Arc::unwrap_or_clone(join.left), Arc::unwrap_or_clone(join.right));
        let matches = |this: &mut Self, left: LogicalPlan, right| {
            this.node(left.join(JoinType::Inner, right, [])?.filter(on)?)
        };
        if kind == JoinType::Inner {
            return matches(self, left, right);
        }
        let (left, right) = (Spool::new(left, self.options)?, Spool::new(right, self.options)?);
        let [left_row, right_row, left_match, right_match] = [(); 4].map(|()| self.fresh("row"));
        let pairs =
            matches(self, left.read_numbered(&left_match)?, right.read_numbered(&right_match)?)?;
        let pairs = pairs.keep(&[left_match.clone(), right_match.clone()])?;
        let same = |a: &Column, b: &Column| [Expr::from(a.clone()).eq(b.clone().into())];
        let rows = left.read_numbered(&left_row)?;
        let joined = match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => {
                rows.join(kind, pairs, same(&left_row, &left_match))?
            }
            _ => rows.join(JoinType::Left, pairs, same(&left_row, &left_match))?.join(
                kind,
                right.read_numbered(&right_row)?,
                same(&right_match, &right_row),
            )?,
        };
        left.around(right.around(joined)?)
    }

    fn lateral(&mut self, join: &Join) -> Result<LogicalPlan> {
        let right = join.right.as_ref().clone().transform_down(|node| match node {
            LogicalPlan::Subquery(subquery) => Ok(Transformed::new(
                Arc::unwrap_or_clone(subquery.subquery),
                true,
                datafusion::common::tree_node::TreeNodeRecursion::Stop,
            )),
            other => Ok(Transformed::no(other)),
        });
        let mut outer = Outer::new(join.left.as_ref().clone());
        let (rows, mut on) = self.for_all_rows(&mut outer, right.data()?)?;
        on.extend(conditions_of(join));
        outer
            .finish(|left| self.node(left.join(join.join_type, rows.plan, on)?))?
            .keep(&join.schema.columns())
    }
}

/// VALUES can hold only constants. Each other row becomes a SELECT.
pub(super) fn values_as_union(Values { schema, values }: Values) -> Result<LogicalPlan> {
    let is_constant =
        |row: &Vec<Expr>| !row.iter().any(|cell| has_subquery(cell) || cell.contains_outer());
    let part = |rows: &[Vec<Expr>]| match rows {
        [row] if !is_constant(row) => {
            let cells =
                row.iter().zip(schema.columns()).map(|(cell, name)| named(cell.clone(), &name));
            one_row()?.project(cells.collect())
        }
        _ => Ok(LogicalPlan::Values(Values { schema: schema.clone(), values: rows.to_vec() })),
    };
    union(
        values
            .chunk_by(|a, b| is_constant(a) && is_constant(b))
            .map(part)
            .collect::<Result<_>>()?,
    )
}
