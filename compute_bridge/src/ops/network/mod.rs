//! What the graph algorithms share: a graph whose nodes are numbered from 0, and its frontiers.

pub(crate) mod frontier;
mod sample;

use std::sync::OnceLock;

use rayon::prelude::*;

pub(crate) use self::sample::GraphSample;
use super::op::Work;
use crate::backend::{DeviceBuffer, Job, Limits, Region};
use crate::tensor::graph::{check_limit, sorted};
use crate::tensor::{Csr, Error, Input, Result};

/// Fewer nodes than this are not worth handing to another thread.
pub(crate) const NODES_PER_TASK: usize = 1024;
/// A key above that of every edge.
const NO_EDGE: u64 = u64::MAX;

/// A directed graph without duplicate edges.
#[derive(Debug)]
pub struct Network {
    /// A row for each node, with the sources of its edges in rising order.
    pub(super) incoming: Csr<f64>,
    /// `None` where it would be the same.
    outgoing: Option<Csr<f64>>,
    shares: OnceLock<Vec<f64>>,
}

impl Network {
    /// Of duplicate edges the lightest is kept. With `undirected`, each edge but a self-loop also runs backwards.
    /// Runs on the current rayon pool.
    pub fn new(
        nodes: usize,
        sources: &[u32],
        targets: &[u32],
        weights: Option<&[f64]>,
        undirected: bool,
    ) -> Result<Self> {
        Self::merging(nodes, [sources, targets], weights, undirected, f64::min)
    }

    /// As [`Network::new`], but the weights of duplicate edges add up.
    pub fn adding_weights(
        nodes: usize,
        sources: &[u32],
        targets: &[u32],
        weights: Option<&[f64]>,
        undirected: bool,
    ) -> Result<Self> {
        Self::merging(nodes, [sources, targets], weights, undirected, |sum, next| sum + next)
    }

    fn merging(
        nodes: usize,
        [sources, targets]: [&[u32]; 2],
        weights: Option<&[f64]>,
        undirected: bool,
        merge: fn(f64, f64) -> f64,
    ) -> Result<Self> {
        let edges = sources.len();
        check_limit(nodes.max(2 * edges))?;
        if targets.len() != edges
            || weights.is_some_and(|weights| weights.len() != edges)
            || targets.par_iter().chain(sources).any(|&end| end as usize >= nodes)
        {
            return Err(Error::Invalid(
                "each edge needs two nodes, and a weight if any has one".into(),
            ));
        }
        if let Some(weight) =
            weights.into_iter().flatten().find(|weight| weight.is_nan() || **weight < 0.0)
        {
            return Err(Error::Invalid(format!("a weight must be a number from 0, not {weight}")));
        }
        let key = |[rows, columns]: [&[u32]; 2], entry: usize| match entry.checked_sub(edges) {
            None => u64::from(rows[entry]) << 32 | u64::from(columns[entry]),
            Some(edge) => u64::from(columns[edge]) << 32 | u64::from(rows[edge]),
        };
        let (len, build) =
            (if undirected { 2 * edges } else { edges }, |keys: Vec<u64>, weights| {
                let start = |row: usize| keys.partition_point(|&key| key >> 32 < row as u64) as u32;
                let offsets: Vec<u32> = (0..nodes + 1).into_par_iter().map(start).collect();
                Csr::new(
                    offsets,
                    keys.par_iter().map(|&key| key as u32).collect::<Vec<_>>(),
                    weights,
                    nodes,
                )
            });
        let rows_of = |ends| match weights {
            None => {
                let mut keys = sorted(len, |entry| key(ends, entry));
                keys.dedup();
                build(keys, None)
            }
            Some(weights) => {
                let entry = |at: usize| match at.checked_sub(edges) {
                    Some(edge) if sources[edge] == targets[edge] => (NO_EDGE, 0),
                    _ => (key(ends, at), weights[at % edges].abs().to_bits()),
                };
                // Weights are sorted too, so their sum does not depend on the order of the edges.
                let mut entries = sorted(len, entry);
                entries.truncate(entries.partition_point(|(key, _)| *key != NO_EDGE));
                entries.dedup_by(|(key, next), (kept_key, kept)| {
                    if key == kept_key {
                        *kept = merge(f64::from_bits(*kept), f64::from_bits(*next)).to_bits();
                    }
                    key == kept_key
                });
                let (keys, weights) =
                    entries.into_par_iter().map(|(key, bits)| (key, f64::from_bits(bits))).unzip();
                build(keys, Some(weights))
            }
        };
        let outgoing = (!undirected).then(|| rows_of([sources, targets])).transpose()?;
        Ok(Self { incoming: rows_of([targets, sources])?, outgoing, shares: OnceLock::new() })
    }

    /// The number of nodes.
    pub fn nodes(&self) -> usize {
        self.incoming.rows()
    }

    /// The memory in use.
    pub fn bytes(&self) -> usize {
        let lists = [Some(&self.incoming), self.outgoing.as_ref()].into_iter().flatten();
        lists.flat_map(inputs_of).map(|input| input.addresses.len()).sum()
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

    pub(super) fn checked_node(&self, node: usize) -> Result<u32> {
        (node < self.nodes())
            .then_some(node as u32)
            .ok_or_else(|| Error::Invalid(format!("there is no node {node}")))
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
