//! Runs a join product, and gives it SQL's rows: one for each cell in which two entries meet.

mod entries;
mod strategy;

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, UInt32Array,
};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::stream::{self};
use futures::{StreamExt, TryFutureExt};
use serde::{Deserialize, Serialize};

use self::entries::Operands;
pub(crate) use self::entries::SideSpec;
use self::strategy::{Multiplier, Strategy, Weights};
use super::fallback::Fallback;
use super::inputs::pieces;
use super::{Batches, Operator, Task};
use crate::types::shared_buffer;
use crate::types::take;

/// Its keys and codes while they are sorted, and its two indices.
const BYTES_PER_ROW: usize = 48;
/// More than this from files or subqueries is left to the plain plan, which streams.
const MOST_COPIED_BYTES: usize = 2 << 30;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct JoinProductSpec {
    pub sides: [SideSpec; 2],
    pub outputs: Vec<Output>,
    pub fallback: Fallback,
}

/// Where a column of the result comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Output {
    Key { side: usize, index: usize },
    Sum(usize),
    CountRows,
}

/// The result, with its keys still as indices.
struct Cells {
    /// The outer index of each cell, on either side.
    indices: [UInt32Array; 2],
    keys: [Vec<ArrayRef>; 2],
    sums: Vec<ArrayRef>,
    counts: Option<ArrayRef>,
}

impl JoinProductSpec {
    fn compute(
        &self,
        Task { engine, kernels, .. }: &Task,
        tables: [RecordBatch; 2],
        memory: &MemoryReservation,
    ) -> Result<Option<Cells>> {
        memory.try_grow(tables.iter().map(|table| table.num_rows() * BYTES_PER_ROW).sum())?;
        let Some(operands) = engine.in_parallel(|| Operands::new(&self.sides, tables))? else {
            return Ok(None);
        };
        let multiplier = Multiplier { engine, kernels, operands: &operands, memory };
        let strategy = multiplier.choose()?;
        let multiply = |weights| multiplier.multiply(&strategy, weights);

        let may_lack_cells =
            !matches!(strategy, Strategy::Sparse(_)) && !multiplier.is_one_side_full();
        let counts = (may_lack_cells || self.outputs.contains(&Output::CountRows))
            .then(|| multiply([Weights::Ones; 2]))
            .transpose()?;
        let exists: Option<BooleanArray> = counts
            .as_ref()
            .filter(|_| may_lack_cells)
            .map(|counts| BooleanArray::from_iter(counts.iter().map(|&count| count > 0.0)));
        let existing = |values: ArrayRef| {
            exists.as_ref().map_or(Ok(values.clone()), |exists| filter(&values, exists))
        };
        let mut sums = Vec::new();
        for (a, b) in operands.sides[0].factors.iter().zip(&operands.sides[1].factors) {
            let terms = (a.null_count() + b.null_count() > 0)
                .then(|| multiply([a, b].map(Weights::OnesUnlessNull)))
                .transpose()?;
            let nulls = terms.map(|terms| terms.iter().map(|&count| count > 0.0).collect());
            sums.push(existing(Arc::new(Float64Array::new(
                shared_buffer(multiply([a, b].map(Weights::Values))?),
                nulls,
            )))?);
        }
        let counts = counts.filter(|_| self.outputs.contains(&Output::CountRows));
        let counts = counts
            .map(|counts| {
                existing(Arc::new(Int64Array::from_iter_values(
                    counts.iter().map(|&count| count as i64),
                )))
            })
            .transpose()?;

        memory.try_grow(sums[0].len() * 8 * (2 + sums.len()))?;
        let grid = |rows: usize| {
            let [height, width] = [rows, 1 - rows].map(|side| operands.sides[side].outer_len);
            let mut indices = [(); 2].map(|()| Vec::with_capacity(sums[0].len()));
            for row in 0..height {
                let is_there = |&column: &u32| {
                    exists.as_ref().is_none_or(|exists| exists.value(row * width + column as usize))
                };
                indices[1 - rows].extend((0..width as u32).filter(is_there));
                let len = indices[1 - rows].len();
                indices[rows].resize(len, row as u32);
            }
            indices
        };
        let indices = match strategy {
            Strategy::Dense => grid(0),
            Strategy::SparseByDense { sparse } => grid(sparse),
            Strategy::Sparse(pattern) => pattern.into_cells(),
        };
        Ok(Some(Cells {
            indices: indices.map(UInt32Array::from),
            keys: operands.sides.map(|side| side.keys),
            sums,
            counts,
        }))
    }

    fn batch(
        &self,
        schema: &SchemaRef,
        cells: &Cells,
        (start, len): (usize, usize),
    ) -> Result<RecordBatch> {
        let column = |output: &Output| match *output {
            Output::Key { side, index } => {
                Some(take(&cells.keys[side][index], &cells.indices[side].slice(start, len)))
            }
            Output::Sum(index) => Some(Ok(cells.sums[index].slice(start, len))),
            Output::CountRows => cells.counts.as_ref().map(|counts| Ok(counts.slice(start, len))),
        };
        Ok(RecordBatch::try_new(
            schema.clone(),
            self.outputs.iter().filter_map(column).collect::<Result<_, _>>()?,
        )?)
    }
}

impl Operator for JoinProductSpec {
    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let (spec, own) = (self.clone(), task.clone());
        let lowered = async move {
            let memory = Arc::new(own.engine.memory.open_account());
            let read = |side: usize| own.whole_within(side, &memory, MOST_COPIED_BYTES);
            let tables = [read(0).await?.rows, read(1).await?.rows];
            own.compute(move |task| {
                let Some(cells) = spec.compute(task, tables, &memory)? else {
                    return Ok(stream::empty().boxed());
                };
                let (count, schema) = (cells.indices[0].len(), task.schema.clone());
                memory.try_resize(count * 2 * size_of::<u32>())?;
                let batch = move |piece| {
                    let _held = &memory;
                    spec.batch(&schema, &cells, piece)
                };
                let batch_size = task.context.session_config().batch_size();
                Ok(stream::iter(pieces(count, batch_size).map(batch)).boxed())
            })
            .await
        };
        let or_fallback = move |failure| std::future::ready(self.fallback.run(failure, &task));
        lowered.or_else(or_fallback).try_flatten_stream().boxed()
    }
}
