//! DataFusion's windows reserve no memory, though they may hold all of their input.
//!
//! <https://github.com/apache/datafusion/pull/23207>

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use core_db::{least_bytes, row_bytes};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::Plan;
use crate::runtime::HostMemory;

pub(crate) fn is_window(operator: &Plan) -> bool {
    operator.is::<WindowAggExec>() || operator.is::<BoundedWindowAggExec>()
}

/// The rows that have gone into one partition of a window, and have not come out yet.
#[derive(Debug)]
pub(crate) struct Backlog {
    memory: MemoryReservation,
    rows: AtomicUsize,
    /// Of the window's results for one row.
    result_bytes: usize,
}

impl Backlog {
    pub fn of(operator: &Plan, memory: &Arc<HostMemory>) -> Result<Option<Arc<Self>>> {
        if !is_window(operator) {
            return Ok(None);
        }
        let schema = operator.schema();
        let results = &schema.fields()[operator.children()[0].schema().fields().len()..];
        let values = results.iter().map(|field| least_bytes(field.data_type()));
        // The functions take turns to collect their results one by one.
        let result_bytes = values.fold(size_of::<ScalarValue>() / 2, usize::saturating_add);
        let memory = memory.reserve("a window", 0)?;
        Ok(Some(Arc::new(Self { memory, rows: 0.into(), result_bytes })))
    }

    /// Rows and results are both held twice, as pieces and then joined.
    pub fn add(&self, batch: &RecordBatch) -> Result<()> {
        let results = self.result_bytes.saturating_mul(batch.num_rows());
        self.memory.try_grow(row_bytes(batch).saturating_add(results).saturating_mul(2))?;
        self.rows.fetch_add(batch.num_rows(), Relaxed);
        Ok(())
    }

    pub fn remove(&self, rows: usize) {
        let held = self.rows.load(Relaxed);
        let rows = rows.min(held);
        self.rows.store(held - rows, Relaxed);
        self.memory.shrink(self.memory.size() / held.max(1) * rows);
    }
}
