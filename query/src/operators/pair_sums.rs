//! Sums, means and counts over all pairs of some items and some queries, grouped by the queries.
//!
//! It takes the regular case alone. At a NULL, an irregular vector or a sum that is not finite, its
//! fallback takes over.

use std::sync::Arc;

use compute_bridge::graph::Codes;
use compute_bridge::{FloatType, Matrix, PairFormula, PairSide, PairSums, steps, with_float};
use core_db::row_bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::Serialize;

use super::few_rows::has_few_rows;
use super::inputs::is_in_memory;
use super::keys::{KeyColumns, values_at};
use super::{Batches, Fallback, Operator, Plan, Task};
use crate::exprs::{BoundExpr, RowSelection};
use crate::sources::InputRows;
use crate::types::tensor::Real;
use crate::types::{OrFail, Tensors};

/// The most values of queries in one call of the kernel.
const MOST_QUERY_VALUES: usize = 1 << 22;
/// A larger integer may share its DOUBLE with another.
const LARGEST_INTEGER: f64 = (1u64 << 53) as f64;

/// Its inputs are the items and the queries. Its columns are the keys, and then the totals.
#[derive(Debug, Serialize)]
pub(crate) struct PairSumsSpec {
    pub sides: [SummedSide<BoundExpr>; 2],
    /// Of the vectors, or of the wider.
    pub float: FloatType,
    /// Its first sum counts the pairs that pass the conditions.
    pub formula: PairFormula,
    /// Over the queries.
    pub keys: Vec<BoundExpr>,
    pub totals: Vec<PairTotal>,
    pub fallback: Fallback,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct SummedSide<E> {
    pub vector: E,
    /// Numbers and truth values.
    pub terms: Vec<E>,
}

/// An aggregate, from the formula's sums that count its pairs and that add its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub(crate) enum PairTotal {
    Count(usize),
    Sum(usize, usize),
    Mean(usize, usize),
}

/// Some rows of a side, as the kernel reads them.
struct Part<T: Real> {
    vectors: Tensors<T>,
    terms: Vec<Float64Array>,
}

fn irregular() -> datafusion::common::DataFusionError {
    exec_datafusion_err!("the pairs are irregular")
}

