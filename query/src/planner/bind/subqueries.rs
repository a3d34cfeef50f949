//! Subqueries in expressions, and comparisons of rows such as `(a, b) < (1, 2)`.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::Float64;
use datafusion::common::{Result, Spans, internal_err, plan_err};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, Subquery, cast, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};

use super::Binder;
use crate::compat::values::{unify, widened};
use crate::exprs::build::{Build, as_exprs};
use crate::exprs::syntax::{self, name_of};
use crate::exprs::{any_part, is_volatile};
use crate::planner::subqueries::rows;
use crate::types::tensor::holds_halves;

/// A longer list after IN is joined.
const MOST_ROWS_COMPARED: usize = 8;
/// `"row value"(subquery, width, position)` is how a SET hands a value of a row to the binder.
const ROW_VALUE: &str = "row value";

/// Each value of the one row of `query`, which is computed once for all of them.
pub(crate) fn values_of_row(query: &ast::Query, width: usize) -> Vec<ast::Expr> {
    let number = |it: usize| ast::Expr::value(ast::Value::Number(it.to_string(), false));
    let arguments = |at| [ast::Expr::Subquery(Box::new(query.clone())), number(width), number(at)];
    (0..width).map(|position| syntax::call(ROW_VALUE.into(), arguments(position))).collect()
}

fn as_row_value(syntax: &ast::Expr) -> Option<(&ast::Query, usize, usize)> {
    let ast::Expr::Function(call) = syntax else { return None };
    let ast::FunctionArguments::List(list) = &call.args else { return None };
    let (
        [
            ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(ast::Expr::Subquery(query))),
            width,
            position,
        ],
        ROW_VALUE,
    ) = (&list.args[..], &*name_of(call))
    else {
        return None;
    };
    let [width, position] = [width, position].map(|it| it.to_string().parse().ok());
    Some((&**query, width?, position?)).filter(|(_, width, position)| position < width)
}

pub(super) fn is_bound_here(syntax: &ast::Expr) -> bool {
    use ast::Expr::*;
    let is_row = |it: &ast::Expr| matches!(it, Tuple(_));
    let may_be_row = |it: &ast::Expr| matches!(it, Tuple(_) | Subquery(_));
    match syntax {
        Subquery(_) | Exists { .. } | InSubquery { .. } => true,
        AnyOp { right, .. } | AllOp { right, .. } => matches!(**right, Subquery(_)),
        InList { expr, list, .. } => is_row(expr) && !list.is_empty() && list.iter().all(is_row),
        BinaryOp { left, op, right } => {
            (is_row(left) && may_be_row(right) || may_be_row(left) && is_row(right))
                && comparison(op).is_ok()
        }
        other => as_row_value(other).is_some(),
    }
}

fn comparison(operator: &BinaryOperator) -> Result<Operator> {
    Ok(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        other => return plan_err!("ANY and ALL take a comparison, not {other}"),
    })
}

pub(super) fn subquery(plan: LogicalPlan) -> Subquery {
    let outer_ref_columns = plan.all_out_ref_exprs();
    Subquery { subquery: Arc::new(plan), outer_ref_columns, spans: Spans::new() }
}

fn with_width(plan: LogicalPlan, expected: usize) -> Result<LogicalPlan> {
    match plan.schema().fields().len() {
        given if given == expected => Ok(plan),
        given => plan_err!("the subquery must give {expected} column(s), but gives {given}"),
    }
}

