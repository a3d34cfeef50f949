//! An open device: its limits and its memory, lent to one job at a time.

pub(crate) mod adapters;
mod buffers;
mod dispatch;
mod exchange;
mod job;
mod ledger;
mod limits;
mod options;
mod outside;
mod queue;
mod receipts;
mod region;
mod residents;
mod saved_pipelines;
mod shader;
mod speeds;
mod staging;
mod timeline;

use std::cell::Cell;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rayon::ThreadPool;

pub use self::adapters::Adapter;
use self::adapters::Candidate;
pub(crate) use self::buffers::DeviceBuffer;
use self::buffers::ScratchPool;
pub(crate) use self::dispatch::Dispatch;
pub use self::job::Job;
pub(crate) use self::job::POISON_WGSL;
use self::ledger::Ledger;
pub use self::limits::Limits;
pub(crate) use self::limits::{DEEPEST_TILE, LEAST_BUDGET_BYTES, MOST_TURNS};
use self::options::NoLayer;
pub use self::options::{DriverLayer, GpuOptions};
pub use self::outside::Bindings;
pub(crate) use self::outside::OutsideShader;
use self::queue::Queue;
pub(crate) use self::receipts::RECEIPT_WGSL;
pub(crate) use self::region::Region;
use self::residents::Residents;
use self::saved_pipelines::SavedPipelines;
use self::shader::Pipelines;
pub(crate) use self::shader::Shader;
use self::speeds::{LONGEST_SUBMISSION, Speeds};
use self::staging::Staging;
use self::timeline::Timeline;
use super::budgets::{Monitor, Targets};
use super::cancel::Cancel;
use super::throttle::Throttle;
use crate::tensor::{Error, Input, Result};

/// Where the card's free memory cannot be read.
const BLIND_BUDGET_BYTES: usize = 2 << 30;
/// wgpu panics on some failures of a driver instead of reporting them.
const GIVING_UP: &str = "the driver gave up";
const CANCEL_CHECK: Duration = Duration::from_millis(5);

