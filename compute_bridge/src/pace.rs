//! What happens between two chunks of an operation: it may be cancelled, or have to rest.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::budgets::Monitor;
use crate::{Error, Result};

/// Stops the operations that were given it, or a clone of it, after their current chunks.
#[derive(Debug, Clone, Default)]
pub struct Cancel {
    own: Arc<AtomicBool>,
    parent: Option<Arc<Self>>,
}

impl Cancel {
    /// One that is set with this, but can also be set alone.
    pub fn child(&self) -> Self {
        Self { own: Arc::default(), parent: Some(Arc::new(self.clone())) }
    }

    /// Cancels, for good.
    pub fn set(&self) {
        self.own.store(true, Ordering::Relaxed);
    }

    /// Whether it, or its parent, has been set.
    pub fn is_set(&self) -> bool {
        self.own.load(Ordering::Relaxed) || self.parent.as_deref().is_some_and(Self::is_set)
    }

    /// Fails if it is set.
    pub fn check(&self) -> Result<()> {
        if self.is_set() { Err(Error::Cancelled) } else { Ok(()) }
    }
}

/// Shared by all threads of one operation on one device.
pub struct Pace<'a> {
    pub(crate) cancel: &'a Cancel,
    /// `None` where there is no target, or no sensor.
    governor: Option<&'a Monitor>,
    /// Added up over the threads.
    rested: Mutex<Duration>,
}

impl<'a> Pace<'a> {
    pub(crate) fn new(cancel: &'a Cancel, monitor: &'a Monitor) -> Self {
        Self {
            cancel,
            governor: monitor.is_governing().then_some(monitor),
            rested: Mutex::default(),
        }
    }

    pub(crate) fn is_governed(&self) -> bool {
        self.governor.is_some()
    }

    pub(crate) fn rested(&self) -> Duration {
        *self.rested.lock()
    }

    /// Does one chunk of work, unless the operation has been cancelled.
    pub(crate) fn chunk<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        let Some(monitor) = self.governor else { return (!self.cancel.is_set()).then(work) };
        let rested = monitor.rest(self.cancel);
        let started = Instant::now();
        let outcome = (!self.cancel.is_set()).then(work);
        monitor.note_chunk(started.elapsed(), rested);
        *self.rested.lock() += rested;
        outcome
    }
}
