//! Faults that exhaust memory, abort the process or outlive a cancelled query.

use datafusion::common::Result;
use datafusion::prelude::SessionContext;

pub(crate) fn install(_: &SessionContext) -> Result<()> {
    Ok(())
}
