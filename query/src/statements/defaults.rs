//! Column defaults, which are stored as SQL text and planned for each statement that needs them.

use std::sync::Arc;

use core_db::Column;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::sql::sqlparser::ast;

use super::{identity, narrowing, stored_sql};
use crate::compat::optimizer::simplify;
use crate::compat::values::{keep_digits, repair_expr};
use crate::exprs::syntax;
use crate::planner::bind;

/// What a row gets that gives `column` no value.
fn default_of(column: &Column) -> Result<Option<ast::Expr>> {
    match column.identity {
        Some(_) => Ok(Some(syntax::call(identity::function_name(column), []))),
        None => column.default.as_deref().map(stored_sql::parse).transpose(),
    }
}

/// `value` as it is meant for `column`: the word DEFAULT is its default, and a number for a DECIMAL
/// keeps the digits that a DOUBLE would lose.
pub(super) fn meant_for(value: ast::Expr, column: &Column) -> Result<ast::Expr> {
    let mut value = match &value {
        ast::Expr::Identifier(word)
            if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default") =>
        {
            default_of(column)?.unwrap_or_else(syntax::null)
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
    let Some(default) = default_of(column)? else { return Ok(None) };
    let text = &default.to_string();
    let query = syntax::select([meant_for(default, column)?], Vec::new(), None)?;
    let plan = bind::plan_syntax(state, ast::Statement::Query(query)).await?;
    let plan = narrowing::with_final_types(state, plan)?;
    narrowing::check(plan.schema().field(0).data_type(), &column.field, text, || {
        narrowing::column_was_chosen(&plan, 0, column.field.data_type())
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
