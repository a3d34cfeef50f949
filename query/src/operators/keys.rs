//! Join and group keys of any type, as the integers or byte strings that the bridge sorts.

use std::ops::Range;

use compute_bridge::graph::{Codes, Keys, NO_CODE};
use compute_bridge::{Error, steps};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{cast, concat, interleave, max, min};
use datafusion::arrow::datatypes::{DataType, Int64Type, UInt64Type};
use datafusion::arrow::row::{RowConverter, Rows as EncodedRows, SortField};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use crate::exprs::CHUNK_ROWS;
use crate::types::OrFail;

/// The values of some key expressions, a chunk of rows at a time.
pub(crate) struct KeyColumns {
    pub len: usize,
    chunks: Vec<Vec<ArrayRef>>,
}

impl KeyColumns {
    /// `columns` gives the keys of some of `len` rows. Runs on the current rayon pool.
    fn evaluate(
        len: usize,
        columns: impl Fn(Range<usize>) -> Result<Vec<ArrayRef>> + Send + Sync,
    ) -> Result<Self> {
        let chunks: Vec<_> = steps(len, CHUNK_ROWS).collect();
        Ok(Self { len, chunks: chunks.into_par_iter().map(columns).collect::<Result<_>>()? })
    }

    /// The rows of `parts`, end to end. Only a chunk that spans parts is copied.
    pub fn joined(parts: &[Vec<ArrayRef>]) -> Result<Self> {
        let mut starts = vec![0];
        parts.iter().for_each(|part| starts.push(starts[starts.len() - 1] + part[0].len()));
        Self::evaluate(starts[parts.len()], |rows| {
            let spanned = starts.partition_point(|&start| start <= rows.start) - 1
                ..starts.partition_point(|&start| start < rows.end);
            let column = |key: usize| {
                let slice = |part: usize| {
                    let first = rows.start.max(starts[part]);
                    parts[part][key]
                        .slice(first - starts[part], rows.end.min(starts[part + 1]) - first)
                };
                let slices: Vec<_> = spanned.clone().map(slice).collect();
                Ok(concat(&slices.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
            };
            (0..parts[0].len()).map(column).collect()
        })
    }

    /// Numbers the distinct keys. For a join, a key with a NULL has no code.
    /// While it works, it reserves from the pool of `memory`.
    pub fn codes(&self, null_is_a_key: bool, memory: &MemoryReservation) -> Result<Codes> {
        let scratch = memory.new_empty();
        let admit = |bytes| {
            scratch.try_grow(bytes).map_err(|cause| Error::TooLarge(cause.message().into()))
        };
        if self.is_one_integer() && !(null_is_a_key && self.has_nulls()) {
            return Codes::admitted(Keys { len: self.len, at: self.integers()? }, admit).or_fail();
        }
        let bytes = self.bytes()?;
        scratch.try_grow(bytes.0.iter().map(|(rows, _)| rows.size()).sum())?;
        let at = |row| if null_is_a_key { Some(bytes.at(row)) } else { bytes.unless_null(row) };
        Codes::admitted(Keys { len: self.len, at }, admit).or_fail()
    }

    /// A number for each row's key, NULL included, and how many numbers there are. Unlike codes, some may
    /// have no row, so integers that lie close together need only a subtraction.
    pub fn slots(&self, memory: &MemoryReservation) -> Result<(Vec<u32>, usize)> {
        if self.is_one_integer() && !self.has_nulls() {
            let chunks = self.integer_chunks()?;
            let ranges = chunks.par_iter().filter_map(|it| min(it).zip(max(it)));
            if let Some((low, high)) = ranges.reduce_with(|a, b| (a.0.min(b.0), a.1.max(b.1)))
                && high.abs_diff(low) < (self.len / 2).min(NO_CODE as usize) as u64
            {
                let mut slots = vec![0; self.len];
                slots.par_chunks_mut(CHUNK_ROWS).zip(&chunks).for_each(|(slots, keys)| {
                    slots
                        .iter_mut()
                        .zip(keys.values())
                        .for_each(|(slot, key)| *slot = (key - low) as u32);
                });
                return Ok((slots, (high - low) as usize + 1));
            }
        }
        self.codes(true, memory).map(|it| (it.of_row, it.first_rows.len()))
    }

    fn is_one_integer(&self) -> bool {
        self.chunks
            .iter()
            .all(|columns| matches!(&columns[..], [only] if only.data_type().is_integer()))
    }

    fn has_nulls(&self) -> bool {
        self.chunks.iter().flatten().any(|column| column.logical_null_count() > 0)
    }

    fn integer_chunks(&self) -> Result<Vec<Int64Array>> {
        let widen = |columns: &Vec<ArrayRef>| match columns[0].as_primitive_opt::<UInt64Type>() {
            // Shifted down by 2⁶³, they keep their order.
            Some(unsigned) => Ok(unsigned.unary(|key| key.cast_signed() ^ i64::MIN)),
            None => Ok(cast(&columns[0], &DataType::Int64)?.as_primitive::<Int64Type>().clone()),
        };
        self.chunks.par_iter().map(widen).collect()
    }

    /// From a row to its only key, or `None` for NULL.
    fn integers(&self) -> Result<impl Fn(usize) -> Option<i64> + Sync + use<>> {
        let chunks = self.integer_chunks()?;
        Ok(move |row: usize| {
            let chunk = &chunks[row / CHUNK_ROWS];
            let row = row % CHUNK_ROWS;
            chunk.is_valid(row).then(|| chunk.value(row))
        })
    }

    pub fn bytes(&self) -> Result<KeyBytes> {
        let encode = |columns: &Vec<ArrayRef>| {
            let converter = RowConverter::new(
                columns.iter().map(|column| SortField::new(column.data_type().clone())).collect(),
            )?;
            let nulls = columns.iter().fold(None, |nulls, column| {
                NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref())
            });
            Ok((converter.convert_columns(columns)?, nulls))
        };
        Ok(KeyBytes(self.chunks.par_iter().map(encode).collect::<Result<_>>()?))
    }
}

/// Each row's keys in Arrow's row format, and which rows have a NULL among them.
pub(crate) struct KeyBytes(Vec<(EncodedRows, Option<NullBuffer>)>);

impl KeyBytes {
    /// For grouping, where NULL is a key like any other.
    pub fn at(&self, row: usize) -> &[u8] {
        self.0[row / CHUNK_ROWS].0.row(row % CHUNK_ROWS).data()
    }

    /// For joining, where NULL equals nothing.
    pub fn unless_null(&self, row: usize) -> Option<&[u8]> {
        self.0[row / CHUNK_ROWS]
            .1
            .as_ref()
            .is_none_or(|nulls| nulls.is_valid(row % CHUNK_ROWS))
            .then(|| self.at(row))
    }
}

/// The `rows` of `parts`, which lie end to end, in each of their columns.
pub(crate) fn values_at(parts: &[Vec<ArrayRef>], rows: &[u32]) -> Result<Vec<ArrayRef>> {
    let starts =
        parts.iter().scan(0, |next, it| Some(std::mem::replace(next, *next + it[0].len())));
    let starts = Vec::from_iter(starts);
    let place = |&row: &u32| {
        let part = starts.partition_point(|&start| start <= row as usize) - 1;
        (part, row as usize - starts[part])
    };
    let places = Vec::from_iter(rows.iter().map(place));
    let column = |at: usize| interleave(&Vec::from_iter(parts.iter().map(|it| &*it[at])), &places);
    Ok((0..parts[0].len()).map(column).collect::<Result<_, _>>()?)
}
