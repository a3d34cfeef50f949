use std::any::Any;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use platform::Sensor;

/// How a bridge is tied to its surroundings. The default keeps nothing on disk, and limits nothing.
#[derive(Debug, Clone, Default)]
pub struct BridgeOptions {
    /// Where measurements are kept between processes.
    pub cache_folder: Option<PathBuf>,
    /// Where results are reserved before they are allocated.
    pub host_memory: Option<Arc<dyn MemoryAccount>>,
    /// Stands in for the processor's sensors.
    pub cpu_sensor: Option<Arc<dyn Sensor>>,
    /// Stands in for the card's sensors.
    pub gpu_sensor: Option<Arc<dyn Sensor>>,
    /// Lowers the size of the largest buffer that a shader may be given.
    pub max_binding_bytes: Option<usize>,
    /// Lowers the number of workgroups in one dispatch.
    pub max_workgroups: Option<usize>,
    /// Replaces the time that one submission is meant to take at most.
    pub longest_submission: Option<Duration>,
    /// Keeps wgpu's bounds checks in shaders, though the host has validated every index.
    pub checked_shaders: bool,
    /// Makes a software adapter count as a GPU, which is measured and chosen like any other.
    pub trusts_software: bool,
    /// Makes `auto` trust a software adapter, and take the GPU for twice as fast as the CPU.
    pub auto_prefers_gpu: bool,
    /// Makes the GPU's results wrong, as a broken driver's would be.
    pub corrupts_results: bool,
    /// Turns NaN in the GPU's results into 0, as a compiler with fast math may.
    pub loses_nan: bool,
}

/// Memory that is accounted for until this is dropped.
pub type Reservation = Box<dyn Any + Send + Sync>;

/// A limit on host memory that is shared with the caller.
pub trait MemoryAccount: Debug + Send + Sync {
    /// Reserves `bytes`, or says why they cannot be had.
    fn reserve(&self, bytes: usize) -> Result<Reservation, String>;

    /// Whether memory is scarce, or the user has set a limit. It is then neither kept idle nor spent on measuring.
    fn is_limited(&self) -> bool;
}

/// A failure that a test can bring about on an open GPU.
#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// The device is destroyed, which wgpu announces.
    DeviceLoss,
    /// The driver loses the device, on which wgpu's waits panic.
    DriverReset,
    /// One submission is reported as done, but never runs.
    DroppedSubmission {
        /// How many run before it.
        after: usize,
    },
    /// The driver refuses the next allocation.
    OutOfMemory,
}
