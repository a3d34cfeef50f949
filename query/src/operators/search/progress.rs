//! A search between two of its batches. It holds the pairs of one call at a time, and what its ending keeps.

use std::borrow::Cow;
use std::sync::Arc;

use compute_bridge::Neighbour;
use core_db::row_bytes;
use datafusion::arrow::array::{
    ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt64Array, new_null_array,
};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::call::Share;
use super::items::Items;
use super::lookups::LookupTable;
use super::pairs::PairColumns;
use super::sides::encode;
use super::{AllPairsSpec, FIRST_LOOKUP, MatchKind, PairEnding, QUERIES};
use crate::exprs::{CHUNK_ROWS, RowSelection};
use crate::operators::Task;
use crate::operators::lineage::{CacheKey, Kept};
use crate::sources::InputRows;
use crate::types::tensor::Real;

/// How many chunks of rows are made at once, unless they hold vectors or text.
const CHUNKS_PER_STEP: usize = 128;

pub(super) enum Arrival {
    /// All of the items.
    Kept(Arc<Kept<Items>>),
    Read {
        rows: Vec<InputRows>,
        stored: Vec<InputRows>,
        key: Option<CacheKey>,
        is_only: bool,
        is_last: bool,
    },
    End,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiting,
    /// The outbox has pairs.
    Pairing,
    /// The share is searched. The outbox may have its items, for a join that keeps them.
    AfterShare,
    /// The outbox may have the queries, for a join that keeps them.
    AfterAll,
    Finished,
}

pub(super) struct Progress<T> {
    spec: Arc<AllPairsSpec>,
    queries: RowSelection,
    lookups: Vec<LookupTable>,
    phase: Phase,
    items: Option<Arc<Kept<Items>>>,
    /// `None` if it has no pairs.
    share: Option<Share<T>>,
    is_last_share: bool,
    /// What is yet to become rows, from `sent` on.
    outbox: Vec<Neighbour>,
    sent: usize,
    /// For each row of the side that a join keeps, whether it has a pair.
    matched: Vec<bool>,
    /// For a numbering, the rows that may be among the first, and the numbers of each batch once they are ranked.
    best: Vec<RecordBatch>,
    numbers: Vec<ArrayRef>,
    held: MemoryReservation,
    _inputs: Arc<MemoryReservation>,
}

impl<T: Real> Progress<T> {
    /// Reads the queries and the lookups.
    pub async fn new(spec: Arc<AllPairsSpec>, task: &Arc<Task>) -> Result<Self> {
        let memory = Arc::new(task.engine.memory.open_account());
        let mut queries =
            spec.queries.passing(RowSelection::all(task.whole(QUERIES, &memory).await?.rows))?;
        if !spec.queries.ties.is_empty() {
            // In a cell, the earliest of the queries that tie wins.
            let keys = encode(&spec.queries.ties, |key| key.on(&queries))?;
            let mut order = Vec::from_iter(0..queries.len());
            order.sort_by_key(|&query| keys.row(query));
            queries = queries.only(order.into_iter());
        }
        let mut lookups = Vec::new();
        for number in 0..spec.lookups.len() {
            let rows = task.whole(FIRST_LOOKUP + number, &memory).await?.rows;
            let (spec, memory) = (spec.clone(), memory.clone());
            let index = move || LookupTable::new(&spec.lookups[number], rows, &memory);
            lookups.push(task.compute(|task| task.engine.in_parallel(index)).await?);
        }
        let keeps_queries = matches!(spec.ending, PairEnding::Matches { of_items: false, .. });
        Ok(Self {
            matched: vec![false; if keeps_queries { queries.len() } else { 0 }],
            spec,
            queries,
            lookups,
            phase: Phase::Waiting,
            items: None,
            share: None,
            is_last_share: false,
            outbox: Vec::new(),
            sent: 0,
            best: Vec::new(),
            numbers: Vec::new(),
            held: task.engine.memory.open_account(),
            _inputs: memory,
        })
    }

    pub fn needs_no_items(&self) -> bool {
        self.queries.len() == 0 && self.kept_side(true).is_none()
    }

    /// Whether the next step needs an [`Arrival`].
    pub fn is_waiting(&self) -> bool {
        self.phase == Phase::Waiting
    }

    pub fn is_finished(&self) -> bool {
        self.phase == Phase::Finished
    }

