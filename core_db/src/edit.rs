//! Changes to a table's rows. Each writes about as much as it changes, and moves no other row.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, NullArray, RecordBatch, RecordBatchOptions};
use arrow_select::interleave::interleave;
use roaring::RoaringBitmap;

use crate::deletions::all_of;
use crate::reshape::{piece_rows, with_columns};
use crate::{Chunk, Error, NewRows, Result, Segment, Store, Table};

/// Rewriting this much costs a commit no more time than one row does, and keeps the rows in their order.
const CHEAP_BYTES: usize = 64 << 10;

/// The position of a row to change, and that of its new values.
type Change = (usize, usize);

impl Table {
    /// The next version, with `rows` at the end.
    pub fn with_rows(&self, rows: NewRows) -> Result<Self> {
        Ok(self.with_segments([self.segments(), &rows.finish()?].concat()))
    }

    /// The next version, without the rows at `positions`, which ascend.
    pub fn without_rows(&self, positions: &[usize]) -> Self {
        let shorter = |(segment, start, doomed): (&Arc<Segment>, usize, &[usize])| match doomed {
            [] => segment.clone(),
            _ => segment.without(doomed.iter().map(|position| (position - start) as u32).collect()),
        };
        self.with_segments(self.by_segment(positions, |&it| it).map(shorter).collect())
    }

    /// This version as if all rows were deleted but those at `positions`, which ascend.
    pub fn with_only_rows(&self, positions: &[usize]) -> Self {
        let narrower = |(segment, start, kept): (&Arc<Segment>, usize, &[usize])| {
            let kept = RoaringBitmap::from_iter(kept.iter().map(|it| (it - start) as u32));
            segment.without(all_of(&(0..segment.rows())) - kept)
        };
        self.with_segments(self.by_segment(positions, |&it| it).map(narrower).collect())
    }

    /// This version with only the segments whose numbers are `wanted`. Their rows get other positions.
    pub fn with_only_segments(&self, wanted: impl IntoIterator<Item = usize>) -> Self {
        self.with_segments(wanted.into_iter().map(|at| self.segments()[at].clone()).collect())
    }

    /// This version as if all rows were deleted but those in `ranges` of positions.
    pub fn with_only_ranges(&self, ranges: &[Range<usize>]) -> Self {
        let narrower = |(segment, start): (&Arc<Segment>, usize)| {
            let within = |at: usize| (at.clamp(start, start + segment.rows()) - start) as u32;
            let mut others = all_of(&(0..segment.rows()));
            ranges.iter().for_each(|it| _ = others.remove_range(within(it.start)..within(it.end)));
            segment.without(others)
        };
        self.with_segments(self.segments().iter().zip(self.starts()).map(narrower).collect())
    }

    /// This version with nothing to read but `columns`, so that it keeps no others alive.
    pub fn with_only_columns(&self, columns: &[usize]) -> Self {
        let nothing = Chunk::in_memory(Arc::new(NullArray::new(0)));
        let narrower = |segment: &Arc<Segment>| {
            let chunks = segment.chunks().iter().enumerate();
            let chunks = chunks.map(|(at, it)| if columns.contains(&at) { it } else { &nothing });
            segment.with_chunks(segment.id, chunks.cloned().collect())
        };
        Self::of(self.columns().to_vec(), self.segments().iter().map(narrower).collect())
    }

    /// The rows that `other`, another version, does not have in the same chunks of `columns`. They get other positions.
    pub fn rows_not_in(&self, other: &Self, columns: &[usize]) -> Self {
        let ids = |segment: &Segment| {
            Vec::from_iter(columns.iter().map(|&at| segment.chunks().get(at).map(|it| it.id())))
        };
        let twins: HashMap<_, _> = other.segments().iter().map(|it| (ids(it), it)).collect();
        let lacking = |segment: &Arc<Segment>| match twins.get(&ids(segment)) {
            Some(twin) => {
                Some(segment.without(all_of(&(0..twin.rows())) - &twin.deletions()?.rows))
            }
            None => Some(segment.clone()),
        };
        Self::of(self.columns().to_vec(), self.segments().iter().filter_map(lacking).collect())
    }

