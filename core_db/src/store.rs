use std::collections::HashMap;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::ArrowError;

use crate::disk::{Folder, SegmentFile};
use crate::layout::{value_bytes, without_unused_text};
use crate::{Chunk, Result, Segment};

/// Fewer new bytes than this stay in memory and go into the log, as they will soon be merged.
pub(crate) const WRITTEN_AT_ONCE_BYTES: usize = 1 << 20;

/// Rows are joined into segments of up to this size, so that a kernel sees a column as one slice.
const SEGMENT_BYTES: usize = 256 << 20;

/// What one write may take.
pub trait Allowance: Debug + Send + Sync {
    /// `bytes`, or less where memory is scarce.
    fn share(&self, bytes: usize) -> usize;

    /// Fails if the write must stop, or `bytes` more cannot be allocated.
    fn permit(&self, bytes: usize) -> Result<(), ArrowError>;
}

/// Makes the segments of one database. It alone knows whether they go to files.
#[derive(Debug, Clone, Default)]
pub struct Store {
    last_id: Arc<AtomicU64>,
    folder: Option<Arc<Folder>>,
    /// Whether new rows may lie in memory that their owner will change.
    pub(crate) copies_rows: bool,
    allowance: Option<Arc<dyn Allowance>>,
}

impl Store {
    pub(crate) fn in_folder(folder: Arc<Folder>) -> Self {
        Self { folder: Some(folder), ..Self::default() }
    }

    /// This store, for a write that keeps to `allowance`.
    pub fn within(&self, allowance: Arc<dyn Allowance>) -> Self {
        Self { allowance: Some(allowance), ..self.clone() }
    }

    /// This store, for rows that never reach a file.
    pub fn in_memory(&self) -> Self {
        Self { folder: None, ..self.clone() }
    }

    pub(crate) fn segment_bytes(&self) -> usize {
        let share = self.allowance.as_ref().map(|allowance| allowance.share(SEGMENT_BYTES));
        share.unwrap_or(SEGMENT_BYTES).max(2 * WRITTEN_AT_ONCE_BYTES)
    }

    pub(crate) fn permit(&self, bytes: usize) -> Result<()> {
        Ok(self.allowance.as_ref().map_or(Ok(()), |allowance| allowance.permit(bytes))?)
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.folder.as_deref().map(Folder::path)
    }

    pub(crate) fn folder(&self) -> Option<&Folder> {
        self.folder.as_deref()
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        self.folder.is_none()
    }

    /// A number for a segment, a file, a catalog or a record, which nothing else has.
    pub(crate) fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(crate) fn last_id(&self) -> u64 {
        self.last_id.load(Ordering::Relaxed)
    }

    pub(crate) fn never_give(&self, id: u64) {
        self.last_id.fetch_max(id, Ordering::Relaxed);
    }

    pub(crate) fn segment(&self, rows: &RecordBatch) -> Result<Arc<Segment>> {
        Ok(self.segment_of(rows.num_rows(), self.chunks(rows.columns())?))
    }

    pub(crate) fn segment_of(&self, rows: usize, chunks: Vec<Arc<Chunk>>) -> Arc<Segment> {
        Segment::new(self.next_id(), rows, chunks)
    }

    pub(crate) fn chunks(&self, columns: &[ArrayRef]) -> Result<Vec<Arc<Chunk>>> {
        let columns = columns.iter().map(without_unused_text).collect::<Result<Vec<_>, _>>()?;
        if columns.iter().map(value_bytes).sum::<usize>() < WRITTEN_AT_ONCE_BYTES {
            return Ok(columns.into_iter().map(Chunk::in_memory).collect());
        }
        self.write(columns)
    }

    /// `segment` under the same id, with no chunk in a file that is mostly unused.
    pub(crate) fn settle(&self, segment: &Arc<Segment>) -> Result<Arc<Segment>> {
        let mut used_bytes = HashMap::<u64, usize>::new();
        for place in segment.chunks().iter().filter_map(|chunk| chunk.place()) {
            *used_bytes.entry(place.file.id()).or_default() +=
                place.values.bytes + place.bounds.map_or(0, |bounds| bounds.bytes);
        }
        let mut chunks = segment.chunks().to_vec();
        let moving: Vec<_> = chunks
            .iter_mut()
            .filter(|chunk| {
                // A damaged chunk stays where it is, so that its neighbours can still be changed.
                chunk.place().is_some_and(|at| {
                    2 * used_bytes[&at.file.id()] < at.file.bytes() && chunk.values().is_ok()
                })
            })
            .collect();
        if moving.is_empty() {
            return Ok(segment.clone());
        }
        let columns = moving.iter().map(|chunk| chunk.values().cloned()).collect::<Result<_>>()?;
        moving.into_iter().zip(self.write(columns)?).for_each(|(chunk, moved)| *chunk = moved);
        Ok(segment.with_chunks(segment.id, chunks))
    }

    /// The live rows of a segment of any store, in this one.
    pub(crate) fn copy(&self, segment: &Segment) -> Result<Arc<Segment>> {
        Ok(self.segment_of(segment.live_rows(), self.write(segment.live_columns()?)?))
    }

    fn write(&self, columns: Vec<ArrayRef>) -> Result<Vec<Arc<Chunk>>> {
        Ok(match &self.folder {
            Some(folder) => SegmentFile::write(folder, self.next_id(), &columns)?
                .into_iter()
                .map(Chunk::in_file)
                .collect(),
            None => columns.into_iter().map(Chunk::in_memory).collect(),
        })
    }
}
