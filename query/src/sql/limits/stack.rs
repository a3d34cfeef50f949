//! Trees are walked, cloned and dropped recursively, on the caller's thread, whose stack may be small.

use std::future::poll_fn;
use std::pin::pin;

use futures::{Stream, StreamExt, stream};

/// Enough for a level of any tree, in a build without optimisation.
const BYTES_FOR_A_TOKEN: usize = 16 << 10;
/// Enough for the deepest statement within the limits.
const MOST_BYTES: usize = 32 << 20;

/// The stack that a statement may need. It gets a new one only where the thread has less left.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stack(usize);

impl Stack {
    pub fn for_tokens(count: usize) -> Self {
        Self(count.saturating_mul(BYTES_FOR_A_TOKEN).min(MOST_BYTES))
    }

    fn call<R>(self, work: impl FnOnce() -> R) -> R {
        stacker::maybe_grow(self.0, self.0 + (1 << 20), work)
    }

    pub async fn drive<R>(self, work: impl Future<Output = R>) -> R {
        let mut work = pin!(work);
        poll_fn(|context| self.call(|| work.as_mut().poll(context))).await
    }

    pub fn read<S: Stream + Unpin>(self, mut rows: S) -> impl Stream<Item = S::Item> {
        stream::poll_fn(move |context| self.call(|| rows.poll_next_unpin(context)))
    }
}
