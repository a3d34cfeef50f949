//! For `min(a), max(b + 1)`, DataFusion skips the row groups that cannot lower `min(a)`, though they
//! may raise the other. It does the same when `b` is a plain column that has been NULL so far.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-plan/src/aggregates/mod.rs>

use datafusion::config::ConfigOptions;

pub(super) fn install(options: &mut ConfigOptions) {
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
}
