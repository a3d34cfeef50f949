//! Cuts the rows of the input into pieces, each of which is one run of the program.

use compute_bridge::steps;
use core_db::Name;
use core_db::value_bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::Result;

use super::{Role, Source, TensorSpec};
use crate::operators::Task;
use crate::operators::concat::column_of;
use crate::types::first_sizes;

/// The most in one value of a program: that of a whole segment.
const MOST_VALUE_BYTES: usize = 256 << 20;
/// The same, if each piece repeats a deferred program: a little under what a shader can be given at once.
const MOST_VALUE_BYTES_AT_ONCE: usize = 2000 << 20;
/// A piece with this much in a value repays a trip to the GPU, so it need not span segments.
const AMPLE_VALUE_BYTES: usize = 64 << 20;

impl TensorSpec {
    /// The rows of a piece, so that no value of the program is too large.
    pub(super) fn most_rows(&self, task: &Task) -> usize {
        if self.defers() {
            return usize::MAX;
        }
        let matrices =
            self.leaves.iter().filter(|leaf| leaf.is_constant && leaf.role == Role::Matrix);
        // A constant that fails is an error only once a row needs it.
        let sides = matrices.filter_map(|leaf| first_sizes(&task.constant(&leaf.expr).ok()?).ok());
        let widest =
            sides.flatten().map(|side| side * size_of::<f32>()).fold(self.widest_bytes, usize::max);
        let most =
            if self.takes_whole_input() { MOST_VALUE_BYTES_AT_ONCE } else { MOST_VALUE_BYTES };
        (task.engine.memory.share(most) / widest.max(1)).max(1)
    }

    /// One batch for the many small ones of an operator. Threads deliver those in any order, and
    /// here they get the order of the stored vectors back. Runs on the current rayon pool.
    pub(super) fn joined(&self, task: &Task, mut batches: Vec<RecordBatch>) -> Result<RecordBatch> {
        if let Some((column, _)) = self.stored_rows() {
            batches.sort_by_key(|it| it.column(column).as_primitive::<UInt64Type>().value(0));
        }
        // A column's parts go as soon as it is joined.
        let (schema, rows) = (batches[0].schema(), batches.iter().map(RecordBatch::num_rows).sum());
        let parts = |at| Vec::from_iter(batches.iter().map(|batch| batch.column(at).clone()));
        let columns = Vec::from_iter((0..schema.fields().len()).map(parts));
        drop(batches);
        let join = |parts: Vec<ArrayRef>| {
            let _copy =
                task.engine.memory.reserve("a kernel", parts.iter().map(value_bytes).sum())?;
            column_of(&parts)
        };
        let (columns, length) =
            (columns.into_iter().map(join), RecordBatchOptions::new().with_row_count(Some(rows)));
        Ok(RecordBatch::try_new_with_options(schema, columns.collect::<Result<_>>()?, &length)?)
    }

    /// The rows of each piece: at most `most_rows`. A piece that lies in one
    /// segment reads it where it is, on either device, and keeps the program's other values as small.
    pub(super) fn cut(
        &self,
        task: &Task,
        batches: Vec<RecordBatch>,
        most_rows: usize,
    ) -> Result<Vec<Vec<RecordBatch>>> {
        if self.keys.is_some() || self.defers() {
            return Ok(Vec::from_iter((!batches.is_empty()).then_some(batches)));
        }
        let (mut cut, ample_rows) = (Vec::new(), AMPLE_VALUE_BYTES / self.widest_bytes.max(1));
        let batches = self.by_matrix(batches, &task.engine.memory.open_account())?;
        let (mut piece, mut held) = (Vec::new(), 0);
        for (batch, starts_segment) in self.by_segment(task, batches)? {
            for rows in steps(batch.num_rows(), most_rows) {
                let is_ample = starts_segment && held.max(rows.len()) >= ample_rows;
                if held > 0 && (is_ample || held + rows.len() > most_rows) {
                    cut.push(std::mem::take(&mut piece));
                    held = 0;
                }
                held += rows.len();
                piece.push(batch.slice(rows.start, rows.len()));
            }
        }
        cut.extend((held > 0).then_some(piece));
        Ok(cut)
    }

    /// The first column of positions that the program reads as its rows, and their table.
    fn stored_rows(&self) -> Option<(usize, &[String])> {
        let vectors = self.leaves.iter().filter(|leaf| leaf.role == Role::Vector);
        vectors.filter_map(|leaf| self.references_of(leaf)).find_map(|column| {
            let Some(Source::Stored { table, .. }) = &self.sources[column] else { return None };
            Some((column, &table[..]))
        })
    }

    /// Cuts each batch whose positions rise where they enter a segment, and says of each part whether it was so cut.
    fn by_segment(
        &self,
        task: &Task,
        batches: Vec<RecordBatch>,
    ) -> Result<Vec<(RecordBatch, bool)>> {
        let Some((column, table)) = self.stored_rows().filter(|_| !self.takes_whole_input()) else {
            return Ok(batches.into_iter().map(|batch| (batch, false)).collect());
        };
        let starts = task.kernels.slot.get().table(&Name::new(table))?.starts();
        let mut parts = Vec::new();
        for batch in batches {
            let positions = batch.column(column).as_primitive::<UInt64Type>();
            if positions.null_count() > 0 || !positions.values().is_sorted() {
                parts.push((batch, false));
                continue;
            }
            let before =
                |&start: &usize| positions.values().partition_point(|&it| it < start as u64);
            let seams = Vec::from_iter(starts.iter().map(before));
            parts.extend(seams.windows(2).map(|it| (batch.slice(it[0], it[1] - it[0]), true)));
        }
        Ok(parts)
    }
}
