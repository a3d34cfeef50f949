//! The edges among each node's neighbours: its triangles, and from them its clustering coefficient.

mod oriented;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use fixedbitset::FixedBitSet;
use rayon::prelude::*;

pub(super) use self::oriented::Oriented;
use super::network::frontier::{self, LANES, THREADS};
use super::network::{Network, PerThread, Tally, graph_families, in_tasks, inputs_of, upload};
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use crate::backend::{Dispatch, Job, Limits, Throttle};
use crate::tensor::{Dtype, Input, Result, steps};

/// A few dense rows hold most of the work, so tasks are small.
const NODES_PER_TASK: usize = 256;

/// For each node, the pairs of its neighbours that have an edge. Neighbours are the other ends of its
/// edges in either direction. No count exceeds the number of edges.
#[derive(Debug, Clone, Copy)]
pub struct Triangles<'a> {
    network: &'a Network,
    oriented: &'a Oriented,
    /// 1 if a pair with an edge in each direction counts twice, and otherwise 0.
    mutual: u32,
}

/// The row of the lowest rank of some triangles.
struct Row {
    /// Most probes find nothing, and these bits answer them from the cache.
    ranks: FixedBitSet,
    /// Each entry, with that node's count.
    tally: Tally<(u32, u32)>,
}

impl<'a> Triangles<'a> {
    /// With `is_directed`, a pair counts once for each direction in which it has an edge.
    /// Runs on the current rayon pool.
    pub fn new(network: &'a Network, is_directed: bool) -> Self {
        Self { network, oriented: network.oriented(), mutual: is_directed.into() }
    }

    /// Of the edges that could run between each node's neighbours, the share that do.
    /// Runs on the current rayon pool.
    pub fn coefficients(&self, counts: &[u32]) -> Vec<f64> {
        let coefficient = |(node, &count): (usize, &u32)| {
            if count == 0 {
                return 0.0;
            }
            let others = self.network.neighbours(node).filter(|(other, _)| *other as usize != node);
            let degree = others.count() as f64;
            f64::from(count) * f64::from(2 - self.mutual) / (degree * (degree - 1.0))
        };
        counts.par_iter().enumerate().map(coefficient).collect()
    }

    /// The triangles whose lowest rank is `first`.
    fn count_from(&self, first: usize, Row { ranks, tally }: &mut Row, counts: &[AtomicU32]) {
        let (lists, worth) = (&self.oriented.lists, |entry: u32| 1 + (entry & self.mutual));
        let row = lists.row(first);
        for &entry in row {
            ranks.insert(entry as usize / 2);
            *tally.entry(entry / 2) = (entry, 0);
        }
        let (mut own, seconds) = (0, &lists.columns[lists.entries_of(first).start..]);
        for (turn, &second) in row[..row.len().saturating_sub(1)].iter().enumerate() {
            lists.prefetch(|turns| Some(seconds.get(turn + turns)? / 2));
            let (mut of_second, thirds) = (0, lists.row(second as usize / 2).iter());
            for &third in thirds.filter(|&&third| ranks.contains(third as usize / 2)) {
                let (from_first, of_third) = tally.entry(third / 2);
                own += worth(third);
                of_second += worth(*from_first);
                *of_third += worth(second);
            }
            tally.entry(second / 2).1 += of_second;
        }
        row.iter().for_each(|&entry| ranks.remove(entry as usize / 2));
        let found = tally.drain().map(|(rank, (_, count))| (rank as usize, count));
        for (rank, count) in found.chain([(first, own)]).filter(|(_, count)| *count > 0) {
            counts[rank].fetch_add(count, Relaxed);
        }
    }

    fn unrank(&self, count_of: impl Fn(usize) -> u32 + Sync, out: &mut [u32]) {
        let slots = out.par_iter_mut().zip(&self.oriented.ranks);
        slots.for_each(|(slot, &rank)| *slot = count_of(rank as usize));
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<Triangles>(
    &[Dtype::U32],
    graph_families!(128, is_weighted: false, |network, pool, user| user(&pool.install(|| Triangles::new(network, false)))),
);

impl Op for Triangles<'_> {
    type Output = u32;
    type Variant = ();

    const NAME: &'static str = "triangles";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("triangles_rayon", "triangles_by_edge");
    const SHADERS: &'static [&'static str] = &[include_str!("triangles.wgsl")];
    const MEETS_NAN: bool = false;

    fn shape(&self) -> String {
        self.network.shape()
    }

    fn output_len(&self) -> usize {
        self.network.nodes()
    }

    fn work(&self) -> Work {
        self.network.work(1 + self.oriented.wedges / (1 + self.oriented.lists.columns.len()))
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        inputs_of(&self.oriented.lists).into()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        let turns = self.oriented.lists.longest_row / LANES * u32::BITS as usize;
        self.network.obstacle(limits).or(limits.loop_obstacle(turns).map(String::from))
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u32]) {
        let nodes = out.len();
        let counts = Vec::from_iter((0..nodes).map(|_| AtomicU32::new(0)));
        let rows = PerThread::new();
        in_tasks(throttle, Vec::from_iter(steps(nodes, NODES_PER_TASK)).into_par_iter(), |ranks| {
            let count = |row: &mut _| {
                ranks
                    .take_while(|_| !throttle.cancel.is_set())
                    .for_each(|rank| self.count_from(rank, row, &counts))
            };
            let new = || Row { ranks: FixedBitSet::with_capacity(nodes), tally: Tally::new(nodes) };
            rows.with(new, count);
        });
        self.unrank(|rank| counts[rank].load(Relaxed), out);
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [u32]) -> Result<()> {
        let Oriented { lists, wedges, .. } = self.oriented;
        let (nodes, edges) = (out.len(), lists.columns.len());
        job.with_host_threads(|job| {
            let [offsets, entries, _] = upload(job, lists)?;
            let counts = job.scratch::<u32>(nodes)?;
            job.clear(&counts)?;
            let dispatch = Dispatch::new(
                frontier::shader(Dtype::U32, Self::SHADERS),
                edges.div_ceil(THREADS / LANES).max(1),
                vec![nodes, self.mutual as usize],
                vec![counts.clone(), offsets, entries],
            );
            job.compute(vec![dispatch.costing(*wedges)])?;
            let mut by_rank = Vec::new();
            job.read_more(&counts, nodes, &mut by_rank)?;
            self.unrank(|rank| by_rank[rank], out);
            Ok(())
        })
    }
}
