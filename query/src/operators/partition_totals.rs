//! Aggregates over whole partitions of a window. The keys are numbered, and no row is sorted.

use std::sync::Arc;

use compute_bridge::graph::Codes;
use compute_bridge::steps;
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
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
    /// The partition of each row, and each aggregate's value for each partition.
    fn totals(
        &self,
        rows: &RowSelection,
        memory: &MemoryReservation,
    ) -> Result<(UInt32Array, Vec<ArrayRef>)> {
        memory.try_grow(rows.len() * size_of::<u32>())?;
        let keys = self.keys.iter().map(|key| key.on(rows)).collect::<Result<_>>()?;
        let Codes { of_row, first_rows } = KeyColumns::joined(&[keys])?.codes(true, memory)?;
        let total = |it: &ScalarAggregate| it.evaluate(rows, &of_row, first_rows.len());
        let totals: Vec<_> = self.aggregates.par_iter().map(total).collect::<Result<_>>()?;
        memory.try_grow(totals.iter().map(|it| it.get_array_memory_size()).sum())?;
        Ok((of_row.into(), totals))
    }

    async fn batches(self: Arc<Self>, task: Arc<Task>) -> Result<Batches> {
        let memory = Arc::new(task.engine.memory.open_account());
        let rows = task.whole(0, &memory).await?.rows;
        if rows.num_rows() == 0 {
            return Ok(stream::empty().boxed());
        }
        let (all, held) = (RowSelection::all(rows.clone()), memory.clone());
        let totals = move |task: &Task| task.engine.in_parallel(|| self.totals(&all, &held));
        let (partitions, totals) = task.compute(totals).await?;
        let chunks = Vec::from_iter(steps(rows.num_rows(), CHUNK_ROWS));
        let batch = move |chunk: std::ops::Range<usize>| {
            let (_held, own) = (&memory, partitions.slice(chunk.start, chunk.len()));
            let passed = rows.columns().iter().map(|it| Ok(it.slice(chunk.start, chunk.len())));
            let columns = passed.chain(totals.iter().map(|it| take(it, &own)));
            Ok(RecordBatch::try_new(task.schema.clone(), columns.collect::<Result<_>>()?)?)
        };
        Ok(stream::iter(chunks).map(batch).boxed())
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
