//! Uneven work on all threads, each with working memory of its own.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rayon::prelude::*;

use crate::backend::Throttle;

/// Does each task as a chunk of its own, and reports how many are done.
pub(crate) fn in_tasks<T>(
    throttle: &Throttle<'_>,
    tasks: impl IndexedParallelIterator<Item = T>,
    work: impl Fn(T) + Sync + Send,
) {
    let (all, done) = (tasks.len(), AtomicUsize::new(0));
    tasks.with_max_len(1).for_each(|task| {
        throttle.chunk(|| work(task));
        throttle.cancel.report(done.fetch_add(1, Relaxed) + 1, all);
    });
}

/// Made once for each thread that asks. rayon's `for_each_init` would make it for every task.
pub(crate) struct PerThread<T>(Vec<Padded<T>>);

#[repr(align(128))]
struct Padded<T>(Mutex<Option<T>>);

impl<T> PerThread<T> {
    pub fn new() -> Self {
        Self((0..rayon::current_num_threads()).map(|_| Padded(Mutex::new(None))).collect())
    }

    /// `work` must not use rayon, which could hand this thread another task that waits for the same value.
    pub fn with<R>(&self, make: impl FnOnce() -> T, work: impl FnOnce(&mut T) -> R) -> R {
        let thread = rayon::current_thread_index().unwrap_or(0) % self.0.len();
        work(self.0[thread].0.lock().get_or_insert_with(make))
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.0.into_iter().filter_map(|slot| slot.0.into_inner())
    }
}

/// A sum for each of a few nodes among many: Gustavson's sparse accumulator.
pub(crate) struct Tally<T> {
    /// One more than each node's place in `sums`, or 0.
    places: Vec<u32>,
    sums: Vec<(u32, T)>,
}

impl<T: Copy + Default> Tally<T> {
    pub fn new(nodes: usize) -> Self {
        Self { places: vec![0; nodes], sums: Vec::new() }
    }

    #[inline]
    pub fn entry(&mut self, node: u32) -> &mut T {
        let place = &mut self.places[node as usize];
        if *place == 0 {
            self.sums.push((node, T::default()));
            *place = self.sums.len() as u32;
        }
        &mut self.sums[*place as usize - 1].1
    }

    #[inline]
    pub fn get_mut(&mut self, node: u32) -> Option<&mut T> {
        let place = self.places[node as usize].checked_sub(1)?;
        Some(&mut self.sums[place as usize].1)
    }

    /// Starts to load what [`entry`](Self::entry) will read for `node`.
    #[inline]
    pub fn prefetch(&self, node: u32) {
        platform::prefetch(&self.places[node as usize..][..1]);
    }

    /// Empties it, in the order in which the nodes came.
    #[inline]
    pub fn drain(&mut self) -> impl Iterator<Item = (u32, T)> {
        self.sums.iter().for_each(|(node, _)| self.places[*node as usize] = 0);
        self.sums.drain(..)
    }
}
