//! Shortest paths: rounds of Bellman and Ford over the frontier while it is wide, and then Dijkstra's.
//!
//! Rounded addition is monotonic, so every order of relaxation ends at the same bits.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rayon::prelude::*;

use super::network::frontier::{self, FRONTIER_WGSL, Frontier, LANES, has_thinned_out, windows};
use super::network::{GraphSample, Network, graph_families, upload};
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use crate::backend::{Dispatch, Job, Limits, Throttle};
use crate::tensor::{Dtype, Input, Result};

/// Rounds can visit a node again and again. Past this many visits for each, the heap is surer.
const MOST_VISITS: usize = 16;
const USUAL_VISITS: usize = 4;
const POPS_PER_CHUNK: usize = 1 << 14;

/// The weight of the lightest path from any source to each node, or infinity. Without weights, edges weigh 1.
#[derive(Debug, Clone, Copy)]
pub struct Sssp<'a> {
    network: &'a Network,
    sources: &'a [u32],
    /// Where the other nodes' distances start, so that no longer path is followed.
    too_far: f64,
}

impl<'a> Sssp<'a> {
    /// Fails unless `sources` are nodes, in rising order.
    pub fn new(network: &'a Network, sources: &'a [u32]) -> Result<Self> {
        Ok(Self { network, sources: network.checked_sources(sources)?, too_far: f64::INFINITY })
    }

    /// Leaves unreached whatever is further than `distance`, which is not negative.
    pub fn within(self, distance: f64) -> Self {
        Self { too_far: distance.next_up(), ..self }
    }

    fn start(&self, distances: &mut [f64]) {
        distances.fill(self.too_far);
        self.sources.iter().for_each(|&source| distances[source as usize] = 0.0);
    }

    fn prefers_heap(&self, rounds: usize, frontier: usize, visits: usize) -> bool {
        has_thinned_out(rounds, frontier) || visits > MOST_VISITS * self.network.nodes()
    }

    /// Each neighbour, with the distance that `node` offers it.
    fn offers(&self, node: u32, distance: f64) -> impl Iterator<Item = (u32, f64)> {
        let lists = self.network.outgoing();
        lists
            .entries(&(node as usize..node as usize + 1))
            .map(move |edge| (lists.columns[edge], distance + lists.weight(edge)))
    }

    /// Only the nodes of `frontier` may have a better offer to make.
    fn finish_with_heap(&self, throttle: &Throttle<'_>, distances: &mut [f64], frontier: &[u32]) {
        // Numbers from 0 have the order of their bits.
        let mut heap: BinaryHeap<_> = frontier
            .iter()
            .map(|&node| Reverse((distances[node as usize].to_bits(), node)))
            .collect();
        let mut settle_one = || {
            let Reverse((bits, node)) = heap.pop()?;
            if bits == distances[node as usize].to_bits() {
                for (other, offer) in self.offers(node, f64::from_bits(bits)) {
                    if offer < distances[other as usize] {
                        distances[other as usize] = offer;
                        heap.push(Reverse((offer.to_bits(), other)));
                    }
                }
            }
            Some(())
        };
        while throttle
            .chunk(|| (0..POPS_PER_CHUNK).try_for_each(|_| settle_one()))
            .flatten()
            .is_some()
        {}
        distances.iter_mut().filter(|it| **it == self.too_far).for_each(|it| *it = f64::INFINITY);
    }

    fn relax_on_device(&self, job: &mut Job<'_>, out: &mut [f64]) -> Result<()> {
        let (nodes, is_weighted) = (self.network.nodes(), self.network.incoming.weights.is_some());
        self.start(out);
        let mut pairs: Vec<_> = out.par_iter().map(|&distance| [distance; 2]).collect();
        let distances = job.upload_all(&pairs, None)?;
        let rounds_enlisted = job.upload_all(&vec![0u32; nodes], None)?;
        let lists = [upload(job, self.network.outgoing())?, upload(job, &self.network.incoming)?];
        let mut frontier = Frontier::new(job, nodes, self.sources)?;
        let mut visits = 0;
        for round in (1..).take_while(|_| !self.sources.is_empty()) {
            let dispatch = |pulls: bool, [first_edge, most_edges]: [usize; 2]| {
                let shader = frontier::shader(Dtype::F64, Self::SHADERS).flag("PULLS", pulls);
                let state = [&frontier.next, &rounds_enlisted, &distances, &frontier.current];
                Dispatch::new(
                    shader.flag("WEIGHTED", is_weighted).outputs(3),
                    frontier.workgroups(),
                    vec![frontier.len, round, first_edge, most_edges],
                    state.into_iter().chain(&lists[usize::from(pulls)]).cloned().collect(),
                )
            };
            let pulls = windows(&self.network.incoming, LANES).map(|it| dispatch(true, it));
            let pushes = windows(self.network.outgoing(), LANES).map(|it| dispatch(false, it));
            let len = frontier.expand(job, pulls.chain(pushes).collect())?;
            visits += len;
            if len == 0 || self.prefers_heap(round, len, visits) {
                break;
            }
            frontier.advance(len);
        }
        job.read_into(&distances, &mut pairs)?;
        out.iter_mut().zip(pairs).for_each(|(slot, [settled, _])| *slot = settled);
        self.finish_with_heap(job.throttle(), out, &frontier.read(job)?);
        job.throttle().cancel.check()
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<Sssp>(
    &[Dtype::F64],
    graph_families!(128, is_weighted: true, |network, _, user| user(&Sssp::new(network, GraphSample::source(network))?)),
);

impl Op for Sssp<'_> {
    type Output = f64;
    type Variant = ();

    const NAME: &'static str = "sssp";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("sssp_rayon", "sssp_frontier");
    const SHADERS: &'static [&'static str] = &[FRONTIER_WGSL, include_str!("sssp.wgsl")];

    fn shape(&self) -> String {
        self.network.shape()
    }

    fn output_len(&self) -> usize {
        self.network.nodes()
    }

    fn work(&self) -> Work {
        self.network.work(USUAL_VISITS)
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        self.network.inputs()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        self.network.obstacle(limits)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [f64]) {
        self.start(out);
        let state: Vec<_> =
            out.iter().map(|it| (AtomicU64::new(it.to_bits()), AtomicU32::new(0))).collect();
        let mut frontier = self.sources.to_vec();
        let mut round = 1;
        let mut visits = 0;
        while !frontier.is_empty() && !self.prefers_heap(round, frontier.len(), visits) {
            let improve = |(other, offer): (u32, f64)| {
                let (distance, enlisted) = &state[other as usize];
                let bits = offer.to_bits();
                let is_better =
                    bits < distance.load(Relaxed) && bits < distance.fetch_min(bits, Relaxed);
                (is_better && enlisted.swap(round as u32, Relaxed) != round as u32).then_some(other)
            };
            let relax = |&node: &u32| {
                self.offers(node, f64::from_bits(state[node as usize].0.load(Relaxed)))
                    .filter_map(improve)
            };
            frontier = throttle
                .chunk(|| frontier.par_iter().with_min_len(64).flat_map_iter(relax).collect())
                .unwrap_or_default();
            (round, visits) = (round + 1, visits + frontier.len());
        }
        out.iter_mut()
            .zip(state)
            .for_each(|(slot, (distance, _))| *slot = f64::from_bits(distance.into_inner()));
        self.finish_with_heap(throttle, out, &frontier);
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [f64]) -> Result<()> {
        job.with_host_threads(|job| self.relax_on_device(job, out))
    }
}