    /// The kind of join, if it keeps the items or else the queries.
    fn kept_side(&self, is_items: bool) -> Option<MatchKind> {
        match self.spec.ending {
            PairEnding::Matches { of_items, kind } if of_items == is_items => Some(kind),
            _ => None,
        }
    }

    /// Works until it has rows to give, needs more items, or is finished.
    pub fn step(&mut self, task: &Task, arrival: Option<Arrival>) -> Result<Vec<RecordBatch>> {
        if let Some(arrival) = arrival {
            self.receive(task, arrival)?;
        }
        loop {
            let bytes =
                self.best.iter().map(row_bytes).sum::<usize>() + size_of_val(&self.outbox[..]);
            self.held.try_resize(bytes)?;
            while self.sent < self.outbox.len() {
                let batches = self.send(task)?;
                if self.spec.numbering().is_none() {
                    return Ok(batches);
                }
                self.held.try_grow(batches.iter().map(row_bytes).sum())?;
                self.best.extend(batches);
            }
            (self.outbox, self.sent) = (Vec::new(), 0);
            match self.phase {
                Phase::Pairing => self.call(task)?,
                Phase::AfterShare if self.is_last_share => self.close(),
                Phase::AfterShare => (self.phase, self.items) = (Phase::Waiting, None),
                Phase::AfterAll => {
                    self.phase = Phase::Finished;
                    let numbered = |(rows, numbers): (&RecordBatch, &ArrayRef)| {
                        batch(
                            &task.schema,
                            [rows.columns(), std::slice::from_ref(numbers)].concat(),
                            numbers.len(),
                        )
                    };
                    return self.best.iter().zip(&self.numbers).map(numbered).collect();
                }
                Phase::Waiting | Phase::Finished => return Ok(Vec::new()),
            }
        }
    }

    fn receive(&mut self, task: &Task, arrival: Arrival) -> Result<()> {
        let (items, is_only);
        (items, is_only, self.is_last_share) = match arrival {
            Arrival::Kept(items) => (items, true, true),
            Arrival::Read { rows, stored, key, is_only, is_last } => {
                let memory = task.engine.memory.open_account();
                let items = Items::new(&self.spec, task, [&rows, &stored], key.is_some(), &memory)?;
                (task.keep(key, items, memory), is_only, is_last)
            }
            Arrival::End => {
                self.close();
                return Ok(());
            }
        };
        if self.kept_side(true).is_some() {
            self.matched = vec![false; items.len()];
        }
        let share = || Share::new(&self.spec, task, items.clone(), &self.queries, is_only);
        self.share = (items.len() > 0 && self.queries.len() > 0).then(share).transpose()?;
        (self.phase, self.items) = (Phase::Pairing, Some(items));
        Ok(())
    }

    /// Fills the outbox from the next call, or ends the share.
    fn call(&mut self, task: &Task) -> Result<()> {
        let mut share = self.share.take();
        let pairs = share.as_mut().map(|it| it.next_pairs(task, self.columns())).transpose()?;
        if let Some(pairs) = pairs.flatten() {
            (self.share, self.outbox) = (share, pairs);
            return Ok(());
        }
        self.phase = Phase::AfterShare;
        self.outbox = self.kept_rows(true);
        share.map_or(Ok(()), |share| self.rank(task, &share))
    }

    fn close(&mut self) {
        (self.phase, self.items, self.outbox) = (Phase::AfterAll, None, self.kept_rows(false));
    }

    /// The items or else the queries that a join gives by themselves.
    fn kept_rows(&self, is_items: bool) -> Vec<Neighbour> {
        let Some(kind) = self.kept_side(is_items) else { return Vec::new() };
        let is_given = |&row: &usize| {
            kind == MatchKind::Mark || self.matched[row] == (kind == MatchKind::Semi)
        };
        let alone = |row| Neighbour { query: row, position: row, distance: None };
        (0..self.matched.len()).filter(is_given).map(alone).collect()
    }

