//! The items that pass the filters. They stay in their batches, and are known by their positions.

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use compute_bridge::FlatIndex;
use core_db::Chunk;
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::row::Rows;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::SearchSpec;
use super::indexes::{flat_index, locate_chunks, part};
use super::merge::encode;
use crate::exprs::{BoundExpr, RowSelection};
use crate::operators::Task;
use crate::sources::{InputRows, SegmentScanExec};
use crate::types::Tensors;
use crate::types::tensor::Real;

const PIECE_ROWS: usize = 1 << 15;

struct Piece {
    chosen: RowSelection,
    /// The batch that it was cut from, and its first row there.
    origin: (usize, usize),
    /// The position of its first item.
    start: usize,
    /// Encoded only when a tie needs them.
    tie_keys: OnceLock<Result<Rows>>,
}

pub(super) struct Items<'a> {
    spec: &'a SearchSpec,
    task: &'a Task,
    share: &'a [InputRows],
    /// None is empty.
    pieces: Vec<Piece>,
}

/// An index, and the rows of it that are items, unless all are.
type Selected<T> = (Arc<FlatIndex<T>>, Option<Vec<u32>>);

/// The items' vectors of one length.
pub(super) struct Vectors<T> {
    pub indexes: Vec<Selected<T>>,
    /// The positions and lengths of other vectors. The indexes have NULLs for them.
    pub misfits: Vec<(usize, usize)>,
}

impl<'a> Items<'a> {
    pub fn new(spec: &'a SearchSpec, task: &'a Task, share: &'a [InputRows]) -> Result<Self> {
        let cuts = share.iter().enumerate().flat_map(|(index, rows)| {
            rows.selection
                .pieces(PIECE_ROWS)
                .map(move |(first, selection)| ((index, first), selection))
        });
        let piece = |(origin, selection)| {
            Ok(Piece {
                chosen: spec.items.passing(selection)?,
                origin,
                start: 0,
                tie_keys: OnceLock::new(),
            })
        };
        let cuts = Vec::from_iter(cuts);
        let mut pieces: Vec<Piece> = match cuts.len() > 1 && !spec.items.filters.is_empty() {
            true => task.engine.in_parallel(|| cuts.into_par_iter().map(piece).collect()),
            false => cuts.into_iter().map(piece).collect(),
        }?;
        pieces.retain(|piece| piece.chosen.len() > 0);
        pieces.iter_mut().fold(0, |start, piece| {
            piece.start = start;
            start + piece.chosen.len()
        });
        Ok(Self { spec, task, share, pieces })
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
    pub fn evaluate(&self, bound: &BoundExpr) -> Result<Vec<ArrayRef>> {
        self.task
            .engine
            .in_parallel(|| self.pieces.par_iter().map(|piece| bound.on(&piece.chosen)).collect())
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
        self.spec.items.outputs.iter().map(|output| output.evaluate(rows.len(), column)).collect()
    }

    pub fn vectors<T: Real>(&self, width: usize, memory: &MemoryReservation) -> Result<Vectors<T>> {
        if let Some(indexes) = self.in_kept_indexes(width)? {
            memory.try_grow(
                indexes.iter().flat_map(|(_, rows)| rows).map(|rows| size_of_val(&rows[..])).sum(),
            )?;
            return Ok(Vectors { indexes, misfits: Vec::new() });
        }
        let (mut parts, mut misfits) = (Vec::new(), Vec::new());
        for (piece, vectors) in self.pieces.iter().zip(self.evaluate(&self.spec.items.vector)?) {
            let packed =
                Tensors::<T>::new(self.spec.function.name, &vectors)?.packed(width, memory)?;
            misfits.extend(packed.misfits.iter().map(|&(index, len)| (piece.start + index, len)));
            parts.push(part(packed));
        }
        Ok(Vectors {
            indexes: vec![(Arc::new(flat_index(&self.task.engine, width, parts, memory)?), None)],
            misfits,
        })
    }

    /// `None` unless the vectors are a stored column, and all are `width` long.
    fn in_kept_indexes<T: Real>(&self, width: usize) -> Result<Option<Vec<Selected<T>>>> {
        let scan = self.task.inputs[0].downcast_ref::<SegmentScanExec>();
        let Some((scan, column)) = scan.zip(self.spec.items.vector.as_column()) else {
            return Ok(None);
        };
        let mut chunks = Vec::<&Arc<Chunk>>::new();
        let mut chunk_of_batch = Vec::new();
        for rows in self.share {
            let Some(chunk) = rows.chunk(column) else { return Ok(None) };
            if chunks.last().is_none_or(|last| last.id() != chunk.id()) {
                chunks.push(chunk);
            }
            chunk_of_batch.push(chunks.len() - 1);
        }
        let Some(locations) = locate_chunks::<T>(&self.task.engine, scan, &chunks, width)? else {
            return Ok(None);
        };
        let located = self.pieces.iter().map(|Piece { chosen, origin: (batch, first), .. }| {
            let (index, start) = &locations[chunk_of_batch[*batch]];
            (index, start + self.share[*batch].first_row + first, chosen)
        });
        let located: Vec<_> = located.collect();
        let selection = |run: &[(&Arc<FlatIndex<T>>, usize, &RowSelection)]| {
            let index = run[0].0.clone();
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
            let rows = (count < index.rows()).then(list);
            (index, rows)
        };
        Ok(Some(
            located
                .chunk_by(|a, b| {
                    Arc::ptr_eq(a.0, b.0) && a.1 + a.2.row(a.2.len() - 1) < b.1 + b.2.row(0)
                })
                .map(selection)
                .collect(),
        ))
    }

    /// By the later keys of the ORDER BY. [`Self::check_ties`] tells whether they could be computed.
    pub fn compare(&self, a: usize, b: usize) -> Ordering {
        let key = |position: usize| {
            let (piece, index) = self.find(position);
            let Piece { chosen, tie_keys, .. } = &self.pieces[piece];
            tie_keys
                .get_or_init(|| encode(&self.spec.ties, chosen))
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
