//! From positions in a stored table to the chunks that hold those rows.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use compute_bridge::RowIndex;
use core_db::{Chunk, ChunkId, Name, Snapshot, Table};
use datafusion::arrow::array::{Array, UInt64Array};
use datafusion::common::{Result, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::stacked::Stacked;
use crate::operators::Task;
use crate::runtime::Derived;
use crate::sources::live_stretches;
use crate::types::OrFail;
use crate::types::tensor::TensorType;

const ROWS_PER_TASK: usize = 1 << 15;

/// Some rows of a stored column. Every query of these rows shares it, and with it their copy on the GPU.
pub(super) struct StoredVectors {
    pub vectors: Arc<Stacked>,
    table: Name,
    rows: Vec<(ChunkId, Range<usize>)>,
    memory: MemoryReservation,
}

impl StoredVectors {
    /// The row among these of each of `positions` in a `column` of `table`, if all are among them.
    pub fn rows_at(
        &self,
        table: &Table,
        column: usize,
        positions: &UInt64Array,
    ) -> Option<RowIndex> {
        let (mut firsts, mut next) = (HashMap::new(), 0);
        for (chunk, rows) in &self.rows {
            firsts.insert(*chunk, (next, rows));
            next += rows.len();
        }
        let starts = table.starts();
        let row_of = |position: Option<u64>| {
            let position = position? as usize;
            let segment = starts.partition_point(|&start| start <= position) - 1;
            let (first, rows) = firsts.get(&table.segments()[segment].chunks()[column].id())?;
            let row = Some(position - starts[segment]).filter(|row| rows.contains(row))?;
            u32::try_from(first + row - rows.start).ok()
        };
        RowIndex::new(positions.iter().map(row_of).collect::<Option<_>>()?, next).ok()
    }
}

impl Derived for StoredVectors {
    fn bytes(&self) -> usize {
        self.memory.size()
    }

    fn is_current(&self, tables: &Snapshot) -> bool {
        let segments = || tables.table(&self.table).into_iter().flat_map(|table| table.segments());
        let is_live =
            |id| segments().flat_map(|segment| segment.chunks()).any(|chunk| chunk.id() == id);
        self.rows.iter().all(|(id, _)| is_live(*id))
    }
}

/// The vectors at `positions`, and the row among them of each position, unless they are just those, in order.
///
/// Runs on the current rayon pool. A NULL position gets row 0.
pub(super) fn locate(
    task: &Task,
    (table, column): (Name, usize),
    positions: &UInt64Array,
) -> Result<(Arc<StoredVectors>, Option<RowIndex>)> {
    let execution = task.kernels.slot.get();
    let stored = execution.table(&table)?;
    let (segments, starts) = (stored.segments(), stored.starts());
    let chunk = |segment: usize| &segments[segment].chunks()[column];

    if let Some(run) = as_run(positions) {
        let within = |segment: usize| {
            let clamp =
                |row: usize| row.clamp(starts[segment], starts[segment + 1]) - starts[segment];
            Some((chunk(segment), clamp(run.start)..clamp(run.end)))
                .filter(|(_, rows)| !rows.is_empty())
        };
        return Ok((find(task, table, (0..segments.len()).filter_map(within).collect())?, None));
    }
    // Of a shard, most zones are not this worker's, and must not go to its GPU.
    let stretches = live_stretches(stored)?;
    let starts = Vec::from_iter(stretches.iter().map(|it| it.offset + it.rows.start));
    let rows = || (0..positions.len()).into_par_iter().with_min_len(ROWS_PER_TASK);
    let position = |row: usize| positions.is_valid(row).then(|| positions.value(row) as usize);
    let stretch_of = |position: usize| starts.partition_point(|&start| start <= position) - 1;
    let untouched = || vec![false; stretches.len()];
    let touch = |mut is_touched: Vec<bool>, position| {
        is_touched[stretch_of(position)] = true;
        is_touched
    };
    let either = |a: Vec<bool>, b: Vec<bool>| a.into_iter().zip(b).map(|(a, b)| a | b).collect();
    let is_touched = rows().filter_map(position).fold(untouched, touch).reduce(untouched, either);

    // For each stretch, the rows before it that are left out.
    let (mut skipped, mut parts, mut taken) = (Vec::new(), Vec::new(), 0);
    for (at, stretch) in stretches.iter().enumerate() {
        skipped.push(starts[at] - taken);
        if is_touched[at] {
            taken += stretch.rows.len();
            parts.push((&stretch.segment.chunks()[column], stretch.rows.clone()));
        }
    }
    let stored = find(task, table, parts)?;
    let count = stored.vectors.rows();
    if u32::try_from(count).is_err() {
        return exec_err!("{count} rows are too many to gather from");
    }
    let row_of =
        |row| position(row).map_or(0, |position| (position - skipped[stretch_of(position)]) as u32);
    Ok((stored, Some(RowIndex::new(rows().map(row_of).collect(), count.max(1)).or_fail()?)))
}

/// The range that `numbers` count through, if they do.
pub(super) fn as_run(numbers: &UInt64Array) -> Option<Range<usize>> {
    let first = *numbers.values().first().filter(|_| numbers.null_count() == 0)?;
    let counted = numbers.values().par_iter().with_min_len(ROWS_PER_TASK).enumerate();
    counted
        .all(|(at, &number)| number == first + at as u64)
        .then(|| first as usize..first as usize + numbers.len())
}

fn find(
    task: &Task,
    table: Name,
    parts: Vec<(&Arc<Chunk>, Range<usize>)>,
) -> Result<Arc<StoredVectors>> {
    let rows = Vec::from_iter(parts.iter().map(|(chunk, rows)| (chunk.id(), rows.clone())));
    if let Some(kept) = task.engine.cache.find(|kept: &StoredVectors| kept.rows == rows).pop() {
        return Ok(kept);
    }
    let slice = |(chunk, rows): (&Arc<Chunk>, Range<usize>)| {
        Ok((chunk.values().or_fail()?.slice(rows.start, rows.len()), Some(chunk.clone())))
    };
    let parts: Vec<_> = parts.into_par_iter().map(slice).collect::<Result<_>>()?;
    let float = TensorType::widest(
        parts.first().and_then(|(values, _)| TensorType::of(values.data_type())),
    );
    let memory = task.engine.memory.open_account();
    let vectors = Arc::new(Stacked::new(parts, float, true, &memory)?);
    let stored = Arc::new(StoredVectors { vectors, table, rows, memory });
    if task.engine.views().iter().any(|tables| stored.is_current(tables)) {
        task.engine.cache.insert(stored.clone(), |other| other.rows == stored.rows);
    }
    Ok(stored)
}
