//! Pipe operators, as in `FROM t |> WHERE x > 0`. Most are a SELECT with one clause.

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{self, PipeOperator, SelectItem, SetOperator};

use super::Binder;
use super::queries::combine;
use super::scope::Relation;
use super::select::Clauses;
use crate::exprs::build::Build;

impl Binder<'_> {
    pub(super) fn pipe(
        &mut self,
        plan: LogicalPlan,
        operator: PipeOperator,
    ) -> Result<LogicalPlan> {
        let mut clauses = Clauses::all_columns();
        match operator {
            PipeOperator::Where { expr } => clauses.filter = Some(expr),
            PipeOperator::Select { exprs } => clauses.items = exprs,
            PipeOperator::Extend { exprs } => clauses.items.extend(exprs),
            PipeOperator::OrderBy { exprs } => {
                let kind = ast::OrderByKind::Expressions(exprs);
                clauses.order_by = Some(ast::OrderBy { kind, interpolate: None });
            }
            PipeOperator::Aggregate { full_table_exprs, group_by_expr } => {
                let keys = group_by_expr.iter().map(|key| key.expr.expr.clone()).collect();
                clauses.group_by = Some(ast::GroupByExpr::Expressions(keys, Vec::new()));
                clauses.items =
                    group_by_expr.into_iter().chain(full_table_exprs).map(item).collect();
            }
            PipeOperator::Limit { expr, offset } => return self.limit(plan, offset, Some(expr)),
            PipeOperator::As { alias } => return plan.alias(&self.name(&alias)),
            PipeOperator::Join(join) => {
                let joined = self.join(Relation::of(plan), join, &[])?;
                return self.select_from(joined, clauses);
            }
            PipeOperator::Union { set_quantifier, queries } => {
                return self.pipe_sets(plan, SetOperator::Union, set_quantifier, queries);
            }
            PipeOperator::Intersect { set_quantifier, queries } => {
                return self.pipe_sets(plan, SetOperator::Intersect, set_quantifier, queries);
            }
            PipeOperator::Except { set_quantifier, queries } => {
                return self.pipe_sets(plan, SetOperator::Except, set_quantifier, queries);
            }
            other => return plan_err!("|> {other} is not supported"),
        }
        self.select_from(Relation::of(plan), clauses)
    }

    fn pipe_sets(
        &mut self,
        plan: LogicalPlan,
        operator: SetOperator,
        quantifier: ast::SetQuantifier,
        queries: Vec<ast::Query>,
    ) -> Result<LogicalPlan> {
        let steps = queries.into_iter().map(|query| Ok((operator, quantifier, self.query(query)?)));
        combine(plan, steps.collect::<Result<_>>()?)
    }
}

fn item(written: ast::ExprWithAliasAndOrderBy) -> SelectItem {
    match written.expr {
        ast::ExprWithAlias { expr, alias: Some(alias) } => {
            SelectItem::ExprWithAlias { expr, alias }
        }
        ast::ExprWithAlias { expr, alias: None } => SelectItem::UnnamedExpr(expr),
    }
}
