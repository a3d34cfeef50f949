//! Syntax that gemmdb adds to DataFusion's, or refuses.

use datafusion::common::Result;
use datafusion::prelude::SessionContext;

pub(crate) fn install(_: &SessionContext) -> Result<()> {
    Ok(())
}
