//! A GROUP BY on keys alone. Each aggregate of vectors becomes a sparse matrix, with a row for each group.

use std::borrow::Cow;
use std::sync::Arc;

use compute_bridge::graph::{Codes, NO_CODE};
use compute_bridge::{Csr, Data, FloatType, RowIndex};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, PrimitiveArray, UInt32Array, UInt64Array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{cast, try_binary};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::frames::Frames;
use super::references::References;
use super::{Output, TensorSpec, Terms};
use crate::exprs::RowSelection;
use crate::operators::Task;
use crate::operators::keys::KeyColumns;
use crate::types::tensor::Real;
use crate::types::{OrFail, convert, take};

pub(super) struct Groups {
    pub len: usize,
    /// Whether each row of the input is an entry of each sparse matrix.
    pub is_complete: bool,
    /// The result, with references for the aggregates of vectors.
    pub columns: Vec<ArrayRef>,
    /// For each output that is the first with its terms.
    pub sparse: Vec<Option<Arc<Sparse>>>,
}

pub(super) enum Sparse {
    F32(Csr<f32>),
    F64(Csr<f64>),
}

impl Sparse {
    pub fn data(&self) -> Data<'_> {
        match self {
            Self::F32(csr) => csr.into(),
            Self::F64(csr) => csr.into(),
        }
    }

    pub fn row_lens(&self) -> Vec<u32> {
        match self {
            Self::F32(csr) => csr.row_lens().collect(),
            Self::F64(csr) => csr.row_lens().collect(),
        }
    }
}

impl TensorSpec {
    /// The groups of `rows`, of which there is at least one, and for each output those that have no term.
    pub(super) fn group(
        &self,
        task: &Task,
        rows: RowSelection,
        leaves: &[Option<Arc<References>>],
        memory: &MemoryReservation,
    ) -> Result<(Groups, Vec<Option<NullBuffer>>)> {
        let _codes = task.engine.memory.reserve("a kernel", rows.len() * size_of::<u32>())?;
        let keys =
            self.keys.iter().flatten().map(|key| key.on(&rows)).collect::<Result<Vec<_>>>()?;
        let sorting = memory.new_empty();
        let frames =
            self.frame.as_ref().map(|it| it.of(&keys, rows.len(), &sorting)).transpose()?;
        let Codes { of_row, first_rows } = match &frames {
            Some(frames) => Codes { of_row: Vec::new(), first_rows: frames.order.clone() },
            None if keys.is_empty() => Codes { of_row: vec![0; rows.len()], first_rows: vec![0] },
            None => KeyColumns::joined(std::slice::from_ref(&keys))?.codes(true, memory)?,
        };
        let (len, first_rows) = (first_rows.len(), UInt32Array::from(first_rows));

        let leaf = |number: usize| {
            leaves[number].as_deref().ok_or_else(|| internal_datafusion_err!("terms are constant"))
        };
        let matrix = |(at, output): (usize, &Output)| {
            let (terms, nulls, columns) = match output {
                Output::Reduced(_, terms) | Output::Counted(terms) if terms.shared_with == at => {
                    let References { nulls, index, source_rows, .. } = leaf(terms.vectors)?;
                    (terms, nulls.clone(), (index.as_deref(), *source_rows))
                }
                // Its two operands may lie in different rows, so its columns are the input's own.
                Output::Summarised(summary, terms) => {
                    let second = leaf(*summary.second().unwrap_or(&terms.vectors))?.nulls.as_ref();
                    let nulls = NullBuffer::union(leaf(terms.vectors)?.nulls.as_ref(), second);
                    (terms, nulls, (None, rows.len()))
                }
                _ => return Ok(None),
            };
            let (groups, frames) = ((&of_row[..], len), frames.as_ref());
            let entries = Entries { rows: &rows, groups, frames, nulls, columns, memory };
            Ok(Some(Arc::new(match terms.float {
                FloatType::F32 => Sparse::F32(entries.of(terms)?),
                FloatType::F64 => Sparse::F64(entries.of(terms)?),
            })))
        };
        let sparse: Vec<_> = self.outputs.iter().enumerate().map(matrix).collect::<Result<_>>()?;
        let counts = |terms: &Terms| {
            sparse[terms.shared_with].as_ref().map_or(Vec::new(), |it| it.row_lens())
        };
        let numbers = || Arc::new(UInt64Array::from_iter_values(0..len as u64));
        let with_fewer = |terms: &Terms, fewest: u32| {
            let nulls = NullBuffer::from_iter(counts(terms).into_iter().map(|it| it >= fewest));
            Some(nulls).filter(|it| it.null_count() > 0)
        };
        let column = |output: &Output| -> Result<(ArrayRef, _)> {
            Ok(match output {
                Output::Key(key) => (take(&keys[*key], &first_rows)?, None),
                Output::Aggregated(aggregate) => (
                    aggregate.evaluate(
                        std::slice::from_ref(&rows.batch),
                        (&of_row, len),
                        memory,
                    )?,
                    None,
                ),
                Output::Counted(terms) => (
                    Arc::new(Int64Array::from_iter_values(
                        counts(terms).into_iter().map(i64::from),
                    )),
                    None,
                ),
                Output::Reduced(_, terms) => (numbers(), with_fewer(terms, 1)),
                Output::Summarised(it, terms) => (numbers(), with_fewer(terms, it.fewest_terms())),
                _ => return Err(internal_datafusion_err!("{output:?} is no output of a GROUP BY")),
            })
        };
        let (columns, nulls): (Vec<_>, _) =
            self.outputs.par_iter().map(column).collect::<Result<_>>()?;
        memory.try_grow(columns.iter().map(|column| column.get_array_memory_size()).sum())?;
        let entries = |sparse: &Arc<Sparse>| sparse.row_lens().iter().map(|&it| it as usize).sum();
        let is_complete = sparse.iter().flatten().map(entries).all(|it: usize| it == rows.len());
        Ok((Groups { len, is_complete, columns, sparse }, nulls))
    }
}

