//! What a scan reads, and how it finds those rows in a snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;

use core_db::{Chunk, Name, Table};
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use futures::{StreamExt, TryStreamExt, stream};
use rayon::prelude::*;
use serde::Serialize;

use super::keys;
use super::steps::Step;
use super::zones::{self, Stretch};
use crate::compat::values::with_short_lists_spelled_out;
use crate::exprs::{Attached, AttachedExpr, RowSelection, with_parameter_values};
use crate::runtime::{Assumption, Execution, ExecutionSlot, Settings, blocking, in_background};
use crate::types::OrFail;

/// A smaller chunk is verified sooner than another thread could start.
const VERIFIED_IN_PARALLEL_BYTES: usize = 1 << 20;
/// Fewer rows of a chunk than one in this many are verified by themselves.
const LEAST_SHARE_VERIFIED_WHOLE: usize = 64;

#[derive(Debug, Clone, Serialize)]
pub(crate) struct ScanSpec {
    /// The parts of the table's name.
    pub(super) table: Vec<String>,
    /// The positions of the columns that it reads. The one past its last is the position of each row.
    pub(super) columns: Vec<usize>,
    pub(super) stored_schema: Attached<SchemaRef>,
    /// Over all columns of the table. An index of keys, or else the bounds of zones, skip rows that it rules out.
    pub(super) zone_filter: Option<AttachedExpr>,
    /// Segments past this many rows are skipped.
    pub(super) limit: Option<usize>,
    pub(super) steps: Vec<Step>,
    pub(super) size: ScanSize,
    pub(super) partitions: usize,
    pub(super) slot: Attached<ExecutionSlot>,
}

/// What a scan gave when it was planned.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(crate) struct ScanSize {
    pub rows: usize,
    /// Whether the optimiser is promised that number of rows, which ties the plan to it.
    pub is_exact: bool,
    pub segments: usize,
    /// The mean in the segment with the widest rows.
    pub row_bytes: usize,
}

/// Some rows of an operator's input, and where they are stored, if they are.
#[derive(Debug, Clone)]
pub(crate) struct InputRows {
    pub selection: RowSelection,
    /// For each column that is a slice of a chunk, that chunk.
    pub(super) chunks: Vec<Option<Arc<Chunk>>>,
    /// The row of those chunks at which the batch starts.
    pub first_row: usize,
    /// The position of that row in its table.
    pub first_position: usize,
}

impl InputRows {
    pub fn not_stored(batch: RecordBatch) -> Self {
        Self {
            selection: RowSelection::all(batch),
            chunks: Vec::new(),
            first_row: 0,
            first_position: 0,
        }
    }

    pub fn chunk(&self, column: usize) -> Option<&Arc<Chunk>> {
        self.chunks.get(column)?.as_ref()
    }
}

impl ScanSpec {
    pub(super) fn name(&self) -> Name {
        Name::new(&self.table)
    }

    pub(super) fn schema(&self) -> SchemaRef {
        self.steps.iter().rev().find_map(Step::schema).unwrap_or(&self.stored_schema).clone()
    }

    fn stretches(&self, table: &Table, execution: &Execution) -> Result<Vec<Stretch>> {
        let filter = self.zone_filter.clone();
        let filter = filter.and_then(|it| with_parameter_values(it.0, execution).ok());
        let filter = filter.and_then(|it| with_short_lists_spelled_out(it, table.schema()).ok());
        if let Some(positions) = filter.as_ref().and_then(|it| by_key(it, table, execution)) {
            return Ok(zones::stretches_at(table, &positions));
        }
        let (mut stretches, mut before) = (zones::stretches(table, filter)?, 0);
        if let Some(limit) = self.limit {
            stretches.retain(|it| {
                before += it.live_rows();
                before - it.live_rows() < limit
            });
        }
        Ok(stretches)
    }

