//! gemmdb's dialect: what it adds to DataFusion's SQL, and what it refuses.

pub(crate) mod bind;
mod clauses;
mod dialect;
pub(crate) mod limits;
mod lists;
mod pass;
mod rewrite;
mod sample;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::prelude::SessionContext;

pub(crate) use self::clauses::{is_word, name_of, normalized, refuse_clauses};
pub(crate) use self::dialect::{Dialect, parse};
pub(crate) use self::lists::ListsStayLists;
pub(crate) use self::pass::{prepare, visit};
pub(crate) use self::rewrite::rewrite_expressions;

pub(crate) fn install(context: &SessionContext) -> Result<()> {
    context.register_relation_planner(Arc::new(sample::SamplePlanner))?;
    bind::install(context)
}
