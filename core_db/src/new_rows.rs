use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use arrow_select::concat::concat_batches;

use crate::store::WRITTEN_AT_ONCE_BYTES;
use crate::{Result, Segment, Store, Table, row_bytes};

/// Rows on their way into a table. Each full segment leaves the heap for a file at once.
#[derive(Debug)]
pub struct NewRows {
    store: Store,
    schema: SchemaRef,
    segment_bytes: usize,
    sealed: Vec<Arc<Segment>>,
    pending: Vec<RecordBatch>,
    pending_bytes: usize,
}

impl NewRows {
    /// No rows yet, for a table with these columns.
    pub fn new(store: &Store, schema: SchemaRef) -> Self {
        Self {
            store: store.clone(),
            schema,
            segment_bytes: store.segment_bytes(),
            sealed: Vec::new(),
            pending: Vec::new(),
            pending_bytes: 0,
        }
    }

    /// One of `parts` that are filled side by side, and together hold as much heap as one would.
    pub fn part(&self, parts: usize) -> Self {
        let mut part = Self::new(&self.store, self.schema.clone());
        if !self.store.is_in_memory() {
            part.segment_bytes = (part.segment_bytes / parts.max(1)).max(2 * WRITTEN_AT_ONCE_BYTES);
        }
        part
    }

    /// The number of rows so far.
    pub fn count(&self) -> usize {
        let sealed = self.sealed.iter().map(|segment| segment.rows());
        sealed.chain(self.pending.iter().map(RecordBatch::num_rows)).sum()
    }

    /// Adds rows whose columns have the table's types, in its order.
    pub fn push(&mut self, rows: &RecordBatch) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let rows = RecordBatch::try_new(self.schema.clone(), rows.columns().to_vec())?;
        let size = row_bytes(&rows);
        if size > self.segment_bytes && rows.num_rows() > 1 && !self.store.is_in_memory() {
            // Compaction rewrites a whole segment, so none may grow without bound.
            let piece_rows = rows.num_rows().div_ceil(size.div_ceil(self.segment_bytes));
            return (0..rows.num_rows()).step_by(piece_rows).try_for_each(|start| {
                let piece = rows.slice(start, piece_rows.min(rows.num_rows() - start));
                self.push_whole(piece, self.segment_bytes)
            });
        }
        self.push_whole(rows, size)
    }

    /// Adds the rows of `later` after these.
    pub fn extend(&mut self, later: Self) -> Result<()> {
        if !later.sealed.is_empty() {
            self.seal()?;
            self.sealed.extend(later.sealed);
        }
        later.pending.into_iter().try_for_each(|rows| self.push(&rows))
    }

    /// Says that no more rows will come soon. Unless they are few, the last ones are written now.
    pub fn pause(&mut self) -> Result<()> {
        if self.sealed.is_empty() { Ok(()) } else { self.seal() }
    }

    /// The rows as a table of their own, for a statement to read. Unless they are many, no file is written.
    pub fn into_table(mut self) -> Result<Table> {
        self.store = self.store.in_memory();
        let columns = self.schema.fields().iter().cloned().map(Into::into).collect();
        Ok(Table::of(columns, self.finish()?))
    }

    pub(crate) fn finish(mut self) -> Result<Vec<Arc<Segment>>> {
        self.seal()?;
        Ok(self.sealed)
    }

    fn push_whole(&mut self, rows: RecordBatch, size: usize) -> Result<()> {
        if self.pending_bytes + size > self.segment_bytes {
            self.seal()?;
        }
        self.pending.push(rows);
        self.pending_bytes += size;
        Ok(())
    }

    fn seal(&mut self) -> Result<()> {
        if !self.pending.is_empty() {
            // A few rows stay in memory after their commit, and must not hold on to what they are a slice of.
            let is_few = self.pending_bytes < WRITTEN_AT_ONCE_BYTES && !self.store.is_in_memory();
            if self.store.copies_rows || is_few {
                // A batch that is joined with no other is not copied.
                self.pending.push(RecordBatch::new_empty(self.schema.clone()));
            }
            self.store.permit(if self.pending.len() > 1 { self.pending_bytes } else { 0 })?;
            let joined = concat_batches(&self.schema, &std::mem::take(&mut self.pending))?;
            self.sealed.push(self.store.segment(&joined)?);
            self.pending_bytes = 0;
        }
        Ok(())
    }
}
