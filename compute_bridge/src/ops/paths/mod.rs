//! The shortest path between each of some pairs, by Dijkstra's search from both ends.
//!
//! Pairs with an end in common share the search from it. The side that has done less work goes on, so a
//! single pair meets in the middle, and a node with many partners grows one tree to all of them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::successors;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use itertools::Itertools;
use rayon::prelude::*;

use super::network::{Network, PerThread, in_tasks};
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use crate::backend::{Cancel, Throttle};
use crate::tensor::{Csr, Dtype, Result};

/// Gives the weight of each pair's path, or infinity. Without weights, edges weigh 1.
#[derive(Debug)]
pub struct ShortestPaths<'a> {
    network: &'a Network,
    pairs: &'a [[u32; 2]],
    paths: Vec<OnceLock<Vec<u32>>>,
    /// The nodes of all paths so far, and the most that they may have.
    steps: (AtomicUsize, usize),
}

impl<'a> ShortestPaths<'a> {
    /// A pair is a source and a target. Fails if there is no such node.
    pub fn new(network: &'a Network, pairs: &'a [[u32; 2]], most_steps: usize) -> Result<Self> {
        network.checked(pairs.as_flattened())?;
        Ok(Self {
            network,
            pairs,
            paths: vec![OnceLock::new(); pairs.len()],
            steps: (AtomicUsize::new(0), most_steps),
        })
    }

    /// After a run, the nodes of each pair's path, if it has one. `None` if they were over `most_steps` in all.
    pub fn into_paths(self) -> Option<Vec<Option<Vec<u32>>>> {
        self.has_room().then(|| self.paths.into_iter().map(OnceLock::into_inner).collect())
    }

    fn has_room(&self) -> bool {
        self.steps.0.load(Relaxed) <= self.steps.1
    }

    /// Each pair starts at its end with more partners. The order of the pairs does not matter, so neither
    /// does it decide between equal paths.
    fn queries(&self) -> Vec<Query> {
        let partners = [0, 1].map(|side| self.pairs.iter().unique().counts_by(|pair| pair[side]));
        let query = |(row, &[source, target]): (usize, &[u32; 2])| {
            let is_backward = partners[1][&target] > partners[0][&source];
            let (start, end) = if is_backward { (target, source) } else { (source, target) };
            Query { is_backward, start, end, row }
        };
        self.pairs.iter().enumerate().map(query).sorted_unstable().collect()
    }

