//! Pieces of SQL, built as trees so that no user's text is ever parsed twice.

use datafusion::common::{Result, internal_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::sql::bind;

pub(crate) async fn plan(state: &SessionState, statement: ast::Statement) -> Result<LogicalPlan> {
    bind::plan(state, Statement::Statement(Box::new(statement))).await
}

/// `SELECT values FROM tables WHERE condition`.
pub(crate) fn select(
    values: impl IntoIterator<Item = ast::Expr>,
    tables: Vec<ast::TableWithJoins>,
    condition: Option<ast::Expr>,
) -> Result<Box<ast::Query>> {
    let mut query = Parser::new(&GenericDialect).try_with_sql("SELECT 1")?.parse_query()?;
    let ast::SetExpr::Select(select) = query.body.as_mut() else {
        return internal_err!("SELECT was parsed as {query}");
    };
    let item = |(number, value)| numbered(number, value);
    (select.projection, select.from, select.selection) =
        ((1..).zip(values).map(item).collect(), tables, condition);
    Ok(query)
}

fn numbered(number: usize, value: ast::Expr) -> ast::SelectItem {
    ast::SelectItem::ExprWithAlias { expr: value, alias: quoted(format!("value {number}")) }
}

pub(crate) fn quoted(name: impl Into<String>) -> ast::Ident {
    ast::Ident::with_quote('"', name)
}

pub(crate) fn table_alias(name: &str) -> ast::TableAlias {
    ast::TableAlias { explicit: true, name: quoted(name), columns: Vec::new(), at: None }
}

pub(crate) fn null() -> ast::Expr {
    ast::Expr::value(ast::Value::Null)
}

pub(crate) fn call(function: String, arguments: impl IntoIterator<Item = ast::Expr>) -> ast::Expr {
    let arguments = arguments.into_iter().map(|value| ast::FunctionArg::Unnamed(value.into()));
    ast::Expr::Function(ast::Function {
        name: quoted(function).into(),
        args: ast::FunctionArguments::List(ast::FunctionArgumentList {
            args: arguments.collect(),
            duplicate_treatment: None,
            clauses: Vec::new(),
        }),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
