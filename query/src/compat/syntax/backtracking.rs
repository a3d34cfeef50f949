//! When the parser fails within `CAST(…)`, `CASE`, `NOT` and the like, it reads the same tokens
//! again as a call or a name, so nested ones take exponential time. It also recurses through
//! INTERVAL without counting the depth.
//!
//! <https://github.com/apache/datafusion-sqlparser-rs/blob/v0.62.0/src/parser/mod.rs>, `parse_prefix`

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

use crate::exprs::syntax::DEEPEST_NESTING;

const ATTEMPTS_FOR_A_TOKEN: usize = 256;

/// Watches the parser's attempts at expressions, within one text.
#[derive(Debug, Default)]
pub(crate) struct Backtracking {
    /// By the index of the token at which the attempt started.
    failures: RefCell<HashMap<usize, ParserError>>,
    attempts: RefCell<HashMap<usize, usize>>,
    depth: Cell<usize>,
    has_given_up: Cell<bool>,
    /// The next call comes from the attempt that has just been started.
    is_attempting: Cell<bool>,
}

impl Backtracking {
    /// For the hook of this name in a dialect.
    pub fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        if self.is_attempting.take() {
            return None;
        }
        let start = parser.index();
        if let Some(failure) = self.failures.borrow().get(&start) {
            return Some(Err(failure.clone()));
        }
        let attempts =
            *self.attempts.borrow_mut().entry(start).and_modify(|it| *it += 1).or_default();
        let depth = self.depth.get();
        if self.has_given_up.get() || depth > DEEPEST_NESTING || attempts > ATTEMPTS_FOR_A_TOKEN {
            self.has_given_up.set(true);
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        self.is_attempting.set(true);
        self.depth.set(depth + 1);
        let outcome = parser.parse_prefix();
        self.depth.set(depth);
        if let Err(failure) = &outcome {
            self.has_given_up.update(|it| it || *failure == ParserError::RecursionLimitExceeded);
            self.failures.borrow_mut().insert(start, failure.clone());
        }
        Some(outcome)
    }

    /// Fails if an attempt was cut short. The parser may then have found another, wrong reading.
    pub fn check(&self) -> Result<()> {
        match self.has_given_up.get() {
            true => plan_err!("the SQL is nested too deeply"),
            false => Ok(()),
        }
    }
}
