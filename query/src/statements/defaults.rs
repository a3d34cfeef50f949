//! Column defaults, which are stored as SQL text and planned for each statement that needs them.

use std::ops::ControlFlow;
use std::sync::Arc;

use core_db::Column;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::sql::sqlparser::ast::{self, visit_expressions_mut};
use datafusion::sql::sqlparser::parser::Parser;

use super::narrowing;
use crate::compat::optimizer::simplify;
use crate::compat::values::{keep_digits, repair_expr};
use crate::exprs::syntax;
use crate::planner::bind;
use crate::sql::Dialect;

/// Text that parses back to `default`.
pub(super) fn text_of(mut default: ast::Expr) -> Result<String> {
    let refusal = visit_expressions_mut(&mut default, |part| {
        match part {
            // The printer takes two quotes in a row for one that is escaped already.
            ast::Expr::Value(literal) => {
                if let ast::Value::SingleQuotedString(text) = &literal.value
                    && (text.contains("''") || text.contains("\\'"))
                {
                    literal.value = ast::Value::EscapedStringLiteral(text.clone());
                }
            }
            ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. } => {
                return ControlFlow::Break("a query");
            }
            ast::Expr::Function(call) if call.name.to_string().starts_with("\"$") => {
                return ControlFlow::Break("a parameter");
            }
            _ => {}
        }
        ControlFlow::Continue(())
    });
    let text = default.to_string();
    match refusal.break_value() {
        Some(part) => plan_err!("a DEFAULT cannot hold {part}"),
        None if parse(&text).is_ok_and(|parsed| parsed == default) => Ok(text),
        None => plan_err!("DEFAULT {text} cannot be stored in this spelling"),
    }
}

fn parse(text: &str) -> Result<ast::Expr> {
    Ok(Parser::new(&Dialect::default()).try_with_sql(text)?.parse_expr()?)
}

/// `value` as it is meant for `column`: the word DEFAULT is its default, and a number for a DECIMAL
/// keeps the digits that a DOUBLE would lose.
pub(super) fn meant_for(value: ast::Expr, column: &Column) -> Result<ast::Expr> {
    let mut value = match &value {
        ast::Expr::Identifier(word)
            if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default") =>
        {
            column.default.as_deref().map_or(Ok(syntax::null()), parse)?
        }
        _ => value,
    };
    if column.field.data_type().is_decimal() {
        keep_digits(&mut value);
    }
    Ok(value)
}

/// The default of `column`, ready to be evaluated for each row.
pub(super) async fn plan(
    state: &SessionState,
    column: &Column,
) -> Result<Option<Arc<dyn PhysicalExpr>>> {
    let Some(text) = &column.default else { return Ok(None) };
    let query = syntax::select([meant_for(parse(text)?, column)?], Vec::new(), None)?;
    let plan = bind::plan_syntax(state, ast::Statement::Query(query)).await?;
    let plan = narrowing::with_final_types(state, plan)?;
    narrowing::check(plan.schema().field(0).data_type(), &column.field, text, || {
        narrowing::column_was_chosen(&plan, 0)
    })?;
    let value = match &plan {
        LogicalPlan::Projection(select)
            if matches!(*select.input, LogicalPlan::EmptyRelation(_)) =>
        {
            Expr::clone(&select.expr[0])
        }
        _ => return plan_err!("DEFAULT {text} is not a single value"),
    };
    let context = SimplifyContext::builder()
        .with_config_options(state.config_options().clone())
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let value = simplify(value.unalias(), &context.build())?.data;
    let value = repair_expr(value, &DFSchema::empty())?.data;
    state.create_physical_expr(value, &DFSchema::empty()).map(Some)
}