impl<T: Real> Part<T> {
    fn new(side: &SummedSide<BoundExpr>, rows: &RowSelection) -> Result<Self> {
        let term = |expr: &BoundExpr| {
            let values = expr.on(rows)?;
            let doubles = cast(&values, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
            let is_exact = !values.data_type().is_integer()
                || doubles.values().iter().all(|it| it.abs() < LARGEST_INTEGER);
            (is_exact && doubles.null_count() == 0).then_some(doubles).ok_or_else(irregular)
        };
        let terms = side.terms.iter().map(term).collect::<Result<_>>()?;
        Ok(Self { vectors: Tensors::new("a distance", &side.vector.on(rows)?)?, terms })
    }

    /// Lends the kernel's view of `rows` to `user`.
    fn lend<R>(
        &self,
        (task, formula): (&Task, &PairFormula),
        rows: std::ops::Range<usize>,
        user: impl FnOnce(&PairSide<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let (shape, values) = self.vectors.dense().ok_or_else(irregular)?;
        let values = &values[rows.start * shape.len()..rows.end * shape.len()];
        let owner = task.kernels.owner_of(values);
        let vectors =
            Matrix::new(values, rows.len(), shape.len()).or_fail()?.owned_by(owner.as_ref());
        let terms = Vec::from_iter(self.terms.iter().map(|it| &it.values()[rows.clone()]));
        user(
            &task
                .engine
                .in_parallel(|| PairSide::new(vectors, &terms, formula.metric).or_fail())?,
        )
    }
}

impl PairSumsSpec {
    async fn rows<T: Real>(self: Arc<Self>, task: Arc<Task>) -> Result<RecordBatch> {
        let memory = task.engine.memory.open_account();
        let (mut queries, mut input) = (Vec::new(), task.read(1).await?);
        let (mut keys, is_free) = (Vec::new(), is_in_memory(&task.inputs[1]));
        while let Some(InputRows { selection: rows, .. }) = input.try_next().await? {
            memory.try_grow(if is_free { 0 } else { row_bytes(&rows.batch) })?;
            if rows.len() > 0 {
                let spec = self.clone();
                let prepare = move |_: &Task| {
                    let keys = spec.keys.iter().map(|key| key.on(&rows)).collect::<Result<_>>()?;
                    Ok((Part::<T>::new(&spec.sides[1], &rows)?, keys))
                };
                let (part, own) = task.compute(prepare).await?;
                queries.push(part);
                keys.push(own);
            }
        }
        let len =
            queries.iter().map(|it| it.vectors.len()).sum::<usize>() * self.formula.sums.len();
        memory.try_grow(2 * len * size_of::<f64>())?;
        let (queries, mut sums, mut items) =
            (Arc::new(queries), vec![0.0; len], task.read(0).await?);
        while let Some(part) = items.try_next().await? {
            let (spec, queries) = (self.clone(), queries.clone());
            let add = move |task: &Task| {
                spec.add(task, &part.selection, &queries, &mut sums).map(|()| sums)
            };
            sums = task.compute(add).await?;
        }
        task.compute(move |task| self.grouped(task, &keys, &sums, &memory)).await
    }

    /// Adds the pairs of some `items` to the `sums` of each query.
    fn add<T: Real>(
        &self,
        task: &Task,
        items: &RowSelection,
        queries: &[Part<T>],
        sums: &mut [f64],
    ) -> Result<()> {
        if items.len() == 0 {
            return Ok(());
        }
        let (context, mut sums) = ((task, &self.formula), sums.iter_mut());
        Part::<T>::new(&self.sides[0], items)?.lend(context, 0..items.len(), |items| {
            for part in queries {
                let width = part.vectors.dense().map_or(1, |(shape, _)| shape.len().max(1));
                for rows in steps(part.vectors.len(), MOST_QUERY_VALUES.div_ceil(width)) {
                    let own = part.lend(context, rows, |queries| {
                        let op = PairSums::new(&self.formula, items, queries).or_fail()?;
                        task.kernels.run(&task.engine, &op)
                    })?;
                    own.iter().zip(&mut sums).for_each(|(own, sum)| *sum += own);
                }
            }
            Ok(())
        })
    }

    fn grouped(
        &self,
        task: &Task,
        keys: &[Vec<ArrayRef>],
        sums: &[f64],
        memory: &MemoryReservation,
    ) -> Result<RecordBatch> {
        let width = self.formula.sums.len();
        let Codes { of_row, first_rows } = match self.keys.is_empty() {
            true => Codes { of_row: vec![0; sums.len() / width], first_rows: vec![0] },
            false if keys.is_empty() => return Ok(RecordBatch::new_empty(task.schema.clone())),
            false => task.engine.in_parallel(|| KeyColumns::joined(keys)?.codes(true, memory))?,
        };
        let mut totals = vec![0.0; first_rows.len() * width];
        for (&group, own) in of_row.iter().zip(sums.chunks(width)) {
            totals[group as usize * width..].iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
        }
        totals.iter().all(|it| it.is_finite()).then_some(()).ok_or_else(irregular)?;

        let groups = first_rows.into_iter().zip(totals.chunks(width));
        let (first_rows, totals): (Vec<_>, Vec<_>) =
            groups.filter(|(_, sums)| sums[0] > 0.0 || self.keys.is_empty()).unzip();
        let mut columns =
            if self.keys.is_empty() { Vec::new() } else { values_at(keys, &first_rows)? };
        for (total, field) in self.totals.iter().zip(&task.schema.fields()[self.keys.len()..]) {
            let values = totals.iter().map(|sums| match *total {
                PairTotal::Count(count) => Some(sums[count]),
                PairTotal::Sum(count, sum) => (sums[count] > 0.0).then_some(sums[sum]),
                PairTotal::Mean(count, sum) => (sums[count] > 0.0).then(|| sums[sum] / sums[count]),
            });
            columns.push(cast(&Float64Array::from_iter(values), field.data_type())?);
        }
        Ok(RecordBatch::try_new(task.schema.clone(), columns)?)
    }
}

impl Operator for PairSumsSpec {
    fn gives_few_rows(&self, inputs: &[Plan]) -> bool {
        // With many items, whatever follows is nothing beside the pairs.
        self.keys.is_empty() || has_few_rows(&inputs[1]) || !has_few_rows(&inputs[0])
    }

    fn takes_rows_in_any_order(&self) -> bool {
        true
    }

    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let rows = with_float!(self.float, T => self.clone().rows::<T>(task.clone()).boxed());
        let lowered = rows.map_ok(|rows| stream::iter([Ok(rows)]).boxed());
        let or_fallback =
            move |failure| std::future::ready(self.fallback.take_over(failure, &task));
        lowered.or_else(or_fallback).try_flatten_stream().boxed()
    }
}
