//! Unless a time zone is set, `now()` and TIMESTAMPTZ have none, and AT TIME ZONE moves their instant.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/common/src/config.rs>, `time_zone`

use datafusion::common::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::SessionContext;

pub(super) fn install(context: &SessionContext) -> Result<()> {
    let state = context.state_ref();
    let mut state = state.write();
    state.config_mut().options_mut().execution.time_zone.get_or_insert_with(|| "+00:00".into());
    // Some functions keep the zone that they were made with.
    let functions = state.scalar_functions().values();
    let renewed: Vec<_> =
        functions.filter_map(|it| it.inner().with_updated_config(state.config_options())).collect();
    renewed.into_iter().try_for_each(|it| state.register_udf(it.into()).map(drop))
}
