//! The three ways to write parameters: `$1`, `?`, and by name as `$name` or `:name`.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use super::Dialect;
use crate::exprs::parameter_number;

/// The names of the parameters of `sql`, in the order in which they take their values.
pub fn parameter_names(sql: &str) -> Vec<String> {
    let mut tokens =
        Tokenizer::new(&Dialect::default(), sql).tokenize_with_location().unwrap_or_default();
    number_placeholders(&mut tokens).map(|numbering| numbering.names).unwrap_or_default()
}

#[derive(Default)]
pub(super) struct Numbering {
    /// How many values are needed.
    pub count: usize,
    /// Whether any placeholder has been given its number here.
    pub is_respelled: bool,
    names: Vec<String>,
}

/// Spells each placeholder as `$n`.
pub(super) fn number_placeholders(tokens: &mut [TokenWithSpan]) -> Result<Numbering> {
    join_colons_to_names(tokens);
    let (mut numbering, mut marks, mut highest) = (Numbering::default(), 0, 0);
    let mut numbers = std::collections::HashMap::new();
    for token in tokens {
        let Token::Placeholder(written) = &mut token.token else { continue };
        let number = match (
            parameter_number(&written.replace('?', "$")),
            written.get(1..).unwrap_or_default(),
        ) {
            (Some(number), _) => {
                highest = highest.max(number);
                number
            }
            (_, "") if written == "?" => {
                marks += 1;
                marks
            }
            (_, name) if name.starts_with(|first: char| first.is_alphabetic() || first == '_') => {
                *numbers.entry(name.to_owned()).or_insert_with(|| {
                    numbering.names.push(name.into());
                    numbering.names.len()
                })
            }
            _ => {
                return plan_err!(
                    "write parameters as ?, as $1, $2 and so on, or as $name, not {written}"
                );
            }
        };
        let numbered = format!("${number}");
        numbering.is_respelled |= std::mem::replace(written, numbered) != *written;
    }
    let counts = [highest, marks, numbering.names.len()];
    if counts.iter().filter(|&&count| count > 0).count() > 1 {
        return plan_err!("write all parameters in one way: as ?, as $1, or as $name");
    }
    Ok(Numbering { count: counts.into_iter().sum(), ..numbering })
}

/// A colon after a value is part of a slice, a struct or a lambda.
fn join_colons_to_names(tokens: &mut [TokenWithSpan]) {
    let (mut follows_value, mut brackets) = (false, 0usize);
    for at in 0..tokens.len() {
        if let [before, colon, name] = &mut tokens[at.saturating_sub(2)..=at]
            && let (Token::Colon, Token::Word(word)) = (&colon.token, &name.token)
            && word.quote_style.is_none()
            && !matches!(before.token, Token::Word(_))
            && !follows_value
        {
            name.token = Token::Placeholder(format!("${}", word.value));
            name.span.start = colon.span.start;
            colon.token = Token::Whitespace(Whitespace::Space);
        }
        follows_value = match &tokens[at].token {
            Token::Whitespace(_) => {
                follows_value && tokens[at.saturating_sub(1)].token != Token::Colon
            }
            Token::Colon => follows_value,
            Token::LBracket | Token::LBrace => {
                brackets += 1;
                // `v[:n]` is a slice, but `[:x, 1]` a list.
                follows_value
            }
            Token::RBracket | Token::RBrace => {
                brackets = brackets.saturating_sub(1);
                true
            }
            Token::Word(word) => {
                word.keyword == Keyword::NoKeyword || brackets > 0 || is_before_bracket(tokens, at)
            }
            Token::Number(..)
            | Token::SingleQuotedString(_)
            | Token::Placeholder(_)
            | Token::RParen => true,
            _ => false,
        };
    }
}

fn is_before_bracket(tokens: &[TokenWithSpan], at: usize) -> bool {
    tokens.get(at + 1).is_some_and(|next| next.token == Token::LBracket)
}
