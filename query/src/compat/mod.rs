//! Repairs to DataFusion, a file for each fault.
//!
//! Each file has a test of its name, in `tests/compat` or `tests/suite/upstream`, that fails once
//! DataFusion no longer has the fault. Then the file can go.

pub(crate) mod bags;
pub(crate) mod empty_subquery;
pub(crate) mod files;
pub(crate) mod optimizer;
pub(crate) mod resources;
pub(crate) mod syntax;
pub(crate) mod values;

use datafusion::common::Result;
use datafusion::prelude::SessionContext;

pub(crate) fn install(context: &SessionContext) -> Result<()> {
    syntax::install(context)?;
    files::install(context)?;
    values::install(context)?;
    optimizer::install(context);
    resources::install(context)
}
