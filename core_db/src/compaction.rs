//! Drops deleted rows, and merges small neighbouring segments so that many small writes scan like one large one.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;

use crate::{Result, Segment, Store, Table};

/// A larger segment is never merged, which bounds the pause that a small write can meet.
const SMALL_SEGMENT_BYTES: usize = 8 << 20;
/// A segment is rewritten once over one row in this many is deleted. Each deletion then pays for at most three copies.
const ROWS_PER_DELETION: usize = 4;

/// Neighbours that will be one segment.
struct Run {
    positions: Range<usize>,
    rows: usize,
    bytes: usize,
}

impl Table {
    /// The same rows in the same order, after the compaction that pays by now.
    ///
    /// Segments merge like the carries of a binary counter, so `n` single-row writes leave about
    /// log `n` segments and copy each row about log `n` times.
    pub fn compacted(&self, store: &Store) -> Self {
        self.with_segments(self.compact(store, &self.live_segments()))
    }

    fn compact(&self, store: &Store, segments: &[Arc<Segment>]) -> Vec<Arc<Segment>> {
        let is_sparse = |it: &Segment| (it.rows() - it.live_rows()) * ROWS_PER_DELETION > it.rows();
        let mut compacted = Vec::new();
        for run in runs(segments, |earlier, run| earlier.rows < 2 * run.rows) {
            let own = &segments[run.positions];
            match (own.len() > 1 || is_sparse(&own[0])).then(|| self.joined(store, own)) {
                Some(Ok(merged)) => compacted.push(merged),
                // The write is complete without this. Damage is reported to those who read the rows.
                _ => compacted
                    .extend([own[0].clone()].into_iter().chain(self.compact(store, &own[1..]))),
            }
        }
        compacted
    }

    /// The same rows with none that is deleted, and no two small segments side by side. `None` if it is so already.
    pub fn fully_compacted(&self, store: &Store) -> Result<Option<Self>> {
        let live = self.live_segments();
        let merged = |run: Run| match &live[run.positions] {
            [only] if only.deletions().is_none() => Ok(only.clone()),
            own => self.joined(store, own),
        };
        let segments: Vec<_> =
            runs(&live, |_, _| true).into_iter().map(merged).collect::<Result<_>>()?;
        let is_same = segments.iter().map(|it| it.id).eq(self.segments().iter().map(|it| it.id));
        Ok((!is_same).then(|| self.with_segments(segments)))
    }

    fn live_segments(&self) -> Vec<Arc<Segment>> {
        self.segments().iter().filter(|segment| segment.live_rows() > 0).cloned().collect()
    }

    fn joined(&self, store: &Store, segments: &[Arc<Segment>]) -> Result<Arc<Segment>> {
        store.permit(segments.iter().map(|segment| segment.bytes()).sum())?;
        let rows = |it: &Arc<Segment>| {
            Ok(RecordBatch::try_new(self.schema().clone(), it.live_columns()?)?)
        };
        let batches: Vec<_> = segments.iter().map(rows).collect::<Result<_>>()?;
        store.segment(&concat_batches(self.schema(), &batches)?)
    }
}

/// Small neighbours join wherever `is_due` says so.
fn runs(segments: &[Arc<Segment>], is_due: impl Fn(&Run, &Run) -> bool) -> Vec<Run> {
    let mut runs = Vec::<Run>::new();
    for (at, segment) in segments.iter().enumerate() {
        let mut run = Run { positions: at..at + 1, rows: segment.rows(), bytes: segment.bytes() };
        while let Some(earlier) = runs.pop_if(|earlier| {
            is_due(earlier, &run) && earlier.bytes.max(run.bytes) < SMALL_SEGMENT_BYTES
        }) {
            run.positions.start = earlier.positions.start;
            run.rows += earlier.rows;
            run.bytes += earlier.bytes;
        }
        runs.push(run);
    }
    runs
}
