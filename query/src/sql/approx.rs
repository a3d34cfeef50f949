//! `FETCH APPROX FIRST k ROWS ONLY`.
//!
//! The parser has no such clause, so it becomes a LIMIT whose count is a call that only the binder knows.

use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::script::is_code;
use crate::exprs::syntax::{call, is_word, name_of};

const APPROXIMATELY: &str = "approximately this many";

pub(super) fn marked(count: Expr) -> Expr {
    call(APPROXIMATELY.into(), [count])
}

/// The count within `limit`, if that came from APPROX.
pub(crate) fn approximate_count(limit: &Expr) -> Option<&Expr> {
    let Expr::Function(function) = limit else { return None };
    let FunctionArguments::List(list) = &function.args else { return None };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(count))] = &list.args[..] else { return None };
    (name_of(function) == APPROXIMATELY).then_some(count)
}

/// If `tokens` start the clause, how many it has, and its count.
fn clause(tokens: &[TokenWithSpan]) -> Option<(usize, Token)> {
    let mut code = tokens.iter().enumerate().filter(|(_, it)| is_code(it)).peekable();
    let is_one_of = |words: &'static [&str]| {
        move |(_, it): &(usize, &TokenWithSpan)| words.iter().any(|word| is_word(it, word))
    };
    for words in [&["fetch"][..], &["approx", "approximate"], &["first", "next"]] {
        code.next_if(is_one_of(words))?;
    }
    let count =
        code.next_if(|(_, it)| matches!(it.token, Token::Number(..) | Token::Placeholder(_)));
    code.next_if(is_one_of(&["row", "rows"]))?;
    let (last, _) = code.next_if(is_one_of(&["only"]))?;
    Some((last + 1, count.map_or(Token::Number("1".into(), false), |(_, it)| it.token.clone())))
}

pub(super) fn as_limits(tokens: &mut Vec<TokenWithSpan>) {
    for at in (0..tokens.len()).rev() {
        if is_word(&tokens[at], "fetch")
            && let Some((len, count)) = clause(&tokens[at..])
        {
            let (name, span) = (Token::make_word(APPROXIMATELY, Some('"')), tokens[at].span);
            let limit = [Token::make_keyword("LIMIT"), name, Token::LParen, count, Token::RParen];
            tokens.splice(at..at + len, limit.map(|token| TokenWithSpan::new(token, span)));
        }
    }
}
