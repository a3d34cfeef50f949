//! Each thread searches from one source at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rayon::prelude::*;

use super::Betweenness;
use crate::backend::Throttle;
use crate::ops::network::{PerThread, in_tasks};
use crate::tensor::Csr;

pub(super) const BYTES_PER_NODE: usize = size_of::<(f64, Paths, u128, u32)>();

/// Sums are whole numbers of this unit's inverse, so that their order, and the threads, do not matter.
const FIXED_ONE: f64 = (1u128 << 64) as f64;
/// What one of a count's `scale` stands for.
const STRIDE: f64 = (1u128 << 127) as f64;

pub(super) fn sum_dependencies(op: &Betweenness<'_>, throttle: &Throttle<'_>, out: &mut [f64]) {
    let searches = PerThread::new();
    in_tasks(throttle, op.sources.par_iter(), |&source| {
        searches.with(|| Search::new(op.network.outgoing()), |search| search.add(source));
    });
    let sums = Vec::from_iter(searches.into_values().map(|search| search.sums));
    out.par_iter_mut().enumerate().for_each(|(node, slot)| {
        *slot = sums.iter().map(|sums| sums[node]).sum::<u128>() as f64 / FIXED_ONE;
    });
}

/// The shortest paths to a node. There are more across a grid of 600 × 600 than an f64 can count.
#[derive(Clone, Copy, Default)]
struct Paths {
    count: f64,
    scale: i32,
    /// What each of them carries back: one for this node and its dependency, over `count`.
    load: f64,
}

impl Paths {
    /// What turns a count of its scale into one of `scale`, which is no lower.
    #[inline]
    fn factor_to(self, scale: i32) -> f64 {
        if self.scale == scale { 1.0 } else { STRIDE.powi(self.scale - scale) }
    }

    #[inline]
    fn add(&mut self, more: Self) {
        let scale = self.scale.max(more.scale);
        self.count = self.count * self.factor_to(scale) + more.count * more.factor_to(scale);
        self.scale = scale;
    }
}

struct Search<'a> {
    lists: &'a Csr<f64>,
    distances: Vec<f64>,
    paths: Vec<Paths>,
    /// By distance. Without weights it is also the queue.
    settled: Vec<u32>,
    /// Numbers from 0 have the order of their bits.
    heap: BinaryHeap<Reverse<(u64, u32)>>,
    sums: Vec<u128>,
}

impl<'a> Search<'a> {
    fn new(lists: &'a Csr<f64>) -> Self {
        let nodes = lists.rows();
        Self {
            lists,
            distances: vec![f64::INFINITY; nodes],
            paths: vec![Paths::default(); nodes],
            settled: Vec::new(),
            heap: BinaryHeap::new(),
            sums: vec![0; nodes],
        }
    }

    /// Each neighbour, with the distance through `node`. That grows even where a weight is lost in rounding.
    #[inline]
    fn offers(&self, node: usize) -> impl Iterator<Item = (usize, f64)> + use<'a> {
        let (lists, distance) = (self.lists, self.distances[node]);
        let least = distance.next_up();
        let offer = move |edge| match &lists.weights {
            None => distance + 1.0,
            Some(weights) => least.max(distance + weights[edge]),
        };
        lists.entries_of(node).map(move |edge| (lists.columns[edge] as usize, offer(edge)))
    }

    fn add(&mut self, source: u32) {
        self.count_paths(source);
        for &node in self.settled[1..].iter().rev() {
            let (node, own) = (node as usize, self.paths[node as usize]);
            let onward = self.offers(node).filter(|&(next, offer)| offer == self.distances[next]);
            let load = |next: Paths| next.load * own.factor_to(next.scale);
            let carried = onward.fold(0.0, |sum, (next, _)| sum + load(self.paths[next]));
            let dependency = own.count * carried;
            self.paths[node].load = (1.0 + dependency) / own.count;
            self.sums[node] += (dependency * FIXED_ONE) as u128;
        }
        self.settled.drain(..).for_each(|node| self.distances[node as usize] = f64::INFINITY);
    }

    fn count_paths(&mut self, source: u32) {
        self.distances[source as usize] = 0.0;
        self.paths[source as usize] = Paths { count: 1.0, ..Paths::default() };
        self.settled.push(source);
        for turn in 0.. {
            let Some(node) = self.settled.get(turn).copied().or_else(|| self.settle()) else {
                break;
            };
            let own = &mut self.paths[node as usize];
            if own.count > STRIDE {
                (own.count, own.scale) = (own.count / STRIDE, own.scale + 1);
            }
            let own = *own;
            for (next, offer) in self.offers(node as usize) {
                if offer == self.distances[next] {
                    self.paths[next].add(own);
                } else if offer < self.distances[next] {
                    (self.distances[next], self.paths[next]) = (offer, own);
                    match self.lists.weights {
                        None => self.settled.push(next as u32),
                        Some(_) => self.heap.push(Reverse((offer.to_bits(), next as u32))),
                    }
                }
            }
        }
    }

    fn settle(&mut self) -> Option<u32> {
        let mut popped = std::iter::from_fn(|| self.heap.pop().map(|Reverse(it)| it));
        let (_, node) =
            popped.find(|&(bits, node)| bits == self.distances[node as usize].to_bits())?;
        self.settled.push(node);
        Some(node)
    }
}
