//! Each thread searches from one source at a time.

use rayon::prelude::*;

use super::Betweenness;
use super::by_distance::ByDistance;
use super::by_level::ByLevel;
use super::paths::{FIXED_ONE, Paths};
use crate::backend::Throttle;
use crate::ops::network::{PerThread, in_tasks};

pub(super) const BYTES_PER_NODE: usize = size_of::<(f64, Paths, u128, u32)>();

pub(super) fn sum_dependencies(op: &Betweenness<'_>, throttle: &Throttle<'_>, out: &mut [f64]) {
    let lists = op.network.outgoing();
    let sums = match &lists.weights {
        None => on_each_thread(op, throttle, || ByLevel::new(lists), ByLevel::add),
        Some(weights) => {
            on_each_thread(op, throttle, || ByDistance::new(lists, weights), ByDistance::add)
        }
    };
    out.par_iter_mut().enumerate().for_each(|(node, slot)| {
        *slot = sums.iter().map(|sums| sums[node]).sum::<u128>() as f64 / FIXED_ONE;
    });
}

/// Each thread's sums of the dependencies, to which `add` adds those of one source.
fn on_each_thread<Search: Send>(
    op: &Betweenness<'_>,
    throttle: &Throttle<'_>,
    new: impl Fn() -> Search + Sync,
    add: fn(&mut Search, u32, &mut [u128]),
) -> Vec<Vec<u128>> {
    let searches = PerThread::new();
    in_tasks(throttle, op.sources.par_iter(), |&source| {
        let start = || (new(), vec![0; op.network.nodes()]);
        searches.with(start, |(search, sums)| add(search, source, sums));
    });
    searches.into_values().map(|(_, sums)| sums).collect()
}
