//! `[EXPLAIN [ANALYZE]] [WITH …] TRAIN t.column, … MINIMIZE loss [WITH (option = value, …)]`.

use datafusion::common::{DataFusionError, Result, plan_datafusion_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Expr, Ident, ObjectName};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{Dialect, is_code, parse};
use crate::exprs::syntax::is_word;

pub(crate) struct Train {
    /// Each as its table and its name.
    pub columns: Vec<(ObjectName, Ident)>,
    /// A query, which a plain EXPLAIN explains.
    pub loss: Statement,
    pub options: Vec<(String, Expr)>,
    pub is_analyzed: bool,
}

impl Train {
    pub fn misuse(fault: impl std::fmt::Display) -> DataFusionError {
        plan_datafusion_err!(
            "{fault}; the statement is TRAIN table.column, … MINIMIZE (query) WITH (optimizer = 'adam', learning_rate = 0.001, \
             steps = 100, momentum = 0, weight_decay = 0, batch_table = table, batch_rows = n, seed = 0)"
        )
    }

    /// `None` for any other statement.
    pub fn parse(
        tokens: &[TokenWithSpan],
        takes_lambda: &dyn Fn(&str) -> bool,
    ) -> Result<Option<Self>> {
        if !tokens
            .first()
            .is_some_and(|first| ["train", "with", "explain"].iter().any(|it| is_word(first, it)))
        {
            return Ok(None);
        }
        let outer = outer_positions(tokens);
        let is = |at: usize, word| outer.get(at).is_some_and(|&it| is_word(&tokens[it], word));
        let (is_explained, is_analyzed) = (is(0, "explain"), is(0, "explain") && is(1, "analyze"));
        let start = usize::from(is_explained) + usize::from(is_analyzed);
        // After CTEs, the statement begins at the first word that follows a bracket and is no AS.
        let follows_ctes = |&at: &usize| {
            tokens[outer[at - 1]].token == Token::RParen
                && !is(at, "as")
                && tokens[outer[at]].token != Token::Comma
        };
        let train = if is(start, "with") {
            (start + 1..outer.len()).find(follows_ctes)
        } else {
            Some(start)
        };
        let Some(train) = train.filter(|&at| is(at, "train")) else { return Ok(None) };
        let is_keyword = |&at: &usize| {
            is(at, "minimize")
                && !matches!(tokens[outer[at - 1]].token, Token::Period | Token::Comma)
        };
        let minimize = (train + 2..outer.len())
            .find(is_keyword)
            .ok_or_else(|| Self::misuse("MINIMIZE is missing"))?;
        let with = (minimize + 2..outer.len() - 1)
            .rfind(|&at| is(at, "with") && tokens[outer[at + 1]].token == Token::LParen);
        let loss = &tokens[outer[minimize] + 1..with.map_or(tokens.len(), |at| outer[at])];
        let is_bare = ["select", "with", "from"].iter().any(|word| is(minimize + 1, word));
        let made = |token: Token| vec![TokenWithSpan::wrap(token)];
        let brackets =
            [Token::LParen, Token::RParen].map(|it| if is_bare { made(it) } else { Vec::new() });
        let select = [Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")]
            .map(made)
            .concat();
        let before = &tokens[if is_analyzed { outer[start] } else { 0 }..outer[train]];
        // In FROM, the parser takes a faulty query for a join, and so points at the wrong place.
        let own_fault = |fault| match loss.iter().find(|it| is_code(it)) {
            Some(first) if is_bare || first.token == Token::LParen => {
                parse(loss.to_vec(), takes_lambda).err().unwrap_or(fault)
            }
            _ => fault,
        };
        let loss =
            parse([before, &select, &brackets[0], loss, &brackets[1]].concat(), takes_lambda)
                .map_err(own_fault)?;
        let columns = read(&tokens[outer[train] + 1..outer[minimize]], |parser| {
            parser.parse_comma_separated(|it| it.parse_object_name(false))
        })?;
        let options =
            with.map(|at| read(&tokens[outer[at] + 1..], options)).transpose()?.unwrap_or_default();
        Ok(Some(Self {
            columns: columns.into_iter().map(column).collect::<Result<_>>()?,
            loss,
            options,
            is_analyzed,
        }))
    }
}

/// Of the tokens that no brackets enclose.
fn outer_positions(tokens: &[TokenWithSpan]) -> Vec<usize> {
    let mut depth = 0usize;
    let is_outer = |&at: &usize| {
        depth = depth.saturating_sub(usize::from(tokens[at].token == Token::RParen));
        let is_outer = depth == 0 && is_code(&tokens[at]);
        depth += usize::from(tokens[at].token == Token::LParen);
        is_outer
    };
    (0..tokens.len()).filter(is_outer).collect()
}

fn read<T>(
    tokens: &[TokenWithSpan],
    part: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
) -> Result<T> {
    let dialect = Dialect::default();
    let mut parser = Parser::new(&dialect).with_tokens_with_locations(tokens.to_vec());
    let part = part(&mut parser)?;
    parser.expect_token(&Token::EOF)?;
    Ok(part)
}

fn options(parser: &mut Parser) -> Result<Vec<(String, Expr)>, ParserError> {
    parser.expect_token(&Token::LParen)?;
    let option = |parser: &mut Parser| {
        let name = parser.parse_identifier()?.value.to_lowercase();
        if !parser.consume_token(&Token::RArrow) {
            parser.expect_token(&Token::Eq)?;
        }
        Ok((name, parser.parse_expr()?))
    };
    let options = parser.parse_comma_separated0(option, Token::RParen)?;
    parser.expect_token(&Token::RParen).map(|_| options)
}

fn column(mut name: ObjectName) -> Result<(ObjectName, Ident)> {
    let written = name.to_string();
    let column =
        name.0.pop().and_then(|last| last.as_ident().cloned()).filter(|_| !name.0.is_empty());
    column
        .map(|column| (name, column))
        .ok_or_else(|| Train::misuse(format!("{written} needs its table")))
}
