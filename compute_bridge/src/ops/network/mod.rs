//! What the graph algorithms share: a graph whose nodes are numbered from 0, and its frontiers.

mod forest;
pub(crate) mod frontier;
mod rows;
mod sample;
mod tasks;

use std::sync::OnceLock;

use itertools::{EitherOrBoth, Itertools};
use rayon::prelude::*;

pub(crate) use self::forest::connect;
pub(crate) use self::rows::by_rows;
pub(crate) use self::sample::{GraphSample, graph_families};
pub(crate) use self::tasks::{PerThread, Tally, in_tasks};
use super::op::Work;
use super::triangles::Oriented;
use crate::backend::{DeviceBuffer, Job, Limits, Region};
use crate::tensor::graph::check_limit;
use crate::tensor::{Csr, Error, Input, Result};

/// Fewer nodes than this are not worth handing to another thread.
pub(crate) const NODES_PER_TASK: usize = 1024;

/// A graph without duplicate edges, and the other forms of it that algorithms have asked for.
#[derive(Debug)]
pub struct Network {
    /// A row for each node, with the sources of its edges in rising order.
    pub(super) incoming: Csr<f64>,
    /// `None` in an undirected graph, where it would be the same.
    outgoing: Option<Csr<f64>>,
    /// Gives the weight of two edges that become one.
    merge: fn(f64, f64) -> f64,
    shares: OnceLock<Vec<f64>>,
    undirected: OnceLock<Box<Self>>,
    oriented: OnceLock<Oriented>,
}

impl Network {
    /// A directed graph. Of duplicate edges the lightest is kept. Runs on the current rayon pool.
    pub fn new(
        nodes: usize,
        sources: &[u32],
        targets: &[u32],
        weights: Option<&[f64]>,
    ) -> Result<Self> {
        Self::merging(nodes, [sources, targets], weights, f64::min)
    }

    /// As [`Network::new`], but the weights of duplicate edges add up.
    pub fn adding_weights(
        nodes: usize,
        sources: &[u32],
        targets: &[u32],
        weights: Option<&[f64]>,
    ) -> Result<Self> {
        Self::merging(nodes, [sources, targets], weights, |sum, next| sum + next)
    }

    fn merging(
        nodes: usize,
        [sources, targets]: [&[u32]; 2],
        weights: Option<&[f64]>,
        merge: fn(f64, f64) -> f64,
    ) -> Result<Self> {
        let edges = sources.len();
        check_limit(2 * nodes.max(edges))?;
        if targets.len() != edges
            || weights.is_some_and(|weights| weights.len() != edges)
            || targets.par_iter().chain(sources).any(|&end| end as usize >= nodes)
        {
            return Err(Error::Invalid(
                "each edge needs two nodes, and a weight if any has one".into(),
            ));
        }
        let is_bad = |weight: &&f64| weight.is_nan() || **weight < 0.0;
        if let Some(weight) = weights.unwrap_or_default().par_iter().find_first(is_bad) {
            return Err(Error::Invalid(format!("a weight must be a number from 0, not {weight}")));
        }
        // Weights are sorted too, so their sum does not depend on the order of the edges.
        let lists = |rows, columns| {
            Csr::sorted((nodes, nodes), rows, columns, weights).map(|it| rows::merged(it, merge))
        };
        Ok(Self::of(lists(targets, sources)?, Some(lists(sources, targets)?), merge))
    }

    fn of(incoming: Csr<f64>, outgoing: Option<Csr<f64>>, merge: fn(f64, f64) -> f64) -> Self {
        let (shares, undirected, oriented) = Default::default();
        Self { incoming, outgoing, merge, shares, undirected, oriented }
    }

    /// The graph in which each edge but a self-loop also runs backwards. Runs on the current rayon pool.
    pub fn undirected(&self) -> &Self {
        let Some(outgoing) = &self.outgoing else { return self };
        let weights = self.incoming.weights.as_ref().zip(outgoing.weights.as_ref());
        let fill = |node: usize, block: &mut rows::Block| {
            for (other, edges) in self.neighbours(node) {
                block.columns.push(other);
                if let Some((of_incoming, of_outgoing)) = weights {
                    let merge = if other as usize == node { f64::min } else { self.merge };
                    let both = edges.map_any(|edge| of_incoming[edge], |edge| of_outgoing[edge]);
                    block.weights.push(both.reduce(merge));
                }
            }
        };
        let make = || Box::new(Self::of(by_rows(self.nodes(), fill), None, self.merge));
        made_once(&self.undirected, make).as_ref()
    }

    pub(super) fn is_undirected(&self) -> bool {
        self.outgoing.is_none()
    }

    pub(super) fn oriented(&self) -> &Oriented {
        made_once(&self.oriented, || Oriented::new(self))
    }

