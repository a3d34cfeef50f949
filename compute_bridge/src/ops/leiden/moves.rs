//! Moves single nodes to the community where they add most modularity.
//!
//! All threads find the best moves of a batch, from the state before it. One thread then makes those that
//! still gain, in order. Batches follow from the seed alone, so the threads do not change the result.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;

use crate::backend::Throttle;
use crate::ops::network::{PerThread, Tally};
use crate::tensor::Csr;
use crate::tensor::graph::sorted;
use crate::tensor::hashed;

/// Few enough nodes are in one that most do not have a neighbour in it.
const BATCHES_PER_ROUND: usize = 64;
const MOST_ROUNDS: u32 = 32;
/// A round that adds less modularity than this is the last.
const LEAST_GAIN: f64 = 1e-5;
/// Of a node's volume. Smaller gains are rounding errors.
const NOISE: f64 = 1e-12;
const EDGES_PER_TASK: usize = 2048;
/// The target of a node that is best alone.
const NEW: u32 = u32::MAX;

/// A graph whose nodes may stand for many of the first.
#[derive(Clone, Copy)]
pub(super) struct Level<'a> {
    pub lists: &'a Csr<f64>,
    /// The weight of the ends of edges at each node, with those inside it.
    pub volumes: &'a [f64],
    /// Of all volumes.
    pub total: f64,
    pub resolution: f64,
    pub throttle: &'a Throttle<'a>,
    /// Those of the first level. A thread keeps its tally for all levels, whichever it joins at.
    pub most_nodes: usize,
    pub tallies: &'a PerThread<Tally<f64>>,
}

struct Move {
    node: u32,
    target: u32,
    /// The weight of its edges into the target, less that into its own community.
    links: f64,
}

struct Partition<'a> {
    level: Level<'a>,
    communities: &'a mut [u32],
    /// In a refinement, the communities that are refined. Only a node that is alone moves, within its bounds.
    bounds: Option<&'a [u32]>,
    volumes: Vec<f64>,
    sizes: Vec<u32>,
    empty: Vec<u32>,
    is_due: Vec<AtomicBool>,
}

impl Level<'_> {
    pub fn with_tally<R>(&self, work: impl FnOnce(&mut Tally<f64>) -> R) -> R {
        self.tallies.with(|| Tally::new(self.most_nodes), work)
    }

    /// Gives the modularity gained.
    pub fn improve(self, communities: &mut [u32], bounds: Option<&[u32]>, seed: u32) -> f64 {
        let nodes = communities.len();
        let (mut volumes, mut sizes) = (vec![0.0; nodes], vec![0; nodes]);
        for (&community, volume) in communities.iter().zip(self.volumes) {
            volumes[community as usize] += volume;
            sizes[community as usize] += 1;
        }
        let empty = (0..nodes as u32).filter(|&it| sizes[it as usize] == 0).collect();
        let is_due = self.lists.row_lens().map(|len| AtomicBool::new(len > 0)).collect();
        let mut partition =
            Partition { level: self, communities, bounds, volumes, sizes, empty, is_due };
        let mut total = 0.0;
        for round in 0..MOST_ROUNDS {
            let gain = 2.0 * partition.round(hashed(seed, round)) / self.total;
            total += gain;
            if gain < LEAST_GAIN {
                break;
            }
        }
        total
    }
}