    fn chunks_of<'a>(
        &'a self,
        stretch: &'a Stretch,
    ) -> impl Iterator<Item = Option<&'a Arc<Chunk>>> {
        self.columns.iter().map(|&column| stretch.segment.chunks().get(column))
    }

    fn rows_left(&self) -> Result<usize> {
        let execution = self.slot.get();
        let stretches = self.stretches(execution.table(&self.name())?, &execution)?;
        Ok(stretches.iter().map(Stretch::live_rows).sum())
    }

    /// An exact count spares a table of one batch the other threads, and answers `count(*)`.
    pub(super) fn measure(&self, batch_rows: usize) -> Result<ScanSize> {
        let execution = self.slot.get();
        let table = execution.table(&self.name())?;
        let stretches = self.stretches(table, &execution)?;
        let rows: usize = stretches.iter().map(Stretch::live_rows).sum();
        let row_bytes = |it: &Stretch| {
            self.chunks_of(it).flatten().map(|chunk| chunk.bytes()).sum::<usize>()
                / it.segment.rows()
        };
        if self.zone_filter.is_some() {
            // Joins and batches are planned for the rows that are left, which other arguments change.
            let scan = self.clone();
            let count = Box::new(move || Ok(scan.rows_left()?.max(batch_rows)));
            execution.assume(|| Assumption::RowsLeft { rows: rows.max(batch_rows), count });
        }
        let is_whole = self.zone_filter.is_none() && self.limit.is_none();
        Ok(ScanSize {
            rows,
            is_exact: is_whole && (rows <= batch_rows || self.columns.is_empty()),
            segments: stretches.len(),
            row_bytes: zones::stretches(table, None)?.iter().map(row_bytes).max().unwrap_or(0),
        })
    }

    /// The rows of the `part`th of `parts` partitions, a stretch of a segment at a time.
    pub(super) async fn read(
        self: Arc<Self>,
        part: usize,
        parts: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<InputRows>> {
        let (execution, config) = (self.slot.get(), context.session_config());
        let mut stretches = self.stretches(execution.table(&self.name())?, &execution)?;
        stretches.retain(|stretch| stretch.live_rows() > 0);
        let stretches = if parts > 1 { zones::share(stretches, part, parts) } else { stretches };
        let is_much = |same: &&[Stretch]| {
            same.iter().map(|it| it.rows.len()).sum::<usize>() * LEAST_SHARE_VERIFIED_WHOLE
                >= same[0].segment.rows()
        };
        let segments = stretches.chunk_by(|a, b| a.offset == b.offset).filter(is_much);
        let chunks = segments.flat_map(|same| self.chunks_of(&same[0]).flatten());
        let unverified =
            chunks.filter(|it| it.is_unverified() && it.bytes() >= VERIFIED_IN_PARALLEL_BYTES);
        verify(unverified.cloned().collect(), config.target_partitions().div_ceil(parts)).await?;

        let rows = stretches.iter().map(|it| self.rows_of(it)).collect::<Result<Vec<_>>>()?;
        if self.steps.is_empty() {
            return Ok(rows);
        }
        let engine = Settings::engine(config.options())?;
        let apply = move |rows| self.steps.iter().try_fold(rows, |rows, step| step.apply(rows));
        blocking(move || {
            let _in_use = context;
            engine.in_parallel(|| rows.into_par_iter().map(apply).collect())
        })
        .await
    }

    fn rows_of(&self, stretch: &Stretch) -> Result<InputRows> {
        let Stretch { offset, rows, .. } = stretch;
        let chunks = Vec::from_iter(self.chunks_of(stretch).map(Option::<&_>::cloned));
        let column = |chunk: &Option<Arc<Chunk>>| -> Result<ArrayRef> {
            Ok(match chunk {
                Some(chunk) => chunk.rows(rows.clone()).or_fail()?,
                None => Arc::new(UInt64Array::from_iter_values(
                    rows.clone().map(|row| (offset + row) as u64),
                )),
            })
        };
        let columns = chunks.iter().map(column).collect::<Result<_>>()?;
        let length = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let batch =
            RecordBatch::try_new_with_options(self.stored_schema.0.clone(), columns, &length)?;
        let selection = RowSelection { batch, rows: stretch.segment.live_in(rows) };
        Ok(InputRows {
            selection,
            chunks,
            first_row: rows.start,
            first_position: offset + rows.start,
        })
    }
}

/// The positions of the rows whose keys `filter` names. `None` leaves them, and any error, to a scan.
fn by_key(
    filter: &Arc<dyn PhysicalExpr>,
    table: &Table,
    execution: &Execution,
) -> Option<Vec<usize>> {
    let (columns, wanted) = keys::wanted_by(filter, table)?;
    let found = keys::find(&*execution.engine.upgrade()?, table, columns, &wanted).ok()?;
    let positions = BTreeSet::from_iter(found.into_iter().map(|(_, position)| position));
    Some(positions.into_iter().collect())
}

async fn verify(chunks: Vec<Arc<Chunk>>, threads: usize) -> Result<()> {
    let verify = |chunk: Arc<Chunk>| in_background(move || chunk.values().map(drop).or_fail());
    let work: Vec<_> = chunks.into_iter().map(verify).collect();
    stream::iter(work).buffer_unordered(threads.max(1)).try_collect().await
}
