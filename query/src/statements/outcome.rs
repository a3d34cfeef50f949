use std::sync::Arc;

use compute_bridge::CancelOnDrop;
use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;

use crate::planner::plan_query;

/// What a statement gave. Dropping it stops whatever it is still computing.
pub struct Outcome {
    /// A query's rows, computed as they are read. A write has finished, and gives its row count.
    pub rows: SendableRecordBatchStream,
    /// Whether the statement was run for its rows.
    pub is_query: bool,
    pub(crate) on_drop: CancelOnDrop,
}

impl Outcome {
    /// Whether its session has been told to stop.
    pub fn is_cancelled(&self) -> bool {
        self.on_drop.0.is_set()
    }

    fn done(batch: RecordBatch) -> Result<Self> {
        let schema = batch.schema();
        let batches = if batch.num_rows() == 0 { Vec::new() } else { vec![batch] };
        Ok(Self {
            rows: Box::pin(MemoryStream::try_new(batches, schema, None)?),
            is_query: false,
            on_drop: CancelOnDrop::default(),
        })
    }

    pub(crate) fn query(batch: RecordBatch) -> Result<Self> {
        Ok(Self { is_query: true, ..Self::done(batch)? })
    }

    pub(super) fn of_batches(schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<Self> {
        Ok(Self::streaming(Box::pin(MemoryStream::try_new(batches, schema, None)?)))
    }

    pub(crate) fn nothing() -> Result<Self> {
        Self::done(RecordBatch::new_empty(Arc::new(Schema::empty())))
    }

    pub(crate) fn written(rows: usize) -> Result<Self> {
        Self::done(RecordBatch::try_from_iter([(
            "count",
            Arc::new(UInt64Array::from(vec![rows as u64])) as _,
        )])?)
    }

    pub(crate) fn streaming(rows: SendableRecordBatchStream) -> Self {
        Self { rows, is_query: true, on_drop: CancelOnDrop::default() }
    }

    /// Runs `frame` on a plan that is not kept.
    pub(crate) async fn of(frame: DataFrame) -> Result<Self> {
        let (mut state, plan) = frame.into_parts();
        let schema = plan.schema().inner().clone();
        if schema.fields().is_empty() && matches!(plan, LogicalPlan::EmptyRelation(_)) {
            return Self::nothing();
        }
        let rows = execute_stream(plan_query(&mut state, &plan).await?, state.task_ctx())?;
        if !matches!(plan, LogicalPlan::Copy(_)) {
            return Ok(Self::streaming(rows));
        }
        let count = rows.try_collect::<Vec<_>>().await?.pop();
        Self::done(count.unwrap_or_else(|| RecordBatch::new_empty(schema)))
    }
}
