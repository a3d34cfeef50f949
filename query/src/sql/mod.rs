//! Syntax that gemmdb adds to DataFusion's, or refuses.

pub(crate) mod bind;

use datafusion::common::Result;
use datafusion::prelude::SessionContext;

pub(crate) fn install(context: &SessionContext) -> Result<()> {
    bind::install(context)
}
