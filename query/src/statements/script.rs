//! SQL text, cut into statements that are parsed one at a time.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use compute_bridge::Cancel;
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::ScalarUDF;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use crate::functions::Parameter;
use crate::sql::limits::Stack;
use crate::sql::{self, Dialect, is_word};

/// The statements of some SQL text that have not run yet, with their parameters.
///
/// Each is parsed when its turn comes, so those before a mistake still run.
#[derive(Debug)]
pub struct Script {
    /// The tokens and the text of each.
    statements: VecDeque<Result<(Vec<TokenWithSpan>, String)>>,
    parameters: Arc<[Arc<ScalarUDF>]>,
    latest: Arc<Outline>,
}

/// Enough of a statement to find a mistake in it again.
#[derive(Debug, Default)]
pub(crate) struct Outline {
    pub source: String,
    /// Where it starts in the script.
    pub start: Option<Location>,
}

/// The value of a parameter.
#[derive(Debug, Clone, PartialEq)]
pub struct Argument {
    /// It keeps its type.
    pub value: ScalarValue,
    /// Whether its precision was chosen, and is not just that of a literal.
    pub is_typed: bool,
}

pub(crate) struct Parsed {
    pub command: Command,
    /// The statement as it was written.
    pub source: String,
    pub bindings: Bindings,
}

pub(crate) enum Command {
    Sql(Statement),
    /// `BACKUP TO 'path'`
    Backup(String),
}

/// What planning needs to know beside a statement's tree.
#[derive(Default)]
pub(crate) struct Bindings {
    pub parameters: Arc<[Arc<ScalarUDF>]>,
    pub quoted_names: Arc<HashSet<String>>,
    pub cancel: Cancel,
}

impl Parsed {
    /// The first statement of `text`.
    pub fn from_text(
        text: &str,
        arguments: Vec<Argument>,
        functions: &dyn FunctionRegistry,
    ) -> Result<Self> {
        let first = Script::new(text, arguments)?.next_statement(functions)?;
        first.ok_or_else(|| plan_datafusion_err!("there is no statement"))
    }
}

impl Script {
    pub(crate) fn new(text: &str, arguments: Vec<Argument>) -> Result<Self> {
        let mut tokens = Vec::new();
        let failure = Tokenizer::new(&Dialect::default(), text)
            .tokenize_with_location_into_buf(&mut tokens)
            .err();
        if !arguments.is_empty() && failure.is_none() {
            tokens = with_calls_for_placeholders(tokens, arguments.len())?;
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
        let parameter = |(number, Argument { value, is_typed })| {
            Arc::new(Parameter::new(format!("${number}"), value, is_typed).into())
        };
        Ok(Self {
            statements: statements.chain(cut_short).collect(),
            parameters: (1..).zip(arguments).map(parameter).collect(),
            latest: Arc::default(),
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

    pub(crate) fn next_statement(
        &mut self,
        functions: &dyn FunctionRegistry,
    ) -> Result<Option<Parsed>> {
        self.latest = Arc::default();
        let Some((tokens, source)) = self.statements.pop_front().transpose()? else {
            return Ok(None);
        };
        let start = tokens.first().map(|token| token.span.start);
        self.latest = Arc::new(Outline { source: source.clone(), start });
        let quoted_names = tokens.iter().filter_map(|token| match &token.token {
            Token::Word(word) if word.quote_style.is_some() => Some(word.value.clone()),
            _ => None,
        });
        let bindings = Bindings {
            parameters: self.parameters.clone(),
            quoted_names: Arc::new(quoted_names.collect()),
            cancel: Cancel::default(),
        };
        let command = match &tokens[..] {
            [first, rest @ ..] if is_word(first, "backup") => Command::Backup(backup_path(rest)?),
            _ => {
                let mut statement = sql::parse(tokens)?;
                sql::prepare(&mut statement, functions)?;
                Command::Sql(statement)
            }
        };
        Ok(Some(Parsed { command, source, bindings }))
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

fn is_code(token: &TokenWithSpan) -> bool {
    !matches!(token.token, Token::Whitespace(_))
}

fn backup_path(tokens: &[TokenWithSpan]) -> Result<String> {
    match tokens.iter().filter(|token| is_code(token)).collect::<Vec<_>>()[..] {
        [to, TokenWithSpan { token: Token::SingleQuotedString(path), .. }] if is_word(to, "to") => {
            Ok(path.clone())
        }
        _ => plan_err!("write a backup as BACKUP TO 'path'"),
    }
}

/// Turns each `$n` into a call of its [`Parameter`]. No value ever becomes SQL text.
fn with_calls_for_placeholders(
    tokens: Vec<TokenWithSpan>,
    given: usize,
) -> Result<Vec<TokenWithSpan>> {
    let mut rewritten = Vec::with_capacity(tokens.len());
    let mut highest = 0;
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
