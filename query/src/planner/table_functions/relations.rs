//! The ways to write a relation argument, which the parser takes for an expression.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Parens, Query, SetExpr,
    TableFactor,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

pub(super) fn as_query(argument: &Expr) -> Option<Box<Query>> {
    match argument {
        Expr::Subquery(query) => Some(query.clone()),
        Expr::Nested(inner) => as_query(inner),
        Expr::Identifier(name) => all_rows_of(vec![name.clone()]),
        Expr::CompoundIdentifier(parts) => all_rows_of(parts.clone()),
        Expr::Value(file) => {
            all_rows_of(vec![Ident::with_quote('\'', file.value.clone().into_string()?)])
        }
        Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) => {
            as_values(argument, &[]).or_else(|| all_rows_of_call(name, &list.args))
        }
        Expr::Tuple(items) => as_values(items.first()?, &items[1..]),
        _ => None,
    }
}

fn template() -> Option<Box<Query>> {
    Parser::new(&GenericDialect).try_with_sql("SELECT * FROM t").ok()?.parse_query().ok()
}

pub(super) fn all_rows_of(table: Vec<Ident>) -> Option<Box<Query>> {
    let mut query = template()?;
    let _ = ast::visit_relations_mut(&mut query, |name| {
        *name = table.clone().into();
        ControlFlow::Break(())
    });
    Some(query)
}

fn all_rows_of_call(function: &ast::ObjectName, arguments: &[FunctionArg]) -> Option<Box<Query>> {
    let mut query = template()?;
    if let SetExpr::Select(select) = &mut *query.body
        && let TableFactor::Table { name, args, .. } = &mut select.from.first_mut()?.relation
    {
        *name = function.clone();
        *args = Some(ast::TableFunctionArgs { args: arguments.to_vec(), settings: None });
    }
    Some(query)
}

/// `LATERAL f(…)` as `LATERAL (SELECT * FROM f(…)) f`, in which the binder knows the outer row.
pub(super) fn as_lateral_subquery(relation: &TableFactor) -> Option<TableFactor> {
    let TableFactor::Function { name, args, alias, with_ordinality: false, .. } = relation else {
        return None;
    };
    let (function, subquery) = (name.0.first()?.as_ident()?.clone(), all_rows_of_call(name, args)?);
    let own = ast::TableAlias { explicit: true, name: function, columns: Vec::new(), at: None };
    let alias = alias.clone().or(Some(own));
    Some(TableFactor::Derived { lateral: true, subquery, alias, sample: None })
}

/// `VALUES (1, 2), (3, 4)` arrives as a call of a function VALUES, and then tuples.
fn as_values(first: &Expr, later: &[Expr]) -> Option<Box<Query>> {
    let Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) = first
    else {
        return None;
    };
    if !name.to_string().eq_ignore_ascii_case("values") {
        return None;
    }
    let first_row = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
        _ => None,
    });
    let later_rows = later.iter().map(|row| match row {
        Expr::Tuple(values) => Some(values.clone()),
        Expr::Nested(value) => Some(vec![Expr::clone(value)]),
        _ => None,
    });
    let rows = std::iter::once(first_row.collect()).chain(later_rows);
    let rows = rows.map(|row| row.map(Parens::with_empty_span)).collect::<Option<_>>()?;
    let mut query = template()?;
    *query.body = SetExpr::Values(ast::Values { explicit_row: false, value_keyword: false, rows });
    Some(query)
}
