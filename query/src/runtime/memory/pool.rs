//! Who is given memory, and who must spill or fail.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

use super::HostMemory;
use crate::types::{MEASURING_STEP_BYTES, in_units};

/// Whoever can spill is still given this many batches, which it needs to merge its runs.
const LEAST_BATCHES: usize = 8;

/// How the names of DataFusion's consumers begin, what users know them as, and how many times their
/// bytes are charged. All but sorts reserve their rows, and not the copy in which they join them.
const OPERATORS: &[(&[&str], &str, usize)] = &[
    (&["ExternalSorter", "SortPreservingMerge"], "a sort", 1),
    (&["TopK"], "a sort with a LIMIT", 2),
    (&["HashJoin", "NestedLoopJoin", "CrossJoin", "SMJ"], "a join", 2),
    (&["Aggregate"], "an aggregate", 2),
    (&["Partial", "Final", "Single", "Ordered", "Grouped"], "a grouping", 2),
    (&["RecursiveQuery"], "a recursive query", 1),
];

/// What a consumer is called in a message, and how many times its bytes are charged.
fn describe(consumer: &MemoryConsumer) -> (&str, usize) {
    let name = consumer.name();
    let operator =
        OPERATORS.iter().find(|(starts, ..)| starts.iter().any(|start| name.starts_with(start)));
    operator.map_or((name, 1), |&(_, purpose, times)| (purpose, times))
}

fn charge(reservation: &MemoryReservation, bytes: usize) -> usize {
    bytes.saturating_mul(describe(reservation.consumer()).1)
}

pub(super) fn open_account(memory: &Arc<HostMemory>, purpose: &str) -> MemoryReservation {
    MemoryConsumer::new(purpose).register(&(memory.clone() as _))
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    used: AtomicUsize,
    /// The part of `used` that could go to disk.
    spillable: AtomicUsize,
    peak: AtomicUsize,
    /// Asked for since the process was last measured.
    unmeasured: AtomicUsize,
}

impl Ledger {
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.used(), Relaxed);
    }

    /// Whether `bytes` more stay within `most`. If so, they are added.
    fn add(&self, reservation: &MemoryReservation, bytes: usize, most: usize) -> bool {
        let grown = |used: usize| used.checked_add(bytes).filter(|&used| used <= most);
        let Ok(before) = self.used.fetch_update(Relaxed, Relaxed, grown) else { return false };
        self.peak.fetch_max(before + bytes, Relaxed);
        if reservation.consumer().can_spill() {
            self.spillable.fetch_add(bytes, Relaxed);
        }
        true
    }
}

impl HostMemory {
    /// For a consumer that takes `times` the memory that it reserves.
    pub fn try_grow_times(
        &self,
        reservation: &MemoryReservation,
        bytes: usize,
        times: usize,
    ) -> Result<()> {
        let (ledger, charged) = (&self.ledger, charge(reservation, bytes.saturating_mul(times)));
        if ledger.unmeasured.fetch_add(charged, Relaxed).saturating_add(charged)
            >= MEASURING_STEP_BYTES
        {
            ledger.unmeasured.store(0, Relaxed);
            self.measure();
        }
        let is_granted =
            || ledger.add(reservation, charged, self.most_for(reservation, bytes, times));
        if is_granted() {
            return Ok(());
        }
        // One that can spill does so before it takes the last of the cache.
        let spared =
            if self.can_spill_instead(reservation, bytes, times) { self.limit() / 4 } else { 0 };
        let most = || self.most_for(reservation, bytes, times);
        self.reclaim(spared, || ledger.used().saturating_add(charged).saturating_sub(most()));
        if is_granted() { Ok(()) } else { Err(self.refusal(reservation.consumer(), charged)) }
    }

    /// The most that may be in use in all, once `reservation` has grown by `bytes`.
    ///
    /// One that can spill grows only while it is smaller than what stays free, as do the queues of a
    /// switch with dynamic thresholds. So a newcomer always finds room, and together they leave a
    /// third of the limit to those that cannot spill.
    fn most_for(&self, reservation: &MemoryReservation, bytes: usize, times: usize) -> usize {
        let (limit, size) =
            (self.limit(), reservation.size().saturating_add(bytes).saturating_mul(times));
        if !self.can_spill_instead(reservation, bytes, times) {
            return limit;
        }
        let held_back = self.ledger.spillable.load(Relaxed) / 2;
        limit.saturating_sub(held_back).saturating_sub(charge(reservation, size))
    }

    /// Whether `reservation` could spill, and has the few batches that it needs to merge its runs.
    fn can_spill_instead(
        &self,
        reservation: &MemoryReservation,
        bytes: usize,
        times: usize,
    ) -> bool {
        let size = reservation.size().saturating_add(bytes).saturating_mul(times);
        let is_essential = reservation.size() == 0 || size <= LEAST_BATCHES * self.batch_bytes(1);
        !is_essential && reservation.consumer().can_spill()
    }

    fn refusal(&self, consumer: &MemoryConsumer, bytes: usize) -> DataFusionError {
        let [wanted, used, limit] = [bytes, self.ledger.used(), self.limit()].map(in_units);
        let origin = match self.setting() == Some(self.limit()) {
            true => "",
            false => ", which is what this process has room for",
        };
        let message = format!(
            "out of memory: {} needs {wanted} more, \
             with {used} in use and a compute.memory_limit of {limit}{origin}",
            describe(consumer).0
        );
        // Only the first kind makes an operator spill, which a nested loop join above would get wrong.
        match consumer.can_spill() {
            true => DataFusionError::ResourcesExhausted(message),
            false => DataFusionError::Execution(message),
        }
    }
}

impl MemoryPool for HostMemory {
    fn name(&self) -> &str {
        "compute.memory_limit"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.ledger.add(reservation, charge(reservation, bytes), usize::MAX);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        let charged = charge(reservation, bytes);
        self.ledger.used.fetch_sub(charged, Relaxed);
        if reservation.consumer().can_spill() {
            self.ledger.spillable.fetch_sub(charged, Relaxed);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.try_grow_times(reservation, bytes, 1)
    }

    fn reserved(&self) -> usize {
        self.ledger.used()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit())
    }
}

impl fmt::Display for HostMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
