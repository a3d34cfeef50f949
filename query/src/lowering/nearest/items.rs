//! The items that pass the filters. They stay in their batches, and are known by their positions.

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use compute_bridge::FlatIndex;
use core_db::Chunk;
use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::row::Rows;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::merge::encode;
use super::recipe::Recipe;
use super::shelves::{part, shelf_of};
use crate::lowering::exec::pieces;
use crate::lowering::formula::{Chosen, Formula};
use crate::tables::ChunkRows;
use crate::tensor::{Real, Tensors};

const PIECE_ROWS: usize = 1 << 15;

struct Piece {
    chosen: Chosen,
    /// The batch that it was cut from, and its first row there.
    origin: (usize, usize),
    /// The position of its first item.
    start: usize,
    /// Encoded only when a tie needs them.
    tie_keys: OnceLock<Result<Rows>>,
}

pub(super) struct Items<'a> {
    recipe: &'a Recipe,
    /// None is empty.
    pieces: Vec<Piece>,
    stored: Option<&'a [ChunkRows]>,
}

/// A shelf, and the rows of it that are items, unless all are.
type Selected<T> = (Arc<FlatIndex<T>>, Option<Vec<u32>>);

/// The items' vectors of one length.
pub(super) struct Vectors<T> {
    pub shelves: Vec<Selected<T>>,
    /// The positions and lengths of other vectors. The shelves have NULLs for them.
    pub misfits: Vec<(usize, usize)>,
}

impl<'a> Items<'a> {
    pub fn new(recipe: &'a Recipe, batches: &[RecordBatch]) -> Result<Self> {
        let cuts = batches.iter().enumerate().flat_map(|(index, batch)| {
            pieces(batch.num_rows(), PIECE_ROWS).map(move |cut| (index, cut))
        });
        let piece = |(index, (first, len)): (usize, (usize, usize))| {
            let chosen = recipe.items.passing(Chosen::all(batches[index].slice(first, len)))?;
            Ok(Piece { chosen, origin: (index, first), start: 0, tie_keys: OnceLock::new() })
        };
        let mut pieces: Vec<Piece> = match recipe.items.has_filters() {
            true => {
                let cuts: Vec<_> = cuts.collect();
                recipe.engine.in_parallel(|| cuts.into_par_iter().map(piece).collect())
            }
            false => cuts.map(piece).collect(),
        }?;
        pieces.retain(|piece| piece.chosen.len() > 0);
        pieces.iter_mut().fold(0, |start, piece| {
            piece.start = start;
            start + piece.chosen.len()
        });
        let is_as_scanned = |stored: &&[ChunkRows]| {
            stored.iter().map(|(_, rows)| rows.len()).eq(batches.iter().map(RecordBatch::num_rows))
        };
        Ok(Self { recipe, pieces, stored: recipe.stored.as_deref().filter(is_as_scanned) })
    }

    pub fn len(&self) -> usize {
        self.pieces.last().map_or(0, |last| last.start + last.chosen.len())
    }

    /// The piece, and the index among its chosen rows.
    fn find(&self, position: usize) -> (usize, usize) {
        let piece = self.pieces.partition_point(|piece| piece.start <= position) - 1;
        (piece, position - self.pieces[piece].start)
    }

    /// For all items, piece by piece.
    pub fn evaluate(&self, formula: &Formula) -> Result<Vec<ArrayRef>> {
        self.recipe
            .engine
            .in_parallel(|| self.pieces.par_iter().map(|piece| formula.on(&piece.chosen)).collect())
    }

    /// The outputs of the items at `positions`.
    pub fn fetch(&self, positions: impl Iterator<Item = usize>) -> Result<Vec<ArrayRef>> {
        let row = |(piece, index): (usize, usize)| (piece, self.pieces[piece].chosen.row(index));
        let rows: Vec<_> = positions.map(|position| row(self.find(position))).collect();
        let column = |position: usize| {
            let sources: Vec<&dyn Array> = self
                .pieces
                .iter()
                .map(|piece| piece.chosen.batch.column(position).as_ref())
                .collect();
            Ok(interleave(&sources, &rows)?)
        };
        self.recipe.items.outputs.iter().map(|output| output.evaluate(rows.len(), column)).collect()
    }

