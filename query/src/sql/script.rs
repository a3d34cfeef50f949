//! SQL text, cut into statements.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Word};

use crate::exprs::syntax::is_word;
use crate::runtime::Argument;
use crate::sql::Dialect;
use crate::sql::limits::Stack;
use crate::sql::placeholders::number_placeholders;

/// The statements of some SQL text that have not run yet, with their parameters.
///
/// Each is parsed when its turn comes, so those before a mistake still run.
#[derive(Debug)]
pub struct Script {
    /// The tokens and the text of each.
    statements: VecDeque<Result<(Vec<TokenWithSpan>, String)>>,
    arguments: Arc<[Argument]>,
    latest: Arc<Outline>,
    /// Whether its placeholders were written without their numbers.
    is_respelled: bool,
}

/// Enough of a statement to find a mistake in it again.
#[derive(Debug, Default)]
pub(crate) struct Outline {
    pub source: String,
    /// Where it starts in the script.
    pub start: Option<Location>,
}

/// One statement of a script.
pub(crate) struct Source {
    pub tokens: Vec<TokenWithSpan>,
    pub text: String,
    pub arguments: Arc<[Argument]>,
}

impl Source {
    /// The first statement of `text`.
    pub fn first_of(text: &str, arguments: Vec<Argument>) -> Result<Self> {
        let first = Script::new(text, arguments)?.next_statement()?;
        first.ok_or_else(|| plan_datafusion_err!("there is no statement"))
    }

    /// The words that stand where a table to be read could.
    pub fn names_read(&self) -> Vec<Word> {
        const BEFORE_TABLES: [&str; 7] =
            ["from", "join", "using", "describe", "desc", "summarize", "copy"];
        let mut code = self.tokens.iter().filter(|it| is_code(it)).peekable();
        let mut names = Vec::new();
        while let Some(before) = code.next() {
            let may_read =
                matches!(before.token, Token::Comma | Token::LParen | Token::RArrow | Token::Eq)
                    || BEFORE_TABLES.iter().any(|word| is_word(before, word));
            if let Some(TokenWithSpan { token: Token::Word(name), .. }) =
                code.peek().filter(|_| may_read)
            {
                names.push(name.clone());
            }
        }
        names
    }

    /// The text after the first word AS, which in a PREPARE is its statement.
    pub fn text_after_as(&self) -> &str {
        let start = self.tokens.first().map_or(Location::empty(), |token| token.span.start);
        let mut cursor = Cursor { rest: &self.text, at: start };
        if let Some(word) = self.tokens.iter().find(|token| is_word(token, "as")) {
            cursor.take_until(word.span.end);
        }
        cursor.rest
    }
}

impl Script {
    pub(crate) fn new(text: &str, arguments: Vec<Argument>) -> Result<Self> {
        let mut tokens = Vec::new();
        let failure = Tokenizer::new(&Dialect::default(), text)
            .tokenize_with_location_into_buf(&mut tokens)
            .err();
        let mut is_respelled = false;
        if !arguments.is_empty() {
            let (numbering, given) = (number_placeholders(&mut tokens)?, arguments.len());
            if numbering.count != given && failure.is_none() {
                return plan_err!(
                    "the SQL takes {} parameter(s), but was given {given}",
                    numbering.count
                );
            }
            is_respelled = numbering.is_respelled;
        }

        let mut pieces: Vec<_> = tokens.split(|token| token.token == Token::SemiColon).collect();
        let cut_short = failure.map(|failure| {
            pieces.pop();
            Err(DataFusionError::from(ParserError::from(failure)))
        });
        let mut cursor = Cursor { rest: text, at: Location::new(1, 1) };
        let statements = pieces.into_iter().filter_map(|tokens| {
            let first = tokens.iter().position(is_code)?;
            let last = tokens.iter().rposition(is_code)?;
            cursor.take_until(tokens[first].span.start);
            Some(Ok((
                tokens[first..=last].to_vec(),
                cursor.take_until(tokens[last].span.end).to_owned(),
            )))
        });
        Ok(Self {
            statements: statements.chain(cut_short).collect(),
            arguments: arguments.into(),
            latest: Arc::default(),
            is_respelled,
        })
    }

    /// Whether every statement has run.
    pub fn is_finished(&self) -> bool {
        self.statements.is_empty()
    }

    /// The statement that was taken last.
    pub(crate) fn latest(&self) -> Arc<Outline> {
        self.latest.clone()
    }

    pub(crate) fn clear(&mut self) {
        self.statements.clear();
    }

    /// What the next statement may need.
    pub(crate) fn stack(&self) -> Stack {
        let next = self.statements.front().and_then(|next| next.as_ref().ok());
        Stack::for_tokens(
            next.map_or(0, |(tokens, _)| tokens.iter().filter(|it| is_code(it)).count()),
        )
    }

    pub(crate) fn next_statement(&mut self) -> Result<Option<Source>> {
        self.latest = Arc::default();
        let Some((tokens, mut text)) = self.statements.pop_front().transpose()? else {
            return Ok(None);
        };
        let start = tokens.first().map(|token| token.span.start);
        self.latest = Arc::new(Outline { source: text.clone(), start });
        if self.is_respelled {
            text = with_numbers(&text, &tokens);
        }
        Ok(Some(Source { tokens, text, arguments: self.arguments.clone() }))
    }
}

/// Walks text by the tokenizer's lines and columns.
struct Cursor<'a> {
    rest: &'a str,
    at: Location,
}

impl<'a> Cursor<'a> {
    fn take_until(&mut self, end: Location) -> &'a str {
        let (mut letters, mut bytes) = (self.rest.chars(), 0);
        while self.at < end
            && let Some(letter) = letters.next()
        {
            bytes += letter.len_utf8();
            self.at = match letter {
                '\n' => Location::new(self.at.line + 1, 1),
                _ => Location::new(self.at.line, self.at.column + 1),
            };
        }
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        taken
    }
}

pub(crate) fn is_code(token: &TokenWithSpan) -> bool {
    !matches!(token.token, Token::Whitespace(_))
}

/// `text` with its placeholders as its `tokens` have them. A kept plan goes by that text.
fn with_numbers(text: &str, tokens: &[TokenWithSpan]) -> String {
    let start = tokens.first().map_or(Location::empty(), |token| token.span.start);
    let (mut cursor, mut numbered) = (Cursor { rest: text, at: start }, String::new());
    for TokenWithSpan { token, span } in tokens {
        if let Token::Placeholder(number) = token {
            numbered.extend([cursor.take_until(span.start), number]);
            cursor.take_until(span.end);
        }
    }
    numbered + cursor.rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_keep_their_own_text() {
        let mut script =
            Script::new("; SELECT 'é;' -- a; b\n;\nSELECT\n 2 /* ; */", Vec::new()).unwrap();
        let texts = std::iter::from_fn(|| script.next_statement().unwrap().map(|it| it.text));
        assert_eq!(Vec::from_iter(texts), ["SELECT 'é;'", "SELECT\n 2"]);
    }

    #[test]
    fn the_body_of_a_prepare_starts_after_its_own_as() {
        let text = "\n  PREPARE \"as\"(INT)\nAS SELECT $1 AS a";
        assert_eq!(Source::first_of(text, Vec::new()).unwrap().text_after_as(), " SELECT $1 AS a");
    }
}
