//! A sliding window of vectors as a sparse matrix, with a row for each frame.

use std::ops::Range;

use compute_bridge::Csr;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;
use serde::Serialize;

use crate::types::OrFail;
use crate::types::tensor::Real;

/// A window with a frame of ROWS. Its keys come first among those of its operator.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Frame {
    /// The number of keys of its partition.
    pub partition: usize,
    /// For each key after those, whether it descends, and whether its NULLs come first.
    pub order: Vec<(bool, bool)>,
    /// The rows of a frame, counted from its own.
    pub offsets: Range<isize>,
}

pub(super) struct Frames {
    /// The rows, in the order of the window.
    pub order: Vec<u32>,
    /// For each of those, the places of its frame in that order.
    spans: Vec<Range<u32>>,
}

impl Frame {
    /// Runs on the current rayon pool.
    pub(super) fn of(
        &self,
        keys: &[ArrayRef],
        rows: usize,
        memory: &MemoryReservation,
    ) -> Result<Frames> {
        let rows =
            u32::try_from(rows).map_err(|_| exec_datafusion_err!("a window is too large"))?;
        let encode = |keys: &[ArrayRef], order: &[(bool, bool)]| -> Result<_> {
            let field = |(key, &(descending, nulls_first)): (&ArrayRef, _)| {
                SortField::new_with_options(
                    key.data_type().clone(),
                    SortOptions { descending, nulls_first },
                )
            };
            let converter = RowConverter::new(keys.iter().zip(order).map(field).collect())?;
            let encoded =
                (!order.is_empty()).then(|| converter.convert_columns(&keys[..order.len()]));
            let encoded = encoded.transpose()?;
            memory.try_grow(encoded.as_ref().map_or(0, |it| it.size()))?;
            Ok(encoded)
        };
        memory.try_grow(rows as usize * size_of::<(u32, Range<u32>)>())?;
        let partitions = encode(keys, &vec![(false, false); self.partition])?;
        let ranks = encode(&keys[self.partition..], &self.order)?;
        let partition = |&row: &u32| partitions.as_ref().map(|it| it.row(row as usize));
        let mut order = Vec::from_iter(0..rows);
        order.par_sort_by_key(|row| {
            (partition(row), ranks.as_ref().map(|it| it.row(*row as usize)))
        });

        let mut spans = Vec::with_capacity(order.len());
        for members in order.chunk_by(|a, b| partition(a) == partition(b)) {
            let (first, len) = (spans.len(), members.len() as isize);
            let place = |at: isize| (first + at.clamp(0, len) as usize) as u32;
            spans.extend(
                (0..len).map(|at| place(at + self.offsets.start)..place(at + self.offsets.end)),
            );
        }
        Ok(Frames { order, spans })
    }
}

impl Frames {
    /// Each row that `is_term` is an entry of every frame that holds it, with its column and its weight.
    pub fn matrix<T: Real>(
        &self,
        is_term: impl Fn(usize) -> bool,
        (columns, column_count): (&[u32], usize),
        weights: Option<&[T]>,
        memory: &MemoryReservation,
    ) -> Result<Csr<T>> {
        let (mut terms, mut before) = (Vec::new(), vec![0]);
        for &row in &self.order {
            terms.extend(is_term(row as usize).then_some(row as usize));
            before.push(terms.len());
        }
        let spans = self.spans.iter().map(|it| before[it.start as usize]..before[it.end as usize]);
        let mut offsets = vec![0u32];
        for span in spans.clone() {
            let end = offsets[offsets.len() - 1].checked_add(span.len() as u32);
            offsets.push(end.ok_or_else(|| exec_datafusion_err!("a window is too large"))?);
        }
        let entries = offsets[offsets.len() - 1] as usize;
        memory.try_grow((entries + offsets.len()) * size_of::<u32>())?;
        memory.try_grow(weights.map_or(0, |_| entries * size_of::<T>()))?;
        let weights = weights.map(|all| repeated(all, &terms, spans.clone(), entries));
        Csr::new(offsets, repeated(columns, &terms, spans, entries), weights, column_count)
            .or_fail()
    }
}

/// The `values` of each span of `terms`, end to end.
fn repeated<V: Copy>(
    values: &[V],
    terms: &[usize],
    spans: impl Iterator<Item = Range<usize>>,
    len: usize,
) -> Vec<V> {
    let (in_order, mut all) =
        (Vec::from_iter(terms.iter().map(|&row| values[row])), Vec::with_capacity(len));
    spans.for_each(|span| all.extend_from_slice(&in_order[span]));
    all
}
