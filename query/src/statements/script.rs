use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::common::config::SqlParserOptions;
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::ScalarUDF;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::dialect::{Dialect, dialect_from_str};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::functions::Parameter;

const LONGEST_CHAIN: usize = 1000;

/// The statements of some SQL text that have not run yet, with their parameters.
///
/// Each is parsed when its turn comes, so those before a mistake still run.
#[derive(Debug)]
pub struct Script {
    statements: VecDeque<Result<Vec<TokenWithSpan>>>,
    pub(crate) parameters: Vec<Arc<ScalarUDF>>,
}

impl Script {
    pub(crate) fn new(
        text: &str,
        parameters: Vec<ScalarValue>,
        options: &SqlParserOptions,
    ) -> Result<Self> {
        let mut tokens = Vec::new();
        let failure = Tokenizer::new(dialect(options)?.as_ref(), text)
            .tokenize_with_location_into_buf(&mut tokens)
            .err();
        if !parameters.is_empty() && failure.is_none() {
            tokens = with_calls_for_placeholders(tokens, parameters.len())?;
        }
        let mut statements: VecDeque<_> = tokens
            .split(|token| token.token == Token::SemiColon)
            .map(|tokens| Ok(tokens.to_vec()))
            .collect();
        if let (Some(failure), Some(cut_short)) = (failure, statements.back_mut()) {
            *cut_short = Err(DataFusionError::from(ParserError::from(failure)));
        }
        statements.retain(|tokens| {
            !tokens.as_ref().is_ok_and(|tokens| {
                tokens.iter().all(|token| matches!(token.token, Token::Whitespace(_)))
            })
        });
        let parameters = (1..)
            .zip(parameters)
            .map(|(number, value)| Arc::new(Parameter::new(format!("${number}"), value).into()));
        Ok(Self { statements, parameters: parameters.collect() })
    }

    /// Whether every statement has run.
    pub fn is_finished(&self) -> bool {
        self.statements.is_empty()
    }

    pub(crate) fn next_statement(
        &mut self,
        options: &SqlParserOptions,
    ) -> Result<Option<Statement>> {
        let Some(tokens) = self.statements.pop_front().transpose()? else { return Ok(None) };
        check_chains(&tokens)?;
        let dialect = dialect(options)?;
        let parser = DFParserBuilder::new(tokens)
            .with_dialect(dialect.as_ref())
            .with_recursion_limit(options.recursion_limit.get());
        Ok(parser.build()?.parse_statements()?.pop_front())
    }
}

fn dialect(options: &SqlParserOptions) -> Result<Box<dyn Dialect>> {
    dialect_from_str(options.dialect)
        .ok_or_else(|| plan_datafusion_err!("there is no SQL dialect {}", options.dialect))
}

/// The parser limits nesting, but builds `a + b + c + …` in a loop, as a tree so deep that merely
/// dropping it overflows the stack.
fn check_chains(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut chain, mut enclosing) = (0, Vec::new());
    for TokenWithSpan { token, span } in tokens {
        match token {
            Token::LParen | Token::LBracket => enclosing.push(chain),
            Token::RParen | Token::RBracket => chain = enclosing.pop().unwrap_or(0),
            Token::Comma => chain = enclosing.last().copied().unwrap_or(0),
            Token::Word(word) if word.keyword == Keyword::WHEN => {
                chain = enclosing.last().copied().unwrap_or(0)
            }
            Token::Word(word) if matches!(word.keyword, Keyword::AND | Keyword::OR) => chain += 1,
            Token::Plus
            | Token::Minus
            | Token::Mul
            | Token::Div
            | Token::Mod
            | Token::StringConcat
            | Token::DoubleColon => chain += 1,
            _ => {}
        }
        if chain > LONGEST_CHAIN {
            return plan_err!(
                "line {}: an expression chains more than {LONGEST_CHAIN} operators",
                span.start.line
            );
        }
    }
    Ok(())
}

/// Turns each `$n` into a call of its [`Parameter`]. No value ever becomes SQL text.
fn with_calls_for_placeholders(
    tokens: Vec<TokenWithSpan>,
    given: usize,
) -> Result<Vec<TokenWithSpan>> {
    let (mut rewritten, mut highest) = (Vec::with_capacity(tokens.len()), 0);
    for TokenWithSpan { token, span } in tokens {
        let Token::Placeholder(name) = &token else {
            rewritten.push(TokenWithSpan { token, span });
            continue;
        };
        let Some(number @ 1..) =
            name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok())
        else {
            return plan_err!("write parameters as $1, $2 and so on, not {name}");
        };
        highest = highest.max(number);
        let call =
            [Token::make_word(&format!("${number}"), Some('"')), Token::LParen, Token::RParen];
        rewritten.extend(call.map(|token| TokenWithSpan { token, span }));
    }
    if highest != given {
        return plan_err!("the SQL takes {highest} parameters, but was given {given}");
    }
    Ok(rewritten)
}
