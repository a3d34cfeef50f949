use itertools::EitherOrBoth;
use rayon::prelude::*;

use crate::ops::network::{Network, by_rows};
use crate::tensor::Csr;
use crate::tensor::graph::sorted;

/// A graph in which nodes are ranked by degree, and each edge runs to the higher rank. So every
/// triangle is found once, and no list is longer than the root of twice the edges.
#[derive(Debug)]
pub(crate) struct Oriented {
    pub ranks: Vec<u32>,
    /// By rank. An entry is twice a rank, and one more if the graph has that edge in both directions.
    pub lists: Csr<f64>,
    /// The pairs of entries that share a row.
    pub wedges: usize,
}

impl Oriented {
    pub fn new(network: &Network) -> Self {
        let nodes = network.nodes();
        let degree = |node| network.incoming.row(node).len() + network.outgoing().row(node).len();
        let order = sorted(nodes, |node| (degree(node) as u64) << 32 | node as u64);
        let mut ranks = vec![0; nodes];
        (0..).zip(&order).for_each(|(rank, &key)| ranks[key as u32 as usize] = rank);
        let lists = by_rows(nodes, |rank, block| {
            let start = block.columns.len();
            let entry = |(other, edges): (u32, EitherOrBoth<usize>)| {
                let other = ranks[other as usize];
                (other as usize > rank).then(|| 2 * other + u32::from(edges.is_both()))
            };
            block.columns.extend(network.neighbours(order[rank] as u32 as usize).filter_map(entry));
            block.columns[start..].sort_unstable();
        });
        let wedges = (0..nodes).into_par_iter().map(|rank| lists.row(rank).len().pow(2) / 2).sum();
        Self { ranks, lists, wedges }
    }
}
