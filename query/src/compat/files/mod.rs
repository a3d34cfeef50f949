//! Faults in listing and reading files.

use datafusion::common::Result;
use datafusion::prelude::SessionContext;

pub(crate) fn install(_: &SessionContext) -> Result<()> {
    Ok(())
}
