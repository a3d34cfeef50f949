//! Builds lists of neighbours on all threads, a block of rows on each.

use std::ops::Range;

use rayon::prelude::*;

use crate::tensor::graph::concatenated;
use crate::tensor::{Csr, steps};

/// Enough that the one with the hubs is a small part of the work.
const BLOCKS: usize = 1024;
const LEAST_ROWS: usize = 64;

/// Consecutive rows of a square matrix.
#[derive(Default)]
pub(crate) struct Block {
    ends: Vec<u32>,
    pub columns: Vec<u32>,
    /// Stays empty if there are none.
    pub weights: Vec<f64>,
}

/// The lists to which `fill` adds each node's entries.
pub(crate) fn by_rows(nodes: usize, fill: impl Fn(usize, &mut Block) + Sync) -> Csr<f64> {
    let block_of = |rows: Range<usize>| {
        let mut block = Block::default();
        for row in rows {
            fill(row, &mut block);
            block.ends.push(block.columns.len() as u32);
        }
        block
    };
    let rows = Vec::from_iter(steps(nodes, nodes.div_ceil(BLOCKS).max(LEAST_ROWS)));
    joined(rows.into_par_iter().with_max_len(1).map(block_of).collect())
}

/// `lists`, whose rows are sorted, with one entry for each cell. `merge` gives its weight.
pub(super) fn merged(lists: Csr<f64>, merge: fn(f64, f64) -> f64) -> Csr<f64> {
    let is_simple = |node| lists.row(node).is_sorted_by(|a, b| a < b);
    if (0..lists.rows()).into_par_iter().with_min_len(LEAST_ROWS).all(is_simple) {
        return lists;
    }
    by_rows(lists.rows(), |node, block| {
        let mut weights = lists.weights.as_ref().map_or(&[][..], |it| &it[lists.entries_of(node)]);
        for same in lists.row(node).chunk_by(u32::eq) {
            block.columns.push(same[0]);
            let own = weights.split_off(..same.len()).unwrap_or_default();
            block.weights.extend(own.iter().copied().reduce(merge));
        }
    })
}

fn joined(blocks: Vec<Block>) -> Csr<f64> {
    let mut offsets = vec![0];
    for block in &blocks {
        let start = offsets[offsets.len() - 1];
        offsets.extend(block.ends.iter().map(|end| start + end));
    }
    let columns = concatenated(&Vec::from_iter(blocks.iter().map(|block| &block.columns)));
    let weights = concatenated(&Vec::from_iter(blocks.iter().map(|block| &block.weights)));
    let nodes = offsets.len() - 1;
    Csr::trusted(offsets, columns, (!weights.is_empty()).then_some(weights), nodes)
}
