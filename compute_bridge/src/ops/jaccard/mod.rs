//! Each source's likest sources, by the Jaccard similarity of their destinations.
//!
//! Overlaps are counted by walking to each destination and back. Through a hub that would make pairs of
//! all its sources. So the largest hubs are bits of a mask instead, and their sources are looked at last,
//! and only for as long as one of them could still be among the likest.

mod best;
mod gpu;

use std::cmp::Reverse;

use itertools::Itertools;
use rayon::prelude::*;

use self::best::{Best, Candidate};
use super::network::{Network, PerThread, Tally, graph_families, in_tasks};
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use crate::backend::{Job, Limits, Throttle};
use crate::tensor::graph::{check_limit, pieces};
use crate::tensor::{Dtype, Input, Result, steps};

/// A destination with no more sources than this is never a hub.
const FEW_SOURCES: usize = 512;
/// So many are asked of the memory at once.
const SOURCES_AHEAD: usize = 64;
const SOURCES_PER_TASK: usize = 128;

/// As in the shader.
#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Source {
    /// Which hubs it leads to. The lowest bit is the hub with the fewest sources.
    hubs: u64,
    /// Its number of destinations.
    size: u32,
    first_slot: u32,
}

/// Gives slots for each source in turn: another source and their overlap, or zeros.
#[derive(Debug)]
pub struct Jaccard<'a> {
    network: &'a Network,
    k: usize,
    /// With one more at the end.
    sources: Vec<Source>,
    /// The sources of each hub, as their size, node and hubs, in that order.
    hubs: Vec<Vec<(u32, u32, u64)>>,
    /// The number of its sources, and its node. Hubs are the destinations from it on, in that order.
    least_hub: [u32; 2],
    /// The walks to a destination that is no hub and back: of all sources, and the most of one.
    walks: (usize, usize),
}

impl<'a> Jaccard<'a> {
    /// For the `k` likest of each. Runs on the current rayon pool.
    pub fn new(network: &'a Network, k: usize) -> Result<Self> {
        let (nodes, back) = (network.nodes(), |node: u32| network.incoming.row(node as usize));
        let crowded = (0..nodes as u32).filter(|&node| back(node).len() > FEW_SOURCES);
        let mut hubs =
            Vec::from_iter(crowded.sorted_by_key(|&node| Reverse((back(node).len(), node))));
        hubs.truncate(u64::BITS as usize);
        let least_hub = hubs.last().map_or([u32::MAX; 2], |&hub| [back(hub).len() as u32, hub]);
        hubs.reverse();

        let reach = |node: usize| {
            network.outgoing().row(node).iter().fold((0, 0), |(others, walks), &to| {
                let len = back(to).len();
                (others + len - 1, walks + if [len as u32, to] < least_hub { len } else { 0 })
            })
        };
        let reaches: Vec<_> = (0..nodes).into_par_iter().map(reach).collect();
        let all_sources = network.outgoing().row_lens().filter(|&size| size > 0).count();
        let (mut sources, mut slots) = (Vec::with_capacity(nodes + 1), 0);
        for (size, (others, _)) in network.outgoing().row_lens().zip(&reaches) {
            sources.push(Source { hubs: 0, size, first_slot: slots as u32 });
            slots += k.min(*others).min(all_sources);
        }
        check_limit(slots)?;
        sources.push(Source { hubs: 0, size: 0, first_slot: slots as u32 });
        for (bit, &hub) in hubs.iter().enumerate() {
            back(hub).iter().for_each(|&node| sources[node as usize].hubs |= 1 << bit);
        }
        let described =
            |&node: &u32| (sources[node as usize].size, node, sources[node as usize].hubs);
        let listed = |&hub: &u32| back(hub).iter().map(described).sorted_unstable().collect();
        let hubs = hubs.par_iter().map(listed).collect();
        let walks =
            reaches.iter().fold((0, 0), |(all, most), (_, own)| (all + own, most.max(*own)));
        Ok(Self { network, k, sources, hubs, least_hub, walks })
    }

    /// From the result of a run: each source, another, and their similarity, the likest first.
    pub fn pairs(&self, out: &[u32]) -> impl ParallelIterator<Item = ((u32, u32), f64)> {
        (0..self.network.nodes()).into_par_iter().flat_map_iter(move |node| {
            let slots = &out.as_chunks().0[self.slots_of(node)];
            let pair = move |it: Candidate| {
                ((node as u32, it.node), f64::from(it.overlap) / f64::from(it.union))
            };
            self.candidates_in(node, slots).map(pair)
        })
    }

    fn slots_of(&self, node: usize) -> std::ops::Range<usize> {
        self.sources[node].first_slot as usize..self.sources[node + 1].first_slot as usize
    }

    fn candidates_in(&self, node: usize, slots: &[[u32; 2]]) -> impl Iterator<Item = Candidate> {
        slots.iter().take_while(|[_, overlap]| *overlap > 0).map(move |&[other, overlap]| {
            self.sources[node].with(other, self.sources[other as usize].size, overlap)
        })
    }

