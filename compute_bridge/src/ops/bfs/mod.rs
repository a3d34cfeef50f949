//! Breadth-first search, which switches direction after Beamer, Asanović and Patterson.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;

use super::network::frontier::{
    self, FRONTIER_WGSL, Frontier, LANES, THREADS, has_thinned_out, windows,
};
use super::network::{GraphSample, NODES_PER_TASK, Network, graph_families, upload};
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use crate::backend::{Dispatch, Job, Limits, Throttle};
use crate::tensor::{Csr, Dtype, Input, Result};

/// The level of a node to which there is no path.
pub const UNREACHED: u32 = u32::MAX;

/// The number of edges on the shortest path from any source to each node.
#[derive(Debug, Clone, Copy)]
pub struct Bfs<'a> {
    network: &'a Network,
    /// Where each node leads, and what leads to it.
    lists: [&'a Csr<f64>; 2],
    sources: &'a [u32],
    last_step: usize,
}

impl<'a> Bfs<'a> {
    /// Fails unless `sources` are nodes, in rising order.
    pub fn new(network: &'a Network, sources: &'a [u32]) -> Result<Self> {
        let (lists, sources) =
            ([network.outgoing(), &network.incoming], network.checked_sources(sources)?);
        Ok(Self { network, lists, sources, last_step: usize::MAX })
    }

    /// Leaves unreached whatever is further than `distance`.
    pub fn within(self, distance: f64) -> Self {
        Self { last_step: distance as usize, ..self }
    }

    /// Against the direction of the edges.
    pub(super) fn reversed(self) -> Self {
        Self { lists: [self.lists[1], self.lists[0]], ..self }
    }

    fn start(&self, levels: &mut [u32]) {
        levels.fill(UNREACHED);
        self.sources.iter().for_each(|&source| levels[source as usize] = 0);
    }

    /// Pulling looks at every node, and pays once most unreached ones soon find the frontier.
    fn should_pull(&self, frontier: usize, reached: usize) -> bool {
        let nodes = self.network.nodes();
        frontier > nodes / 64 && frontier > (nodes - reached) / 16
    }

    /// Goes on from a `frontier` whose level is `step` − 1.
    fn search_on_host(
        &self,
        throttle: &Throttle<'_>,
        out: &mut [u32],
        mut frontier: Vec<u32>,
        mut step: u32,
    ) {
        let (levels, network): (Vec<_>, _) =
            (out.iter().copied().map(AtomicU32::new).collect(), self.network);
        let mut reached = out.iter().filter(|&&level| level != UNREACHED).count();
        while !frontier.is_empty() && step as usize <= self.last_step {
            let level = |node: u32| levels[node as usize].load(Relaxed);
            let claim = |&node: &u32| {
                level(node) == UNREACHED && levels[node as usize].swap(step, Relaxed) == UNREACHED
            };
            let push = |&node: &u32| self.lists[0].row(node as usize).iter().copied().filter(claim);
            let pull = |node: &u32| {
                level(*node) == UNREACHED
                    && self.lists[1]
                        .row(*node as usize)
                        .iter()
                        .any(|&other| level(other) == step - 1)
                    && claim(node)
            };
            let expand = || match self.should_pull(frontier.len(), reached) {
                true => (0..network.nodes() as u32)
                    .into_par_iter()
                    .with_min_len(NODES_PER_TASK)
                    .filter(pull)
                    .collect(),
                false if frontier.len() < NODES_PER_TASK => {
                    frontier.iter().flat_map(push).collect()
                }
                false => frontier.par_iter().flat_map_iter(push).collect(),
            };
            frontier = throttle.chunk(expand).unwrap_or_default();
            (reached, step) = (reached + frontier.len(), step + 1);
        }
        out.iter_mut().zip(levels).for_each(|(slot, level)| *slot = level.into_inner());
    }

    pub(super) fn search_on_device(&self, job: &mut Job<'_>, out: &mut [u32]) -> Result<()> {
        let nodes = self.network.nodes();
        self.start(out);
        let (levels, unused) = (job.upload_all(out, None)?, job.scratch::<u32>(1)?);
        let lists = [upload(job, self.lists[0])?, upload(job, self.lists[1])?];
        let mut frontier = Frontier::new(job, nodes, self.sources)?;
        let mut step = 1;
        let mut reached = frontier.len;
        while frontier.len > 0 && step <= self.last_step && !has_thinned_out(step, frontier.len) {
            let pulls = self.should_pull(frontier.len, reached);
            let [offsets, neighbours, _] = &lists[usize::from(pulls)];
            let (windows, workgroups, count) = match pulls {
                true => (windows(self.lists[1], 1), nodes.div_ceil(THREADS), nodes),
                false => (windows(self.lists[0], LANES), frontier.workgroups(), frontier.len),
            };
            let buffers =
                [&frontier.next, &levels, &unused, &frontier.current, offsets, neighbours];
            let dispatch = |[first_edge, most_edges]: [usize; 2]| {
                Dispatch::new(
                    frontier::shader(Dtype::U32, Self::SHADERS).flag("PULLS", pulls).outputs(3),
                    workgroups,
                    vec![count, step, first_edge, most_edges],
                    buffers.map(Clone::clone).into(),
                )
            };
            let len = frontier.expand(job, windows.map(dispatch).collect())?;
            frontier.advance(len);
            (reached, step) = (reached + frontier.len, step + 1);
        }
        job.read_into(&levels, out)?;
        if frontier.len > 0 {
            self.search_on_host(job.throttle(), out, frontier.read(job)?, step as u32);
        }
        job.throttle().cancel.check()
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<Bfs>(
    &[Dtype::U32],
    graph_families!(64, is_weighted: false, |network, _, user| user(&Bfs::new(network, GraphSample::source(network))?)),
);

impl Op for Bfs<'_> {
    type Output = u32;
    type Variant = ();

    const NAME: &'static str = "bfs";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("bfs_rayon", "bfs_frontier");
    const SHADERS: &'static [&'static str] = &[FRONTIER_WGSL, include_str!("bfs.wgsl")];
    const MEETS_NAN: bool = false;

    fn shape(&self) -> String {
        self.network.shape()
    }

    fn output_len(&self) -> usize {
        self.network.nodes()
    }

    fn work(&self) -> Work {
        self.network.work(1)
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        self.network.inputs()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        self.network.obstacle(limits)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u32]) {
        self.start(out);
        self.search_on_host(throttle, out, self.sources.to_vec(), 1);
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [u32]) -> Result<()> {
        job.with_host_threads(|job| self.search_on_device(job, out))
    }
}