    /// The rows at `positions`, a few at a time, with the values of `columns`.
    pub fn pieces<'a>(
        &'a self,
        columns: &'a [usize],
        positions: &'a [usize],
    ) -> impl Iterator<Item = Result<RecordBatch>> {
        positions.chunks(piece_rows(self.schema())).map(|positions| {
            let values = columns.iter().map(|&column| self.values_at(column, positions));
            let length = RecordBatchOptions::new().with_row_count(Some(positions.len()));
            let schema = Arc::new(self.schema().project(columns)?);
            Ok(RecordBatch::try_new_with_options(schema, values.collect::<Result<_>>()?, &length)?)
        })
    }

    /// The next version, with new values in some rows of `columns`, and where those rows then are.
    ///
    /// `values` has a value for each of `columns` and then, as a `u64`, the position of the row.
    /// A segment's columns are rewritten if that is cheap. Otherwise its changed rows move to the end.
    pub fn with_changes(
        &self,
        store: &Store,
        columns: &[usize],
        values: &Self,
    ) -> Result<(Self, Vec<usize>)> {
        let mut changes = Vec::<Change>::new();
        for segment in values.segments() {
            let positions = segment.chunks()[columns.len()].values()?.as_primitive::<UInt64Type>();
            changes.extend(positions.values().iter().map(|&at| at as usize).zip(changes.len()..));
        }
        changes.sort_unstable();
        if changes.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(Error::RowChangedTwice);
        }

        let (mut segments, mut stayed, mut moved) = (Vec::new(), Vec::new(), Vec::new());
        for (segment, start, own) in self.by_segment(&changes, |change| change.0) {
            let assigned: usize = columns.iter().map(|&at| segment.chunks()[at].bytes()).sum();
            let of_rows = segment.bytes().div_ceil(segment.rows()) * own.len();
            if own.is_empty() || assigned > CHEAP_BYTES + 2 * of_rows {
                segments.push(segment.clone());
                moved.extend_from_slice(own);
            } else {
                segments.extend(self.rewritten(store, (segment, start), columns, values, own)?);
                stayed.extend(own.iter().map(|change| change.0));
            }
        }
        let (positions, sources): (Vec<_>, Vec<_>) = moved.into_iter().unzip();
        let (mut rows, most) =
            (NewRows::new(store, self.schema().clone()), piece_rows(self.schema()));
        for (positions, sources) in positions.chunks(most).zip(sources.chunks(most)) {
            let column = |column: usize| match columns.iter().position(|&it| it == column) {
                Some(given) => values.values_at(given, sources),
                None => self.values_at(column, positions),
            };
            let piece = (0..self.columns().len()).map(column).collect::<Result<_>>()?;
            rows.push(&RecordBatch::try_new(self.schema().clone(), piece)?)?;
        }
        let changed = self.with_segments(segments).without_rows(&positions).with_rows(rows)?;
        stayed.extend(self.end()..changed.end());
        Ok((changed, stayed))
    }

    /// `segment`, which has its first row at `start`, with `changes` made in its `columns`.
    fn rewritten(
        &self,
        store: &Store,
        (segment, start): (&Segment, usize),
        columns: &[usize],
        values: &Self,
        mut changes: &[Change],
    ) -> Result<Vec<Arc<Segment>>> {
        let piece = |rows: Range<usize>| -> Result<Vec<ArrayRef>> {
            let own;
            (own, changes) =
                changes.split_at(changes.partition_point(|it| it.0 < start + rows.end));
            let mut picks = Vec::from_iter(rows.clone().map(|row| (0, row)));
            for (at, (position, _)) in own.iter().enumerate() {
                picks[position - start - rows.start] = (1, at);
            }
            let sources = Vec::from_iter(own.iter().map(|change| change.1));
            let pick = |(given, &column): (usize, &usize)| {
                let (old, new) =
                    (segment.chunks()[column].values()?, values.values_at(given, &sources)?);
                Ok(interleave(&[old, &new], &picks)?)
            };
            columns.iter().enumerate().map(pick).collect()
        };
        with_columns(store, segment, columns, &Arc::new(self.schema().project(columns)?), piece)
    }

    /// Each segment, the position of its first row, and those of the ascending `items` that are in it.
    pub fn by_segment<'a, T>(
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
