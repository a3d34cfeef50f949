use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;

use crate::disk::SegmentFile;
use crate::{Chunk, Result};

/// Names a segment's contents: an open catalog never gives the same id twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SegmentId(pub(crate) u64);

/// Some rows of a table, which never change. Segments that differ in one column share the others.
#[derive(Debug)]
pub struct Segment {
    id: SegmentId,
    rows: usize,
    chunks: Vec<Arc<Chunk>>,
}

impl Segment {
    pub(crate) fn new(id: SegmentId, rows: usize, chunks: Vec<Arc<Chunk>>) -> Arc<Self> {
        Arc::new(Self { id, rows, chunks })
    }

    /// The name of these rows.
    pub fn id(&self) -> SegmentId {
        self.id
    }

    /// The number of rows, which is never 0.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The columns, in the table's order.
    pub fn chunks(&self) -> &[Arc<Chunk>] {
        &self.chunks
    }

    pub(crate) fn bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.bytes()).sum()
    }

    pub(crate) fn columns(&self) -> Result<Vec<ArrayRef>> {
        self.chunks.iter().map(|chunk| chunk.values().cloned()).collect()
    }

    pub(crate) fn batch(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        Ok(RecordBatch::try_new(schema.clone(), self.columns()?)?)
    }

    /// The file of each chunk that has one.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<SegmentFile>> {
        self.chunks.iter().filter_map(|chunk| Some(&chunk.place()?.file))
    }
}
