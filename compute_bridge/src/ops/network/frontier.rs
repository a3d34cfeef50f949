//! The nodes that a search has just reached, on the device.

use crate::backend::{DeviceBuffer, Dispatch, Job, MOST_TURNS, Region, Shader};
use crate::tensor::{Csr, Dtype, Result};

pub(crate) const FRONTIER_WGSL: &str = include_str!("frontier.wgsl");

pub(crate) const THREADS: usize = 256;
/// The threads that share one node's edges.
pub(crate) const LANES: usize = 8;
/// Most graphs are crossed within this many steps.
const PATIENCE: usize = 32;
const NARROW: usize = 4096;

/// Whether a search has become so long and thin that a step is too little work to share out.
pub(crate) fn has_thinned_out(steps: usize, frontier: usize) -> bool {
    steps >= PATIENCE && frontier < NARROW
}

pub(crate) fn shader(dtype: Dtype, files: &'static [&'static str]) -> Shader {
    Shader::new(dtype, files).number("THREADS", THREADS).number("LANES", LANES)
}

/// For each dispatch that a step needs, the first of a node's edges that it takes, and their number.
/// There are several only if a hub has more edges than `lanes` threads may loop over.
pub(crate) fn windows(lists: &Csr<f64>, lanes: usize) -> impl Iterator<Item = [usize; 2]> {
    let len = lanes * MOST_TURNS;
    (0..lists.longest_row.max(1)).step_by(len).map(move |start| [start, len])
}

/// Both lists start with their length.
pub(crate) struct Frontier {
    pub current: DeviceBuffer,
    pub next: DeviceBuffer,
    pub len: usize,
}

impl Frontier {
    pub fn new(job: &mut Job<'_>, nodes: usize, sources: &[u32]) -> Result<Self> {
        let mut first = vec![0; 1 + nodes];
        first[1..][..sources.len()].copy_from_slice(sources);
        Ok(Self {
            current: job.upload(&first, Region::span(0..1 + nodes), None)?,
            next: job.scratch::<u32>(1 + nodes)?,
            len: sources.len(),
        })
    }

    /// With a team of threads for each of its nodes.
    pub fn workgroups(&self) -> usize {
        self.len.div_ceil(THREADS / LANES)
    }

    /// Runs `dispatches`, the last of which fills `next`. Gives the length of that.
    pub fn expand(&self, job: &mut Job<'_>, dispatches: Vec<Dispatch>) -> Result<usize> {
        let mut count = Vec::<u32>::new();
        job.compute_list(dispatches, 1, &mut count).map(|()| count[0] as usize)
    }

    pub fn advance(&mut self, len: usize) {
        std::mem::swap(&mut self.current, &mut self.next);
        self.len = len;
    }

    pub fn read(&self, job: &mut Job<'_>) -> Result<Vec<u32>> {
        let mut list = Vec::new();
        job.read_more(&self.current, 1 + self.len, &mut list).map(|()| list.split_off(1))
    }
}
