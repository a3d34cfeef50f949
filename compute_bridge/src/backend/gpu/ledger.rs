//! The account of device memory. No buffer is made without a reservation in it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    budget: AtomicUsize,
    used: AtomicUsize,
    peak: AtomicUsize,
}

/// A buffer whose bytes stay in the ledger until it is dropped.
pub(super) struct Allocation {
    buffer: wgpu::Buffer,
    ledger: Arc<Ledger>,
}

impl Ledger {
    pub fn budget(&self) -> usize {
        self.budget.load(Relaxed)
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// What is in use must already fit.
    pub(super) fn set_budget(&self, bytes: usize) {
        self.budget.store(bytes, Relaxed);
        self.peak.store(self.used(), Relaxed);
    }

    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        self.used().saturating_add(bytes) <= self.budget()
    }

    /// Only the one running job adds buffers, so the room that it found is still there.
    pub(super) fn enter(self: &Arc<Self>, buffer: wgpu::Buffer) -> Arc<Allocation> {
        let bytes = buffer.size() as usize;
        self.peak.fetch_max(self.used.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        Arc::new(Allocation { buffer, ledger: self.clone() })
    }
}

impl Deref for Allocation {
    type Target = wgpu::Buffer;

    fn deref(&self) -> &wgpu::Buffer {
        &self.buffer
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.ledger.used.fetch_sub(self.buffer.size() as usize, Relaxed);
    }
}
