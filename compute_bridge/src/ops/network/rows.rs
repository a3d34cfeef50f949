//! Builds lists of neighbours on all threads, a block of rows on each.

use std::ops::Range;

use rayon::prelude::*;

use crate::tensor::graph::{partitioned, pieces};
use crate::tensor::{Csr, steps};

/// Enough that a block is in the cache, and that the one with the hubs is a small part of the work.
const BLOCKS: usize = 1024;
const LEAST_ROWS: usize = 64;
/// A longer row is sorted by all threads.
const LONG_ROW: usize = 1 << 16;

/// A column, and what the entry there is labelled with.
type Cell<L> = (u32, L);

/// Consecutive rows of a square matrix.
#[derive(Default)]
pub(crate) struct Block {
    ends: Vec<u32>,
    pub columns: Vec<u32>,
    /// Stays empty if there are none.
    pub weights: Vec<f64>,
}

impl Block {
    fn end_row(&mut self) {
        self.ends.push(self.columns.len() as u32);
    }
}

/// The rows of each block. That is a power of two.
fn block_len(nodes: usize) -> usize {
    nodes.div_ceil(BLOCKS).max(LEAST_ROWS).next_power_of_two()
}

/// The lists to which `fill` adds each node's entries.
pub(crate) fn by_rows(nodes: usize, fill: impl Fn(usize, &mut Block) + Sync) -> Csr<f64> {
    let block_of = |rows: Range<usize>| {
        let mut block = Block::default();
        for row in rows {
            fill(row, &mut block);
            block.end_row();
        }
        block
    };
    let rows = Vec::from_iter(steps(nodes, block_len(nodes)));
    joined(rows.into_par_iter().with_max_len(1).map(block_of).collect())
}

/// The lists with an entry at each `rows[i]`, `columns[i]`, in the order of columns. The entries of
/// one cell become one, whose weight `merged` gives from their sorted labels.
pub(super) fn from_entries<L: Copy + Ord + Default + Send + Sync>(
    nodes: usize,
    [rows, columns]: [&[u32]; 2],
    label: impl Fn(usize) -> L + Sync,
    merged: impl Fn(&[Cell<L>]) -> Option<f64> + Sync,
) -> Csr<f64> {
    let shift = block_len(nodes).ilog2();
    let ranges = Vec::from_iter(steps(nodes, 1 << shift));
    let (mut entries, lens) = partitioned(
        (rows.len(), ranges.len()),
        |at| (rows[at] >> shift) as usize,
        |at| (rows[at], (columns[at], label(at))),
    );
    let block_of = |(entries, range): (&mut [(u32, Cell<L>)], Range<usize>)| {
        let mut lens = vec![0; range.len()];
        entries.iter().for_each(|(row, _)| lens[*row as usize - range.start] += 1);
        let mut cells = vec![Default::default(); entries.len()];
        let mut slots = Vec::from_iter(
            pieces(&mut cells, lens.iter().copied()).into_iter().map(<[_]>::iter_mut),
        );
        for &(row, cell) in &*entries {
            slots[row as usize - range.start].next().into_iter().for_each(|slot| *slot = cell);
        }
        let mut block = Block { columns: Vec::with_capacity(cells.len()), ..Block::default() };
        for row in pieces(&mut cells, lens.into_iter()) {
            if row.len() > LONG_ROW {
                row.par_sort_unstable()
            } else {
                row.sort_unstable()
            }
            for same in row.chunk_by(|a, b| a.0 == b.0) {
                block.columns.push(same[0].0);
                block.weights.extend(merged(same));
            }
            block.end_row();
        }
        block
    };
    let blocks = pieces(&mut entries, lens.into_iter()).into_par_iter().zip(ranges);
    let blocks = blocks.with_max_len(1).map(block_of).collect();
    drop(entries);
    joined(blocks)
}

fn joined(blocks: Vec<Block>) -> Csr<f64> {
    let mut offsets = vec![0];
    for block in &blocks {
        let start = offsets[offsets.len() - 1];
        offsets.extend(block.ends.iter().map(|end| start + end));
    }
    let columns = concatenated(blocks.iter().map(|block| &block.columns[..]).collect());
    let weights = concatenated(blocks.iter().map(|block| &block.weights[..]).collect());
    let nodes = offsets.len() - 1;
    Csr::trusted(offsets, columns, (!weights.is_empty()).then_some(weights), nodes)
}

fn concatenated<T: Copy + Default + Send + Sync>(parts: Vec<&[T]>) -> Vec<T> {
    let lens = parts.iter().map(|part| part.len());
    let mut all = vec![T::default(); lens.clone().sum()];
    pieces(&mut all, lens)
        .into_par_iter()
        .zip(&parts)
        .for_each(|(to, from)| to.copy_from_slice(from));
    all
}
