use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use platform::Sensor;

use crate::backend::GpuOptions;
use crate::backend::MemoryAccount;
use crate::scheduler::Estimator;

/// How a bridge is tied to its surroundings. The default keeps nothing on disk, and limits nothing.
#[derive(Debug, Clone, Default)]
pub struct BridgeOptions {
    /// Where measurements are kept between processes.
    pub cache_folder: Option<PathBuf>,
    /// Where results are reserved before they are allocated.
    pub host_memory: Option<Arc<dyn MemoryAccount>>,
    /// Stands in for the processor's sensors.
    pub cpu_sensor: Option<Arc<dyn Sensor>>,
    /// How the GPU is opened.
    pub gpu: GpuOptions,
    /// Makes a software adapter count as a GPU, which is measured and chosen like any other.
    pub trusts_software: bool,
    /// Forecasts for `auto` to go by, in place of its own measurements.
    pub estimator: Option<Arc<dyn Estimator>>,
}

impl From<GpuOptions> for BridgeOptions {
    fn from(gpu: GpuOptions) -> Self {
        Self { gpu, ..Self::default() }
    }
}
