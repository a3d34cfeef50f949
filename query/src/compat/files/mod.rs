//! Faults in listing and reading files.

mod aggregate_filter;
mod aggregates_from_statistics;
mod arrow_column_order;
mod arrow_lengths;
mod empty_files;
mod file_statistics;
mod interval_months;
mod join_filter;
mod nan_bounds;
mod padded_arrow_objects;
mod partition_spelling;
pub(crate) mod partitioned_copy;
mod paths_as_patterns;
mod pruning_through_casts;
mod reader_panics;
mod stale_listings;
mod subfolders;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::object_store::ObjectMeta;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;

pub(crate) use self::paths_as_patterns::{locate, locations_for, url_in, url_of};
pub(crate) use self::pruning_through_casts::keeps_order;
pub(crate) use self::reader_panics::{guarded, guarded_opening, guarded_scan};
pub(crate) use self::subfolders::{files_meant, sources};

pub(crate) fn install(context: &SessionContext) -> Result<()> {
    let mut state = context.state();
    stale_listings::install(state.runtime_env());
    aggregate_filter::install(state.config_mut().options_mut());
    join_filter::install(state.config_mut().options_mut());
    state.register_file_format(Arc::new(file_statistics::Factory), true)?;

    state.register_file_format(Arc::new(padded_arrow_objects::Arrow), true)?;
    let rules = state.physical_optimizers().iter().cloned();
    let rules = rules.map(aggregates_from_statistics::repaired).collect();
    let session_id = state.session_id().to_owned();
    *context.state_ref().write() = SessionStateBuilder::new_from_existing(state)
        .with_session_id(session_id)
        .with_physical_optimizer_rules(rules)
        .build();
    context.add_optimizer_rule(Arc::new(partition_spelling::ComparePartitionValues));
    Ok(())
}

/// Refuses the files of `format` at `url` whose damage DataFusion would overlook, or die of.
pub(crate) async fn refuse_damage(
    state: &SessionState,
    url: &ListingTableUrl,
    format: &str,
) -> Result<()> {
    if !["parquet", "arrow"].contains(&format) {
        return Ok(());
    }
    let mut files = files_at(state, url).await?;
    // A folder may also hold markers, such as Spark's `_SUCCESS`.
    files.retain(|it| it.location == *url.prefix() || it.location.extension() == Some(format));
    files.iter().try_for_each(empty_files::refuse)?;
    if format == "arrow" {
        let store = state.runtime_env().object_store(url)?;
        for file in &files {
            arrow_lengths::check(&store, file).await?;
        }
        arrow_column_order::check(state, &store, &files).await?;
    }
    Ok(())
}

async fn files_at(state: &SessionState, url: &ListingTableUrl) -> Result<Vec<ObjectMeta>> {
    let store = state.runtime_env().object_store(url)?;
    url.list_all_files(state, &store, "").await?.try_collect().await
}

/// What an error calls `file`.
fn name_of(file: &ObjectMeta) -> &str {
    file.location.filename().unwrap_or_default()
}
