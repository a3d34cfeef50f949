//! An inner or outer join on one integer key, of rows that have a fixed size.
//!
//! It reads both sides until one ends, so it holds the one of fewer bytes, whatever the planner expected.
//! All threads build one table of that, and the other side streams past it without being cut into partitions.

mod probe;
mod table;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use compute_bridge::steps;
use core_db::row_bytes;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions, UInt32Array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, UInt64Type};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::expressions::Column;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use rayon::prelude::*;
use serde::Serialize;

use self::probe::Probe;
use self::table::Table;
use super::concat::batch_of;
use super::few_rows::has_few_rows;
use super::{Batches, Operator, Plan, Task};
use crate::exprs::{AttachedExpr, CHUNK_ROWS, RowSelection};

/// The most batches that are probed at once, and the most bytes that they give.
const MOST_PROBES: usize = 64;
const MOST_STEP_BYTES: usize = 64 << 20;
const MOST_PAIRS_PER_PROBE: usize = 8 * CHUNK_ROWS;
/// About what holding a side adds to each of its rows.
const TABLE_BYTES_PER_ROW: usize = 16;

#[derive(Debug, Serialize)]
pub(crate) struct JoinSpec {
    /// Over each input.
    pub keys: [AttachedExpr; 2],
    /// For each input, whether a row without a match stays.
    pub keeps: [bool; 2],
    /// Each column of the result: its input, and its place there.
    pub emitted: Vec<(usize, usize)>,
    /// The input whose key numbers its rows, if one does. A row of the other then has at most one match.
    pub numbered: Option<usize>,
    pub expected_rows: Option<usize>,
}

/// A join between two of its steps.
struct Progress {
    spec: Arc<JoinSpec>,
    /// The input that streams.
    side: usize,
    table: Table,
    probes: Vec<Probe>,
    _memory: MemoryReservation,
}

impl JoinSpec {
    fn keys_of(&self, side: usize, rows: &RecordBatch) -> Result<Int64Array> {
        let keys = self.keys[side].evaluate(rows)?.into_array(rows.num_rows())?;
        Ok(match keys.as_primitive_opt::<UInt64Type>() {
            Some(unsigned) => {
                Int64Array::new(unsigned.values().inner().clone().into(), unsigned.nulls().cloned())
            }
            None => cast(&keys, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
        })
    }

    async fn batches(self: Arc<Self>, task: Arc<Task>) -> Result<Batches> {
        let mut inputs = [task.read_in_turns(0)?, task.read_in_turns(1)?];
        let account = || task.engine.memory.reserve("a join", 0);
        let memory = [account()?, account()?];
        let (mut read, mut counts) = ([Vec::new(), Vec::new()], [0, 0]);
        let held = loop {
            let cost = |side: usize| memory[side].size() + counts[side] * TABLE_BYTES_PER_ROW;
            let side = usize::from(cost(1) < cost(0));
            let Some(batch) = inputs[side].try_next().await? else { break side };
            memory[side].try_grow(row_bytes(&batch))?;
            counts[side] += batch.num_rows();
            read[side].push(batch);
        };
        let side = 1 - held;
        if counts[held] == 0 && !self.keeps[side] {
            return Ok(stream::empty().boxed());
        }

        let (parts, own) =
            (std::mem::take(&mut read[held]), memory[held].split(memory[held].size()));
        let build = move |task: &Task| {
            let copy = own.new_empty();
            copy.try_grow(if parts.len() > 1 { own.size() } else { 0 })?;
            let rows = batch_of(&task.inputs[held].schema(), &parts)?;
            drop((parts, copy));
            let is_column = self.keys[held]
                .downcast_ref::<Column>()
                .is_some_and(|it| *rows.column(it.index()).data_type() == DataType::Int64);
            own.try_grow(if is_column { 0 } else { rows.num_rows() * size_of::<i64>() })?;
            let keys = self.keys_of(held, &rows)?;
            let table = Table::new(rows, keys, self.keeps[held], &own)?;
            Ok(Progress { spec: self, side, table, probes: Vec::new(), _memory: own })
        };
        let progress = task.compute(|task| task.engine.in_parallel(|| build(task))).await?;

        inputs.swap(0, side);
        let ([rest, _], early) = (inputs, stream::iter(std::mem::take(&mut read[side])).map(Ok));
        let early = early.inspect_ok(move |batch| memory[side].shrink(row_bytes(batch)));
        // The first steps are small, since a LIMIT may need no more.
        let state = Some((progress, early.chain(rest).fuse(), 1));
        let steps = stream::try_unfold(state, move |state| {
            let task = task.clone();
            async move {
                let Some((mut progress, mut input, most)) = state else { return Ok(None) };
                while progress.probes.len() < most
                    && let Some(rows) = input.try_next().await?
                {
                    let keys = progress.spec.keys_of(side, &rows)?;
                    progress.probes.push(Probe::new(rows, keys));
                }
                if progress.probes.is_empty() {
                    return Ok(Some((progress.unmatched(task), None)));
                }
                let (batches, progress) =
                    task.compute(|task| Ok((progress.step(task)?, progress))).await?;
                let most =
                    (4 * most).min(MOST_PROBES).min(pairs_per_step(&task) / CHUNK_ROWS).max(1);
                Result::<_>::Ok(Some((
                    stream::iter(batches).map(Ok).boxed(),
                    Some((progress, input, most)),
                )))
            }
        });
        Ok(steps.try_flatten().boxed())
    }
}

fn pairs_per_step(task: &Task) -> usize {
    let widths =
        task.schema.fields().iter().map(|it| it.data_type().primitive_width().unwrap_or(1));
    task.engine.memory.share(MOST_STEP_BYTES) / (widths.sum::<usize>() + size_of::<[u32; 2]>())
}

impl Progress {
    /// Advances each probe, and drops those that are done.
    fn step(&mut self, task: &Task) -> Result<Vec<RecordBatch>> {
        let mut probes = std::mem::take(&mut self.probes);
        let most = (pairs_per_step(task) / probes.len()).clamp(1, MOST_PAIRS_PER_PROBE);
        let advance = |probe: &mut Probe| {
            self.joined(task, probe.advance(&self.table, self.spec.keeps[self.side], most))
        };
        let batches = match &mut probes[..] {
            [only] => vec![advance(only)?],
            all => task.engine.in_parallel(|| all.par_iter_mut().map(advance).collect())?,
        };
        probes.retain(|probe| !probe.is_done());
        self.probes = probes;
        Ok(batches)
    }

