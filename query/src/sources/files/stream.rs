//! Scans over readers that block.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};

pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>>>;

/// A plan with a partition for each of `parts`, which start their streams afresh for each run.
pub(super) fn scan(
    schema: &SchemaRef,
    parts: impl IntoIterator<Item = impl Fn() -> SendableRecordBatchStream + Send + Sync + 'static>,
    projection: Option<&Vec<usize>>,
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let parts =
        parts.into_iter().map(|start| Arc::new(Part { schema: schema.clone(), start }) as _);
    let plan =
        StreamingTableExec::try_new(schema.clone(), parts.collect(), projection, [], false, limit);
    Ok(Arc::new(plan?))
}

/// The batches of `open`, which another thread reads a little ahead until the stream is dropped.
pub(super) fn read_ahead(
    schema: &SchemaRef,
    open: impl FnOnce() -> Result<Batches> + Send + 'static,
) -> SendableRecordBatchStream {
    let mut stream = RecordBatchReceiverStreamBuilder::new(schema.clone(), 2);
    let sender = stream.tx();
    stream.spawn_blocking(move || {
        for batch in open()? {
            if sender.blocking_send(Ok(batch?)).is_err() {
                break;
            }
        }
        Ok(())
    });
    stream.build()
}

/// Calls `read` until it gives no rows.
pub(super) fn until_empty(mut read: impl FnMut() -> Result<RecordBatch> + 'static) -> Batches {
    let next = move || read().map(|batch| (batch.num_rows() > 0).then_some(batch)).transpose();
    Box::new(std::iter::from_fn(next))
}

struct Part<F> {
    schema: SchemaRef,
    start: F,
}

impl<F> fmt::Debug for Part<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Part").finish_non_exhaustive()
    }
}

impl<F: Fn() -> SendableRecordBatchStream + Send + Sync> PartitionStream for Part<F> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        (self.start)()
    }
}
