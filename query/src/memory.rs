//! `compute.memory_limit`: one DataFusion pool for its operators, our operands and the kernels' results.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use compute_bridge::{MemoryAccount, Reservation};
use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

use datafusion::prelude::SessionConfig;

use crate::Engine;

const OUR_CONSUMER: &str = "a kernel";
/// Below this, it is not worth asking how much memory the machine has.
const ALWAYS_THERE_BYTES: usize = 64 << 20;

/// Earlier results may only be queued on their way out, so a kernel waits this long for room.
const PATIENCE: Duration = Duration::from_secs(2);

/// With no limit set, only our own reservations are bounded, by most of the machine's memory.
/// DataFusion's sorts count a whole segment for each slice of it, so they would be refused wrongly.
#[derive(Debug)]
pub(crate) struct HostMemory {
    /// `usize::MAX` for none.
    limit: AtomicUsize,
    used: AtomicUsize,
    used_by_us: AtomicUsize,
    peak: AtomicUsize,
    machine_bytes: OnceLock<usize>,
    /// Its kept graphs and shelves give way to whatever needs their memory.
    engine: Weak<Engine>,
}

impl HostMemory {
    pub fn new(engine: Weak<Engine>) -> Arc<Self> {
        let [used, used_by_us, peak] = Default::default();
        Arc::new(Self {
            limit: usize::MAX.into(),
            used,
            used_by_us,
            peak,
            machine_bytes: OnceLock::new(),
            engine,
        })
    }

    pub fn limit(&self) -> Option<usize> {
        Some(self.limit.load(Relaxed)).filter(|&limit| limit != usize::MAX)
    }

    pub fn set_limit(&self, limit: Option<usize>) {
        self.limit.store(limit.unwrap_or(usize::MAX), Relaxed);
        if limit.is_some_and(|limit| self.reserved() > limit) {
            self.reclaim();
        }
        self.peak.store(self.reserved(), Relaxed);
    }

    /// Makes a statement's operators modest enough for the limit, if there is one.
    pub fn adapt(&self, config: &mut SessionConfig) {
        let Some(limit) = self.limit() else { return };
        let options = config.options_mut();
        // Dealing batches out holds a full one, however wide, for each thread.
        options.optimizer.enable_round_robin_repartition = false;
        // Each partition of a sort sets this aside before it has seen a row.
        let share = limit / 8 / options.execution.target_partitions.max(1);
        options.execution.sort_spill_reservation_bytes =
            options.execution.sort_spill_reservation_bytes.min(share);
    }

    /// `bytes`, or less under a limit: how much one of several steps may take at a time.
    pub fn share(&self, bytes: usize) -> usize {
        self.limit().map_or(bytes, |limit| bytes.min(limit / 8))
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// An empty reservation.
    pub fn open_account(self: &Arc<Self>) -> MemoryReservation {
        MemoryConsumer::new(OUR_CONSUMER).register(&(self.clone() as _))
    }

    pub fn default_limit(&self) -> usize {
        *self
            .machine_bytes
            .get_or_init(|| platform::memory_bytes().map_or(usize::MAX, |bytes| bytes / 5 * 4))
    }

    fn reclaim(&self) {
        if let Some(engine) = self.engine.upgrade() {
            engine.graphs.clear();
            engine.shelves.clear();
        }
    }

    /// An error gives the limit that stands in the way.
    fn try_add(&self, reservation: &MemoryReservation, bytes: usize) -> Result<(), usize> {
        let limit = self.limit.load(Relaxed);
        let ours = self.used_by_us.load(Relaxed).saturating_add(bytes);
        if self.limit().is_none()
            && is_ours(reservation)
            && ours > ALWAYS_THERE_BYTES
            && ours > self.default_limit()
        {
            return Err(self.default_limit());
        }
        let within_limit = |used: usize| used.checked_add(bytes).filter(|&used| used <= limit);
        let before = self.used.fetch_update(Relaxed, Relaxed, within_limit).map_err(|_| limit)?;
        self.note_growth(reservation, before, bytes);
        Ok(())
    }

    fn note_growth(&self, reservation: &MemoryReservation, before: usize, bytes: usize) {
        self.peak.fetch_max(before + bytes, Relaxed);
        if is_ours(reservation) {
            self.used_by_us.fetch_add(bytes, Relaxed);
        }
    }
}

fn is_ours(reservation: &MemoryReservation) -> bool {
    reservation.consumer().name() == OUR_CONSUMER
}

impl MemoryPool for HostMemory {
    fn name(&self) -> &str {
        "compute.memory_limit"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.note_growth(reservation, self.used.fetch_add(bytes, Relaxed), bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
        if is_ours(reservation) {
            self.used_by_us.fetch_sub(bytes, Relaxed);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let once_more = |_| {
            self.reclaim();
            self.try_add(reservation, bytes)
        };
        self.try_add(reservation, bytes).or_else(once_more).or_else(|limit| {
            let size = |bytes: usize| ByteSize(bytes as u64).display().si();
            let [wanted, used, limit] = [bytes, self.reserved(), limit].map(size);
            let consumer = reservation.consumer().name();
            resources_err!(
                "out of memory: {consumer} needs {wanted} more, \
                 with {used} in use and a compute.memory_limit of {limit}"
            )
        })
    }

    fn reserved(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.limit().map_or(MemoryLimit::Infinite, MemoryLimit::Finite)
    }
}

impl fmt::Display for HostMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The pool as the bridge sees it.
#[derive(Debug)]
pub(crate) struct KernelResults(pub Arc<HostMemory>);

impl MemoryAccount for KernelResults {
    fn reserve(&self, bytes: usize) -> Result<Reservation, String> {
        let reservation = self.0.open_account();
        let started = Instant::now();
        let could_fit = self.0.limit().is_some_and(|limit| bytes <= limit);
        while let Err(cause) = reservation.try_grow(bytes) {
            if !could_fit || started.elapsed() > PATIENCE {
                return Err(cause.message().into_owned());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Box::new(reservation))
    }

    fn is_limited(&self) -> bool {
        self.0.limit().is_some()
    }
}
