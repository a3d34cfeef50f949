use datafusion::execution::memory_pool::MemoryPool;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use compute_bridge::{Bridge, BridgeOptions, Budget, Device, Placement};
use core_db::{Catalog, Snapshot};
use datafusion::common::Result;
use parking_lot::Mutex;

use super::cache::Cache;
use super::lease::Users;
use super::memory::{HostMemory, KernelResults};
use super::progress::{Progress, ProgressLog};
use super::writers::Writers;
use crate::types::OrFail;
use crate::types::tensor::TensorType;

/// How many plans, and how many structures derived from tables, a database keeps.
const CACHE_ENTRIES: usize = 256;
/// The CPU scans fewer bytes of vectors than this in about the time of one call to a GPU.
const BYTES_THAT_WANT_A_GPU: usize = 128 << 20;

/// What all the queries of one database share.
#[derive(Debug)]
pub struct Engine {
    pub(crate) memory: Arc<HostMemory>,
    pub(crate) bridge: Bridge,
    pub(crate) catalog: Catalog,
    pub(crate) writers: Writers,
    pub(crate) cache: Cache,
    pub(crate) progress: ProgressLog,
    pub(super) users: Mutex<Users>,
    temporaries: Mutex<Vec<Weak<Mutex<Snapshot>>>>,
    has_had_statement: AtomicBool,
}

impl Engine {
    /// An engine over the tables of `catalog`, whose kernels run on a bridge with `options`.
    pub fn new(catalog: Catalog, options: BridgeOptions) -> Arc<Self> {
        Self::with_cache_entries(catalog, options, CACHE_ENTRIES)
    }

    /// An engine that keeps at most `entries` plans, and as many structures derived from tables.
    pub fn with_cache_entries(
        catalog: Catalog,
        options: BridgeOptions,
        entries: usize,
    ) -> Arc<Self> {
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
                cache: Cache::new(entries),
                progress: ProgressLog::default(),
                users: Mutex::default(),
                temporaries: Mutex::default(),
                has_had_statement: AtomicBool::new(false),
            }
        })
    }

    /// An engine that keeps its measurements in the user's cache folder.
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

    /// Runs `work` on the kernels' threads.
    pub(crate) fn in_parallel<R: Send>(
        &self,
        work: impl FnOnce() -> Result<R> + Send,
    ) -> Result<R> {
        self.bridge.in_parallel(work).or_fail()?
    }

    /// Starts opening the GPU if the tables are large enough to want it. The first statement does
    /// not, since a process that runs only one would end before the GPU was of use.
    pub(crate) fn anticipate_gpu(&self, placement: Placement) {
        let is_first = !self.has_had_statement.swap(true, Relaxed);
        // A driver's own memory would break a limit that someone chose.
        let may_open = placement == Placement::Auto && self.memory.setting().is_none();
        if is_first || !may_open || self.bridge.is_gpu_open() {
            return;
        }
        let snapshot = self.catalog.snapshot();
        let with_vectors = snapshot.tables().map(|(_, table)| table).filter(|table| {
            table.schema().fields().iter().any(|it| TensorType::of_list(it.data_type()).is_some())
        });
        if with_vectors.map(|table| table.bytes()).sum::<usize>() >= BYTES_THAT_WANT_A_GPU {
            self.bridge.open_gpu_soon();
        }
    }

    /// The latest commit, of any process.
    pub(crate) fn latest(&self) -> Result<Snapshot> {
        if self.catalog.refresh().or_fail()? {
            self.release_stale();
        }
        Ok(self.catalog.snapshot())
    }

    /// Lets the cache keep what is derived from one handle's `temporary` tables.
    pub(crate) fn watch(&self, temporary: &Arc<Mutex<Snapshot>>) {
        let (mut all, own) = (self.temporaries.lock(), Arc::downgrade(temporary));
        all.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&own));
        all.push(own);
    }

    /// The tables as each handle sees them.
    pub(crate) fn views(&self) -> Vec<Snapshot> {
        let (stored, temporaries) = (self.catalog.snapshot(), self.temporaries.lock());
        let own = temporaries.iter().filter_map(|it| Some(stored.behind(&it.upgrade()?.lock())));
        own.chain([stored.clone()]).collect()
    }

    /// Frees what was derived from rows that a write has replaced.
    pub(crate) fn release_stale(&self) {
        self.cache.retain_current(&self.views());
        self.bridge.release_orphans();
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
