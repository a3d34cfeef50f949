//! The items that pass the filters. They stay in their batches, and are known by their positions.
//!
//! Nothing here depends on the queries, so the cache may keep it while the tables stand.

use std::sync::{Arc, OnceLock};

use compute_bridge::{Grouping, ItemTerms, Owner};
use core_db::{Chunk, Name};
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::{interleave, max};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::approximate::ChunkItems;
use super::indexes::RowLists;
use super::sides::term_values;
use super::{AllPairsSpec, ITEMS, KeyTest, Side, positions};
use crate::exprs::{BoundExpr, RowSelection};
use crate::operators::Task;
use crate::operators::keys::{KeyColumns, values_at};
use crate::sources::{InputRows, SegmentScanExec};

pub(super) const PIECE_ROWS: usize = 1 << 15;

pub(super) struct Piece {
    pub chosen: RowSelection,
    /// Which column of `chosen` holds positions, and the stored vectors at those.
    pub fetched: Option<(usize, RowSelection)>,
    /// The chunk that its vectors lie in, and the row of that at which their batch starts.
    pub chunk: Option<(Arc<Chunk>, usize)>,
    /// The position of its first item.
    pub start: usize,
}

impl Piece {
    pub fn len(&self) -> usize {
        self.chosen.len()
    }

    /// The rows that hold a column of the input, and which of their columns it is.
    fn source(&self, column: usize) -> (&RowSelection, usize) {
        match &self.fetched {
            Some((own, vectors)) if *own == column => (vectors, 0),
            _ => (&self.chosen, column),
        }
    }

    pub fn vector_rows(&self) -> &RowSelection {
        self.fetched.as_ref().map_or(&self.chosen, |(_, vectors)| vectors)
    }

    pub fn on(&self, expr: &BoundExpr) -> Result<ArrayRef> {
        expr.evaluate(self.len(), |column| {
            let (rows, column) = self.source(column);
            rows.column(column)
        })
    }
}

/// A number for the partition of each item.
pub(super) struct Groups {
    pub of_item: Grouping,
    /// Whether those numbers rise with the keys, as a numbering sorts them.
    pub are_in_order: bool,
}

/// A number for the keys of each item.
pub(super) struct ItemLabels {
    pub of_item: Vec<u32>,
    /// The keys that each number stands for.
    pub keys: Vec<ArrayRef>,
}

pub(super) struct Items {
    /// None is empty.
    pub pieces: Vec<Piece>,
    /// The table whose chunks hold the vectors.
    pub table: Option<Name>,
    pub terms: ItemTerms,
    pub groups: Option<Groups>,
    pub labels: Option<ItemLabels>,
    pub row_lists: RowLists,
    /// For an index.
    pub by_chunk: OnceLock<Vec<ChunkItems>>,
    /// If they are kept, it lets what the GPU is told of them stay there.
    pub owner: Option<Owner>,
}

impl Items {
    /// `stored` is the last input, if the spec has positions in it.
    pub fn new(
        spec: &AllPairsSpec,
        task: &Task,
        [share, stored]: [&[InputRows]; 2],
        is_kept: bool,
        memory: &MemoryReservation,
    ) -> Result<Self> {
        let (mut pieces, input) = match spec.positions {
            Some(column) => {
                (positions::pieces(task, share, column, stored, memory)?, task.inputs.last())
            }
            None => (filtered(spec, task, share)?, task.inputs.get(ITEMS)),
        };
        pieces.retain(|piece| piece.len() > 0);
        pieces.iter_mut().fold(0, |start, piece| {
            piece.start = start;
            start + piece.len()
        });
        let mut items = Self {
            pieces,
            table: input
                .and_then(|it| it.downcast_ref::<SegmentScanExec>())
                .map(|scan| scan.table()),
            terms: ItemTerms::default(),
            groups: None,
            labels: None,
            row_lists: RowLists::default(),
            by_chunk: OnceLock::new(),
            owner: is_kept.then(|| Arc::new(()) as Owner),
        };
        // A selection and a row list have a number for each item, as do each term, the groups and the labels.
        let is_listed = items.pieces.iter().any(|piece| piece.vector_rows().rows.is_some());
        let Side { terms, partition, keys, .. } = &spec.items;
        let numbers =
            2 * usize::from(is_listed) + terms.len() + partition.len() + keys.len().min(1);
        memory.try_grow(items.len() * numbers * size_of::<u32>())?;
        if !spec.items.terms.is_empty() {
            let terms = task.engine.in_parallel(|| Ok(items.terms_of(&spec.items.terms)))?;
            task.kernels.check_cancelled()?;
            items.terms = if is_kept { terms.lasting() } else { terms };
        }
        if !keys.is_empty() && items.len() > 0 {
            let (keys, null_is_a_key) = (items.evaluate(task, keys)?, spec.key_test.matches_null());
            let number = || KeyColumns::joined(&keys)?.codes(null_is_a_key, memory);
            let mut codes = task.engine.in_parallel(number)?;
            if let KeyTest::Ordered { is_greater: true, .. } = spec.key_test {
                // The kernel lets only the lesser labels meet a query.
                let last = codes.first_rows.len() as u32 - 1;
                codes.of_row.iter_mut().for_each(|code| *code = last - *code);
                codes.first_rows.reverse();
            }
            let keys = values_at(&keys, &codes.first_rows)?;
            memory.try_grow(keys.iter().map(|key| key.get_buffer_memory_size()).sum())?;
            items.labels = Some(ItemLabels { of_item: codes.of_row, keys });
        }
        if !spec.items.partition.is_empty() && items.len() > 0 {
            let keys = items.evaluate(task, &spec.items.partition)?;
            let codes =
                task.engine.in_parallel(|| KeyColumns::joined(&keys)?.codes(true, memory))?;
            // Codes put NULLs first, and read unsigned keys as signed.
            let sorts_alike = |key: &ArrayRef| {
                let largest = key.as_primitive_opt::<UInt64Type>().and_then(max);
                key.logical_null_count() == 0
                    && !key.data_type().is_nested()
                    && largest <= Some(i64::MAX as u64)
            };
            let (of_item, are_in_order) =
                (Grouping::new(codes.of_row), keys.iter().flatten().all(sorts_alike));
            items.groups = Some(Groups {
                are_in_order,
                of_item: if is_kept { of_item.lasting() } else { of_item },
            });
        }
        Ok(items)
    }

