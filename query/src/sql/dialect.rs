//! The parser's generic dialect, with the operators of PostgreSQL and DuckDB.

use std::any::TypeId;

use datafusion::common::{Result, plan_datafusion_err};
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, SetExpr, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{self, GenericDialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword::{DISTINCT, FROM, IS, MERGE, NOT};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::clauses::refuse_misread_words;
use super::copy::CopyOptions;
use super::limits::{PARSER_DEPTH, check_tokens};
use super::respell::respell;
use super::{approx, merge, nearest};
use crate::compat::syntax::{Backtracking, MaterializedCtes};
use crate::exprs::syntax::is_word;

/// The one statement that `tokens` hold.
pub(crate) fn parse(
    mut tokens: Vec<TokenWithSpan>,
    takes_lambda: &dyn Fn(&str) -> bool,
) -> Result<Statement> {
    let words: Vec<_> =
        tokens.iter().filter(|it| !matches!(it.token, Token::Whitespace(_))).collect();
    check_tokens(&words)?;
    refuse_misread_words(&words)?;
    let has_insert_alias = has_insert_alias(&words);
    let copy_options = CopyOptions::take_from(&mut tokens)?;
    respell(&mut tokens, takes_lambda)?;
    approx::as_limits(&mut tokens);
    nearest::insert_on(&mut tokens);
    let materialized = MaterializedCtes::take_from(&mut tokens);
    let dialect = Dialect { has_insert_alias, ..Dialect::default() };
    let parser =
        DFParserBuilder::new(tokens).with_dialect(&dialect).with_recursion_limit(PARSER_DEPTH);
    let statements = parser.build()?.parse_statements();
    dialect.backtracking.check()?;
    let mut statement =
        statements?.pop_front().ok_or_else(|| plan_datafusion_err!("there is no statement"))?;
    copy_options.add_to(&mut statement)?;
    Ok(materialized.mark(statement))
}

/// Whether they have `INTO table AS`. A parser that expects an alias there takes any word for one.
fn has_insert_alias(words: &[&TokenWithSpan]) -> bool {
    let name =
        words.iter().position(|it| is_word(it, "into")).map_or(&[][..], |at| &words[at + 1..]);
    let after = name.iter().skip(1).step_by(2).find(|it| it.token != Token::Period);
    after.is_some_and(|it| is_word(it, "as"))
}

/// It remembers places in the text, so each text needs its own.
#[derive(Debug, Default)]
pub(crate) struct Dialect {
    backtracking: Backtracking,
    has_insert_alias: bool,
}

macro_rules! enable {
    ($($feature:ident)*) => { $(fn $feature(&self) -> bool { true })* };
}

impl dialect::Dialect for Dialect {
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    // All that the generic dialect has, except that no comment is read as code.
    enable! {
        allow_extract_custom allow_extract_single_quotes support_map_literal_syntax
        supports_array_join_syntax supports_array_typedef_with_brackets
        supports_asc_desc_in_column_definition supports_bitwise_shift_operators
        supports_comma_separated_set_assignments supports_comma_separated_trim supports_comment_on
        supports_connect_by supports_constraint_keyword_without_name
        supports_create_index_with_clause supports_create_view_comment_syntax
        supports_cte_without_as supports_data_type_signed_suffix supports_detach
        supports_dictionary_syntax supports_empty_projections supports_explain_with_utility_options
        supports_extract_comma_syntax supports_filter_during_aggregation supports_from_first_select
        supports_group_by_expr supports_group_by_with_modifier supports_install supports_interpolate
        supports_interval_options supports_key_column_option
        supports_left_associative_joins_without_parens supports_limit_by supports_limit_comma
        supports_load_extension supports_match_against supports_match_recognize
        supports_named_fn_args_with_assignment_operator supports_nested_comments
        supports_optimize_table supports_parens_around_table_factor
        supports_parenthesized_set_variables supports_partition_by_after_order_by
        supports_pipe_operator supports_prewhere supports_projection_trailing_commas
        supports_quote_delimited_string supports_select_format
        supports_select_item_multi_column_alias supports_select_wildcard_except
        supports_select_wildcard_exclude supports_select_wildcard_ilike
        supports_select_wildcard_rename supports_select_wildcard_replace supports_set_names
        supports_settings supports_start_transaction_modifier supports_string_escape_constant
        supports_struct_literal supports_try_convert supports_unicode_string_literal
        supports_update_order_by supports_user_host_grantee supports_values_as_table_factor
        supports_window_clause_named_window_reference supports_window_function_null_treatment_arg
        supports_with_fill supports_xml_expressions
    }

    enable! {
        supports_lambda_functions supports_notnull_operator supports_numeric_literal_underscores
        supports_order_by_all supports_alter_column_type_using
    }

    fn supports_insert_table_alias(&self) -> bool {
        self.has_insert_alias
    }

    fn parse_statement(&self, parser: &mut Parser) -> Option<Result<ast::Statement, ParserError>> {
        parser.parse_keyword(MERGE).then(|| merge::parse(parser).map(ast::Statement::Merge))
    }

    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        GenericDialect.is_delimited_identifier_start(letter)
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        GenericDialect.is_identifier_start(letter)
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        GenericDialect.is_identifier_part(letter)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        PostgreSqlDialect {}.prec_value(precedence)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        use Token::*;
        if distance_operator(parser).is_some() || parser.peek_token_ref().token == Spaceship {
            // Below `||`, whose results are vectors, and above the tests that a distance is put to.
            return Some(Ok(self.prec_value(Precedence::Between) + 1));
        }
        let precedence = match &parser.peek_token_ref().token {
            // Below `||`, so that a pattern can be put together without brackets.
            Tilde
            | TildeAsterisk
            | ExclamationMarkTilde
            | ExclamationMarkTildeAsterisk
            | DoubleTilde
            | DoubleTildeAsterisk
            | ExclamationMarkDoubleTilde
            | ExclamationMarkDoubleTildeAsterisk => Precedence::Like,
            _ if is_word(parser.peek_token_ref(), "isnull") => Precedence::Is,
            _ => return PostgreSqlDialect {}.get_next_precedence(parser),
        };
        Some(Ok(self.prec_value(precedence)))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let op = match parser.peek_token_ref().token {
            Token::Minus => UnaryOperator::Minus,
            Token::Plus => UnaryOperator::Plus,
            Token::LParen if is_word(parser.peek_nth_token_ref(1), "from") => {
                parser.advance_token();
                let query = parser.parse_query().map(Expr::Subquery);
                return Some(query.and_then(|it| parser.expect_token(&Token::RParen).map(|_| it)));
            }
            _ => return nearest::parse(parser).or_else(|| self.backtracking.parse_prefix(parser)),
        };
        parser.advance_token();
        // A sign binds more tightly than `^`.
        let operand = parser.parse_subexpr(self.prec_value(Precedence::Caret));
        Some(operand.map(|operand| Expr::UnaryOp { op, expr: Box::new(operand) }))
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        let left = || Box::new(left.clone());
        if is_word(parser.peek_token_ref(), "isnull") {
            parser.advance_token();
            return Some(Ok(Expr::IsNull(left())));
        }
        if let Some((symbol, tokens)) = distance_operator(parser) {
            (0..tokens).for_each(|_| parser.advance_token());
            let op = BinaryOperator::Custom(symbol.into());
            let right = parser.parse_subexpr(precedence).map(Box::new);
            return Some(right.map(|right| Expr::BinaryOp { left: left(), op, right }));
        }
        if let Some(test) = in_list_value(parser, &left, precedence) {
            return Some(test);
        }
        if let Some(test) = quantified_set_operation(parser, &left) {
            return Some(test);
        }
        let combine = if parser.consume_token(&Token::Caret) {
            |left, right| Expr::BinaryOp { left, op: BinaryOperator::PGExp, right }
        // The parser would take all that follows, with any AND, for the right side of these two.
        } else if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        Some(parser.parse_subexpr(precedence).map(|right| combine(left(), Box::new(right))))
    }
}

