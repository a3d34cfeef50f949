//! SQL that DataFusion accepts, and then misreads or takes too long to plan.

use datafusion::common::Result;
use datafusion::prelude::SessionContext;

pub(crate) fn install(_: &SessionContext) -> Result<()> {
    Ok(())
}