    /// Leaves only the first k of each partition in `best`, and numbers them.
    fn rank(&mut self, task: &Task, share: &Share<T>) -> Result<()> {
        let Some((first, numbering)) = self.spec.first().zip(self.spec.numbering()) else {
            return Ok(());
        };
        let are_ties_settled =
            !first.keeps_ties || (numbering.counting.has_peers() && numbering.ranking.len() == 1);
        if share.is_whole
            && share.first(&self.spec).is_some()
            && share
                .items
                .groups
                .as_ref()
                .is_some_and(|it| it.are_in_order || self.spec.sorted_by.is_empty())
            && are_ties_settled
            && share.has_cells_as_partitions
        {
            let longest = self.best.iter().map(RecordBatch::num_rows).max().unwrap_or(0);
            let ones = UInt64Array::from(vec![1; longest]);
            self.numbers =
                self.best.iter().map(|it| Arc::new(ones.slice(0, it.num_rows())) as _).collect();
        } else {
            let found = concat_batches(&self.spec.emitted_schema, &std::mem::take(&mut self.best))?;
            let (rows, numbers) = numbering.merge(&task.engine, found, first.k)?;
            (self.best, self.numbers) = (vec![rows], vec![numbers]);
        }
        Ok(())
    }

    fn columns(&self) -> PairColumns<'_> {
        let items = self.items.as_ref().map(|items| &***items);
        PairColumns { spec: &self.spec, items, queries: &self.queries, lookups: &self.lookups }
    }

    /// Turns the next part of the outbox into rows.
    fn send(&mut self, task: &Task) -> Result<Vec<RecordBatch>> {
        let is_narrow = task.schema.fields().iter().all(|it| it.data_type().is_primitive());
        let most = CHUNK_ROWS * if is_narrow { CHUNKS_PER_STEP } else { 1 };
        let part = &self.outbox[self.sent..self.outbox.len().min(self.sent + most)];
        let rows = |pairs| match self.phase {
            Phase::Pairing => self.rows_of_pairs(task, pairs),
            _ => Ok((self.rows_alone(task, pairs)?, Vec::new())),
        };
        let made: Vec<_> = match part.len() > CHUNK_ROWS || !self.lookups.is_empty() {
            true => task.engine.in_parallel(|| part.par_chunks(CHUNK_ROWS).map(rows).collect())?,
            false => vec![rows(part)?],
        };
        self.sent += part.len();
        made.iter().flat_map(|(_, matched)| matched).for_each(|&row| self.matched[row] = true);
        Ok(made.into_iter().map(|(rows, _)| rows).collect())
    }

    /// Also gives the rows that they match of the side that a join keeps.
    fn rows_of_pairs(&self, task: &Task, pairs: &[Neighbour]) -> Result<(RecordBatch, Vec<usize>)> {
        let (spec, columns) = (&*self.spec, self.columns());
        let are_tested = self.share.as_ref().is_some_and(|share| share.first(spec).is_some());
        let pairs = match are_tested || spec.conditions.is_empty() {
            true => Cow::Borrowed(pairs),
            false => {
                columns.passing(&spec.conditions, pairs)?.into_iter().map(|at| pairs[at]).collect()
            }
        };
        let mut matched = Vec::new();
        if let PairEnding::Matches { of_items, kind } = spec.ending {
            matched
                .extend(pairs.iter().map(|pair| if of_items { pair.position } else { pair.query }));
            if kind != MatchKind::Outer {
                return Ok((RecordBatch::new_empty(task.schema.clone()), matched));
            }
        }
        if pairs.is_empty() {
            return Ok((RecordBatch::new_empty(spec.emitted_schema.0.clone()), matched));
        }
        let values = spec.emitted.iter().map(|&column| columns.column(column, &pairs));
        Ok((batch(&spec.emitted_schema, values.collect::<Result<_>>()?, pairs.len())?, matched))
    }

    /// Rows of the side that a join keeps, with NULLs for the other.
    fn rows_alone(&self, task: &Task, rows: &[Neighbour]) -> Result<RecordBatch> {
        let (spec, items) = (&*self.spec, self.spec.items.outputs.len());
        let own = if self.phase == Phase::AfterShare {
            0..items
        } else {
            items..items + spec.queries.outputs.len()
        };
        let mut values = Vec::new();
        for (column, field) in spec.emitted.iter().zip(task.schema.fields()) {
            values.push(match own.contains(column) {
                true => self.columns().column(*column, rows)?,
                false => new_null_array(field.data_type(), rows.len()),
            });
        }
        values.push(Arc::new(BooleanArray::from_iter(
            rows.iter().map(|row| Some(self.matched[row.query])),
        )));
        batch(&task.schema, values, rows.len())
    }
}

/// The last of `columns`, a number or a mark, is dropped unless `schema` has it.
fn batch(schema: &SchemaRef, mut columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    columns.truncate(schema.fields().len());
    let length = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &length)?)
}