impl Partition<'_> {
    fn round(&mut self, seed: u32) -> f64 {
        let Level { lists, throttle, .. } = self.level;
        let due = (0..lists.rows() as u32).filter(|&node| self.is_due[node as usize].load(Relaxed));
        let due = Vec::from_iter(due);
        let edges: usize = due.iter().map(|&node| lists.row(node as usize).len()).sum();
        let nodes_per_task = (EDGES_PER_TASK * due.len()).div_ceil(edges.max(1));
        // Within a batch, nodes keep their order, so that their lists are read in order.
        let batch_of = |node| hashed(seed, node) as usize % BATCHES_PER_ROUND;
        let order = sorted(due.len(), |at| (batch_of(due[at]) as u32, due[at]));
        let mut gain = 0.0;
        for batch in order.chunk_by(|a, b| a.0 == b.0) {
            throttle.chunk(|| {
                let best_moves = |nodes: &[(u32, u32)]| {
                    self.level.with_tally(|tally| {
                        Vec::from_iter(nodes.iter().filter_map(|it| self.best_move(it.1, tally)))
                    })
                };
                let mut moves: Vec<_> = batch.par_chunks(nodes_per_task).map(best_moves).collect();
                for moves in &mut moves {
                    moves.retain(|it| self.make(it).inspect(|more| gain += more).is_some());
                }
                if self.bounds.is_none() {
                    moves
                        .par_iter()
                        .for_each(|moves| moves.iter().for_each(|it| self.wake(it.node)));
                }
            });
        }
        gain
    }

    /// What `node` gains by moving, in units of weight.
    fn gain(&self, &Move { node, target, links }: &Move) -> f64 {
        let Level { volumes, total, resolution, .. } = self.level;
        let volume = volumes[node as usize];
        let left = self.volumes[self.communities[node as usize] as usize] - volume;
        let joined = self.volumes.get(target as usize).unwrap_or(&0.0);
        links - resolution * volume * ((joined - left) / total) - NOISE * volume
    }

    fn may_move(&self, node: u32) -> bool {
        self.bounds.is_none() || self.sizes[self.communities[node as usize] as usize] == 1
    }

    fn best_move(&self, node: u32, tally: &mut Tally<f64>) -> Option<Move> {
        let (lists, own) = (self.level.lists, self.communities[node as usize]);
        self.is_due[node as usize].store(false, Relaxed);
        if !self.may_move(node) {
            return None;
        }
        for edge in lists.entries_of(node as usize) {
            let other = lists.columns[edge] as usize;
            if other != node as usize && self.bounds.is_none_or(|it| it[other] == it[node as usize])
            {
                *tally.entry(self.communities[other]) += lists.weight(edge);
            }
        }
        let within = tally.get_mut(own).map_or(0.0, |links| *links);
        let alone = (self.sizes[own as usize] > 1).then_some((NEW, 0.0));
        let mut best = (0.0, None);
        for (target, links) in tally.drain().filter(|it| it.0 != own).chain(alone) {
            let candidate = Move { node, target, links: links - within };
            let gain = self.gain(&candidate);
            if gain > best.0 {
                best = (gain, Some(candidate));
            }
        }
        best.1
    }

    /// Gives the gain, unless earlier moves of the batch have spoilt this one.
    fn make(&mut self, step: &Move) -> Option<f64> {
        let (node, gain) = (step.node as usize, self.gain(step));
        let is_deserted = self.sizes.get(step.target as usize) == Some(&0);
        if gain <= 0.0 || is_deserted || !self.may_move(step.node) {
            self.is_due[node].store(true, Relaxed);
            return None;
        }
        let target = if step.target == NEW { self.empty.pop()? } else { step.target };
        let own = std::mem::replace(&mut self.communities[node], target);
        self.volumes[own as usize] -= self.level.volumes[node];
        self.volumes[target as usize] += self.level.volumes[node];
        self.sizes[own as usize] -= 1;
        self.sizes[target as usize] += 1;
        if self.sizes[own as usize] == 0 {
            self.empty.push(own);
        }
        Some(gain)
    }

    /// Its neighbours in other communities may now do better elsewhere.
    fn wake(&self, node: u32) {
        for other in self.level.lists.row(node as usize).iter().map(|&other| other as usize) {
            let is_due = &self.is_due[other];
            if !is_due.load(Relaxed) && self.communities[other] != self.communities[node as usize] {
                is_due.store(true, Relaxed);
            }
        }
    }
}
