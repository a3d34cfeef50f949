//! Core numbers, by peeling the nodes of least degree, level after level. After Kabir and Madduri.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;

use super::network::frontier::{self, LANES, THREADS};
use super::network::{NODES_PER_TASK, Network, graph_families, inputs_of, upload};
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use crate::backend::{Dispatch, Job, Limits, Throttle};
use crate::tensor::{Dtype, Input, Result};

const MOST_WORKGROUPS: usize = 1024;
const ROUNDS_BETWEEN_LOOKS: usize = 64;
/// The host peels fewer nodes than this in the time of one round on the device.
const THIN_FRONTIER: usize = 32;
/// A level that stays thin for this many looks is a long chain, which the host finishes.
const PATIENCE: usize = 4;
/// A task goes on with the nodes that it frees, until it has followed this many edges.
const EDGES_PER_TASK: usize = 1 << 14;

/// For each node, the largest k such that it is in a subgraph where all have k other neighbours.
#[derive(Debug, Clone, Copy)]
pub struct KCore<'a>(&'a Network);

/// As in the shader.
#[derive(Default, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct State {
    len: u32,
    next_level: u32,
    level: u32,
    begin: u32,
    end: u32,
}

impl<'a> KCore<'a> {
    /// Direction is ignored. Runs on the current rayon pool.
    pub fn new(network: &'a Network) -> Self {
        Self(network.undirected())
    }

    fn start(&self, degrees: &mut [u32]) {
        degrees.par_iter_mut().enumerate().with_min_len(NODES_PER_TASK).for_each(|(node, slot)| {
            let row = self.0.incoming.row(node);
            *slot = row.len() as u32 - u32::from(row.binary_search(&(node as u32)).is_ok());
        });
    }

    fn workgroups(&self) -> usize {
        self.0.nodes().div_ceil(THREADS / LANES).min(MOST_WORKGROUPS)
    }

    /// Turns degrees into core numbers. Those up to `level` are final, and of these nodes only
    /// `frontier` still count in their neighbours' degrees.
    fn peel_on_host(
        &self,
        throttle: &Throttle<'_>,
        out: &mut [u32],
        mut level: u32,
        mut frontier: Vec<u32>,
    ) {
        let degrees = Vec::from_iter(out.iter().copied().map(AtomicU32::new));
        let degree = |node: &u32| degrees[*node as usize].load(Relaxed);
        let row = |node: &u32| self.0.incoming.row(*node as usize);
        let mut alive = Vec::from_iter(0..out.len() as u32);
        loop {
            let sinks_to_level = |node: &u32| {
                let lower = |degree| (degree > level).then(|| degree - 1);
                degrees[*node as usize].fetch_update(Relaxed, Relaxed, lower) == Ok(level + 1)
            };
            let peel = |nodes: &[u32]| {
                let (mut waiting, mut edges) = (nodes.to_vec(), 0);
                while edges < EDGES_PER_TASK
                    && let Some(node) = waiting.pop()
                {
                    edges += 1 + row(&node).len();
                    waiting.extend(row(&node).iter().copied().filter(sinks_to_level));
                }
                waiting
            };
            while !frontier.is_empty() {
                let share = frontier.len().div_ceil(2 * rayon::current_num_threads());
                let round = || {
                    frontier
                        .par_chunks(share.min(EDGES_PER_TASK / 64))
                        .flat_map_iter(peel)
                        .collect()
                };
                frontier = throttle.chunk(round).unwrap_or_default();
            }
            alive = shared(&alive).filter(|node| degree(node) > level).copied().collect();
            match shared(&alive).map(degree).min() {
                Some(least) if !throttle.cancel.is_set() => level = least,
                _ => break,
            }
            frontier = shared(&alive).filter(|node| degree(node) == level).copied().collect();
        }
        out.iter_mut().zip(degrees).for_each(|(slot, degree)| *slot = degree.into_inner());
    }

    fn peel_on_device(&self, job: &mut Job<'_>, out: &mut [u32]) -> Result<()> {
        let nodes = out.len();
        self.start(out);
        let mut seen = [State::default()];
        let (state, queue) = (job.upload_all(&seen, None)?, job.scratch::<u32>(nodes)?);
        let degrees = job.upload_all(out, None)?;
        let [offsets, neighbours, _] = upload(job, &self.0.incoming)?;
        let dispatch = |steers: bool| {
            Dispatch::new(
                frontier::shader(Dtype::U32, Self::SHADERS).flag("STEERS", steers).outputs(3),
                if steers { 1 } else { self.workgroups() },
                vec![nodes, self.workgroups() * THREADS],
                [&state, &queue, &degrees, &offsets, &neighbours].map(Clone::clone).into(),
            )
        };
        let rounds = (0..ROUNDS_BETWEEN_LOOKS).flat_map(|_| [dispatch(true), dispatch(false)]);
        let (rounds, mut looks) = (Vec::from_iter(rounds), 0);
        while (seen[0].len as usize) < nodes && looks < PATIENCE {
            let [State { level, len, .. }] = seen;
            job.compute(rounds.clone())?;
            job.read_into(&state, &mut seen)?;
            let is_thin = ((seen[0].len - len) as usize) < THIN_FRONTIER * ROUNDS_BETWEEN_LOOKS;
            looks = if seen[0].level == level && is_thin { looks + 1 } else { 0 };
        }
        job.read_into(&degrees, out)?;
        let [State { len, level, end, .. }] = seen;
        if (len as usize) < nodes {
            let mut peeled = Vec::new();
            job.read_more(&queue, len as usize, &mut peeled)?;
            self.peel_on_host(job.throttle(), out, level, peeled.split_off(end as usize));
        }
        job.throttle().cancel.check()
    }
}

fn shared(nodes: &[u32]) -> impl ParallelIterator<Item = &u32> {
    nodes.par_iter().with_min_len(16 * NODES_PER_TASK)
}

pub(super) const REGISTRATION: Registration = Registration::of::<KCore>(
    &[Dtype::U32],
    graph_families!(128, is_weighted: false, |network, pool, user| user(&pool.install(|| KCore::new(network)))),
);

impl Op for KCore<'_> {
    type Output = u32;
    type Variant = ();

    const NAME: &'static str = "kcore";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("kcore_rayon", "kcore_peeling");
    const SHADERS: &'static [&'static str] = &[include_str!("kcore.wgsl")];
    const MEETS_NAN: bool = false;

    fn shape(&self) -> String {
        self.0.shape()
    }

    fn output_len(&self) -> usize {
        self.0.nodes()
    }

    fn work(&self) -> Work {
        self.0.work(1)
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        inputs_of(&self.0.incoming).into()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        let lists = &self.0.incoming;
        let nodes_of_team = self.0.nodes().div_ceil(self.workgroups().max(1) * THREADS / LANES);
        let edges_of_team = lists.columns.len().min(nodes_of_team * lists.longest_row);
        let turns = 2 * nodes_of_team + edges_of_team / LANES;
        self.0.obstacle(limits).or(limits.loop_obstacle(turns).map(String::from))
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u32]) {
        self.start(out);
        self.peel_on_host(throttle, out, 0, Vec::new());
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [u32]) -> Result<()> {
        job.with_host_threads(|job| self.peel_on_device(job, out))
    }
}
