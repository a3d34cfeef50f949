//! Faults that exhaust memory, abort the process or outlive a cancelled query.

mod busy_joins;
mod busy_windows;
mod centroids;
pub(crate) mod constant_lists;
mod joined_vectors;
mod large_limits;
pub(crate) mod list_keys;
pub(crate) mod long_unnest;
pub(crate) mod nested_loop_spill;
mod repartition_spill;
mod size_arguments;
pub(crate) mod sliced_batches;
pub(crate) mod window_memory;
pub(crate) mod wrapping_take;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TransformedResult, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;

pub(crate) use self::busy_windows::watch_windows;
use crate::runtime::ExecutionSlot;

type Plan = Arc<dyn ExecutionPlan>;

pub(crate) fn install(context: &SessionContext) -> Result<()> {
    repartition_spill::install(context)?;
    centroids::install(context)?;
    size_arguments::install(context)
}

/// The repairs to a physical plan that is otherwise finished.
pub(crate) fn repair_operators(
    plan: Plan,
    batch_bytes: usize,
    slot: &ExecutionSlot,
) -> Result<Plan> {
    let repair = |operator| {
        large_limits::repair(operator, batch_bytes)?
            .transform_data(|operator| busy_joins::repair(operator, slot))?
            .transform_data(super::values::unfinished_peers::repair)?
            .transform_data(joined_vectors::repair)
    };
    plan.transform_up(repair).data()
}
