//! A query as a whole: WITH, set operations, VALUES and LIMIT.

use std::sync::Arc;

use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::{Expr, Limit, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::sql::sqlparser::ast::{self, LimitClause, SetExpr, SetOperator, SetQuantifier};

use super::Binder;
use super::scope::{Relation, Scope};
use super::select::Clauses;
use crate::compat::bags;
use crate::compat::values::{unify, unify_columns, union};
use crate::exprs::Approximately;
use crate::exprs::any_part;
use crate::exprs::build::Build;
use crate::sql::approximate_count;
use crate::sql::refuse_clauses;
use datafusion::common::tree_node::{Transformed, TreeNode};

/// An operator of a chain such as `a UNION b EXCEPT c`, with the rows to its right.
pub(super) type Step = (SetOperator, SetQuantifier, LogicalPlan);

impl Binder<'_> {
    pub(super) fn query(&mut self, query: ast::Query) -> Result<LogicalPlan> {
        let ast::Query { with, body, order_by, limit_clause, pipe_operators, .. } = query;
        self.with_ctes(with, |binder| {
            // The ORDER BY of a SELECT also sees the columns that it does not give.
            let (plan, order_by) = match *body {
                SetExpr::Select(select) => (binder.select(select, order_by)?, None),
                other => (binder.body(other)?, order_by),
            };
            binder.finish(plan, order_by, limit_clause, pipe_operators)
        })
    }

    /// The clauses that follow the body of a query.
    pub(super) fn finish(
        &mut self,
        mut plan: LogicalPlan,
        order_by: Option<ast::OrderBy>,
        limit: Option<LimitClause>,
        pipe: Vec<ast::PipeOperator>,
    ) -> Result<LogicalPlan> {
        if order_by.is_some() {
            plan = self
                .select_from(Relation::of(plan), Clauses { order_by, ..Clauses::all_columns() })?;
        }
        let plan = match limit {
            None => plan,
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
                refuse_clauses("a query", &[(!limit_by.is_empty(), "LIMIT BY")])?;
                self.limit(plan, offset.map(|offset| offset.value), limit)?
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => {
                self.limit(plan, Some(offset), Some(limit))?
            }
        };
        pipe.into_iter().try_fold(plan, |plan, operator| self.pipe(plan, operator))
    }

    pub(super) fn limit(
        &mut self,
        plan: LogicalPlan,
        skip: Option<ast::Expr>,
        fetch: Option<ast::Expr>,
    ) -> Result<LogicalPlan> {
        if let Some(count) = fetch.as_ref().and_then(approximate_count) {
            return self.limit(sorted_approximately(plan)?, skip, Some(count.clone()));
        }
        let mut count = |syntax: Option<ast::Expr>| {
            let bind =
                |syntax| self.within([Scope::empty()], |binder| binder.row_expr(syntax, "LIMIT"));
            syntax.map(bind).transpose().map(|count| count.map(Box::new))
        };
        Ok(match (count(skip)?, count(fetch)?) {
            (None, None) => plan,
            (skip, fetch) => LogicalPlan::Limit(Limit { skip, fetch, input: Arc::new(plan) }),
        })
    }

    pub(super) fn body(&mut self, mut body: SetExpr) -> Result<LogicalPlan> {
        // A chain may be thousands long, so it is walked in a loop.
        let mut chain = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body {
            chain.push((op, set_quantifier, right));
            body = *left;
        }
        let first = match body {
            SetExpr::Select(select) => self.select(select, None)?,
            SetExpr::Query(query) => self.query(*query)?,
            SetExpr::Values(values) => {
                self.values(values.rows.into_iter().map(|row| row.content).collect())?
            }
            other => return plan_err!("{other} cannot stand for a query"),
        };
        let steps =
            chain.into_iter().rev().map(|(op, all, right)| Ok((op, all, self.body(*right)?)));
        combine(first, steps.collect::<Result<_>>()?)
    }

    pub(super) fn values(&mut self, rows: Vec<Vec<ast::Expr>>) -> Result<LogicalPlan> {
        let no_columns = DFSchema::empty();
        let cell = |binder: &mut Self, syntax| {
            let cell = binder.row_expr(syntax, "VALUES")?;
            // The columns' types are fixed now, when a CASE still has that of its first branch.
            match any_part(&cell, |part| matches!(part, Expr::Case(_))) {
                true => Ok(cell.rewrite(&mut TypeCoercionRewriter::new(&no_columns))?.data),
                false => Ok(cell),
            }
        };
        let mut rows: Vec<Vec<Expr>> = self.within([Scope::empty()], |binder| {
            let row = |row: Vec<_>| row.into_iter().map(|syntax| cell(binder, syntax)).collect();
            rows.into_iter().map(row).collect()
        })?;
        for at in 0..rows.first().map_or(0, Vec::len) {
            unify(rows.iter_mut().filter_map(|row| row.get_mut(at)).collect(), &no_columns);
        }
        LogicalPlanBuilder::values(rows)?.build()
    }
}

/// Applies `steps` from the left. A run of UNIONs becomes one node.
pub(super) fn combine(first: LogicalPlan, steps: Vec<Step>) -> Result<LogicalPlan> {
    let close = |run: Vec<LogicalPlan>, is_distinct| {
        union(run).map(|rows| if is_distinct { rows.distinct() } else { rows })
    };
    let (mut run, mut is_distinct) = (vec![first], false);
    for (operator, quantifier, right) in steps {
        use SetQuantifier::{All, AllByName, ByName, DistinctByName};
        let keeps_repeats = matches!(quantifier, All | AllByName);
        let is_by_name = matches!(quantifier, ByName | AllByName | DistinctByName);
        let widths = (run[0].schema().fields().len(), right.schema().fields().len());
        if !is_by_name && widths.0 != widths.1 {
            return plan_err!("the sides of {operator} have {} and {} columns", widths.0, widths.1);
        }
        if operator == SetOperator::Union && !is_by_name && !(is_distinct && keeps_repeats) {
            run.push(right);
            is_distinct = !keeps_repeats;
            continue;
        }
        let left = close(run, is_distinct)?;
        is_distinct = operator == SetOperator::Union && !keeps_repeats;
        let mut sides = unify_columns(vec![left, right], is_by_name)?;
        let (right, left) = (sides.remove(1), sides.remove(0));
        run = match (operator, is_by_name) {
            (SetOperator::Union, false) => vec![left, right],
            (SetOperator::Union, true) => {
                vec![LogicalPlanBuilder::from(left).union_by_name(right)?.build()?]
            }
            (_, true) => return plan_err!("{operator} BY NAME is not supported"),
            (SetOperator::Intersect, _) => vec![bags::intersect(left, right, keeps_repeats)?],
            (SetOperator::Except | SetOperator::Minus, _) => {
                vec![bags::except(left, right, keeps_repeats)?]
            }
        };
    }
    close(run, is_distinct)
}

/// Marks the sort that orders `plan`, if one does.
fn sorted_approximately(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Sort(mut sort) => {
            sort.expr
                .iter_mut()
                .take(1)
                .for_each(|key| key.expr = Approximately::mark(key.expr.clone()));
            Ok(LogicalPlan::Sort(sort))
        }
        LogicalPlan::Projection(_) => {
            plan.map_children(|it| sorted_approximately(it).map(Transformed::yes)).map(|it| it.data)
        }
        other => Ok(other),
    }
}
