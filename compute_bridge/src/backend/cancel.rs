use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crate::tensor::{Error, Result};

/// Stops the operations that were given it, or a clone of it, after their current chunks. Through it,
/// they also tell whoever waits for them how far they have come.
#[derive(Debug, Clone, Default)]
pub struct Cancel {
    own: Arc<Signals>,
    parent: Option<Arc<Self>>,
}

#[derive(Debug, Default)]
struct Signals {
    is_set: AtomicBool,
    /// The bits of an f32.
    share_done: AtomicU32,
}

impl Cancel {
    /// One that is set with this, but can also be set alone.
    pub fn child(&self) -> Self {
        Self { own: Arc::default(), parent: Some(Arc::new(self.clone())) }
    }

    /// Cancels, for good.
    pub fn set(&self) {
        self.own.is_set.store(true, Ordering::Relaxed);
    }

    /// Whether it, or its parent, has been set.
    pub fn is_set(&self) -> bool {
        self.own.is_set.load(Ordering::Relaxed) || self.parent.as_deref().is_some_and(Self::is_set)
    }

    /// The share that is done of an operation which is under way, and knows its length.
    pub fn share_done(&self) -> Option<f32> {
        let share = f32::from_bits(self.own.share_done.load(Ordering::Relaxed));
        (0.0 < share && share < 1.0).then_some(share)
    }

    pub(crate) fn report(&self, done: usize, all: usize) {
        self.own.share_done.store((done as f32 / all as f32).to_bits(), Ordering::Relaxed);
        self.parent.iter().for_each(|parent| parent.report(done, all));
    }

    /// Fails if it is set.
    pub fn check(&self) -> Result<()> {
        if self.is_set() { Err(Error::Cancelled) } else { Ok(()) }
    }
}

/// Whoever waits for some work holds this. Dropping it stops the work's kernels.
#[derive(Debug, Default)]
pub struct CancelOnDrop(pub Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.set();
    }
}