    /// The rows of the table that an outer join keeps by themselves.
    fn unmatched(mut self, task: Arc<Task>) -> Batches {
        let marks = std::mem::take(&mut self.table.is_matched).into_iter();
        let is_matched = Vec::from_iter(marks.map(AtomicBool::into_inner));
        let mut chunks = Vec::from_iter(steps(is_matched.len(), MOST_PAIRS_PER_PROBE));
        chunks.retain(|rows| !is_matched[rows.clone()].iter().fold(true, |all, it| all & it));
        let batch = move |rows: std::ops::Range<usize>| {
            let alone = rows.filter(|&row| !is_matched[row]);
            let held = RowSelection::all(self.table.rows.clone()).only(alone);
            let batch = RecordBatch::new_empty(task.inputs[self.side].schema());
            let nulls = RowSelection { batch, rows: Some(UInt32Array::new_null(held.len())) };
            self.joined(&task, [nulls, held])
        };
        stream::iter(chunks).map(batch).boxed()
    }

    /// `pairs` are the streamed rows, and the held ones.
    fn joined(&self, task: &Task, pairs: [RowSelection; 2]) -> Result<RecordBatch> {
        let column =
            |&(side, at): &(usize, usize)| pairs[usize::from(side != self.side)].column(at);
        let columns: Vec<ArrayRef> = self.spec.emitted.iter().map(column).collect::<Result<_>>()?;
        let length = RecordBatchOptions::new().with_row_count(Some(pairs[0].len()));
        Ok(RecordBatch::try_new_with_options(task.schema.clone(), columns, &length)?)
    }
}

impl Operator for JoinSpec {
    fn takes_rows_in_any_order(&self) -> bool {
        true
    }

    fn gives_few_rows(&self, inputs: &[Plan]) -> bool {
        self.numbered.is_some_and(|side| has_few_rows(&inputs[1 - side]))
    }

    fn expected_rows(&self) -> Option<usize> {
        self.expected_rows
    }

    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        self.batches(task).try_flatten_stream().boxed()
    }
}
