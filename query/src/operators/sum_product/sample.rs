//! Reads the tables, unless their first rows show that the plain plan is the better one.
//!
//! Products win where rows meet many to many. A join that only looks rows up is no larger than its
//! largest table, which the plain plan streams and never holds.

use compute_bridge::graph::NO_CODE;
use core_db::row_bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, exec_err, resources_err};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::{SumProductSpec, Variable};
use crate::exprs::{CHUNK_ROWS, RowSelection};
use crate::operators::Task;
use crate::operators::inputs::is_in_memory;
use crate::operators::keys::KeyColumns;
use crate::sources::InputRows;

/// By the birthday paradox, this many rows show repeated keys even in a large, shuffled table.
const SAMPLE_ROWS: usize = 2 * CHUNK_ROWS;
/// A table repeats its keys if one row in this many does: among all its rows, or in a sample.
const ROWS_PER_REPEAT: usize = 4;
const SAMPLED_ROWS_PER_REPEAT: usize = 1024;
/// More than this from files or subqueries is left to the plain plan, which streams.
const MOST_COPIED_BYTES: usize = 2 << 30;

struct Reader {
    /// `None` once it has ended.
    rest: Option<BoxStream<'static, Result<InputRows>>>,
    is_in_memory: bool,
    pieces: Vec<RowSelection>,
    len: usize,
}

impl Reader {
    async fn open(task: &Task, input: usize) -> Result<Self> {
        let (rest, is_in_memory) = (task.read(input).await?, is_in_memory(&task.inputs[input]));
        Ok(Self { rest: Some(rest), is_in_memory, pieces: Vec::new(), len: 0 })
    }

    /// Reads until it has more than `rows`, or all.
    async fn read_past(&mut self, rows: usize, memory: &MemoryReservation) -> Result<()> {
        while let Some(rest) = self.rest.as_mut().filter(|_| self.len <= rows) {
            let Some(InputRows { selection, .. }) = rest.try_next().await? else {
                self.rest = None;
                break;
            };
            memory.try_grow(if self.is_in_memory { 0 } else { row_bytes(&selection.batch) })?;
            if memory.size() > MOST_COPIED_BYTES {
                return resources_err!(
                    "the inputs are past the limit of {MOST_COPIED_BYTES} bytes"
                );
            }
            self.len += selection.len();
            self.pieces.extend(selection.pieces(CHUNK_ROWS).map(|(_, piece)| piece));
        }
        Ok(())
    }

    fn sample(&self) -> Sample {
        let mut len = 0;
        let is_wanted = |piece: &&RowSelection| {
            len += piece.len();
            len <= SAMPLE_ROWS
        };
        let pieces = Vec::from_iter(self.pieces.iter().take_while(is_wanted).cloned());
        Sample { pieces, is_whole: self.len <= SAMPLE_ROWS }
    }
}

struct Sample {
    pieces: Vec<RowSelection>,
    is_whole: bool,
}

impl SumProductSpec {
    /// The rows of each table, in one or more pieces. Those that are not read in place are added to `memory`.
    pub(super) async fn read(
        &self,
        task: &Task,
        memory: &MemoryReservation,
    ) -> Result<Vec<Vec<RowSelection>>> {
        let (mut readers, mut samples) = (Vec::new(), Vec::new());
        for (at, table) in self.tables.iter().enumerate() {
            let mut reader = None;
            if table.may_be_sampled {
                reader.insert(Reader::open(task, at).await?).read_past(SAMPLE_ROWS, memory).await?;
            }
            samples.push(reader.as_ref().map(Reader::sample));
            readers.push(reader);
        }
        if !task.engine.in_parallel(|| self.is_worthwhile(&samples, memory))?
            && self.fallback.0.is_some()
        {
            return exec_err!("the joins only look rows up");
        }
        let mut tables = Vec::new();
        for (at, reader) in readers.into_iter().enumerate() {
            let mut reader = match reader {
                Some(begun) => begun,
                None => Reader::open(task, at).await?,
            };
            reader.read_past(usize::MAX, memory).await?;
            if reader.pieces.is_empty() {
                let no_rows = RecordBatch::new_empty(task.inputs[at].schema());
                reader.pieces.push(RowSelection::all(no_rows));
            }
            tables.push(reader.pieces);
        }
        Ok(tables)
    }

    fn is_worthwhile(
        &self,
        samples: &[Option<Sample>],
        memory: &MemoryReservation,
    ) -> Result<bool> {
        let is_product = self
            .totals
            .iter()
            .any(|total| total.factors.windows(2).any(|pair| pair[0].table != pair[1].table));
        // Repeats repay the matrices of stored tables. Others that have been read to their ends are done sooner than begun again.
        if is_product && (self.lineage.is_some() || samples.iter().flatten().all(|it| it.is_whole))
        {
            return Ok(true);
        }
        let variables =
            |table: usize| self.tables[table].keys.iter().map(|(variable, _)| *variable);
        for (a, b) in (0..self.tables.len()).flat_map(|b| (0..b).map(move |a| (a, b))) {
            let shared =
                Vec::from_iter(variables(a).filter(|own| variables(b).any(|it| it == *own)));
            let repeats =
                |table: usize| self.repeats(table, &shared, samples[table].as_ref(), memory);
            if !shared.is_empty() && repeats(b)? && repeats(a)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether many rows of `table` agree with another in all of `variables`.
    fn repeats(
        &self,
        table: usize,
        variables: &[Variable],
        sample: Option<&Sample>,
        memory: &MemoryReservation,
    ) -> Result<bool> {
        let keys = &self.tables[table].keys;
        // A table that cannot be sampled is taken to have one row for each combination of its keys.
        let Some(Sample { pieces, is_whole }) = sample else {
            return Ok(keys.len() > variables.len());
        };
        let keys_of = |piece| {
            let wanted = keys.iter().filter(|(variable, _)| variables.contains(variable));
            wanted.map(|(_, key)| key.on(piece)).collect()
        };
        let parts: Vec<_> = pieces.iter().map(keys_of).collect::<Result<_>>()?;
        let codes = KeyColumns::joined(&parts)?.codes(false, memory)?;
        let rows = codes.of_row.iter().filter(|&&code| code != NO_CODE).count();
        let rarest = if *is_whole { ROWS_PER_REPEAT } else { SAMPLED_ROWS_PER_REPEAT };
        Ok((rows - codes.first_rows.len()) * rarest >= rows.max(1))
    }
}