impl Binder<'_> {
    /// An expression that [`is_bound_here`].
    pub(super) fn subquery_or_row(&mut self, syntax: ast::Expr) -> Result<Expr> {
        if let Some((query, width, position)) = as_row_value(&syntax) {
            if position == 0 || self.row_values.len() != width {
                let row = with_width(self.query(query.clone())?, width)?;
                self.row_values = fields_of(row)?;
            }
            return Ok(self.row_values[position].clone());
        }
        let quantifier = match syntax {
            ast::Expr::AllOp { .. } => SetQuantifier::All,
            _ => SetQuantifier::Any,
        };
        Ok(match syntax {
            ast::Expr::Subquery(query) => {
                let mut plan = with_width(self.query(*query)?, 1)?;
                if is_volatile(&plan) {
                    // Equal subqueries would be computed once.
                    plan = plan.alias(&self.fresh("draw"))?;
                }
                Expr::ScalarSubquery(subquery(plan))
            }
            ast::Expr::Exists { subquery: query, negated } => {
                Expr::Exists(Exists::new(subquery(self.query(*query)?), negated))
            }
            ast::Expr::InSubquery { expr, subquery: query, negated } => {
                let candidates = self.query(*query)?;
                let (value, candidates) = self.against(*expr, candidates)?;
                Expr::InSubquery(InSubquery::new(value, candidates, negated))
            }
            ast::Expr::InList { expr, list, negated } if list.len() <= MOST_ROWS_COMPARED => {
                let mut found = lit(false);
                for row in list {
                    found = found.or(self.compare_rows(*expr.clone(), Operator::Eq, row)?);
                }
                if negated { !found } else { found }
            }
            ast::Expr::InList { expr, list, negated } => {
                let candidates = self.values(list.into_iter().map(cells).collect())?;
                let (value, candidates) = self.against(*expr, candidates)?;
                Expr::InSubquery(InSubquery::new(value, candidates, negated))
            }
            ast::Expr::AnyOp { left, compare_op, right, .. }
            | ast::Expr::AllOp { left, compare_op, right } => {
                let ast::Expr::Subquery(query) = *right else {
                    return internal_err!("no subquery");
                };
                let candidates = self.query(*query)?;
                let (value, candidates) = self.against(*left, candidates)?;
                let operator = comparison(&compare_op)?;
                Expr::SetComparison(SetComparison::new(value, candidates, operator, quantifier))
            }
            ast::Expr::BinaryOp { left, op, right } => {
                self.compare_rows(*left, comparison(&op)?, *right)?
            }
            other => return internal_err!("{other} is no subquery"),
        })
    }

    fn compare_rows(
        &mut self,
        left: ast::Expr,
        operator: Operator,
        right: ast::Expr,
    ) -> Result<Expr> {
        let (mut left, mut right) = (self.row(left)?, self.row(right)?);
        if left.len() != right.len() {
            return plan_err!(
                "rows of {} and {} values cannot be compared",
                left.len(),
                right.len()
            );
        }
        if left.iter().chain(&right).any(|it| any_part(it, Expr::is_volatile_node)) {
            return plan_err!("a row would draw random() twice; give it a name in a subquery");
        }
        for (a, b) in left.iter_mut().zip(&mut right) {
            unify(vec![a, b], &self.scope()?.schema);
        }
        Ok(rows::compare(&left, operator, &right))
    }

    /// `value`, and the `candidates` to compare it with.
    fn against(
        &mut self,
        value: ast::Expr,
        candidates: LogicalPlan,
    ) -> Result<(Box<Expr>, Subquery)> {
        let mut value = match (&value, candidates.schema().fields().len()) {
            (_, 1) => vec![self.expr(value)?],
            _ => self.row(value)?,
        };
        let candidates = with_width(candidates, value.len())?;
        let mut items = as_exprs(&candidates.columns());
        let own = self.scope()?.schema.clone();
        for (value, item) in value.iter_mut().zip(&mut items) {
            match (value.get_type(&own)?, item.get_type(candidates.schema())?) {
                (a, b) if a.is_decimal() && b.is_floating() => *value = cast(take(value), Float64),
                (a, b) if a.is_floating() && b.is_decimal() => *item = cast(take(item), Float64),
                (a, b) if holds_halves(&a) && a != b => *value = cast(take(value), widened(&a)),
                (a, b) if holds_halves(&b) && a != b => *item = cast(take(item), widened(&b)),
                _ => {}
            }
        }
        if value.len() == 1 {
            let is_cast = matches!(items[0], Expr::Cast(_));
            let candidates = if is_cast { candidates.project(items)? } else { candidates };
            return Ok((Box::new(value.remove(0)), subquery(candidates)));
        }
        let row = rows::pack(items);
        Ok((Box::new(rows::pack(value)), subquery(candidates.project(vec![row])?)))
    }

    /// The values of a tuple, or of the one row of a subquery.
    fn row(&mut self, syntax: ast::Expr) -> Result<Vec<Expr>> {
        let ast::Expr::Subquery(query) = syntax else {
            return cells(syntax).into_iter().map(|cell| self.expr(cell)).collect();
        };
        fields_of(self.query(*query)?)
    }
}

fn fields_of(plan: LogicalPlan) -> Result<Vec<Expr>> {
    let columns = as_exprs(&plan.columns());
    let fields = (0..columns.len()).map(|position| format!("c{position}"));
    let row = Expr::ScalarSubquery(subquery(plan.project(vec![r#struct(columns)])?));
    Ok(fields.map(|field| row.clone().field(field)).collect())
}

pub(super) fn cells(row: ast::Expr) -> Vec<ast::Expr> {
    match row {
        ast::Expr::Tuple(cells) => cells,
        other => vec![other],
    }
}
