//! `JOIN b [EXACT | APPROX] NEAREST [k] BY DISTANCE | SIMILARITY score`.
//!
//! The parser has no such join, so the clause becomes the join's ON: a call that only the binder knows.

use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments,
};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::approx;
use super::script::is_code;
use crate::exprs::syntax::{call, is_word, name_of};

const BY_DISTANCE: &str = "nearest by distance";
const BY_SIMILARITY: &str = "nearest by similarity";

/// The clause of a nearest join.
pub(crate) struct Nearest {
    pub count: Expr,
    pub score: Expr,
    pub is_similarity: bool,
}

impl Nearest {
    /// The clause that `condition` stands for, if it stands for one.
    pub fn of(condition: &Expr) -> Option<Self> {
        use FunctionArg::Unnamed;
        let Expr::Function(function) = condition else { return None };
        let (name, FunctionArguments::List(list)) = (name_of(function), &function.args) else {
            return None;
        };
        let [Unnamed(FunctionArgExpr::Expr(count)), Unnamed(FunctionArgExpr::Expr(score))] =
            &list.args[..]
        else {
            return None;
        };
        let is_similarity = name == BY_SIMILARITY;
        (is_similarity || name == BY_DISTANCE).then(|| Self {
            count: count.clone(),
            score: score.clone(),
            is_similarity,
        })
    }
}

/// If `tokens` start the clause, how many come before its score, and which of those is its count.
fn heading<'a>(tokens: impl Iterator<Item = &'a TokenWithSpan>) -> Option<(usize, Option<usize>)> {
    let mut tokens = tokens.enumerate().peekable();
    tokens.next_if(|(_, it)| is_word(it, "exact") || is_word(it, "approx"));
    tokens.next_if(|(_, it)| is_word(it, "nearest"))?;
    let count =
        tokens.next_if(|(_, it)| matches!(it.token, Token::Number(..) | Token::Placeholder(_)));
    tokens.next_if(|(_, it)| is_word(it, "by"))?;
    let (last, _) =
        tokens.next_if(|(_, it)| is_word(it, "distance") || is_word(it, "similarity"))?;
    Some((last + 1, count.map(|(at, _)| at)))
}

/// Puts an ON before each clause.
pub(super) fn insert_on(tokens: &mut Vec<TokenWithSpan>) {
    let mut at = 0;
    while at < tokens.len() {
        let code = tokens[at..].iter().filter(|it| is_code(it));
        if is_code(&tokens[at]) && heading(code).is_some() {
            tokens.insert(at, TokenWithSpan::new(Token::make_keyword("ON"), tokens[at].span));
            at += tokens[at..].iter().take_while(|it| !is_word(it, "nearest")).count();
        }
        at += 1;
    }
}

/// Parses the clause, if `parser` is at one.
pub(super) fn parse(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let (len, count_at) = heading((0..5).map(|ahead| parser.peek_nth_token_ref(ahead)))?;
    let name = if is_word(parser.peek_nth_token_ref(len - 1), "distance") {
        BY_DISTANCE
    } else {
        BY_SIMILARITY
    };
    let is_approximate = is_word(parser.peek_token_ref(), "approx");
    let mut clause = || {
        let mut count = Expr::value(ast::Value::Number("1".into(), false));
        for at in 0..len {
            match Some(at) == count_at {
                true => count = Expr::Value(parser.parse_value()?),
                false => parser.advance_token(),
            }
        }
        let score = parser.parse_expr()?;
        if ["on", "using"].iter().any(|word| is_word(parser.peek_token_ref(), word)) {
            let advice = "NEAREST takes no condition; write LATERAL with WHERE, ORDER BY and LIMIT";
            return Err(ParserError::ParserError(advice.into()));
        }
        Ok(call(name.into(), [if is_approximate { approx::marked(count) } else { count }, score]))
    };
    Some(clause())
}
