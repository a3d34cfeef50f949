//! Finds the place in the SQL that an error is about, and the name that was probably meant.

use datafusion::common::{DataFusionError, Diagnostic, Location, SchemaError, Span};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{self, Token, TokenWithSpan, Tokenizer};

use super::advice;
use crate::planner::Scope;
use crate::sql::Outline;

/// Comparing two names takes time for the product of their lengths.
const LONGEST_SUGGESTED: usize = 200;

/// `error`, with its place as the span of its outermost [`Diagnostic`]. Near names come from `scope`.
pub(crate) fn attach_diagnostic(
    error: DataFusionError,
    statement: &Outline,
    scope: Option<&Scope>,
) -> DataFusionError {
    let words = Words::of(statement);
    let own_span = error.diagnostic().and_then(|diagnostic| diagnostic.span);
    let (span, message) = match error.find_root() {
        DataFusionError::SQL(cause, _) => {
            (place_in(&cause.to_string()).or_else(|| words.end()), None)
        }
        DataFusionError::SchemaError(cause, _) => match &**cause {
            SchemaError::FieldNotFound { field, .. } => {
                let table = field.relation.as_ref().map(|table| table.table());
                let is_series = ["range", "generate_series"].contains(&&*field.name);
                let message =
                    format!("there is no column {0}; that of {0}(…) is called value", field.name);
                (words.name(table, &field.name), is_series.then_some(message))
            }
            SchemaError::AmbiguousReference { field } => (words.name(None, &field.name), None),
            _ => (None, None),
        },
        DataFusionError::Plan(text) | DataFusionError::Execution(text) => {
            match scope.and_then(|scope| unknown_name(text, scope)) {
                Some((name, message)) => (own_span.or(words.name(None, name)), Some(message)),
                None => (own_span.or(words.call_named_in(text)), None),
            }
        }
        _ => return error,
    };
    // The spans of a prepared statement lie in the text of its PREPARE.
    let span = span.filter(|_| !words.0.first().is_some_and(|first| is(first, "execute")));
    let error = message.map_or(error, DataFusionError::Plan);
    match span.is_some() || own_span.is_some() {
        true => error.with_diagnostic(Diagnostic::new_error("here", span)),
        false => error,
    }
}

/// If `message` says that there is no such table or function: its name, and a better message.
fn unknown_name<'a>(message: &'a str, scope: &Scope) -> Option<(&'a str, String)> {
    let between = |start, end| Some(message.strip_prefix(start)?.rsplit_once(end)?.0);
    let tables = || scope.tables().into_iter().map(|(name, _)| name).collect();
    if let Some(name) = between("table '", "' not found") {
        let name = name.strip_prefix("datafusion.").unwrap_or(name);
        let name = name.strip_prefix("public.").unwrap_or(name);
        return Some((name, format!("table or file '{name}' not found{}", hint(name, tables()))));
    }
    if let Some(name) = between("table '", "' does not exist") {
        return Some((name, format!("{message}{}", hint(name, tables()))));
    }
    if let Some(name) = between("table function '", "' not found") {
        return Some((name, format!("{message}{}", advice_or_hint(name, scope.table_functions()))));
    }
    let name = between("Invalid function '", "'.\n")?;
    let state = scope.state();
    let message = if state.window_functions().contains_key(name) {
        format!("{name} is a window function; write OVER (PARTITION BY …) after it")
    } else if scope.table_functions().iter().any(|function| function == name) {
        format!("{name} gives a table; write SELECT * FROM {name}(…)")
    } else {
        let known = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
        let known = known.chain(state.window_functions().keys()).cloned().collect();
        format!("there is no function {name}{}", advice_or_hint(name, known))
    };
    Some((name, message))
}

fn advice_or_hint(function: &str, known: Vec<String>) -> String {
    advice::instead_of(function).map_or_else(|| hint(function, known), |it| format!("; {it}"))
}

/// A question that offers the nearest of `known`, if one is near.
fn hint(name: &str, known: Vec<String>) -> String {
    let (name, allowed) = (name.to_lowercase(), name.chars().count().div_ceil(3));
    let distance = |known: &str| {
        let known = known.to_lowercase();
        let unqualified = known.rsplit('.').next().unwrap_or_default();
        strsim::osa_distance(&name, &known).min(strsim::osa_distance(&name, unqualified))
    };
    let comparable = known.into_iter().filter(|it| it.len().max(name.len()) <= LONGEST_SUGGESTED);
    match comparable.map(|known| (distance(&known), known)).min() {
        Some((edits, nearest)) if edits <= allowed => format!("; did you mean {nearest}?"),
        _ => String::new(),
    }
}

/// The parser gives a place only in its words.
fn place_in(message: &str) -> Option<Span> {
    let (line, rest) = message.rsplit_once("Line: ")?.1.split_once(", Column: ")?;
    let column = rest.split(|letter: char| !letter.is_ascii_digit()).next()?;
    let start = Location { line: line.parse().ok()?, column: column.parse().ok()? };
    Some(Span::new(start, start))
}

fn is(token: &TokenWithSpan, name: &str) -> bool {
    match &token.token {
        Token::Word(word) => word.value.eq_ignore_ascii_case(name),
        Token::SingleQuotedString(text) => text == name,
        _ => false,
    }
}

/// A statement's tokens, with their places in the whole script.
struct Words(Vec<TokenWithSpan>);

impl Words {
    fn of(Outline { source, start }: &Outline) -> Self {
        let Some(start) = start else { return Self(Vec::new()) };
        let mut tokens =
            Tokenizer::new(&GenericDialect, source).tokenize_with_location().unwrap_or_default();
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        let moved = |at: tokenizer::Location| match at.line {
            1 => tokenizer::Location::new(start.line, start.column + at.column - 1),
            line => tokenizer::Location::new(start.line + line - 1, at.column),
        };
        for TokenWithSpan { span, .. } in &mut tokens {
            (span.start, span.end) = (moved(span.start), moved(span.end));
        }
        Self(tokens)
    }

    fn end(&self) -> Option<Span> {
        let end = self.0.last()?.span.end.into();
        Some(Span::new(end, end))
    }

    /// The first `table.name`, or the first bare `name`.
    fn name(&self, table: Option<&str>, name: &str) -> Option<Span> {
        let span = match table {
            Some(table) => {
                let is_it = |parts: &&[TokenWithSpan]| {
                    is(&parts[0], table) && parts[1].token == Token::Period && is(&parts[2], name)
                };
                self.0.windows(3).find(is_it).map(|parts| parts[0].span.union(&parts[2].span))
            }
            None => {
                let is_it =
                    |pair: &&[TokenWithSpan]| pair[0].token != Token::Period && is(&pair[1], name);
                self.0.windows(2).find(is_it).map(|pair| pair[1].span)
            }
        };
        Span::try_from_sqlparser_span(span?)
    }

    /// The call of the function that `message` starts with, if there is just one.
    fn call_named_in(&self, message: &str) -> Option<Span> {
        let message = message.split_once("; the call is ").map_or(message, |(_, call)| call);
        let name = message.trim_start_matches("in ").split([':', '(', ' ']).next()?;
        let mut calls =
            self.0.windows(2).filter(|pair| is(&pair[0], name) && pair[1].token == Token::LParen);
        match (calls.next(), calls.next()) {
            (Some(call), None) => Span::try_from_sqlparser_span(call[0].span),
            _ => None,
        }
    }
}
