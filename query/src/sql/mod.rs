//! gemmdb's dialect: what it adds to DataFusion's SQL, and what it refuses.

mod approx;
mod clauses;
mod copy;
mod dialect;
pub(crate) mod limits;
mod lists;
mod merge;
mod nearest;
mod pass;
mod placeholders;
mod respell;
mod sample;
mod script;
mod synonyms;
mod train;
mod type_names;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::prelude::SessionContext;

pub(crate) use self::approx::approximate_count;
pub(crate) use self::clauses::{loads_what_is_built_in, refuse_clauses};
pub(crate) use self::copy::CopyFrom;
pub(crate) use self::dialect::{Dialect, parse};
pub(crate) use self::lists::ListsStayLists;
pub(crate) use self::nearest::Nearest;
pub(crate) use self::pass::prepare;
pub use self::placeholders::parameter_names;
pub(crate) use self::sample::{mix, using_sample};
pub use self::script::Script;
pub(crate) use self::script::{Outline, Source, is_code};
pub(crate) use self::train::Train;
pub(crate) use self::type_names::{TypeNames, type_called};

pub(crate) fn install(context: &SessionContext) -> Result<()> {
    context.register_relation_planner(Arc::new(sample::SamplePlanner))
}
