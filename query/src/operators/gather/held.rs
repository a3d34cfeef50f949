//! The rows of a task are held until it has succeeded, so that a retry gives none twice.

use std::sync::Arc;

use core_db::row_bytes;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast_with_options;
use datafusion::common::Result;
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::{StreamExt, TryFutureExt, stream};

use crate::operators::{Batches, Task};

const PURPOSE: &str = "the rows of a worker";
/// With more than this in memory, they go to a temporary file.
const MOST_BYTES: usize = 256 << 20;

pub(super) struct Held {
    task: Arc<Task>,
    /// Each gives the rows of one file. They come before `batches`.
    spilled: Vec<Batches>,
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
}

impl Held {
    pub fn new(task: &Arc<Task>) -> Self {
        let memory = MemoryConsumer::new(PURPOSE).with_can_spill(true);
        let memory = memory.register(task.context.memory_pool());
        Self { task: task.clone(), spilled: Vec::new(), batches: Vec::new(), memory }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let (schema, bytes) = (self.task.schema.clone(), row_bytes(&batch));
        let length = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        // A worker's plan may name the items of a list otherwise.
        let columns = batch.columns().iter().zip(schema.fields());
        let columns = columns
            .map(|(it, field)| cast_with_options(it, field.data_type(), &DEFAULT_CAST_OPTIONS));
        let columns = columns.collect::<Result<_, _>>()?;
        self.batches.push(RecordBatch::try_new_with_options(schema.clone(), columns, &length)?);
        if self.memory.try_grow(bytes).is_ok()
            && self.memory.size() <= self.task.engine.memory.share(MOST_BYTES)
        {
            return Ok(());
        }
        let metrics = SpillMetrics::new(&Default::default(), 0);
        let files = SpillManager::new(self.task.context.runtime_env(), metrics, schema);
        if let Some(file) =
            files.spill_record_batch_and_finish(&std::mem::take(&mut self.batches), PURPOSE)?
        {
            let read = async move { files.read_spill_as_stream(file, None) };
            self.spilled.push(read.try_flatten_stream().boxed());
        }
        self.memory.free();
        Ok(())
    }

    pub fn into_batches(self) -> Batches {
        let Self { spilled, batches, memory, .. } = self;
        let release = move |batch: RecordBatch| {
            memory.shrink(row_bytes(&batch).min(memory.size()));
            Ok(batch)
        };
        stream::iter(spilled).flatten().chain(stream::iter(batches).map(release)).boxed()
    }
}
