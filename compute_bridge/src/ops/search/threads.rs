//! Where the host's turns of a search run. Waking a pool takes as long as a GPU's whole scan does.

use rayon::ThreadPool;
use rayon::prelude::*;

const FILLED_PER_TASK: usize = 1 << 16;

/// A pool that is entered only for work of several tasks, or `None` for a caller that is in one.
#[derive(Clone, Copy, Default)]
pub(super) struct Threads<'a>(pub Option<&'a ThreadPool>);

impl Threads<'_> {
    pub fn count(self) -> usize {
        self.0.map_or_else(rayon::current_num_threads, ThreadPool::current_num_threads)
    }

    /// `len` copies of `value`.
    pub fn filled<I: Clone + Send>(self, value: I, len: usize) -> Vec<I> {
        match self.0 {
            Some(_) => vec![value; len],
            None => rayon::iter::repeat_n(value, len).with_min_len(FILLED_PER_TASK).collect(),
        }
    }

    /// Calls `work` with each run of `per_task` items, after the index of its first.
    pub fn share_out<I: Send>(
        self,
        items: &mut [I],
        per_task: usize,
        work: impl Fn(usize, &mut [I]) + Sync,
    ) {
        if items.len() <= per_task {
            return work(0, items);
        }
        let tasks = items.par_chunks_mut(per_task).enumerate();
        let share = || tasks.for_each(|(task, own)| work(task * per_task, own));
        match self.0 {
            Some(pool) => pool.install(share),
            None => share(),
        }
    }
}