    /// `group` has one start and one direction.
    fn answer(&self, group: &[Query], [forward, backward]: &mut [Side<'_>; 2], cancel: &Cancel) {
        let Query { is_backward, start, .. } = group[0];
        let (shared, own) = if is_backward { (backward, forward) } else { (forward, backward) };
        (shared.edges_followed, own.edges_followed) = (0, 0);
        shared.start(start);
        for same in group.chunk_by(|a, b| a.end == b.end) {
            if cancel.is_set() || !self.has_room() {
                return;
            }
            let Some(mut path) = meet(shared, own, same[0].end, cancel) else { continue };
            if is_backward {
                path.reverse();
            }
            self.steps.0.fetch_add(path.len() * same.len(), Relaxed);
            for query in same.iter().filter(|_| self.has_room()) {
                self.paths[query.row].get_or_init(|| path.clone());
            }
        }
    }

    /// From the source on, as a search from there alone would add it up.
    fn weight_of(&self, path: &[u32]) -> f64 {
        let lists = self.network.outgoing();
        let weight = |(&from, to): (&u32, &u32)| {
            let place = lists.row(from as usize).partition_point(|other| other < to);
            lists.weight(lists.entries_of(from as usize).start + place)
        };
        path.iter().tuple_windows().map(weight).fold(0.0, |sum, next| sum + next)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Query {
    /// Whether it starts at the target.
    is_backward: bool,
    start: u32,
    end: u32,
    row: usize,
}

/// The search from one end.
struct Side<'a> {
    lists: &'a Csr<f64>,
    /// Each node's distance, and one more than the node before it. Zeros are unreached, and cost no memory.
    labels: Vec<(f64, u32)>,
    reached: Vec<u32>,
    /// Numbers from 0 have the order of their bits.
    heap: BinaryHeap<Reverse<(u64, u32)>>,
    edges_followed: usize,
}

impl<'a> Side<'a> {
    fn new(lists: &'a Csr<f64>) -> Self {
        let labels = vec![(0.0, 0); lists.rows()];
        Self { lists, labels, reached: Vec::new(), heap: BinaryHeap::new(), edges_followed: 0 }
    }

    fn start(&mut self, end: u32) {
        self.reached.drain(..).for_each(|node| self.labels[node as usize] = (0.0, 0));
        self.heap.clear();
        self.label(end, 0.0, end);
    }

    fn label(&mut self, node: u32, distance: f64, before: u32) {
        if std::mem::replace(&mut self.labels[node as usize], (distance, before + 1)).1 == 0 {
            self.reached.push(node);
        }
        self.heap.push(Reverse((distance.to_bits(), node)));
    }

    fn distance(&self, node: u32) -> f64 {
        match self.labels[node as usize] {
            (_, 0) => f64::INFINITY,
            (distance, _) => distance,
        }
    }

    /// Every nearer node has had its edges followed.
    fn radius(&self) -> f64 {
        self.heap.peek().map_or(f64::INFINITY, |Reverse((bits, _))| f64::from_bits(*bits))
    }

    /// What it will have done after its next step.
    fn effort(&self) -> usize {
        let next = self.heap.peek().map(|Reverse((_, node))| self.lists.row(*node as usize).len());
        self.edges_followed + next.unwrap_or(0)
    }

    /// Follows the edges of the nearest node. `best` is the lightest path so far, and where its halves meet.
    fn step(&mut self, other_side: &Self, best: &mut (f64, u32)) {
        let Some(Reverse((bits, node))) = self.heap.pop() else { return };
        if bits != self.distance(node).to_bits() {
            return;
        }
        let edges = self.lists.entries_of(node as usize);
        self.edges_followed += 1 + edges.len();
        for edge in edges {
            let (next, offer) =
                (self.lists.columns[edge], f64::from_bits(bits) + self.lists.weight(edge));
            if offer < self.distance(next) {
                self.label(next, offer, node);
                if offer + other_side.distance(next) < best.0 {
                    *best = (offer + other_side.distance(next), next);
                }
            }
        }
    }

    fn way_back(&self, node: u32) -> impl Iterator<Item = u32> {
        let before = |&node: &u32| Some(self.labels[node as usize].1 - 1).filter(|&it| it != node);
        successors(Some(node), before)
    }
}

/// The path from where `shared` started, which goes on from its earlier work, to `end`.
fn meet<'a>(
    shared: &mut Side<'a>,
    own: &mut Side<'a>,
    end: u32,
    cancel: &Cancel,
) -> Option<Vec<u32>> {
    own.start(end);
    // Without weights, the nodes at the radius are all known already.
    let known_beyond = f64::from(shared.lists.weights.is_none());
    let mut best = (shared.distance(end), end);
    while shared.radius() + own.radius() + known_beyond < best.0 && !cancel.is_set() {
        match shared.effort() <= own.effort() {
            true => shared.step(own, &mut best),
            false => own.step(shared, &mut best),
        }
    }
    let middle = best.0.is_finite().then_some(best.1)?;
    let mut path = Vec::from_iter(shared.way_back(middle));
    path.reverse();
    path.extend(own.way_back(middle).skip(1));
    Some(path)
}

pub(super) const REGISTRATION: Registration =
    Registration::of::<&ShortestPaths>(&[Dtype::F64], &[]);

impl Op for &ShortestPaths<'_> {
    type Output = f64;
    type Variant = ();

    const NAME: &'static str = "shortest_path";
    const KERNELS: &'static [Kernel<()>] = &[Kernel { name: "shortest_path_rayon", variant: None }];

    fn shape(&self) -> String {
        format!("{}, {} pairs", self.network.shape(), self.pairs.len())
    }

    fn output_len(&self) -> usize {
        self.pairs.len()
    }

    fn work(&self) -> Work {
        self.network.work(self.pairs.len())
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [f64]) {
        let (queries, searches) = (self.queries(), PerThread::new());
        let groups = queries.chunk_by(|a, b| (a.is_backward, a.start) == (b.is_backward, b.start));
        in_tasks(throttle, Vec::from_iter(groups).into_par_iter(), |group| {
            let sides = || [self.network.outgoing(), &self.network.incoming].map(Side::new);
            searches.with(sides, |sides| self.answer(group, sides, throttle.cancel));
        });
        out.par_iter_mut().zip(&self.paths).for_each(|(slot, path)| {
            *slot = path.get().map_or(f64::INFINITY, |path| self.weight_of(path));
        });
    }
}
