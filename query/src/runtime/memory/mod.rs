//! `compute.memory_limit`: one pool for DataFusion's operators, our operands and the kernels' results.

mod accounts;
mod pool;
mod spill;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use datafusion::common::Result;
use datafusion::common::utils::get_available_parallelism;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::SessionConfig;

pub(crate) use self::accounts::{KernelResults, WriteAllowance};
use self::pool::Ledger;
use super::engine::Engine;
use super::stores::Stores;
use crate::types::{check_room, spare_memory};

const MOST_BATCH_BYTES: usize = 8 << 20;
/// A partition's part of the limit holds this many batches.
const BATCHES_PER_PARTITION: usize = 128;
const LEAST_PARTITION_BYTES: usize = 16 << 20;
/// A merge reserves four batches for each of its runs, so it takes a quarter of its partition's part.
const RUNS_PER_MERGE: usize = BATCHES_PER_PARTITION / 16;

/// The memory of one database's queries.
#[derive(Debug)]
pub(crate) struct HostMemory {
    /// `usize::MAX` for none.
    setting: AtomicUsize,
    /// Most of what the process has room for, beside all else that it holds.
    ceiling: AtomicUsize,
    ledger: Ledger,
    cores: usize,
    /// Its cache gives way to whatever needs the memory.
    engine: Weak<Engine>,
}

impl HostMemory {
    pub fn new(engine: Weak<Engine>) -> Arc<Self> {
        let memory = Self {
            setting: usize::MAX.into(),
            ceiling: 0.into(),
            ledger: Ledger::default(),
            cores: get_available_parallelism(),
            engine,
        };
        memory.measure();
        Arc::new(memory)
    }

    /// A runtime whose operators reserve from this pool, and spill to temporary files.
    pub fn runtime(self: &Arc<Self>) -> Result<Arc<RuntimeEnv>> {
        RuntimeEnvBuilder::new()
            .with_memory_pool(self.clone())
            .with_object_store_registry(Arc::new(Stores::default()))
            .with_disk_manager_builder(spill::disk().with_max_spill_merge_fan_in(RUNS_PER_MERGE))
            .build_arc()
    }

    pub fn setting(&self) -> Option<usize> {
        Some(self.setting.load(Relaxed)).filter(|&bytes| bytes != usize::MAX)
    }

    pub fn set(&self, setting: Option<usize>) {
        self.setting.store(setting.unwrap_or(usize::MAX), Relaxed);
        if let Some(engine) = self.engine.upgrade() {
            engine.cache.evict(self.ledger.used().saturating_sub(self.limit()));
            engine.bridge.release_orphans();
        }
        self.ledger.reset_peak();
    }

    pub fn limit(&self) -> usize {
        self.setting.load(Relaxed).min(self.ceiling.load(Relaxed))
    }

    pub fn peak(&self) -> usize {
        self.ledger.peak()
    }

    /// Fits the ceiling to what the process holds now: tables in memory, the caller's own arrays.
    pub fn measure(&self) {
        let platform::Memory { total, free } = spare_memory();
        // A reservation may not be allocated yet, so the room lies somewhere between these.
        let room = [free, free.saturating_add(self.ledger.used()).min(total)];
        let [least, most] = room.map(|bytes| bytes / 5 * 4);
        self.ceiling.store(self.ceiling.load(Relaxed).clamp(least, most), Relaxed);
    }

    /// Makes a statement's operators modest enough for the limit.
    pub fn adapt(&self, config: &mut SessionConfig) {
        let execution = &mut config.options_mut().execution;
        execution.target_partitions = self.partitions(execution.target_partitions);
        // Each partition of a sort sets this aside before it has seen a row.
        let for_merging = 4 * self.batch_bytes(execution.target_partitions);
        execution.sort_spill_reservation_bytes =
            execution.sort_spill_reservation_bytes.min(for_merging);
    }

    fn partitions(&self, wanted: usize) -> usize {
        wanted.min(self.limit() / LEAST_PARTITION_BYTES).max(1)
    }

    /// The size to aim for in the batches of a plan that has up to `partitions`.
    pub fn batch_bytes(&self, partitions: usize) -> usize {
        let partitions = self.partitions(partitions.max(self.cores));
        (self.limit() / partitions / BATCHES_PER_PARTITION).clamp(1, MOST_BATCH_BYTES)
    }

    /// `bytes`, or less where memory is scarce: how much one of several steps may take at a time.
    pub fn share(&self, bytes: usize) -> usize {
        bytes.min(self.limit() / 8)
    }

    /// An empty reservation, for what a kernel needs.
    pub fn open_account(self: &Arc<Self>) -> MemoryReservation {
        pool::open_account(self, "a kernel")
    }

    /// A reservation of `bytes`. A refusal names `purpose`.
    pub fn reserve(self: &Arc<Self>, purpose: &str, bytes: usize) -> Result<MemoryReservation> {
        let reservation = pool::open_account(self, purpose);
        reservation.try_grow(bytes).map(|()| reservation)
    }

    /// Fails if the process has no room for `bytes`, even after evicting from the cache.
    pub fn make_room(&self, purpose: &str, bytes: usize) -> Result<()> {
        check_room(purpose, bytes).or_else(|_| {
            self.reclaim(0, || bytes.saturating_sub(spare_memory().free));
            check_room(purpose, bytes)
        })
    }

    /// Frees idle buffers, and then evicts the `shortfall` that is left, if the cache has that much
    /// beyond `spared` bytes. A request that would fail anyway evicts nothing.
    fn reclaim(&self, spared: usize, shortfall: impl Fn() -> usize) {
        let Some(engine) = self.engine.upgrade() else { return };
        let give_back = || {
            engine.bridge.release_idle_memory();
            platform::release_freed_memory();
            self.measure();
        };
        give_back();
        let shortfall = shortfall();
        if (1..=engine.cache.idle_bytes().saturating_sub(spared)).contains(&shortfall) {
            engine.cache.evict(shortfall);
            engine.bridge.release_orphans();
            give_back();
        }
    }
}