struct Entries<'a> {
    rows: &'a RowSelection,
    /// The group of each row, and the number of groups.
    groups: (&'a [u32], usize),
    /// What stands in for those in a window.
    frames: Option<&'a Frames>,
    /// The rows that lack a vector.
    nulls: Option<NullBuffer>,
    /// The column of each row, unless that is its number, and the number of columns.
    columns: (Option<&'a RowIndex>, usize),
    memory: &'a MemoryReservation,
}

impl Entries<'_> {
    fn of<T: Real>(&self, terms: &Terms) -> Result<Csr<T>> {
        let weights = self.weights::<T>(terms)?;
        let verdicts = terms.filter.as_ref().map(|filter| filter.on(self.rows)).transpose()?;
        let verdicts = verdicts.map(|it| cast(&it, &DataType::Boolean)).transpose()?;
        let passed = verdicts.as_ref().map(|it| NullBuffer::new(it.as_boolean().values().clone()));
        let masks = [
            weights.as_ref().and_then(|it| it.nulls()),
            verdicts.as_ref().and_then(|it| it.nulls()),
            passed.as_ref(),
        ];
        let is_term = masks
            .into_iter()
            .fold(self.nulls.clone(), |all, mask| NullBuffer::union(all.as_ref(), mask));

        let (index, column_count) = self.columns;
        let columns = match index {
            Some(index) => Cow::Borrowed(index.rows()),
            None => Cow::Owned((0..self.rows.len() as u32).into_par_iter().collect()),
        };
        let weights = weights.as_ref().map(|weights| &weights.values()[..]);
        if let Some(frames) = self.frames {
            let is_term = |row| is_term.as_ref().is_none_or(|it| it.is_valid(row));
            return frames.matrix(is_term, (&columns, column_count), weights, self.memory);
        }

        let (of_row, groups) = self.groups;
        let entry_bytes = size_of::<u32>() + usize::from(weights.is_some()) * size_of::<T>();
        self.memory.try_grow(of_row.len() * entry_bytes + groups * size_of::<u32>())?;
        let sorting = self.memory.new_empty();
        sorting.try_grow(Csr::<T>::sorting_bytes(groups, of_row.len()))?;
        let group = |is_term: NullBuffer| {
            let rows = of_row.par_iter().enumerate();
            rows.map(|(row, &group)| if is_term.is_valid(row) { group } else { NO_CODE }).collect()
        };
        let rows = is_term.map_or(Cow::Borrowed(of_row), |it| Cow::Owned(group(it)));
        Csr::sorted((groups, column_count), &rows, &columns, weights).or_fail()
    }

    /// The product of the factors. It fails if that is out of range, as the terms may not be.
    fn weights<T: Real>(&self, terms: &Terms) -> Result<Option<PrimitiveArray<T::Arrow>>> {
        let mut product: Option<PrimitiveArray<T::Arrow>> = None;
        for (scalar, divides) in &terms.factors {
            let factors = convert(&scalar.on(self.rows)?, &T::Arrow::DATA_TYPE)?;
            let factors = factors.as_primitive::<T::Arrow>();
            let scale = |weight: T, factor: T| match if *divides {
                weight / factor
            } else {
                weight * factor
            } {
                scaled if scaled.is_normal() || !is_ordinary(weight) || !is_ordinary(factor) => {
                    Ok(scaled)
                }
                _ => Err(ArrowError::ComputeError("a weight is out of range".into())),
            };
            product = Some(match product {
                Some(product) => try_binary(&product, factors, scale)?,
                None if *divides => factors.try_unary(|factor| scale(T::one(), factor))?,
                None => factors.clone(),
            });
        }
        Ok(product)
    }
}

fn is_ordinary<T: Real>(number: T) -> bool {
    number.is_finite() && number != T::zero()
}
