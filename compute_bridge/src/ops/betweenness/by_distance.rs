//! The dependencies of one source in a weighted graph, by Dijkstra's search.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::paths::Paths;
use crate::tensor::Csr;

pub(super) struct ByDistance<'a> {
    lists: &'a Csr<f64>,
    weights: &'a [f64],
    distances: Vec<f64>,
    paths: Vec<Paths>,
    /// By distance.
    settled: Vec<u32>,
}

impl<'a> ByDistance<'a> {
    pub fn new(lists: &'a Csr<f64>, weights: &'a [f64]) -> Self {
        Self {
            lists,
            weights,
            distances: vec![f64::INFINITY; lists.rows()],
            paths: vec![Paths::default(); lists.rows()],
            settled: Vec::new(),
        }
    }

    /// Each neighbour, with the distance through `node`. That grows even where a weight is lost in rounding.
    #[inline]
    fn offers(&self, node: usize) -> impl Iterator<Item = (usize, f64)> + use<'a> {
        let (lists, weights, distance) = (self.lists, self.weights, self.distances[node]);
        let least = distance.next_up();
        let offer = move |edge| (lists.columns[edge] as usize, least.max(distance + weights[edge]));
        lists.entries_of(node).map(offer)
    }

    pub fn add(&mut self, source: u32, sums: &mut [u128]) {
        self.count_paths(source);
        for node in self.settled[1..].iter().rev().map(|&node| node as usize) {
            let onward = self.offers(node).filter(|&(next, offer)| offer == self.distances[next]);
            let (own, dependency) = self.paths[node].loaded(onward.map(|it| self.paths[it.0]));
            self.paths[node] = own;
            sums[node] += dependency;
        }
        self.settled.drain(..).for_each(|node| self.distances[node as usize] = f64::INFINITY);
    }

    fn count_paths(&mut self, source: u32) {
        (self.distances[source as usize], self.paths[source as usize]) = (0.0, Paths::one());
        // Numbers from 0 have the order of their bits.
        let mut heap = BinaryHeap::from([Reverse((0, source))]);
        while let Some(Reverse((bits, node))) = heap.pop() {
            if bits != self.distances[node as usize].to_bits() {
                continue;
            }
            self.settled.push(node);
            let own = self.paths[node as usize].settle();
            for (next, offer) in self.offers(node as usize) {
                if offer == self.distances[next] {
                    self.paths[next].add(own);
                } else if offer < self.distances[next] {
                    (self.distances[next], self.paths[next]) = (offer, own);
                    heap.push(Reverse((offer.to_bits(), next as u32)));
                }
            }
        }
    }
}