    pub fn vectors<T: Real>(&self, width: usize, memory: &MemoryReservation) -> Result<Vectors<T>> {
        if let Some(shelves) =
            self.stored.map(|stored| self.on_kept_shelves(stored, width)).transpose()?.flatten()
        {
            memory.try_grow(
                shelves.iter().flat_map(|(_, rows)| rows).map(|rows| size_of_val(&rows[..])).sum(),
            )?;
            return Ok(Vectors { shelves, misfits: Vec::new() });
        }
        let (mut parts, mut misfits) = (Vec::new(), Vec::new());
        for (piece, vectors) in self.pieces.iter().zip(self.evaluate(&self.recipe.items.vector)?) {
            let packed =
                Tensors::<T>::new(self.recipe.function.name, &vectors)?.packed(width, memory)?;
            misfits.extend(packed.misfits.iter().map(|&(index, len)| (piece.start + index, len)));
            parts.push(part(packed));
        }
        Ok(Vectors {
            shelves: vec![(Arc::new(shelf_of(&self.recipe.engine, width, parts, memory)?), None)],
            misfits,
        })
    }

    fn on_kept_shelves<T: Real>(
        &self,
        stored: &[ChunkRows],
        width: usize,
    ) -> Result<Option<Vec<Selected<T>>>> {
        let mut chunks = Vec::<&Arc<Chunk>>::new();
        let mut chunk_of_batch = Vec::new();
        let engine = &self.recipe.engine;
        for (chunk, _) in stored {
            if chunks.last().is_none_or(|last| !Arc::ptr_eq(last, chunk)) {
                chunks.push(chunk);
            }
            chunk_of_batch.push(chunks.len() - 1);
        }
        let Some(locations) = engine.shelves.locate::<T>(engine, &chunks, width)? else {
            return Ok(None);
        };
        let located = self.pieces.iter().map(|Piece { chosen, origin: (batch, first), .. }| {
            let (shelf, start) = &locations[chunk_of_batch[*batch]];
            (shelf, start + stored[*batch].1.start + first, chosen)
        });
        let located: Vec<_> = located.collect();
        let selection = |run: &[(&Arc<FlatIndex<T>>, usize, &Chosen)]| {
            let shelf = run[0].0.clone();
            let count = run.iter().map(|(.., chosen)| chosen.len()).sum::<usize>();
            let list = || {
                let mut rows = Vec::with_capacity(count);
                for &(_, first, chosen) in run {
                    match &chosen.rows {
                        Some(own) => rows.extend(own.values().iter().map(|row| first as u32 + row)),
                        None => rows.extend(first as u32..(first + chosen.len()) as u32),
                    }
                }
                rows
            };
            let rows = (count < shelf.rows()).then(list);
            (shelf, rows)
        };
        Ok(Some(
            located.chunk_by(|a, b| Arc::ptr_eq(a.0, b.0) && a.1 < b.1).map(selection).collect(),
        ))
    }

    /// By the later keys of the ORDER BY. [`Self::check_ties`] tells whether they could be computed.
    pub fn compare(&self, a: usize, b: usize) -> Ordering {
        let key = |position: usize| {
            let (piece, index) = self.find(position);
            let Piece { chosen, tie_keys, .. } = &self.pieces[piece];
            tie_keys
                .get_or_init(|| encode(&self.recipe.ties, chosen))
                .as_ref()
                .ok()
                .map(|keys| keys.row(index).data())
        };
        key(a).cmp(&key(b))
    }

    pub fn check_ties(self) -> Result<()> {
        self.pieces
            .into_iter()
            .try_for_each(|piece| piece.tie_keys.into_inner().transpose().map(drop))
    }
}
