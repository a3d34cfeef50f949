//! Betweenness centrality by Brandes's algorithm, from every node or from a sample of them.

mod by_distance;
mod by_level;
mod cpu;
mod gpu;
mod paths;

use super::network::{Network, graph_families};
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use crate::backend::{Job, Limits, Throttle};
use crate::tensor::graph::sorted;
use crate::tensor::hashed;
use crate::tensor::{Dtype, Error, Input, Result};

/// No path of such edges weighs more than an f64 holds.
const HEAVIEST: f64 = 1e290;

/// For each node, the sum over pairs of other nodes of the share of their shortest paths that pass
/// through it. In an undirected graph a pair counts once.
#[derive(Debug)]
pub struct Betweenness<'a> {
    network: &'a Network,
    sources: Vec<u32>,
}

impl<'a> Betweenness<'a> {
    /// With fewer `samples` than nodes, paths start at that many, and the sums are scaled up to all.
    /// Runs on the current rayon pool.
    pub fn new(network: &'a Network, samples: usize, seed: u32) -> Result<Self> {
        let mut weights = network.incoming.weights.iter().flatten();
        if let Some(weight) = weights.find(|&&weight| weight == 0.0 || weight > HEAVIEST) {
            return Err(Error::Invalid(format!(
                "a weight must be above 0 and at most {HEAVIEST:e}, not {weight:?}"
            )));
        }
        // The stream 0 starts with 0, which would always draw the first node.
        let stream = hashed(seed, 1);
        let drawn = sorted(network.nodes(), |node| (hashed(stream, node as u32), node as u32));
        Ok(Self { network, sources: drawn.iter().take(samples).map(|(_, node)| *node).collect() })
    }

    /// What the CPU needs beside the graph.
    pub fn working_bytes(&self) -> usize {
        cpu::BYTES_PER_NODE
            * self.network.nodes()
            * self.sources.len().min(rayon::current_num_threads())
    }

    fn scale(&self, sums: &mut [f64]) {
        let ways = if self.network.is_undirected() { 2.0 } else { 1.0 };
        let scale = sums.len() as f64 / self.sources.len().max(1) as f64 / ways;
        sums.iter_mut().for_each(|sum| *sum *= scale);
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<&Betweenness>(
    &[Dtype::F64],
    graph_families!(1024, is_weighted: false, |network, pool, user| user(&&pool.install(|| Betweenness::new(network, 16, 0))?)),
);

impl Op for &Betweenness<'_> {
    type Output = f64;
    type Variant = ();

    const NAME: &'static str = "betweenness";
    const KERNELS: &'static [Kernel<()>] =
        &Kernel::pair("betweenness_rayon", "betweenness_products");
    const SHADERS: &'static [&'static str] = &[include_str!("betweenness.wgsl")];
    const MEETS_NAN: bool = false;

    fn shape(&self) -> String {
        format!("{}, from {}", self.network.shape(), self.sources.len())
    }

    fn output_len(&self) -> usize {
        self.network.nodes()
    }

    fn work(&self) -> Work {
        self.network.work(2 * self.sources.len())
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        self.network.inputs()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        if self.network.incoming.weights.is_some() {
            return Some("weighted paths are counted on the CPU".into());
        }
        if !limits.divides_exactly {
            return Some("the GPU does not divide in full f64".into());
        }
        self.network.obstacle(limits)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [f64]) {
        cpu::sum_dependencies(self, throttle, out);
        self.scale(out);
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [f64]) -> Result<()> {
        job.with_host_threads(|job| {
            if !gpu::sum_dependencies(self, job, out)? {
                cpu::sum_dependencies(self, job.throttle(), out);
            }
            self.scale(out);
            job.throttle().cancel.check()
        })
    }
}
