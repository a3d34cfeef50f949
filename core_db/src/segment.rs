use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, UInt32Array};
use arrow_select::take::take;
use roaring::RoaringBitmap;

use crate::disk::SegmentFile;
use crate::{Chunk, Deletions, Result};

/// Some rows of a table, which never change. Segments that differ in one column share the others.
#[derive(Debug)]
pub struct Segment {
    /// Names its chunks in the catalog, so it outlasts deletions.
    pub(crate) id: u64,
    rows: usize,
    chunks: Vec<Arc<Chunk>>,
    deletions: Option<Arc<Deletions>>,
}

impl Segment {
    pub(crate) fn new(id: u64, rows: usize, chunks: Vec<Arc<Chunk>>) -> Arc<Self> {
        Arc::new(Self { id, rows, chunks, deletions: None })
    }

    /// The length of its chunks, which is never 0.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of those rows that are not deleted.
    pub fn live_rows(&self) -> usize {
        self.rows - self.deletions().map_or(0, |it| it.count)
    }

    /// The number of `rows` that are not deleted.
    pub fn live_rows_in(&self, rows: &Range<usize>) -> usize {
        rows.len() - self.deletions().map_or(0, |it| it.count_in(rows))
    }

    /// Those of `rows` that are not deleted, counted from the first. `None` for all.
    pub fn live_in(&self, rows: &Range<usize>) -> Option<UInt32Array> {
        self.deletions().filter(|it| it.count_in(rows) > 0).map(|it| it.live_in(rows).into())
    }

    /// A number that lasts while its largest chunk does, also from one process to the next.
    pub fn identity(&self) -> u64 {
        let largest = self.chunks.iter().max_by_key(|chunk| chunk.bytes());
        largest.and_then(|chunk| chunk.place()).map_or(self.id, |place| place.file.id())
    }

    /// The columns, in the table's order.
    pub fn chunks(&self) -> &[Arc<Chunk>] {
        &self.chunks
    }

    /// `None` if all its rows are live.
    pub fn deletions(&self) -> Option<&Deletions> {
        self.deletions.as_deref()
    }

    pub(crate) fn without(self: &Arc<Self>, mut rows: RoaringBitmap) -> Arc<Self> {
        if let Some(known) = self.deletions() {
            rows |= &known.rows;
        }
        if rows.len() as usize == self.rows - self.live_rows() {
            return self.clone();
        }
        Arc::new(Self { deletions: Deletions::new(rows), chunks: self.chunks.clone(), ..**self })
    }

    /// These rows, with other columns.
    pub(crate) fn with_chunks(&self, id: u64, chunks: Vec<Arc<Chunk>>) -> Arc<Self> {
        Arc::new(Self { id, rows: self.rows, chunks, deletions: self.deletions.clone() })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.bytes()).sum()
    }

    /// The values of the rows that are not deleted.
    pub fn live_values(&self, column: usize) -> Result<ArrayRef> {
        let values = self.chunks[column].values()?;
        Ok(self
            .live_in(&(0..self.rows))
            .map_or(Ok(values.clone()), |it| take(values, &it, None))?)
    }

    pub(crate) fn live_columns(&self) -> Result<Vec<ArrayRef>> {
        (0..self.chunks.len()).map(|column| self.live_values(column)).collect()
    }

    /// The file of each chunk that has one.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<SegmentFile>> {
        self.chunks.iter().filter_map(|chunk| Some(&chunk.place()?.file))
    }
}
