//! The parser takes every `name -> …` for a lambda, but only the functions of lists have those.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Code, Edit, Edits};

pub(crate) const JSON_ARROW: &str = "->";

pub(super) fn tell_from_lambdas(
    code: &Code<'_>,
    takes_lambda: &dyn Fn(&str) -> bool,
    edits: &mut Edits,
) {
    for at in code.positions().skip(1).filter(|&at| *code.token(at) == Token::Arrow) {
        let parameters = match code.token(at - 1) {
            // It is part of `<->`.
            Token::Lt => continue,
            Token::RParen => code.openers[at - 1].unwrap_or(0),
            _ => at - 1,
        };
        let starts_argument = *code.token(parameters.wrapping_sub(1)) == Token::Comma;
        let function = code.openers[at].map(|opener| code.token(opener.wrapping_sub(1)));
        let is_lambda = starts_argument
            && matches!(function, Some(Token::Word(name)) if takes_lambda(&name.value.to_lowercase()));
        if !is_lambda {
            edits.push((at, Edit::Replace(vec![Token::CustomBinaryOperator(JSON_ARROW.into())])));
        }
    }
}
