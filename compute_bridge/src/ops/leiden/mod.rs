//! Communities of high modularity, by the Leiden algorithm of Traag, Waltman and van Eck.
//!
//! Nodes move between communities. Each community is then refined into well-knit parts, and the parts
//! become the nodes of the next level, so that a part can still leave its community as a whole.

mod moves;

use rayon::prelude::*;

use self::moves::Level;
use super::network::{Network, PerThread, Tally, by_rows, connect};
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use crate::backend::Throttle;
use crate::tensor::hashed;
use crate::tensor::{Csr, Dtype, Error, Result};

/// An iteration that adds less modularity than this for each edge is the last, so a small graph gets more.
const GAIN_PER_EDGE: f64 = 1e-10;
/// One that adds this much never is.
const AMPLE_GAIN: f64 = 1e-3;
const MOST_ITERATIONS: u32 = 50;
const USUAL_PASSES: usize = 30;

/// For each node, the smallest node of its community. Every community is connected.
#[derive(Debug, Clone, Copy)]
pub struct Leiden<'a> {
    network: &'a Network,
    resolution: f64,
    seed: u32,
}

impl<'a> Leiden<'a> {
    /// Direction is ignored. A higher `resolution` gives smaller communities. Runs on the current rayon pool.
    pub fn new(network: &'a Network, resolution: f64, seed: u32) -> Result<Self> {
        let network = network.undirected();
        let total: f64 = network.incoming.weights.iter().flatten().sum();
        if total != 0.0 && !(1e-300..1e300).contains(&total) {
            return Err(Error::Invalid(
                "the weights must add up to 0, or to between 1e-300 and 1e300".into(),
            ));
        }
        Ok(Self { network, resolution, seed })
    }

    /// Improves `communities` through all levels, and gives the modularity gained.
    fn iterate(&self, base: Level<'_>, communities: &mut [u32], seed: u32) -> f64 {
        let mut node_of = Vec::from_iter(0..communities.len() as u32);
        let (mut current, mut gain) = (communities.to_vec(), 0.0);
        let mut coarse: Option<(Csr<f64>, Vec<f64>)> = None;
        for depth in 0.. {
            let level =
                coarse.as_ref().map_or(base, |(lists, volumes)| Level { lists, volumes, ..base });
            gain += level.improve(&mut current, None, hashed(seed, 2 * depth));
            let mut parts = Vec::from_iter(0..current.len() as u32);
            level.improve(&mut parts, Some(&current), hashed(seed, 2 * depth + 1));
            renumber(&mut current);
            let count = renumber(&mut parts);
            if count == parts.len() || base.throttle.cancel.is_set() {
                break;
            }
            let members = Csr::<f64>::grouping(&parts, count);
            current = (0..count).map(|part| current[members.row(part)[0] as usize]).collect();
            node_of.par_iter_mut().for_each(|node| *node = parts[*node as usize]);
            coarse = Some(aggregated(level, &parts, &members));
        }
        communities.iter_mut().zip(node_of).for_each(|(slot, node)| *slot = current[node as usize]);
        gain
    }
}

/// Numbers the labels from 0, and gives how many there are.
fn renumber(labels: &mut [u32]) -> usize {
    let (mut numbers, mut count) = (vec![u32::MAX; labels.len()], 0);
    for label in labels {
        let number = &mut numbers[*label as usize];
        if *number == u32::MAX {
            (*number, count) = (count, count + 1);
        }
        *label = *number;
    }
    count as usize
}

/// The edges between the parts, and the volume of each.
fn aggregated(level: Level<'_>, parts: &[u32], members: &Csr<f64>) -> (Csr<f64>, Vec<f64>) {
    let nodes_of = |part: usize| members.row(part).iter().map(|&node| node as usize);
    let lists = by_rows(members.rows(), |part, block| {
        level.with_tally(|tally| {
            for edge in nodes_of(part).flat_map(|node| level.lists.entries_of(node)) {
                *tally.entry(parts[level.lists.columns[edge] as usize]) += level.lists.weight(edge);
            }
            for (other, weight) in tally.drain().filter(|(other, _)| *other as usize != part) {
                block.columns.push(other);
                block.weights.push(weight);
            }
        });
    });
    let volume = |part| nodes_of(part).map(|node| level.volumes[node]).sum();
    (lists, (0..members.rows()).into_par_iter().map(volume).collect())
}

pub(super) const REGISTRATION: Registration = Registration::of::<Leiden>(&[Dtype::U32], &[]);

impl Op for Leiden<'_> {
    type Output = u32;
    type Variant = ();

    const NAME: &'static str = "leiden";
    const KERNELS: &'static [Kernel<()>] = &[Kernel { name: "leiden_rayon", variant: None }];

    fn shape(&self) -> String {
        self.network.shape()
    }

    fn output_len(&self) -> usize {
        self.network.nodes()
    }

    fn work(&self) -> Work {
        self.network.work(USUAL_PASSES)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u32]) {
        let lists = &self.network.incoming;
        // A self-loop has both of its ends at the node.
        let volume = |node: usize| {
            let ends = |edge: usize| if lists.columns[edge] as usize == node { 2.0 } else { 1.0 };
            lists.entries_of(node).map(|edge| ends(edge) * lists.weight(edge)).sum()
        };
        let volumes: &Vec<f64> = &(0..out.len()).into_par_iter().map(volume).collect();
        let (total, tallies) = (volumes.iter().sum(), &PerThread::<Tally<f64>>::new());
        let base = Level {
            lists,
            volumes,
            total,
            resolution: self.resolution,
            throttle,
            most_nodes: out.len(),
            tallies,
        };
        let mut communities = Vec::from_iter(0..out.len() as u32);
        let least_gain = AMPLE_GAIN.min(GAIN_PER_EDGE * lists.columns.len() as f64);
        for iteration in (0..MOST_ITERATIONS).filter(|_| total > 0.0) {
            if self.iterate(base, &mut communities, hashed(self.seed, iteration)) < least_gain {
                break;
            }
        }
        connect(throttle, lists, |a, b| communities[a] == communities[b], out);
    }
}
