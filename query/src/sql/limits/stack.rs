//! Trees are walked, cloned and dropped recursively, on the caller's thread, whose stack may be small.

use std::future::poll_fn;

use futures::{FutureExt, Stream, StreamExt, stream};

/// Enough for the shortest statement.
const LEAST_BYTES: usize = 1 << 20;
/// Enough for a level of any tree. Frames are far larger in a build without optimisation.
const BYTES_FOR_A_TOKEN: usize = if cfg!(debug_assertions) { 64 << 10 } else { 16 << 10 };
/// Enough for the deepest statement within the limits.
const MOST_BYTES: usize = 32 << 20;

/// The stack that a statement may need. It gets a new one only where the thread has less left.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stack(usize);

impl Stack {
    pub fn for_tokens(count: usize) -> Self {
        Self(count.saturating_mul(BYTES_FOR_A_TOKEN).clamp(LEAST_BYTES, MOST_BYTES))
    }

    fn call<R>(self, work: impl FnOnce() -> R) -> R {
        stacker::maybe_grow(self.0, self.0 + (1 << 20), work)
    }

    pub fn drive<F: Future + Unpin>(self, mut work: F) -> impl Future<Output = F::Output> {
        poll_fn(move |context| self.call(|| work.poll_unpin(context)))
    }

    pub fn read<S: Stream + Unpin>(self, mut rows: S) -> impl Stream<Item = S::Item> {
        stream::poll_fn(move |context| self.call(|| rows.poll_next_unpin(context)))
    }
}
