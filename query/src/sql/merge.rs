//! MERGE, with the short forms of PostgreSQL and DuckDB that the parser lacks.
//!
//! An UPDATE without assignments and an INSERT ROW stand for all columns of the source.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Merge, MergeAction, MergeClause, MergeClauseKind, MergeInsertExpr,
    MergeInsertKind, MergeUpdateExpr, OutputClause, TableFactor, Value, Values,
};
use datafusion::sql::sqlparser::keywords::Keyword::*;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::exprs::syntax::{all_of, column, equal, qualifier, table_alias};

type Parsed<T> = Result<T, ParserError>;

/// What follows the word MERGE.
pub(super) fn parse(parser: &mut Parser) -> Parsed<Merge> {
    let into = parser.parse_keyword(INTO);
    let table = parser.parse_table_factor()?;
    parser.expect_keyword_is(USING)?;
    let mut source = parser.parse_table_factor()?;
    if let TableFactor::Derived { alias, .. } | TableFactor::Table { alias, args: Some(_), .. } =
        &mut source
    {
        alias.get_or_insert_with(|| table_alias("source of the merge"));
    }
    let on = Box::new(condition(parser, &table, &source)?);
    let (mut clauses, mut passed_over) = (Vec::new(), Vec::new());
    parser.expect_keyword_is(WHEN)?;
    loop {
        let clause_kind = kind(parser)?;
        let own = parser.parse_keyword(AND).then(|| parser.parse_expr()).transpose()?;
        parser.expect_keyword_is(THEN)?;
        if parser.parse_keywords(&[DO, NOTHING]) {
            // It only keeps its rows from the later clauses.
            let applies = own.unwrap_or(Expr::value(Value::Boolean(true)));
            passed_over.push((clause_kind, Expr::IsNotTrue(Expr::Nested(applies.into()).into())));
        } else {
            let earlier = passed_over.iter().filter(|(kind, _)| *kind == clause_kind);
            let predicate = all_of(earlier.map(|(_, it)| it.clone()).chain(own));
            let action = action(parser, clause_kind)?;
            clauses.push(MergeClause {
                when_token: AttachedToken::empty(),
                clause_kind,
                predicate,
                action,
            });
        }
        if !parser.parse_keyword(WHEN) {
            break;
        }
    }
    let returned =
        parser.parse_keyword(RETURNING).then(|| parser.parse_projection()).transpose()?;
    let output = returned.map(|select_items| OutputClause::Returning {
        returning_token: AttachedToken::empty(),
        select_items,
    });
    let (merge_token, optimizer_hints) = (AttachedToken::empty(), Vec::new());
    Ok(Merge { merge_token, optimizer_hints, into, table, source, on, clauses, output })
}

fn condition(parser: &mut Parser, table: &TableFactor, source: &TableFactor) -> Parsed<Expr> {
    if let Some((table, source)) = qualifier(table).zip(qualifier(source))
        && parser.parse_keyword(USING)
    {
        let names = parser.parse_parenthesized_column_list(IsOptional::Mandatory, false)?;
        let both = |name: Ident| equal(column(table, name.clone()), column(source, name));
        return all_of(names.into_iter().map(both))
            .map_or_else(|| parser.expected_ref("a column", parser.peek_token_ref()), Ok);
    }
    parser.expect_keyword_is(ON)?;
    parser.parse_expr()
}

fn kind(parser: &mut Parser) -> Parsed<MergeClauseKind> {
    if parser.parse_keywords(&[NOT, MATCHED, BY, SOURCE]) {
        Ok(MergeClauseKind::NotMatchedBySource)
    } else if parser.parse_keywords(&[NOT, MATCHED, BY, TARGET])
        || parser.parse_keywords(&[NOT, MATCHED])
    {
        Ok(MergeClauseKind::NotMatched)
    } else {
        parser.expect_keyword_is(MATCHED).map(|()| MergeClauseKind::Matched)
    }
}

fn action(parser: &mut Parser, kind: MergeClauseKind) -> Parsed<MergeAction> {
    let token = AttachedToken::empty;
    if kind == MergeClauseKind::NotMatched {
        parser.expect_keyword_is(INSERT)?;
        let columns =
            parser.parse_parenthesized_qualified_column_list(IsOptional::Optional, false)?;
        let kind = if parser.parse_keyword(VALUES) {
            MergeInsertKind::Values(parser.parse_values(false, false)?)
        } else if !columns.is_empty() {
            return parser.expected_ref("VALUES", parser.peek_token_ref());
        } else if parser.parse_keywords(&[DEFAULT, VALUES]) {
            MergeInsertKind::Values(Values {
                explicit_row: false,
                value_keyword: false,
                rows: Vec::new(),
            })
        } else {
            let _ = parser.consume_token(&Token::Mul);
            MergeInsertKind::Row
        };
        let (insert_token, kind_token) = (token(), token());
        return Ok(MergeAction::Insert(MergeInsertExpr {
            insert_token,
            columns,
            kind_token,
            kind,
            insert_predicate: None,
        }));
    }
    if parser.expect_one_of_keywords(&[UPDATE, DELETE])? == DELETE {
        return Ok(MergeAction::Delete { delete_token: token() });
    }
    let assignments = match parser.parse_keyword(SET) && !parser.consume_token(&Token::Mul) {
        true => parser.parse_comma_separated(Parser::parse_assignment)?,
        false if kind == MergeClauseKind::Matched => Vec::new(),
        false => return parser.expected_ref("SET and some columns", parser.peek_token_ref()),
    };
    let (update_predicate, delete_predicate) = (None, None);
    Ok(MergeAction::Update(MergeUpdateExpr {
        update_token: token(),
        assignments,
        update_predicate,
        delete_predicate,
    }))
}