    /// Calls `work` with each source that has slots, and those.
    fn for_each_source(
        &self,
        throttle: &Throttle<'_>,
        out: &mut [u32],
        work: impl Fn(usize, &mut [[u32; 2]]) + Sync + Send,
    ) {
        let tasks = Vec::from_iter(steps(self.network.nodes(), SOURCES_PER_TASK));
        let start = |node: usize| self.sources[node].first_slot as usize;
        let lens = tasks.iter().map(|nodes| start(nodes.end) - start(nodes.start));
        let slots = pieces(out.as_chunks_mut().0, lens);
        in_tasks(throttle, tasks.into_par_iter().zip(slots), |(nodes, slots)| {
            let slots = pieces(slots, nodes.clone().map(|node| self.slots_of(node).len()));
            nodes
                .zip(slots)
                .filter(|it| !it.1.is_empty() && !throttle.cancel.is_set())
                .for_each(|(node, slots)| work(node, slots));
        });
    }

    /// Finds the likest among those that share a destination which is no hub.
    fn walk(&self, node: usize, tally: &mut Tally<u32>, slots: &mut [[u32; 2]]) {
        let (forth, back) = (self.network.outgoing(), &self.network.incoming);
        let later = &forth.columns[forth.entries_of(node).start..];
        for (turn, &to) in forth.row(node).iter().enumerate() {
            back.prefetch(|turns| later.get(turn + turns).copied());
            let others = back.row(to as usize);
            if [others.len() as u32, to] < self.least_hub {
                for some in others.chunks(SOURCES_AHEAD) {
                    for &other in some {
                        tally.prefetch(other);
                        platform::prefetch(&self.sources[other as usize..][..1]);
                    }
                    some.iter().for_each(|&other| *tally.entry(other) += 1);
                }
            }
        }
        let (own, mut best) = (self.sources[node], Best::new(slots.len()));
        for (other, walks) in tally.drain().filter(|(other, _)| *other as usize != node) {
            // At best it has no destination but those that it shares. Most lose even so, and are never read.
            let most = walks + own.hubs.count_ones();
            if best.would_take(own.with(other, most, most)) {
                let Source { hubs, size, .. } = self.sources[other as usize];
                best.offer(own.with(other, size, walks + (own.hubs & hubs).count_ones()));
            }
        }
        best.write(slots);
    }

    /// Adds those that share hubs alone. One that shares more, and is not in `slots`, loses again here.
    fn visit_hubs(&self, node: usize, slots: &mut [[u32; 2]]) {
        let own = self.sources[node];
        if own.hubs == 0 {
            return;
        }
        let mut best = Best::new(slots.len());
        let known = self.candidates_in(node, slots).inspect(|&it| best.offer(it)).map(|it| it.node);
        let known = Vec::from_iter(known.chain([node as u32]).sorted_unstable());
        for bit in (0..self.hubs.len()).filter(|bit| own.hubs >> bit & 1 == 1) {
            // One that shares an earlier hub has had its turn.
            let (earlier, most_overlap) = (own.hubs & !(!0 << bit), (own.hubs >> bit).count_ones());
            let mut list = &self.hubs[bit][..];
            while let Some(&(size, other, hubs)) = list.split_off_first() {
                if !best.would_take(own.with(other, size, most_overlap.min(size))) {
                    // The bound rises with the size up to `most_overlap`, and falls from there.
                    if size >= most_overlap {
                        break;
                    }
                    list = &list[list.partition_point(|it| it.0 == size)..];
                    continue;
                }
                let candidate = own.with(other, size, (own.hubs & hubs).count_ones());
                if hubs & earlier == 0
                    && best.would_take(candidate)
                    && known.binary_search(&other).is_err()
                {
                    best.offer(candidate);
                }
            }
        }
        best.write(slots);
    }
}

impl Source {
    #[inline]
    fn with(&self, node: u32, size: u32, overlap: u32) -> Candidate {
        Candidate { node, overlap, union: self.size + size - overlap }
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<&Jaccard>(
    &[Dtype::U32],
    graph_families!(512, is_weighted: false, |network, pool, user| user(&&pool.install(|| Jaccard::new(network, 10))?)),
);

impl Op for &Jaccard<'_> {
    type Output = u32;
    type Variant = ();

    const NAME: &'static str = "jaccard";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("jaccard_rayon", "jaccard_walks");
    const SHADERS: &'static [&'static str] = &[include_str!("jaccard.wgsl")];
    const MEETS_NAN: bool = false;

    fn shape(&self) -> String {
        format!("{}, top {}", self.network.shape(), self.k)
    }

    fn output_len(&self) -> usize {
        2 * self.sources[self.network.nodes()].first_slot as usize
    }

    fn work(&self) -> Work {
        self.network.work(1 + self.walks.0 / (1 + self.network.incoming.columns.len()))
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        self.network.inputs()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        self.network.obstacle(limits).or_else(|| gpu::obstacle(self, limits))
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u32]) {
        let tallies = PerThread::new();
        self.for_each_source(throttle, out, |node, slots| {
            tallies
                .with(|| Tally::new(self.network.nodes()), |tally| self.walk(node, tally, slots));
            self.visit_hubs(node, slots);
        });
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [u32]) -> Result<()> {
        job.with_host_threads(|job| {
            gpu::walk(self, job, out)?;
            if !self.hubs.is_empty() {
                self.for_each_source(job.throttle(), out, |node, slots| {
                    self.visit_hubs(node, slots)
                });
            }
            job.throttle().cancel.check()
        })
    }
}
