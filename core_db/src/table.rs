use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use arrow_select::concat::concat_batches;

use crate::{Result, Segment, SegmentId};

/// Rows are joined into segments of about this size, so that a kernel sees a column as one slice.
const SEGMENT_BYTES: usize = 256 << 20;
/// A segment below this size may be merged with the rows that follow it.
const SMALL_SEGMENT_BYTES: usize = 1 << 20;

/// One version of a table.
#[derive(Debug, Clone)]
pub struct Table {
    schema: SchemaRef,
    segments: Vec<Arc<Segment>>,
}

impl Table {
    pub(crate) fn empty(schema: SchemaRef) -> Self {
        Self { schema, segments: Vec::new() }
    }

    /// The columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The rows, in the order in which they were written.
    pub fn segments(&self) -> &[Arc<Segment>] {
        &self.segments
    }

    /// The next version. Small segments merge like the carries of a binary counter, so `n`
    /// single-row writes leave about log `n` segments and copy each row about log `n` times.
    pub(crate) fn with(
        &self,
        rows: NewRows,
        mut next_id: impl FnMut() -> SegmentId,
    ) -> Result<Self> {
        let mut segments = self.segments.clone();
        for mut batch in rows.finish()? {
            while let Some(last) = segments.pop_if(|last| should_merge(last.rows(), &batch)) {
                batch = concat_batches(&self.schema, [last.rows(), &batch])?;
            }
            segments.push(Arc::new(Segment::new(next_id(), batch)));
        }
        Ok(Self { schema: self.schema.clone(), segments })
    }
}

fn should_merge(earlier: &RecordBatch, later: &RecordBatch) -> bool {
    earlier.num_rows() < 2 * later.num_rows()
        && row_bytes(earlier).max(row_bytes(later)) < SMALL_SEGMENT_BYTES
}

/// The size of the rows themselves, though they may be a slice of larger buffers.
pub fn row_bytes(batch: &RecordBatch) -> usize {
    let size = |column: &arrow_array::ArrayRef| {
        column.to_data().get_slice_memory_size().unwrap_or(SEGMENT_BYTES)
    };
    batch.columns().iter().map(size).sum()
}

/// The rows of one write, which no reader sees until the catalog takes them.
#[derive(Debug)]
pub struct NewRows {
    schema: SchemaRef,
    joined: Vec<RecordBatch>,
    pending: Vec<RecordBatch>,
    pending_bytes: usize,
}

impl NewRows {
    /// No rows yet, for a table with these columns.
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, joined: Vec::new(), pending: Vec::new(), pending_bytes: 0 }
    }

    /// The columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Adds rows whose columns have the table's types, in its order.
    pub fn push(&mut self, rows: &RecordBatch) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let rows = RecordBatch::try_new(self.schema.clone(), rows.columns().to_vec())?;
        let size = row_bytes(&rows);
        if self.pending_bytes + size > SEGMENT_BYTES {
            self.join_pending()?;
        }
        self.pending.push(rows);
        self.pending_bytes += size;
        Ok(())
    }

    /// The number of rows so far.
    pub fn count(&self) -> usize {
        self.joined.iter().chain(&self.pending).map(RecordBatch::num_rows).sum()
    }

    pub(crate) fn join_pending(&mut self) -> Result<()> {
        if !self.pending.is_empty() {
            self.joined.push(concat_batches(&self.schema, &std::mem::take(&mut self.pending))?);
            self.pending_bytes = 0;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<RecordBatch>> {
        self.join_pending()?;
        Ok(self.joined)
    }
}
