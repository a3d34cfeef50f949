//! From tables to the structure of a CSR: matches edges with nodes by key, then groups them.
//!
//! Both steps run on the current rayon pool. The order of the result depends on the keys alone, as
//! far as they differ, so sums over it have the same bits however the rows arrived.

mod codes;
mod index;
mod sort;

use std::hash::Hash;

use rayon::prelude::*;

pub use self::codes::{Codes, NO_CODE};
use self::index::NodeIndex;
pub(crate) use self::sort::sorted;
use super::error::{Error, Result};
use super::steps;

/// Stands for the node of an edge that matched none.
pub const NO_NODE: u32 = u32::MAX;

/// Rows and matches are numbered with u32.
const MOST_ROWS: usize = NO_NODE as usize - 1;
const EDGES_PER_TASK: usize = 1 << 14;

/// What edges and nodes are matched by.
pub trait Key: Copy + Ord + Hash + Send + Sync {
    /// The key as a number in the same order, which lets close keys index a table.
    fn as_integer(self) -> Option<i64>;
}

impl Key for i64 {
    fn as_integer(self) -> Option<i64> {
        Some(self)
    }
}

impl Key for &[u8] {
    fn as_integer(self) -> Option<i64> {
        None
    }
}

/// The rows of a join: match `i` is of edge `edges[i]` and node `nodes[i]`.
#[derive(Debug, Default)]
pub struct Matches {
    /// Rows of the edge table.
    pub edges: Vec<u32>,
    /// Rows of the node table, or [`NO_NODE`].
    pub nodes: Vec<u32>,
}

/// A column of `len` keys, some of which may be NULL.
pub struct Keys<F> {
    /// The number of rows.
    pub len: usize,
    /// Gives the key of a row.
    pub at: F,
}

/// The result of a join, in the order of the edges.
#[derive(Debug)]
pub struct Joined {
    /// Each edge with each of its nodes.
    pub matches: Matches,
    /// Each node row's place in the order of keys.
    node_ranks: Vec<u32>,
}

/// The result of a join, group by group.
#[derive(Debug)]
pub struct Grouped {
    /// Group `i` has the matches from `offsets[i]` up to `offsets[i + 1]`.
    pub offsets: Vec<u32>,
    /// In the order of group keys, then of node keys.
    pub matches: Matches,
}

/// Pairs each edge with every node of the same key. NULL matches nothing.
///
/// With `keep_unmatched`, an edge that has no node is paired with [`NO_NODE`]. `admit` is told the
/// number of matches before any is stored.
pub fn join<K: Key>(
    edges: Keys<impl Fn(usize) -> Option<K> + Sync>,
    nodes: Keys<impl Fn(usize) -> Option<K> + Sync>,
    keep_unmatched: bool,
    admit: impl FnOnce(usize) -> Result<()>,
) -> Result<Joined> {
    check_limit(edges.len.max(nodes.len))?;
    let index = NodeIndex::new(&nodes);
    let nodes_of = |edge: usize| match (edges.at)(edge).map(|key| index.rows_with(key)) {
        None | Some([]) if keep_unmatched => &[NO_NODE],
        rows => rows.unwrap_or_default(),
    };
    let tasks: Vec<_> = steps(edges.len, EDGES_PER_TASK).collect();

    // Counting first refuses a join that explodes before any of it is stored.
    let counts: Vec<usize> =
        tasks.par_iter().map(|task| task.clone().map(|edge| nodes_of(edge).len()).sum()).collect();
    let total = counts.iter().sum();
    check_limit(total)?;
    admit(total)?;

    let mut matches = Matches { edges: vec![0; total], nodes: vec![0; total] };
    let slots = pieces(&mut matches.edges, counts.iter().copied())
        .into_par_iter()
        .zip(pieces(&mut matches.nodes, counts.iter().copied()));
    slots.zip(tasks).for_each(|((edge_slots, node_slots), task)| {
        let found =
            task.flat_map(|edge| nodes_of(edge).iter().map(move |&node| (edge as u32, node)));
        for ((edge_slot, node_slot), pair) in edge_slots.iter_mut().zip(node_slots).zip(found) {
            (*edge_slot, *node_slot) = pair;
        }
    });
    Ok(Joined { matches, node_ranks: index.ranks(nodes.len) })
}

impl Joined {
    /// Gathers the matches that have the same `key_of` their position.
    pub fn group<K: Key>(self, key_of: impl Fn(usize) -> K + Sync) -> Grouped {
        let Self { matches: Matches { edges, nodes }, node_ranks } = self;
        let rank = |node: u32| node_ranks.get(node as usize).copied().unwrap_or(NO_NODE);
        let order = sorted(edges.len(), |position| {
            (key_of(position), u64::from(rank(nodes[position])) << 32 | position as u64)
        });

        let starts_group =
            |&at: &usize| at == 0 || at == order.len() || order[at - 1].0 != order[at].0;
        let offsets =
            (0..order.len() + 1).into_par_iter().filter(starts_group).map(|at| at as u32).collect();
        let in_order = |rows: Vec<u32>| {
            order.par_iter().map(|&(_, ranked)| rows[ranked as u32 as usize]).collect()
        };
        Grouped { offsets, matches: Matches { edges: in_order(edges), nodes: in_order(nodes) } }
    }
}

pub(crate) fn check_limit(rows: usize) -> Result<()> {
    if rows > MOST_ROWS {
        return Err(Error::TooLarge(format!(
            "a graph of {rows} rows is past the limit of {MOST_ROWS}"
        )));
    }
    Ok(())
}

/// Cuts `values` into consecutive slices of the given lengths.
pub(crate) fn pieces<T>(mut values: &mut [T], lens: impl Iterator<Item = usize>) -> Vec<&mut [T]> {
    lens.map(|len| values.split_off_mut(..len).unwrap_or_default()).collect()
}
