//! The host's threads, the memory of its results, and its sensors.

mod host_memory;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use platform::Sensor;
use rayon::ThreadPool;

pub use self::host_memory::{HostBuffer, MemoryAccount, Reservation};
pub(crate) use self::host_memory::{HostPool, RawBuffer};
use super::Gpu;
use super::budgets::{Monitor, Targets};
use crate::tensor::{Error, Result};

/// Its threads start, and its sensors are found, when they are first needed.
#[derive(Default)]
pub(crate) struct Cpu {
    pub memory: HostPool,
    threads: Mutex<Option<Arc<ThreadPool>>>,
    /// For whoever holds the GPU. All of `threads` may be waiting for it.
    copying_threads: Mutex<Option<Arc<ThreadPool>>>,
    sensor: Option<Arc<dyn Sensor>>,
    monitor: OnceLock<Arc<Monitor>>,
}

impl Cpu {
    pub fn new(account: Option<Arc<dyn MemoryAccount>>, sensor: Option<Arc<dyn Sensor>>) -> Self {
        Self { memory: HostPool::new(account), sensor, ..Self::default() }
    }

    pub fn pool(&self) -> Result<Arc<ThreadPool>> {
        // The usual threads may all be waiting for the GPU that the caller's job holds.
        self.pool_of_gpu_job().map_or_else(|| started(&self.threads, platform::compute_threads), Ok)
    }

    /// `Some` if the caller is the host's part of a GPU job, such as the condition of a search.
    pub fn pool_of_gpu_job(&self) -> Option<Arc<ThreadPool>> {
        let is_held = Gpu::is_held_here();
        (is_held || rayon::current_thread_index().is_some()).then_some(())?;
        self.copying_threads
            .lock()
            .clone()
            .filter(|pool| is_held || pool.current_thread_index().is_some())
    }

    pub fn copying_pool(&self) -> Result<Arc<ThreadPool>> {
        started(&self.copying_threads, || self.thread_count())
    }

    pub fn thread_count(&self) -> usize {
        let threads = self.threads.lock();
        threads.as_ref().map_or_else(platform::compute_threads, |pool| pool.current_num_threads())
    }

    pub fn set_thread_count(&self, count: usize) -> Result<()> {
        *self.threads.lock() = Some(start_threads(count)?);
        *self.copying_threads.lock() = None;
        Ok(())
    }

    pub fn monitor(&self) -> &Arc<Monitor> {
        let sensor = || self.sensor.clone().or_else(platform::cpu_sensor);
        self.monitor.get_or_init(|| Monitor::new(sensor(), Targets::default()))
    }
}

fn started(
    slot: &Mutex<Option<Arc<ThreadPool>>>,
    count: impl FnOnce() -> usize,
) -> Result<Arc<ThreadPool>> {
    let mut slot = slot.lock();
    match &*slot {
        Some(pool) => Ok(pool.clone()),
        None => Ok(slot.insert(start_threads(count())?).clone()),
    }
}

fn start_threads(count: usize) -> Result<Arc<ThreadPool>> {
    let builder = rayon::ThreadPoolBuilder::new()
        .num_threads(count)
        .thread_name(|index| format!("gemmdb-{index}"));
    builder
        .build()
        .map(Arc::new)
        .map_err(|cause| Error::TooLarge(format!("cannot start {count} threads: {cause}")))
}
