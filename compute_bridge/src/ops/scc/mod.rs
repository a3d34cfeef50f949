//! Strongly connected components. Most graphs have one giant component, which two parallel searches
//! find: it is what a hub both reaches and is reached from. Tarjan's algorithm takes the rest.

use rayon::prelude::*;

use super::bfs::{Bfs, UNREACHED};
use super::network::{Network, graph_families};
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use crate::backend::{Job, Limits, Throttle};
use crate::tensor::{Csr, Dtype, Input, Result};

const NO_COMPONENT: u32 = u32::MAX;
const STEPS_PER_CHUNK: usize = 1 << 16;

/// For each node, the smallest that it has a path to and a path from.
#[derive(Debug, Clone, Copy)]
pub struct Scc<'a>(pub &'a Network);

impl Scc<'_> {
    fn hub(&self) -> [u32; 1] {
        let paths = |node| self.0.incoming.row(node).len() * self.0.outgoing().row(node).len();
        [(0..self.0.nodes()).into_par_iter().max_by_key(|&node| paths(node)).unwrap_or(0) as u32]
    }

    /// `out` has the levels of the search from the hub, and `backward` those of the search towards it.
    fn finish_on_host(&self, throttle: &Throttle<'_>, backward: &[u32], out: &mut [u32]) {
        let is_giant = |levels: [u32; 2]| !levels.contains(&UNREACHED);
        let name = out.iter().zip(backward).position(|(&from, &to)| is_giant([from, to]));
        for (slot, &to) in out.iter_mut().zip(backward) {
            *slot = name.filter(|_| is_giant([*slot, to])).map_or(NO_COMPONENT, |name| name as u32);
        }
        let mut tarjan = Tarjan {
            lists: self.0.outgoing(),
            lowest: vec![0; out.len()],
            components: out,
            next_root: 0,
            open: Vec::new(),
            path: Vec::new(),
        };
        let mut chunk = || (0..STEPS_PER_CHUNK).try_for_each(|_| tarjan.step());
        while throttle.chunk(&mut chunk).flatten().is_some() {}
    }
}

/// The path is a list, since one of a million nodes would overflow the call stack.
struct Tarjan<'a> {
    lists: &'a Csr<f64>,
    components: &'a mut [u32],
    /// One more than the lowest place in `open` that each node is known to reach, or 0 before its visit.
    lowest: Vec<u32>,
    next_root: usize,
    /// The visited nodes that have no component yet.
    open: Vec<u32>,
    /// Each node's place in `open`, and the edges that it has still to follow.
    path: Vec<(usize, &'a [u32])>,
}

impl Tarjan<'_> {
    /// Follows one edge, or leaves one node. Gives `None` at the end.
    fn step(&mut self) -> Option<()> {
        let Some((place, edges)) = self.path.last_mut() else {
            self.next_root +=
                self.components[self.next_root..].iter().position(|&it| it == NO_COMPONENT)?;
            self.visit(self.next_root);
            return Some(());
        };
        let (place, node) = (*place, self.open[*place] as usize);
        match edges.first().map(|&other| other as usize) {
            Some(other) if self.components[other] != NO_COMPONENT => *edges = &edges[1..],
            // The edge stays, and so is looked at again when the search comes back.
            Some(other) if self.lowest[other] == 0 => self.visit(other),
            Some(other) => {
                *edges = &edges[1..];
                self.lowest[node] = self.lowest[node].min(self.lowest[other]);
            }
            None => {
                self.path.pop();
                if self.lowest[node] as usize == place + 1 {
                    let name = self.open[place..].iter().copied().min()?;
                    self.open.drain(place..).for_each(|it| self.components[it as usize] = name);
                }
            }
        }
        Some(())
    }

    fn visit(&mut self, node: usize) {
        self.path.push((self.open.len(), self.lists.row(node)));
        self.open.push(node as u32);
        self.lowest[node] = self.open.len() as u32;
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<Scc>(
    &[Dtype::U32],
    graph_families!(128, is_weighted: false, |network, _, user| user(&Scc(network))),
);

impl Op for Scc<'_> {
    type Output = u32;
    type Variant = ();

    const NAME: &'static str = "scc";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("scc_rayon", "scc_frontiers");
    const SHADERS: &'static [&'static str] = Bfs::SHADERS;
    const MEETS_NAN: bool = false;

    fn shape(&self) -> String {
        self.0.shape()
    }

    fn output_len(&self) -> usize {
        self.0.nodes()
    }

    fn work(&self) -> Work {
        self.0.work(2)
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        self.0.inputs()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        self.0.obstacle(limits)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u32]) {
        let (hub, mut backward) = (self.hub(), vec![0; out.len()]);
        let Ok(search) = Bfs::new(self.0, &hub) else { return };
        search.run_on_cpu(throttle, out);
        search.reversed().run_on_cpu(throttle, &mut backward);
        self.finish_on_host(throttle, &backward, out);
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [u32]) -> Result<()> {
        job.with_host_threads(|job| {
            let (hub, mut backward) = (self.hub(), vec![0; out.len()]);
            let search = Bfs::new(self.0, &hub)?;
            search.search_on_device(job, out)?;
            search.reversed().search_on_device(job, &mut backward)?;
            self.finish_on_host(job.throttle(), &backward, out);
            job.throttle().cancel.check()
        })
    }
}