    /// The other ends of a node's edges, in order, each with its incoming edge, its outgoing edge, or both.
    pub(super) fn neighbours(
        &self,
        node: usize,
    ) -> impl Iterator<Item = (u32, EitherOrBoth<usize>)> {
        let (from, to) = (&self.incoming.columns, &self.outgoing().columns);
        let edges = self.incoming.entries_of(node);
        let edges =
            edges.merge_join_by(self.outgoing().entries_of(node), |&a, &b| from[a].cmp(&to[b]));
        edges.map(|edges| match edges {
            EitherOrBoth::Left(edge) | EitherOrBoth::Both(edge, _) => (from[edge], edges),
            EitherOrBoth::Right(edge) => (to[edge], edges),
        })
    }

    /// The number of nodes.
    pub fn nodes(&self) -> usize {
        self.incoming.rows()
    }

    /// The number of edges. In an undirected graph, all but self-loops count twice.
    pub fn edges(&self) -> usize {
        self.incoming.columns.len()
    }

    /// The memory in use, which grows with each form that is asked for.
    pub fn bytes(&self) -> usize {
        let oriented = self.oriented.get().into_iter().flat_map(|it| inputs_of(&it.lists));
        let lists = self.inputs().into_iter().chain(oriented).map(|input| input.addresses.len());
        let for_nodes = self.shares.get().map_or(0, |it| size_of_val(&it[..]))
            + self.oriented.get().map_or(0, |it| size_of_val(&it.ranks[..]));
        lists.sum::<usize>() + for_nodes + self.undirected.get().map_or(0, |it| it.bytes())
    }

    pub(super) fn outgoing(&self) -> &Csr<f64> {
        self.outgoing.as_ref().unwrap_or(&self.incoming)
    }

    /// One over the weight of each node's outgoing edges, or 0 if they have none. It is NaN where
    /// that weight is too large or too small to divide by.
    pub(super) fn shares(&self) -> &[f64] {
        let lists = self.outgoing();
        let share = |node| match lists.entries_of(node).map(|edge| lists.weight(edge)).sum() {
            0.0 => 0.0,
            total @ 1e-300..1e300 => 1.0f64 / total,
            _ => f64::NAN,
        };
        self.shares.get_or_init(|| (0..self.nodes()).map(share).collect())
    }

    pub(super) fn checked<'a>(&self, nodes: &'a [u32]) -> Result<&'a [u32]> {
        match nodes.iter().find(|&&node| node as usize >= self.nodes()) {
            Some(node) => Err(Error::Invalid(format!("there is no node {node}"))),
            None => Ok(nodes),
        }
    }

    /// Those that a search starts from.
    pub(super) fn checked_sources<'a>(&self, nodes: &'a [u32]) -> Result<&'a [u32]> {
        match nodes.is_sorted_by(|a, b| a < b) {
            true => self.checked(nodes),
            false => Err(Error::Invalid("the sources must be distinct, and in order".into())),
        }
    }

    pub(super) fn shape(&self) -> String {
        format!("{} nodes and {} edges", self.nodes(), self.incoming.columns.len())
    }

    /// Of that many passes over all edges.
    pub(super) fn work(&self, passes: usize) -> Work {
        let touched = (self.incoming.columns.len() + 2 * self.nodes()) as f64 * passes as f64;
        Work { family: "any", flops: touched, bytes: 12.0 * touched }
    }

    pub(super) fn inputs(&self) -> Vec<Input<'_>> {
        [Some(&self.incoming), self.outgoing.as_ref()]
            .into_iter()
            .flatten()
            .flat_map(inputs_of)
            .collect()
    }

    /// An algorithm keeps all of the graph, and up to six values for each node, on the device.
    pub(super) fn obstacle(&self, limits: &Limits) -> Option<String> {
        let most = limits.buffer_bytes(8);
        let fits = self.inputs().iter().all(|input| input.addresses.len() <= most)
            && 16 * (self.nodes() + 1) <= most;
        (!fits).then(|| "the graph exceeds the GPU's buffers".into())
    }
}

/// `make` runs outside the lock: while it waits for rayon, its thread may take a task that wants the same value.
fn made_once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let value = make();
        cell.get_or_init(|| value)
    })
}

pub(super) fn inputs_of(lists: &Csr<f64>) -> [Input<'_>; 3] {
    let owner = Some(&lists.owner);
    [
        Input::new(&lists.columns, owner),
        Input::new(&lists.offsets, owner),
        Input::new(lists.weights.as_deref().unwrap_or_default(), owner),
    ]
}

/// The offsets, the neighbours and the weights. Without weights, that binding is filled with the offsets.
pub(super) fn upload(job: &mut Job<'_>, lists: &Csr<f64>) -> Result<[DeviceBuffer; 3]> {
    let owner = Some(&lists.owner);
    let offsets = job.upload_all(&lists.offsets, owner)?;
    let neighbours = Region::span(0..lists.columns.len());
    let weights = lists.weights.as_ref();
    let weights =
        weights.map_or(Ok(offsets.clone()), |weights| job.upload(weights, neighbours, owner))?;
    Ok([offsets, job.upload(&lists.columns, neighbours, owner)?, weights])
}
