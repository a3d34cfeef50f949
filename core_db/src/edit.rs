//! Changes to a table's rows and columns. Each rewrites only the chunks that it must.
//!
//! Rows are named by position, from 0 at the start of the table.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{ArrowError, DataType, SchemaRef};
use arrow_select::filter::filter_record_batch;
use arrow_select::interleave::interleave;

use crate::{Column, Error, NewRows, Result, Segment, Store, Table, least_bytes, row_bytes};

/// New values are made a piece at a time, as they may be far wider than the old.
const PIECE_ROWS: usize = 2048;
const PIECE_BYTES: usize = 2 << 20;

/// A row to change, and the batch and the row in it that hold the new values.
type Change = (usize, (usize, usize));

impl Table {
    /// The next version, without the rows at `positions`, which ascend.
    pub fn without_rows(&self, store: &Store, positions: &[usize]) -> Result<Self> {
        let mut segments = Vec::new();
        for (segment, start, doomed) in self.by_segment(positions, |&position| position) {
            if doomed.is_empty() {
                segments.push(segment.clone());
            } else if doomed.len() < segment.rows() {
                store.permit(segment.bytes())?;
                let mut kept = vec![true; segment.rows()];
                doomed.iter().for_each(|position| kept[position - start] = false);
                let rows = segment.batch(self.schema())?;
                segments
                    .push(store.segment(&filter_record_batch(&rows, &BooleanArray::from(kept))?)?);
            }
        }
        self.compacted(store, &segments)
    }

    /// The next version, with new values in some rows of `columns`.
    ///
    /// `changes` has a value for each of `columns` and then, as a `u64`, the position of the row.
    pub fn with_changes(&self, store: &Store, columns: &[usize], changes: NewRows) -> Result<Self> {
        let batches =
            changes.finish()?.iter().map(|part| part.columns()).collect::<Result<Vec<_>>>()?;
        let mut changes = Vec::<Change>::new();
        for (batch, values) in batches.iter().enumerate() {
            let positions = values[columns.len()].as_primitive::<UInt64Type>().values().iter();
            changes.extend(positions.enumerate().map(|(row, &at)| (at as usize, (batch, row))));
        }
        changes.sort_unstable();
        if changes.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(Error::RowChangedTwice);
        }

        let schema = Arc::new(self.schema().project(columns)?);
        let mut segments = Vec::new();
        for (segment, start, changes) in self.by_segment(&changes, |change| change.0) {
            if changes.is_empty() {
                segments.push(segment.clone());
                continue;
            }
            let mut changes = changes.iter().peekable();
            segments.extend(with_columns(store, segment, columns, &schema, |rows| {
                let picks: Vec<_> = rows
                    .map(|row| {
                        let change = changes.next_if(|change| change.0 == start + row);
                        change.map_or((batches.len(), row), |change| change.1)
                    })
                    .collect();
                let pick = |(given, &column): (usize, &usize)| {
                    let old = segment.chunks()[column].values()?;
                    let sources = batches.iter().map(|batch| &batch[given]).chain([old]);
                    Ok(interleave(&sources.map(AsRef::as_ref).collect::<Vec<_>>(), &picks)?)
                };
                columns.iter().enumerate().map(pick).collect()
            })?);
        }
        Ok(self.with_segments(segments))
    }

    /// The next version, with `column` last. `values` makes its values for a number of rows.
    pub fn with_new_column(
        &self,
        store: &Store,
        column: Column,
        mut values: impl FnMut(usize) -> Result<ArrayRef, ArrowError>,
    ) -> Result<Self> {
        if store.is_in_memory() {
            store.permit(least_bytes(column.field.data_type()).saturating_mul(self.rows()))?;
        }
        let wider = Self::new([self.columns(), &[column]].concat())?;
        let added = [self.columns().len()];
        let schema = Arc::new(wider.schema().project(&added)?);
        let mut segments = Vec::new();
        for segment in self.segments() {
            let values = |rows: Range<usize>| Ok(vec![values(rows.len())?]);
            segments.extend(with_columns(store, segment, &added, &schema, values)?);
        }
        Ok(wider.with_segments(segments))
    }

    /// The next version, without the column at `position`, which is not the only one.
    pub fn without_column(&self, store: &Store, position: usize) -> Self {
        let narrower = |segment: &Arc<Segment>| {
            let mut chunks = segment.chunks().to_vec();
            chunks.remove(position);
            store.segment_of(segment.rows(), chunks)
        };
        let mut columns = self.columns().to_vec();
        columns.remove(position);
        Self::from_parts(columns, self.segments().iter().map(narrower).collect())
    }

    /// The next version, with another definition of the same type for the column at `position`.
    pub fn with_definition(&self, position: usize, column: Column) -> Result<Self> {
        if !column.field.is_nullable() && self.schema().field(position).is_nullable() {
            for segment in self.segments() {
                if segment.chunks()[position].values()?.logical_null_count() > 0 {
                    return Err(Error::HoldsNulls(column.field.name().clone()));
                }
            }
        }
        let mut columns = self.columns().to_vec();
        columns[position] = column;
        Ok(Self::from_parts(columns, self.segments().to_vec()))
    }

    /// Each segment, the position of its first row, and those of the ascending `items` that are in it.
    fn by_segment<'a, T>(
        &'a self,
        mut items: &'a [T],
        position: impl Fn(&T) -> usize,
    ) -> impl Iterator<Item = (&'a Arc<Segment>, usize, &'a [T])> {
        let mut end = 0;
        self.segments().iter().map(move |segment| {
            end += segment.rows();
            let within;
            (within, items) = items.split_at(items.partition_point(|item| position(item) < end));
            (segment, end - segment.rows(), within)
        })
    }
}

/// `segment` with new values for `columns`, of which one may lie past its last.
///
/// If those are too large for one segment it is split, and only then are the others rewritten.
fn with_columns(
    store: &Store,
    segment: &Segment,
    columns: &[usize],
    schema: &SchemaRef,
    mut values: impl FnMut(Range<usize>) -> Result<Vec<ArrayRef>>,
) -> Result<Vec<Arc<Segment>>> {
    let mut fresh = NewRows::new(store, schema.clone());
    let width = least_bytes(&DataType::Struct(schema.fields().clone()));
    let piece_rows = (PIECE_BYTES / width.max(1)).clamp(1, PIECE_ROWS);
    for start in (0..segment.rows()).step_by(piece_rows) {
        let piece = values(start..segment.rows().min(start + piece_rows))?;
        let piece = RecordBatch::try_new(schema.clone(), piece)?;
        store.permit(row_bytes(&piece))?;
        fresh.push(&piece)?;
    }
    let others: Vec<_> = (0..segment.chunks().len()).filter(|at| !columns.contains(at)).collect();
    let mut start = 0;
    let complete = |part: Arc<Segment>| {
        let kept = others.iter().map(|&column| &segment.chunks()[column]);
        let kept = if part.rows() == segment.rows() {
            kept.cloned().collect()
        } else {
            let slices = kept.map(|chunk| Ok(chunk.values()?.slice(start, part.rows())));
            store.chunks(&slices.collect::<Result<Vec<_>>>()?)?
        };
        start += part.rows();
        let mut chunks: Vec<_> =
            others.iter().chain(columns).zip(kept.iter().chain(part.chunks())).collect();
        chunks.sort_by_key(|&(column, _)| column);
        let chunks = chunks.into_iter().map(|(_, chunk)| chunk.clone()).collect();
        Ok(store.segment_of(part.rows(), chunks))
    };
    fresh.finish()?.into_iter().map(complete).collect()
}
