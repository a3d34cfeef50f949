//! A join that hands its keys to a Parquet scan first waits for all its partitions to start. A join
//! above it never starts a partition for which it holds no rows, and then the query hangs.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-plan/src/joins/hash_join/shared_bounds.rs>

use datafusion::config::ConfigOptions;

pub(super) fn install(options: &mut ConfigOptions) {
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
}
