use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use platform::Sensor;

use crate::tensor::{Dtype, Result};

/// How a GPU is opened. The default uses all that the adapter offers.
#[derive(Debug, Clone, Default)]
pub struct GpuOptions {
    /// Stands in for the GPU's own sensors.
    pub sensor: Option<Arc<dyn Sensor>>,
    /// Sees the calls into the driver.
    pub layer: Option<Arc<dyn DriverLayer>>,
    /// Lowers the size of the largest buffer that a shader may be given.
    pub max_binding_bytes: Option<usize>,
    /// Lowers the number of workgroups in one dispatch.
    pub max_workgroups: Option<usize>,
    /// Replaces the time that one submission is meant to take at most.
    pub longest_submission: Option<Duration>,
    /// Keeps wgpu's bounds checks in shaders, though the host has validated every index.
    pub checked_shaders: bool,
}

/// Intercepts calls into the driver, as a Vulkan layer does. Each default changes nothing.
pub trait DriverLayer: Debug + Send + Sync {
    /// A device has been opened.
    fn opened(&self, _device: &wgpu::Device) {}

    /// A buffer is about to be made. An error is taken for the driver's.
    fn allocating(&self) -> Result<(), String> {
        Ok(())
    }

    /// Whether the next submission goes to the device.
    fn submitting(&self) -> bool {
        true
    }

    /// The host is about to wait for the device.
    fn waiting(&self) {}

    /// A result has come back.
    fn downloaded(&self, _dtype: Dtype, _values: &mut [u8]) {}
}

#[derive(Debug)]
pub(super) struct NoLayer;

impl DriverLayer for NoLayer {}
