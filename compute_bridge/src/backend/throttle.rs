//! What happens between two chunks of an operation: it may be cancelled, or have to rest.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Cancel;
use super::budgets::Monitor;

/// Makes the threads of one operation rest, so that its device keeps to its budgets.
pub struct Throttle<'a> {
    pub(crate) cancel: &'a Cancel,
    /// `None` where there is no target, or no sensor.
    governor: Option<&'a Monitor>,
    /// Added up over the threads.
    rested: Mutex<Duration>,
}

impl<'a> Throttle<'a> {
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

impl Drop for Throttle<'_> {
    /// An operation that has ended early leaves no progress behind.
    fn drop(&mut self) {
        self.cancel.report(0, 1);
    }
}
