//! Aggregates over whole partitions of a window. The keys are numbered, and no row is sorted.

use std::ops::Range;
use std::sync::Arc;

use compute_bridge::steps;
use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryFutureExt, stream};
use rayon::prelude::*;
use serde::Serialize;

use super::{Batches, Fallback, KeyColumns, Operator, ScalarAggregate, Task};
use crate::exprs::{BoundExpr, CHUNK_ROWS, RowSelection};
use crate::types::take;

/// Its columns are those of its input, and then the aggregates.
#[derive(Debug, Serialize)]
pub(crate) struct PartitionTotalsSpec {
    pub keys: Vec<BoundExpr>,
    pub aggregates: Vec<ScalarAggregate>,
    pub fallback: Fallback,
}

impl PartitionTotalsSpec {
    /// The batches of the result, which are slices of the `parts` with more columns.
    fn with_totals(
        &self,
        task: &Task,
        parts: &[RecordBatch],
        memory: &MemoryReservation,
    ) -> Result<Vec<RecordBatch>> {
        let rows: usize = parts.iter().map(RecordBatch::num_rows).sum();
        memory.try_grow(rows * size_of::<u32>())?;
        let keys = |part: &RecordBatch| {
            self.keys.iter().map(|key| key.on(&RowSelection::all(part.clone()))).collect()
        };
        let keys: Vec<_> = parts.par_iter().map(keys).collect::<Result<_>>()?;
        let (of_row, count) = KeyColumns::joined(&keys)?.slots(memory)?;
        let total = |it: &ScalarAggregate| it.evaluate(parts, (&of_row, count), memory);
        let totals: Vec<_> = self.aggregates.par_iter().map(total).collect::<Result<_>>()?;
        let widths = totals.iter().map(|it| it.data_type().primitive_width().unwrap_or(1));
        memory.try_grow((count + rows) * widths.sum::<usize>())?;

        let (partitions, mut chunks, mut first) = (UInt32Array::from(of_row), Vec::new(), 0);
        for part in parts {
            let slice = |own: Range<usize>| (part.slice(own.start, own.len()), first + own.start);
            chunks.extend(steps(part.num_rows(), CHUNK_ROWS).map(slice));
            first += part.num_rows();
        }
        let batch = |(chunk, first): (RecordBatch, usize)| {
            let own = partitions.slice(first, chunk.num_rows());
            let passed = chunk.columns().iter().cloned().map(Ok);
            let columns = passed.chain(totals.iter().map(|it| take(it, &own)));
            Ok(RecordBatch::try_new(task.schema.clone(), columns.collect::<Result<_>>()?)?)
        };
        chunks.into_par_iter().map(batch).collect()
    }

    async fn batches(self: Arc<Self>, task: Arc<Task>) -> Result<Batches> {
        let memory = Arc::new(task.engine.memory.open_account());
        let (mut parts, _) = task.batches_within(0, &memory, usize::MAX).await?;
        parts.retain(|part| part.num_rows() > 0);
        if parts.is_empty() {
            return Ok(stream::empty().boxed());
        }
        let held = memory.clone();
        let batches =
            move |task: &Task| task.engine.in_parallel(|| self.with_totals(task, &parts, &held));
        let batches = stream::iter(task.compute(batches).await?);
        Ok(batches
            .map(move |batch| {
                let _held = &memory;
                Ok(batch)
            })
            .boxed())
    }
}

impl Operator for PartitionTotalsSpec {
    fn takes_rows_in_any_order(&self) -> bool {
        true
    }

    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let start = async move {
            let batches = self.clone().batches(task.clone()).try_flatten_stream().boxed();
            self.fallback.backing(batches, &task).await
        };
        start.try_flatten_stream().boxed()
    }
}
