//! DataFusion keeps a folder's listing for ever, and a file's footer and statistics for as long as
//! its size and time of change stay. A file that is rewritten within one tick of the clock, or copied
//! with its time, has both as before. Here only footers are kept, and only for one statement.
//!
//! <https://github.com/apache/datafusion/issues/19573>

use datafusion::execution::runtime_env::RuntimeEnv;

pub(super) fn install(runtime: &RuntimeEnv) {
    let caches = &runtime.cache_manager;
    caches.get_list_files_cache().inspect(|cache| cache.update_cache_limit(0));
    caches.get_file_statistic_cache().inspect(|cache| cache.update_cache_limit(0));
}

/// For each statement that opens Parquet files.
pub(super) fn forget_footers(runtime: &RuntimeEnv) {
    runtime.cache_manager.get_file_metadata_cache().clear();
}
