//! To hand on or spill its groups, a grouping by lists decodes all its keys at once. That takes 16
//! bytes for each item beside the item itself, and none are reserved.
//!
//! <https://github.com/apache/arrow-rs/blob/59.0.0/arrow-row/src/list.rs>, `decode_fixed_size_list`

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::Plan;
use crate::runtime::HostMemory;

const NAME: &str = "list keys";
const TIMES: usize = 4;

/// `given`, with the pool that `operator` is to reserve from. Its inputs inherit that, and undo it.
pub(crate) fn runtime_for(
    operator: &Plan,
    given: Arc<RuntimeEnv>,
    memory: &Arc<HostMemory>,
) -> Arc<RuntimeEnv> {
    let has_list_keys = operator.downcast_ref::<AggregateExec>().is_some_and(|it| {
        operator
            .schema()
            .fields()
            .iter()
            .take(it.group_expr().expr().len())
            .any(|key| key.data_type().is_nested())
    });
    let memory_pool: Arc<dyn MemoryPool> = match (has_list_keys, given.memory_pool.name() == NAME) {
        (true, false) => Arc::new(Multiplied(memory.clone())),
        (false, true) => memory.clone(),
        _ => return given,
    };
    Arc::new(RuntimeEnv { memory_pool, ..Arc::unwrap_or_clone(given) })
}

#[derive(Debug)]
struct Multiplied(Arc<HostMemory>);

impl MemoryPool for Multiplied {
    fn name(&self) -> &str {
        NAME
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.0.grow(reservation, bytes.saturating_mul(TIMES));
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.0.shrink(reservation, bytes.saturating_mul(TIMES));
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.0.try_grow_times(reservation, bytes, TIMES)
    }

    fn reserved(&self) -> usize {
        self.0.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.0.memory_limit()
    }
}

impl fmt::Display for Multiplied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAME)
    }
}
