//! Reads pieces of SQL, and builds them as trees so that no user's text is ever parsed twice.

use std::ops::ControlFlow;

use datafusion::common::utils::quote_identifier;
use datafusion::common::{Result, internal_err};
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    self, Function, Ident, ObjectNamePart, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::{
    Keyword, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

/// In a list of columns, these start something else.
const STARTING_CONSTRAINTS: &[Keyword] = &[
    Keyword::CHECK,
    Keyword::CONSTRAINT,
    Keyword::FOREIGN,
    Keyword::FULLTEXT,
    Keyword::INDEX,
    Keyword::KEY,
    Keyword::PRIMARY,
    Keyword::SPATIAL,
    Keyword::UNIQUE,
];

/// `SELECT values FROM tables WHERE condition`.
pub(crate) fn select(
    values: impl IntoIterator<Item = ast::Expr>,
    tables: Vec<ast::TableWithJoins>,
    condition: Option<ast::Expr>,
) -> Result<Box<ast::Query>> {
    let item = |(number, value)| numbered(number, value);
    select_items((1..).zip(values).map(item).collect(), tables, condition)
}

/// `SELECT * FROM table`.
pub(crate) fn select_all(table: ast::TableFactor) -> Result<Box<ast::Query>> {
    select_items(vec![ast::SelectItem::Wildcard(Default::default())], vec![alone(table)], None)
}

pub(crate) fn select_items(
    items: Vec<ast::SelectItem>,
    tables: Vec<ast::TableWithJoins>,
    condition: Option<ast::Expr>,
) -> Result<Box<ast::Query>> {
    let mut query = Parser::new(&GenericDialect).try_with_sql("SELECT 1")?.parse_query()?;
    let ast::SetExpr::Select(select) = query.body.as_mut() else {
        return internal_err!("SELECT was parsed as {query}");
    };
    (select.projection, select.from, select.selection) = (items, tables, condition);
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

/// `function() AS alias`, as an item of a FROM.
pub(crate) fn table_call(function: &'static str, alias: Ident) -> Result<ast::TableFactor> {
    let mut call = Parser::new(&GenericDialect).try_with_sql("f()")?.parse_table_factor()?;
    if let ast::TableFactor::Table { name, alias: own, .. } = &mut call {
        *name = Ident::new(function).into();
        *own = Some(ast::TableAlias { name: alias, ..table_alias("") });
    }
    Ok(call)
}

/// The name by which a statement refers to the columns of `table`.
pub(crate) fn qualifier(table: &ast::TableFactor) -> Option<&Ident> {
    use ast::TableFactor::{Derived, Function, Table, UNNEST};
    match table {
        Table { name, alias: None, args: None, .. } => name.0.last()?.as_ident(),
        Table { alias, .. }
        | Derived { alias, .. }
        | Function { alias, .. }
        | UNNEST { alias, .. } => alias.as_ref().map(|alias| &alias.name),
        _ => None,
    }
}

pub(crate) fn alone(relation: ast::TableFactor) -> ast::TableWithJoins {
    ast::TableWithJoins { relation, joins: Vec::new() }
}

pub(crate) fn column(table: &Ident, name: Ident) -> ast::Expr {
    ast::Expr::CompoundIdentifier(vec![table.clone(), name])
}

pub(crate) fn equal(left: ast::Expr, right: ast::Expr) -> ast::Expr {
    ast::Expr::BinaryOp { left: left.into(), op: ast::BinaryOperator::Eq, right: right.into() }
}

/// `None` if there are no `conditions`.
pub(crate) fn all_of(conditions: impl IntoIterator<Item = ast::Expr>) -> Option<ast::Expr> {
    conditions.into_iter().reduce(|left, right| ast::Expr::BinaryOp {
        left: left.into(),
        op: ast::BinaryOperator::And,
        right: ast::Expr::Nested(right.into()).into(),
    })
}

/// `CASE WHEN … THEN … END`.
pub(crate) fn case(branches: impl IntoIterator<Item = (ast::Expr, ast::Expr)>) -> ast::Expr {
    let branch = |(condition, result)| ast::CaseWhen { condition, result };
    ast::Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: branches.into_iter().map(branch).collect(),
        else_result: None,
    }
}

pub(crate) fn number(value: usize) -> ast::Expr {
    ast::Expr::value(ast::Value::Number(value.to_string(), false))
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

/// DataFusion's own statements lack a walk.
pub(crate) fn visit<V: VisitorMut>(
    statement: &mut Statement,
    visitor: &mut V,
) -> ControlFlow<V::Break> {
    match statement {
        Statement::Explain(explain) => visit(&mut explain.statement, visitor),
        Statement::Statement(statement) => statement.visit(visitor),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            query.visit(visitor)
        }
        Statement::CreateExternalTable(table) => table.columns.visit(visitor),
        Statement::CopyTo(_) | Statement::Reset(_) => ControlFlow::Continue(()),
    }
}

/// Whether `token` is `expected`, in any case but without quotes.
pub(crate) fn is_word(token: &TokenWithSpan, expected: &str) -> bool {
    matches!(&token.token, Token::Word(word)
        if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
}

pub(crate) fn normalized(name: &Ident) -> String {
    IdentNormalizer::default().normalize(name.clone())
}

/// The name that the function is looked up by.
pub(crate) fn name_of(call: &Function) -> String {
    match &call.name.0[..] {
        [ObjectNamePart::Identifier(name)] => normalized(name),
        _ => call.name.to_string(),
    }
}

/// Of brackets, and of expressions.
pub(crate) const DEEPEST_NESTING: usize = 64;

pub(crate) fn cast(value: ast::Expr, data_type: ast::DataType) -> ast::Expr {
    let (kind, expr) = (ast::CastKind::Cast, Box::new(value));
    ast::Expr::Cast { kind, expr, data_type, array: false, format: None }
}

/// SQL for `name`, in quotes unless it needs none.
pub(crate) fn identifier_text(name: &str) -> String {
    let is_keyword = |it: &Keyword| {
        Token::make_keyword(name)
            == Token::Word(Word { value: name.into(), quote_style: None, keyword: *it })
    };
    let reserved = [RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS, STARTING_CONSTRAINTS];
    match reserved.into_iter().flatten().any(is_keyword) {
        true => format!("\"{name}\""),
        false => quote_identifier(name).into_owned(),
    }
}

/// What `name` is among `known`, if all that differ from it only in letter case are the same.
pub(crate) fn in_any_case<'a>(known: impl Iterator<Item = &'a str>, name: &str) -> Option<&'a str> {
    let lower = |text: &'_ str| text.to_lowercase();
    let mut alike = known
        .filter(|it| it.eq_ignore_ascii_case(name) || !name.is_ascii() && lower(it) == lower(name));
    alike.next().filter(|first| alike.all(|other| other == *first))
}