    fn terms_of(&self, terms: &[BoundExpr]) -> ItemTerms {
        let values = |term| {
            let parts =
                self.pieces.par_iter().map(|piece| term_values(piece.on(term), piece.len()));
            parts.collect::<Vec<_>>().concat()
        };
        ItemTerms::new(&Vec::from_iter(terms.iter().map(values)))
    }

    pub fn len(&self) -> usize {
        self.pieces.last().map_or(0, |last| last.start + last.len())
    }

    /// The piece, and the index among its rows.
    pub fn find(&self, position: usize) -> (usize, usize) {
        let piece = self.pieces.partition_point(|piece| piece.start <= position) - 1;
        (piece, position - self.pieces[piece].start)
    }

    /// For each piece, the values of each of `exprs`.
    pub fn evaluate(&self, task: &Task, exprs: &[BoundExpr]) -> Result<Vec<Vec<ArrayRef>>> {
        let of_piece = |piece: &Piece| exprs.iter().map(|expr| piece.on(expr)).collect();
        task.engine.in_parallel(|| self.pieces.par_iter().map(of_piece).collect())
    }

    /// The values of `expr` for the items at `positions`.
    pub fn fetch(
        &self,
        expr: &BoundExpr,
        positions: impl ExactSizeIterator<Item = usize> + Clone,
    ) -> Result<ArrayRef> {
        if let Some(first) = positions.clone().next()
            && let (piece, start) = self.find(first)
            && let (piece, len) = (&self.pieces[piece], positions.len())
            && start + len <= piece.len()
            && positions.clone().eq(first..first + len)
        {
            return expr.evaluate(len, |column| {
                let (rows, column) = piece.source(column);
                rows.slice(start..start + len).column(column)
            });
        }
        let mut last = 0;
        let find = |position: usize| {
            // Cells come in the order of their items.
            let Piece { start, chosen, .. } = &self.pieces[last];
            if !(*start..start + chosen.len()).contains(&position) {
                last = self.find(position).0;
            }
            (last, position - self.pieces[last].start)
        };
        // Each array that `interleave` is given costs as much as many rows do.
        let (mut used, mut places) =
            (Vec::from_iter(self.pieces.first()), vec![None; self.pieces.len()]);
        let place = |(piece, index): (usize, usize)| {
            let add = || {
                used.push(&self.pieces[piece]);
                used.len() - 1
            };
            (*places[piece].get_or_insert_with(add), index)
        };
        let found = Vec::from_iter(positions.map(find).map(place));
        expr.evaluate(found.len(), |column| {
            let sources = Vec::from_iter(used.iter().map(|piece| piece.source(column)));
            let arrays = sources.iter().map(|(rows, at)| rows.batch.column(*at).as_ref());
            let rows = found.iter().map(|&(piece, index)| (piece, sources[piece].0.row(index)));
            Ok(interleave(&Vec::<&dyn Array>::from_iter(arrays), &Vec::from_iter(rows))?)
        })
    }
}

fn filtered(spec: &AllPairsSpec, task: &Task, share: &[InputRows]) -> Result<Vec<Piece>> {
    let cuts =
        share.iter().flat_map(|rows| rows.selection.pieces(PIECE_ROWS).map(move |cut| (rows, cut)));
    let piece = |(rows, (first, selection)): (&InputRows, (usize, RowSelection))| {
        let chunk = spec.items.vector.as_column().and_then(|column| rows.chunk(column));
        Ok(Piece {
            chosen: spec.items.passing(selection)?,
            fetched: None,
            chunk: chunk.map(|chunk| (chunk.clone(), rows.first_row + first)),
            start: 0,
        })
    };
    let cuts = Vec::from_iter(cuts);
    match cuts.len() > 1 && !spec.items.filters.is_empty() {
        true => task.engine.in_parallel(|| cuts.into_par_iter().map(piece).collect()),
        false => cuts.into_iter().map(piece).collect(),
    }
}
