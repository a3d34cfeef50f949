//! Aggregates over whole partitions of a window. The keys are numbered, and no row is sorted.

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
    /// The batches of the result.
    fn with_totals(
        &self,
        task: &Task,
        rows: RecordBatch,
        memory: &MemoryReservation,
    ) -> Result<Vec<RecordBatch>> {
        let all = RowSelection::all(rows.clone());
        memory.try_grow(all.len() * size_of::<u32>())?;
        let keys = self.keys.iter().map(|key| key.on(&all)).collect::<Result<_>>()?;
        let (of_row, count) = KeyColumns::joined(&[keys])?.slots(memory)?;
        let total = |it: &ScalarAggregate| it.evaluate(&all, &of_row, count);
        let totals: Vec<_> = self.aggregates.par_iter().map(total).collect::<Result<_>>()?;
        let widths = totals.iter().map(|it| it.data_type().primitive_width().unwrap_or(1));
        memory.try_grow((count + all.len()) * widths.sum::<usize>())?;

        let partitions = UInt32Array::from(of_row);
        let batch = |chunk: std::ops::Range<usize>| {
            let own = partitions.slice(chunk.start, chunk.len());
            let passed = rows.columns().iter().map(|it| Ok(it.slice(chunk.start, chunk.len())));
            let columns = passed.chain(totals.iter().map(|it| take(it, &own)));
            Ok(RecordBatch::try_new(task.schema.clone(), columns.collect::<Result<_>>()?)?)
        };
        Vec::from_iter(steps(all.len(), CHUNK_ROWS)).into_par_iter().map(batch).collect()
    }

    async fn batches(self: Arc<Self>, task: Arc<Task>) -> Result<Batches> {
        let memory = Arc::new(task.engine.memory.open_account());
        let rows = task.whole(0, &memory).await?.rows;
        if rows.num_rows() == 0 {
            return Ok(stream::empty().boxed());
        }
        let held = memory.clone();
        let batches =
            move |task: &Task| task.engine.in_parallel(|| self.with_totals(task, rows, &held));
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
