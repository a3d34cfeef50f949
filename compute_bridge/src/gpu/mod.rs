//! The device: opening it, noticing its failures, and lending it to one job at a time.

mod buffers;
mod job;
mod region;
mod shader;
mod staging;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::ThreadPool;

pub(crate) use buffers::DeviceBuffer;
pub(crate) use job::Dispatch;
pub use job::Job;
pub(crate) use region::Region;
pub(crate) use shader::Shader;

use self::buffers::{Residents, ScratchPool};
use self::shader::Pipelines;
use self::staging::Staging;
use crate::{BridgeOptions, Dtype, Error, Owner, Phases, Result};

/// Shaders index with u32, and some drivers with i32.
const LARGEST_BINDING_BYTES: u64 = i32::MAX as u64;

/// The GPU that a bridge opened.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Adapter {
    /// The card's name.
    pub name: String,
    /// The graphics interface and the driver's version.
    pub driver: String,
    /// Whether it is an emulation on the CPU, such as lavapipe.
    pub is_software: bool,
}

/// What one dispatch may use.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub(crate) binding_bytes: usize,
    pub(crate) workgroups: usize,
    pub(crate) workgroup_memory_bytes: usize,
}

pub(crate) struct Gpu {
    pub adapter: Adapter,
    pub limits: Limits,
    link: Link,
    residents: Mutex<Residents>,
    workspace: Mutex<Workspace>,
}

/// What jobs keep for one another.
struct Workspace {
    pipelines: Pipelines,
    scratch: ScratchPool,
    staging: Staging,
}

impl Gpu {
    pub fn open(options: BridgeOptions) -> Result<Self> {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.flags = wgpu::InstanceFlags::empty();
        let instance = wgpu::Instance::new(descriptor.with_env());
        let adapter = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()))
            .into_iter()
            .filter(|adapter| adapter.features().contains(wgpu::Features::IMMEDIATES))
            .min_by_key(|adapter| match adapter.get_info().device_type {
                wgpu::DeviceType::DiscreteGpu => 0,
                wgpu::DeviceType::IntegratedGpu
                | wgpu::DeviceType::VirtualGpu
                | wgpu::DeviceType::Other => 1,
                wgpu::DeviceType::Cpu => 2,
            })
            .ok_or_else(|| Error::NoGpu("no Vulkan, Metal or DX12 adapter was found".into()))?;

        let offered = adapter.limits();
        let binding_bytes = offered
            .max_storage_buffer_binding_size
            .min(offered.max_buffer_size)
            .min(LARGEST_BINDING_BYTES);
        let lowered =
            |limit: usize, option: Option<usize>| option.map_or(limit, |wanted| wanted.min(limit));
        let limits = Limits {
            // Sixteen bytes hold one value of anything that is ever bound.
            binding_bytes: lowered(binding_bytes as usize, options.max_binding_bytes).max(16) / 16
                * 16,
            workgroups: lowered(
                offered.max_compute_workgroups_per_dimension as usize,
                options.max_workgroups,
            )
            .max(1),
            workgroup_memory_bytes: offered.max_compute_workgroup_storage_size as usize,
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&wgpu::DeviceDescriptor {
            required_features: adapter.features()
                & (wgpu::Features::IMMEDIATES | wgpu::Features::SHADER_F64),
            required_limits: offered,
            ..Default::default()
        }))
        .map_err(|cause| Error::NoGpu(cause.to_string()))?;

        let info = adapter.get_info();
        Ok(Self {
            adapter: Adapter {
                name: info.name,
                driver: format!("{:?}, {} {}", info.backend, info.driver, info.driver_info),
                is_software: info.device_type == wgpu::DeviceType::Cpu,
            },
            limits,
            link: Link::new(device, queue),
            residents: Mutex::default(),
            workspace: Mutex::new(Workspace {
                pipelines: Pipelines::new(options.checked_shaders),
                scratch: ScratchPool::default(),
                staging: Staging::default(),
            }),
        })
    }

    pub fn supports(&self, dtype: Dtype) -> bool {
        dtype == Dtype::F32 || self.link.device.features().contains(wgpu::Features::SHADER_F64)
    }

    /// Fails once the device has been lost.
    pub fn check(&self) -> Result<()> {
        self.link.faults.lock().loss.clone().map_or(Ok(()), |cause| Err(Error::Gpu(cause)))
    }

    /// Runs one job. Others wait, so any error that wgpu reports meanwhile is this job's.
    pub fn run(
        &self,
        pool: &ThreadPool,
        work: impl FnOnce(&mut Job<'_>) -> Result<()>,
    ) -> Result<Phases> {
        let mut workspace = self.workspace.lock();
        self.check()?;
        self.release_orphans();
        let mut job = Job::new(self, &mut workspace, pool);
        // wgpu panics on some driver failures instead of reporting them.
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&mut job)))
            .unwrap_or_else(|_| Err(Error::Gpu("the driver gave up".into())))
            .and_then(|()| self.link.check())
            .map(|()| job.phases);
        if outcome.is_err() {
            // Anything made during the job may be invalid, and memory may be what ran out.
            self.link.faults.lock().error = None;
            *self.residents.lock() = Residents::default();
            workspace.pipelines.clear();
            workspace.scratch = ScratchPool::default();
            workspace.staging = Staging::default();
        }
        workspace.scratch.trim();
        outcome
    }

    /// How much of `bytes` has no copy on the device.
    pub fn bytes_missing(&self, owner: &Owner, bytes: &[u8]) -> usize {
        bytes.len().saturating_sub(self.residents.lock().bytes_within(owner, bytes))
    }

    pub fn release_orphans(&self) {
        self.residents.lock().release_orphans();
    }

    pub fn destroy(&self) {
        self.link.device.destroy();
    }
}

/// The device and its queue, with the failures that wgpu reports through callbacks.
struct Link {
    device: wgpu::Device,
    queue: wgpu::Queue,
    faults: Arc<Mutex<Faults>>,
}

#[derive(Default)]
struct Faults {
    /// The first error of the current job.
    error: Option<String>,
    loss: Option<String>,
}

impl Link {
    fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let faults = Arc::<Mutex<Faults>>::default();
        let (on_error, on_loss) = (faults.clone(), faults.clone());
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            on_error.lock().error.get_or_insert_with(|| error.to_string());
        }));
        device.set_device_lost_callback(move |reason, message| {
            on_loss.lock().loss =
                Some(format!("the device was lost ({reason:?}) {message}").trim_end().into());
        });
        Self { device, queue, faults }
    }

    fn check(&self) -> Result<()> {
        let faults = self.faults.lock();
        faults
            .loss
            .as_ref()
            .or(faults.error.as_ref())
            .map_or(Ok(()), |cause| Err(Error::Gpu(cause.clone())))
    }

    fn submit(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<wgpu::SubmissionIndex> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        record(&mut encoder);
        let submission = self.queue.submit([encoder.finish()]);
        match (submission, self.check()) {
            (Some(submission), Ok(())) => Ok(submission),
            // Waiting reports the cause: the loss of the device is only announced by a poll.
            _ => self.wait(None).and(Err(Error::Gpu("a submission was refused".into()))),
        }
    }

    /// Waits for one submission, or for all of them.
    fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let polled = self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        self.check()?;
        polled.map(drop).map_err(|cause| Error::Gpu(cause.to_string()))
    }

    fn create_buffer(&self, bytes: usize, usage: wgpu::BufferUsages) -> wgpu::Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: bytes as u64,
            usage,
            mapped_at_creation: false,
        })
    }
}
