//! A sample sort. rayon's own sort starts with passes over everything on one thread.

use rayon::prelude::*;

use super::partition::{ITEMS_PER_TASK, Partition};
use super::pieces;

const BUCKETS: usize = 256;
const SAMPLES_PER_BUCKET: usize = 16;

/// The items `item_at(0)` to `item_at(len - 1)`, in order.
pub(crate) fn sorted<T: Copy + Ord + Send + Sync>(
    len: usize,
    item_at: impl Fn(usize) -> T + Sync,
) -> Vec<T> {
    if len <= ITEMS_PER_TASK {
        let mut items: Vec<T> = (0..len).map(item_at).collect();
        items.sort_unstable();
        return items;
    }
    let sample_count = BUCKETS * SAMPLES_PER_BUCKET;
    let mut samples: Vec<T> =
        (0..sample_count).map(|sample| item_at(sample * (len / sample_count))).collect();
    samples.sort_unstable();
    let splitters: Vec<T> = samples.into_iter().step_by(SAMPLES_PER_BUCKET).skip(1).collect();

    let bucket_of = |position| {
        let item = item_at(position);
        Some(splitters.partition_point(|splitter| *splitter <= item))
    };
    let partition = Partition::new(len, BUCKETS, bucket_of);
    let mut items = partition.arranged(&item_at);
    pieces(&mut items, partition.lens.into_iter()).into_par_iter().for_each(<[T]>::sort_unstable);
    items
}