thread_local! {
    static IS_HELD: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Gpu {
    pub adapter: Adapter,
    pub monitor: Arc<Monitor>,
    pub ledger: Arc<Ledger>,
    default_budget: usize,
    hardware: Limits,
    queue: Queue,
    timeline: Option<Timeline>,
    residents: Mutex<Residents>,
    workspace: Mutex<Workspace>,
    /// By their source. `None` for one that does not compile.
    kept_shaders: Mutex<HashMap<Arc<str>, Option<Arc<OutsideShader>>>>,
}

/// What jobs keep for one another.
struct Workspace {
    pipelines: Pipelines,
    scratch: ScratchPool,
    speeds: Speeds,
    staging: Staging,
}

impl Gpu {
    /// It can hold nothing until [`Self::set_budget`] is called.
    pub fn open(
        candidate: &Candidate,
        options: &GpuOptions,
        targets: Targets,
        cache_folder: Option<&Path>,
    ) -> Result<Self> {
        platform::catch_panic(|| Self::request(candidate, options, targets, cache_folder))
            .unwrap_or_else(|_| Err(Error::NoGpu(GIVING_UP.into())))
    }

    fn request(
        Candidate { adapter, raw }: &Candidate,
        options: &GpuOptions,
        targets: Targets,
        cache_folder: Option<&Path>,
    ) -> Result<Self> {
        let (device, queue) = pollster::block_on(raw.request_device(&wgpu::DeviceDescriptor {
            required_features: adapters::wanted_features(raw),
            // SAFETY: the only such feature that is asked for is cooperative matrices. One shader of our
            // own uses them, in the shape that the adapter lists, and only on its own workgroup memory.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            required_limits: raw.limits(),
            // Small blocks keep the driver's count of memory close to the ledger's.
            memory_hints: wgpu::MemoryHints::Manual {
                suballocated_device_memory_block_size: (4 << 20)..(16 << 20),
            },
            ..Default::default()
        }))
        .map_err(|cause| Error::NoGpu(cause.to_string()))?;
        let own_sensor = || {
            let info = raw.get_info();
            let is_integrated = info.device_type == wgpu::DeviceType::IntegratedGpu;
            platform::gpu_sensor(&info.device_pci_bus_id, is_integrated)
                .filter(|_| !adapter.is_software)
        };
        let sensor = options.sensor.clone().or_else(own_sensor);
        // The rest is left for the display, for other programs and for the driver itself.
        let free =
            sensor.as_ref().and_then(|sensor| usize::try_from(sensor.free_bytes()? / 5 * 4).ok());
        let layer = options.layer.clone().unwrap_or_else(|| Arc::new(NoLayer));
        let saved = cache_folder.and_then(|it| SavedPipelines::load(it, &raw.get_info(), &device));
        Ok(Self {
            adapter: adapter.clone(),
            monitor: Monitor::new(sensor, targets),
            ledger: Arc::default(),
            default_budget: free.unwrap_or(BLIND_BUDGET_BYTES),
            hardware: Limits::of(&device, adapter, options),
            timeline: Timeline::new(&device),
            queue: Queue::new(device, queue, layer, adapter.is_software),
            residents: Mutex::default(),
            kept_shaders: Mutex::default(),
            workspace: Mutex::new(Workspace {
                pipelines: Pipelines::new(options.checked_shaders, saved),
                scratch: ScratchPool::default(),
                speeds: Speeds::new(options.longest_submission.unwrap_or(LONGEST_SUBMISSION)),
                staging: Staging::default(),
            }),
        })
    }

    pub fn limits(&self) -> Limits {
        self.hardware.within(self.ledger.budget())
    }

    /// Keeps off it all work in which NaN or an infinity may come up.
    pub fn distrust_with_nan(&mut self) {
        self.hardware.keeps_nan = false;
    }

    /// Keeps off it all work that needs an exact quotient or square root.
    pub fn distrust_with_division(&mut self) {
        self.hardware.divides_exactly = false;
    }

    pub fn distrust_with_matrices(&mut self) {
        self.hardware.has_matrix_units = false;
    }

    /// Waits for the running job, and frees what no longer fits.
    pub fn set_budget(&self, bytes: Option<usize>) {
        let mut workspace = self.workspace.lock();
        let bytes = bytes.unwrap_or(self.default_budget);
        (workspace.scratch, workspace.staging) = Default::default();
        while self.ledger.used() > bytes && self.residents.lock().evict_one() {}
        self.ledger.set_budget(bytes);
        // A lost device has nothing left to free.
        let _ = self.queue.wait(None);
    }

    /// Keeps the compiled shaders for the next process, unless a job is running or the device is lost.
    pub fn save_pipelines(&self) {
        if let Some(mut workspace) = self.workspace.try_lock().filter(|_| self.check().is_ok()) {
            workspace.pipelines.saved.iter_mut().for_each(SavedPipelines::save);
        }
    }

    /// Whether this thread is running a job.
    pub fn is_held_here() -> bool {
        IS_HELD.get()
    }

    /// Fails once the device has been lost.
    pub fn check(&self) -> Result<()> {
        self.queue.check_loss()
    }

    /// Runs one job. Others wait, so any error that wgpu reports meanwhile is this job's.
    pub fn run<R>(
        &self,
        pool: &ThreadPool,
        cancel: &Cancel,
        work: impl FnOnce(&mut Job<'_>) -> Result<R>,
    ) -> Result<R> {
        let mut workspace = loop {
            cancel.check()?;
            if let Some(workspace) = self.workspace.try_lock_for(CANCEL_CHECK) {
                break workspace;
            }
        };
        self.check()?;
        let orphans = self.residents.lock().take_orphans();
        workspace.scratch.recycle(orphans);
        let throttle = Throttle::new(cancel, &self.monitor);
        let job = || {
            self.timeline.iter().for_each(Timeline::clear);
            let result = work(&mut Job::new(self, &mut workspace, pool, &throttle))?;
            self.timeline.iter().try_for_each(|it| it.print(&self.queue)).map(|()| result)
        };
        let was_held = IS_HELD.replace(true);
        let outcome = platform::catch_panic(job)
            // Only a wait finds out whether the device was lost.
            .unwrap_or_else(|cause| {
                self.queue.wait(None).and(Err(Error::Gpu(format!("{GIVING_UP}: {cause}"))))
            })
            .and_then(|outcome| self.queue.check().map(|()| outcome));
        IS_HELD.set(was_held);

        if let Err(failure) = &outcome {
            let is_sound = matches!(failure, Error::Cancelled) && self.queue.wait(None).is_ok();
            workspace.staging = Staging::default();
            if !is_sound {
                // Anything made during the job may be invalid, and memory may be what ran out.
                self.queue.forget_error();
                *self.residents.lock() = Residents::default();
                workspace.pipelines.clear();
                workspace.scratch = ScratchPool::default();
            }
        }
        workspace.scratch.trim();
        outcome
    }

    /// How much of `input` has no copy on the device.
    pub fn bytes_missing(&self, input: &Input<'_>) -> usize {
        let held = input
            .owner
            .map_or(0, |owner| self.residents.lock().bytes_within(owner, &input.addresses));
        let missing = input.addresses.len().saturating_sub(held);
        match &input.parts[..] {
            [] => missing,
            parts => missing.min(parts.iter().map(|part| self.bytes_missing(part)).sum()),
        }
    }

    pub fn release_orphans(&self) {
        let orphans = self.residents.lock().take_orphans();
        if let Some(mut workspace) = self.workspace.try_lock() {
            workspace.scratch.recycle(orphans);
        }
    }
}