/// The operator of pgvector that comes next, and the number of tokens that it is read as.
fn distance_operator(parser: &Parser) -> Option<(&'static str, usize)> {
    if parser.peek_token_ref().token != Token::Lt {
        return None;
    }
    let tokens: [_; 3] = parser.peek_tokens_ref();
    let (symbol, count) = match (&tokens[1].token, &tokens[2].token) {
        (Token::Arrow, _) => ("<->", 2),
        (Token::HashArrow, _) => ("<#>", 2),
        (Token::Plus, Token::Gt) => ("<+>", 3),
        _ => return None,
    };
    let is_one_word = tokens[..count].windows(2).all(|it| it[0].span.end == it[1].span.start);
    is_one_word.then_some((symbol, count))
}

/// `x IN list`, without brackets, is `x = ANY (list)`.
fn in_list_value(
    parser: &mut Parser,
    left: &dyn Fn() -> Box<Expr>,
    precedence: u8,
) -> Option<Result<Expr, ParserError>> {
    let is_negated = is_word(parser.peek_token_ref(), "not");
    let [word, next] =
        [0, 1].map(|ahead| parser.peek_nth_token_ref(usize::from(is_negated) + ahead));
    if !is_word(word, "in") || next.token == Token::LParen || is_word(next, "unnest") {
        return None;
    }
    (0..=usize::from(is_negated)).for_each(|_| parser.advance_token());
    Some(parser.parse_subexpr(precedence).map(|list| {
        let test = Expr::AnyOp {
            left: left(),
            compare_op: BinaryOperator::Eq,
            right: list.into(),
            is_some: false,
        };
        match is_negated {
            true => {
                Expr::UnaryOp { op: UnaryOperator::Not, expr: Expr::Nested(test.into()).into() }
            }
            false => test,
        }
    }))
}

/// `= ANY ((SELECT …) UNION …)`, in which the parser would see a list and end it too early.
fn quantified_set_operation(
    parser: &mut Parser,
    left: &dyn Fn() -> Box<Expr>,
) -> Option<Result<Expr, ParserError>> {
    let [operator, quantifier, outer, inner] = parser.peek_tokens_ref();
    let compare_op = match operator.token {
        Token::Eq | Token::DoubleEq => BinaryOperator::Eq,
        Token::Neq => BinaryOperator::NotEq,
        Token::Lt => BinaryOperator::Lt,
        Token::LtEq => BinaryOperator::LtEq,
        Token::Gt => BinaryOperator::Gt,
        Token::GtEq => BinaryOperator::GtEq,
        _ => return None,
    };
    let word = ["all", "any", "some"].into_iter().find(|word| is_word(quantifier, word))?;
    if outer.token != Token::LParen || inner.token != Token::LParen {
        return None;
    }
    let query = parser.maybe_parse(|parser| {
        (0..3).for_each(|_| parser.advance_token());
        let query = parser.parse_query()?;
        parser.expect_token(&Token::RParen)?;
        match *query.body {
            SetExpr::SetOperation { .. } => Ok(Box::new(Expr::Subquery(query))),
            _ => parser.expected_ref("a set operation", parser.peek_token_ref()),
        }
    });
    Some(query.transpose()?.map(|right| match word {
        "all" => Expr::AllOp { left: left(), compare_op, right },
        _ => Expr::AnyOp { left: left(), compare_op, right, is_some: word == "some" },
    }))
}
