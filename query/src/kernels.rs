//! How one statement's kernels are run: where, until when, and who is told.

use std::sync::Arc;

use compute_bridge::{Cancel, Decision, Element, HostBuffer, Link, Matrix, Op, Placement};
use datafusion::common::Result;
use parking_lot::Mutex;

use crate::engine::{Engine, OrFail};

#[derive(Debug, Clone, Default)]
pub(crate) struct Kernels {
    pub placement: Placement,
    pub cancel: Cancel,
    /// For EXPLAIN ANALYZE.
    pub decisions: Option<Arc<Mutex<Vec<Decision>>>>,
}

impl Kernels {
    pub fn run<O: Op>(&self, engine: &Engine, op: &O) -> Result<HostBuffer<O::Output>> {
        let (values, decision) =
            engine.bridge.run_until(op, self.placement, &self.cancel).or_fail()?;
        self.note([decision]);
        Ok(values)
    }

    pub fn run_chain<T: Element>(
        &self,
        engine: &Engine,
        first: Matrix<'_, T>,
        links: &[Link<'_, T>],
    ) -> Result<HostBuffer<T>> {
        let (values, decisions) =
            engine.bridge.run_chain(first, links, self.placement, &self.cancel).or_fail()?;
        self.note(decisions);
        Ok(values)
    }

    fn note(&self, decisions: impl IntoIterator<Item = Decision>) {
        if let Some(noted) = &self.decisions {
            noted.lock().extend(decisions);
        }
    }
}

/// Whoever waits for a statement holds this. Dropping it stops the statement's kernels.
#[derive(Debug, Default)]
pub(crate) struct CancelOnDrop(pub Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.set();
    }
}
