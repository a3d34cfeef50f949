use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;

use super::NODES_PER_TASK;
use crate::backend::Throttle;
use crate::tensor::{Csr, steps};

/// Gives each node the smallest that it is connected with by edges which `count`, in either direction.
pub(crate) fn connect(
    throttle: &Throttle<'_>,
    lists: &Csr<f64>,
    counts: impl Fn(usize, usize) -> bool + Sync,
    out: &mut [u32],
) {
    let forest = Forest((0..out.len() as u32).map(AtomicU32::new).collect());
    let unite = |node: usize| {
        let others = lists.row(node).iter().filter(|&&other| counts(node, other as usize));
        others.for_each(|&other| forest.unite(node as u32, other));
    };
    Vec::from_iter(steps(out.len(), NODES_PER_TASK)).into_par_iter().for_each(|nodes| {
        throttle.chunk(|| nodes.for_each(unite));
    });
    let roots = out.par_iter_mut().with_min_len(NODES_PER_TASK);
    roots.enumerate().for_each(|(node, root)| *root = forest.root(node as u32));
}

/// Each node's parent is no larger than itself.
struct Forest(Vec<AtomicU32>);

impl Forest {
    /// Halves the path on its way.
    fn root(&self, mut node: u32) -> u32 {
        loop {
            let parent = self.0[node as usize].load(Relaxed);
            let grandparent = self.0[parent as usize].load(Relaxed);
            if grandparent == parent {
                return parent;
            }
            self.0[node as usize].store(grandparent, Relaxed);
            node = grandparent;
        }
    }

    fn unite(&self, a: u32, b: u32) {
        loop {
            let (a, b) = (self.root(a), self.root(b));
            if a == b
                || self.0[a.max(b) as usize]
                    .compare_exchange(a.max(b), a.min(b), Relaxed, Relaxed)
                    .is_ok()
            {
                return;
            }
        }
    }
}
