//! Each clause that the parser accepts is carried out, or refused by name.
//!
//! DataFusion's planner passes over many. Here they are put in words that it does read, or are
//! refused. Nodes are taken apart without `..`, so that a field that the parser gains must be dealt
//! with. A field bound to `_` is only a spelling, or one that a later step carries out or refuses.

mod calls;
mod expressions;
mod queries;
mod relations;
mod statements;
mod words;
mod writes;

use std::fmt::Display;

use datafusion::common::{Result, plan_err};

pub(super) use self::calls::call;
pub(super) use self::expressions::expression;
pub(super) use self::queries::{query, select};
pub(super) use self::relations::relation;
pub(super) use self::statements::{copy, statement};
pub(crate) use self::words::loads_what_is_built_in;
pub(super) use self::words::refuse_misread_words;

/// Refuses the first of `clauses` that is present, as it would otherwise be ignored.
pub(crate) fn refuse_clauses(subject: &str, clauses: &[(bool, &str)]) -> Result<()> {
    match clauses.iter().find(|(is_present, _)| *is_present) {
        Some((_, clause)) => refuse(format_args!("{subject} with {clause}")),
        None => Ok(()),
    }
}

fn refuse<T>(what: impl Display) -> Result<T> {
    plan_err!("{what} is not supported")
}

fn refuse_and_advise<T>(what: impl Display, advice: &str) -> Result<T> {
    plan_err!("{what} is not supported; {advice}")
}
