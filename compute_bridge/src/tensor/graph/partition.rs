//! Deals items into buckets on all threads, and keeps their order within each.

use rayon::prelude::*;

use super::pieces;

pub(super) const ITEMS_PER_TASK: usize = 1 << 15;
const MOST_TASKS: usize = 128;
const NO_BUCKET: u16 = u16::MAX;

/// Where each of some positions goes. One can arrange several columns alike.
pub(crate) struct Partition {
    homes: Vec<u16>,
    task_len: usize,
    /// For each task, what it adds to each bucket.
    counts: Vec<Vec<usize>>,
    /// Of each bucket.
    pub lens: Vec<usize>,
}

impl Partition {
    /// A position with no bucket is left out. There are under 2¹⁶ `buckets`.
    pub fn new(
        len: usize,
        buckets: usize,
        bucket_of: impl Fn(usize) -> Option<usize> + Sync,
    ) -> Self {
        let task_len = ITEMS_PER_TASK.max(len.div_ceil(MOST_TASKS));
        let home = |position| bucket_of(position).map_or(NO_BUCKET, |bucket| bucket as u16);
        let homes: Vec<u16> = (0..len).into_par_iter().with_min_len(task_len).map(home).collect();
        let histogram = |homes: &[u16]| {
            let mut counts = vec![0; buckets];
            for &home in homes {
                counts.get_mut(usize::from(home)).into_iter().for_each(|count| *count += 1);
            }
            counts
        };
        let counts: Vec<Vec<usize>> = homes.par_chunks(task_len).map(histogram).collect();
        let lens =
            (0..buckets).map(|bucket| counts.iter().map(|task| task[bucket]).sum()).collect();
        Self { homes, task_len, counts, lens }
    }

    /// The items, bucket by bucket.
    pub fn arranged<T: Copy + Send + Sync>(&self, item_at: impl Fn(usize) -> T + Sync) -> Vec<T> {
        let Self { homes, task_len, counts, lens } = self;
        let len = lens.iter().sum();
        if len == 0 || size_of::<T>() == 0 {
            return (0..len).map(item_at).collect();
        }
        let filler = rayon::iter::repeat_n(item_at(0), len).with_min_len(ITEMS_PER_TASK);
        let mut items: Vec<T> = filler.collect();
        // Each task gets a slice of its own in each bucket.
        let mut slots: Vec<_> = counts.iter().map(|_| Vec::with_capacity(lens.len())).collect();
        let shares = (0..lens.len()).flat_map(|bucket| counts.iter().map(move |task| task[bucket]));
        for (share, task) in pieces(&mut items, shares).into_iter().zip((0..counts.len()).cycle()) {
            slots[task].push(share.iter_mut());
        }
        let tasks = slots.into_par_iter().zip(homes.par_chunks(*task_len)).enumerate();
        tasks.for_each(|(task, (mut slots, homes))| {
            for (position, &home) in (task * task_len..).zip(homes) {
                if let Some(slot) = slots.get_mut(usize::from(home)).and_then(Iterator::next) {
                    *slot = item_at(position);
                }
            }
        });
        items
    }
}
