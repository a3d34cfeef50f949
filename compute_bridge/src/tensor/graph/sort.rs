//! A sample sort. rayon's own sort starts with passes over everything on one thread.

use rayon::prelude::*;

use super::pieces;

const BUCKETS: usize = 256;
const SAMPLES_PER_BUCKET: usize = 16;
const ITEMS_PER_TASK: usize = 1 << 15;
const MOST_TASKS: usize = 128;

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
        splitters.partition_point(|splitter| *splitter <= item)
    };
    let (mut items, lens) = partitioned((len, BUCKETS), bucket_of, &item_at);
    pieces(&mut items, lens.into_iter()).into_par_iter().for_each(<[T]>::sort_unstable);
    items
}

/// `len` items, bucket by bucket, and the length of each bucket. There are at most 2¹⁶ `buckets`.
pub(crate) fn partitioned<T: Copy + Send + Sync>(
    (len, buckets): (usize, usize),
    bucket_of: impl Fn(usize) -> usize + Sync,
    item_at: impl Fn(usize) -> T + Sync,
) -> (Vec<T>, Vec<usize>) {
    if len == 0 {
        return (Vec::new(), vec![0; buckets]);
    }
    let task_len = ITEMS_PER_TASK.max(len.div_ceil(MOST_TASKS));
    let homes: Vec<u16> = (0..len).into_par_iter().map(|at| bucket_of(at) as u16).collect();
    let histogram = |homes: &[u16]| {
        let mut counts = vec![0; buckets];
        homes.iter().for_each(|&home| counts[usize::from(home)] += 1);
        counts
    };
    let counts: Vec<Vec<usize>> = homes.par_chunks(task_len).map(histogram).collect();

    // Each task gets a slice of its own in each bucket.
    let mut items: Vec<T> = rayon::iter::repeat_n(item_at(0), len).collect();
    let mut slots: Vec<_> = counts.iter().map(|_| Vec::with_capacity(buckets)).collect();
    let lens = (0..buckets).flat_map(|bucket| counts.iter().map(move |task| task[bucket]));
    for (index, piece) in pieces(&mut items, lens).into_iter().enumerate() {
        slots[index % counts.len()].push(piece.iter_mut());
    }
    slots.into_par_iter().zip(homes.par_chunks(task_len)).enumerate().for_each(
        |(task, (mut slots, homes))| {
            for (position, &home) in (task * task_len..).zip(homes) {
                if let Some(slot) = slots[usize::from(home)].next() {
                    *slot = item_at(position);
                }
            }
        },
    );
    (items, (0..buckets).map(|bucket| counts.iter().map(|task| task[bucket]).sum()).collect())
}
