//! When two inputs of a repartition spill at once, each opens a file. The reader waits for more
//! batches in the first while the second has them, and the query hangs.
//!
//! <https://github.com/apache/datafusion/issues/24883>

use datafusion::common::Result;
use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::prelude::SessionContext;

/// A file that is finished with its first batch is never waited on.
pub(super) fn install(context: &SessionContext) -> Result<()> {
    let state = context.state_ref();
    state.write().config_mut().options_mut().execution.max_spill_file_size_bytes =
        ConfigNonZeroUsize::try_new(1)?;
    Ok(())
}
