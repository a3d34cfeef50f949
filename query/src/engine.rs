use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use compute_bridge::{Bridge, BridgeOptions, Budget, Device, Owner};
use core_db::Catalog;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryPool;

use crate::graphs::{Progress, ProgressLog};
use crate::lowering::{GraphCache, ShelfCache};
use crate::memory::{HostMemory, KernelResults};
use crate::transaction::Writers;

/// What all the queries of one database share.
#[derive(Debug)]
pub struct Engine {
    pub(crate) memory: Arc<HostMemory>,
    pub(crate) bridge: Bridge,
    pub(crate) catalog: Catalog,
    pub(crate) writers: Writers,
    pub(crate) graphs: GraphCache,
    pub(crate) shelves: ShelfCache,
    pub(crate) progress: ProgressLog,
}

impl Engine {
    /// An engine over the tables of `catalog`, whose kernels run on a bridge with `options`.
    pub fn new(catalog: Catalog, options: BridgeOptions) -> Arc<Self> {
        Arc::new_cyclic(|engine| {
            let memory = HostMemory::new(engine.clone());
            let bridge = Bridge::new(BridgeOptions {
                host_memory: Some(Arc::new(KernelResults(memory.clone()))),
                ..options
            });
            Self {
                memory,
                bridge,
                catalog,
                writers: Writers::default(),
                graphs: GraphCache::default(),
                shelves: ShelfCache::default(),
                progress: ProgressLog::default(),
            }
        })
    }

    /// The same, with its measurements in the user's cache folder.
    pub fn for_user(catalog: Catalog) -> Arc<Self> {
        Self::new(
            catalog,
            BridgeOptions { cache_folder: platform::cache_folder(), ..BridgeOptions::default() },
        )
    }

    pub(crate) fn budgets(&self) -> Vec<Budget> {
        let memory = &self.memory;
        let mut budgets = self.bridge.budgets();
        memory.measure();
        let limit = memory.limit();
        budgets.insert(
            0,
            Budget::of_memory("memory_limit", Device::Cpu, limit, memory.reserved(), memory.peak()),
        );
        budgets
    }

    /// The tables.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Where the kernels run.
    pub fn bridge(&self) -> &Bridge {
        &self.bridge
    }

    /// The last row of `system.progress`.
    pub fn latest_progress(&self) -> Option<Progress> {
        self.progress.latest()
    }

    /// The stored chunk that `values` is a view of, which lets them stay on the device.
    pub(crate) fn owner_of<T: bytemuck::Pod>(&self, values: &[T]) -> Option<Owner> {
        Some(self.catalog.snapshot().chunk_holding(bytemuck::cast_slice(values))?.clone())
    }

    /// Runs `work` on the kernels' threads.
    pub(crate) fn in_parallel<R: Send>(
        &self,
        work: impl FnOnce() -> Result<R> + Send,
    ) -> Result<R> {
        self.bridge.in_parallel(work).or_fail()?
    }

    /// Frees all that is only kept to make later statements faster.
    pub(crate) fn release_kept(&self) {
        self.graphs.clear();
        self.shelves.clear();
        self.bridge.release_idle_memory();
        platform::release_freed_memory();
    }

    /// Frees what was derived from rows that a write has replaced.
    pub(crate) fn release_stale(&self) {
        self.graphs.retain_current(&self.catalog.snapshot());
        self.shelves.release_stale();
        self.bridge.release_orphans();
    }
}

/// Lives in the configuration of a session and of its queries, and lets the engine go with the last.
#[derive(Debug)]
pub(crate) struct Lease(pub Arc<Engine>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.graphs.close();
    }
}

/// Functions that hold an engine are compared and hashed by DataFusion. An engine is only itself.
impl PartialEq for Engine {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Engine {}

impl Hash for Engine {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

thread_local! {
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// Calls `wait`, which does nothing but wait for a statement. Kernels then start on this thread,
/// which saves waking another and being woken by it.
pub fn lending_thread<R>(wait: impl FnOnce() -> R) -> R {
    let before = MAY_BLOCK.replace(true);
    let outcome = wait();
    MAY_BLOCK.set(before);
    outcome
}

/// Runs `work` on a thread that may block.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if MAY_BLOCK.get() { work() } else { in_background(work).await }
}

/// The same, but always beside the caller.
pub(crate) async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    outcome_of(SpawnedTask::spawn_blocking(work)).await
}

/// Waits for `task`. Dropping this cancels it.
pub(crate) async fn outcome_of<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    task.join().await.map_err(|cause| DataFusionError::ExecutionJoin(Box::new(cause)))?
}

/// Turns the errors of the crates below into DataFusion's.
pub(crate) trait OrFail<T> {
    fn or_fail(self) -> Result<T>;
}

impl<T> OrFail<T> for compute_bridge::Result<T> {
    fn or_fail(self) -> Result<T> {
        use compute_bridge::Error::{Invalid, TooLarge};
        self.map_err(|cause| match cause {
            Invalid(text) | TooLarge(text) => DataFusionError::Execution(text),
            other => DataFusionError::External(Box::new(other)),
        })
    }
}

impl<T> OrFail<T> for core_db::Result<T> {
    fn or_fail(self) -> Result<T> {
        self.map_err(|cause| match cause {
            core_db::Error::Rows(cause) => cause.into(),
            other => DataFusionError::External(Box::new(other)),
        })
    }
}
