use std::fmt;
use std::time::Duration;

use crate::Dtype;

/// Where a kernel runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The host's cores.
    Cpu,
    /// A graphics adapter.
    Gpu,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        })
    }
}

/// The record of one operation: where it ran, why, and what it cost.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Decision {
    /// Counts operations from 1, in the order in which they finished.
    pub id: u64,
    /// The operation, such as `gemm` or `spmm`.
    pub op: &'static str,
    /// The sizes of the operands, in words.
    pub shape: String,
    /// The precision of the arithmetic.
    pub dtype: Dtype,
    /// The device that produced the result.
    pub device: Device,
    /// The kernel that produced the result.
    pub kernel: &'static str,
    /// Why this device won, or why the other lost or failed.
    pub reason: String,
    /// The expected time, once similar work has been measured on this device.
    pub predicted: Option<Duration>,
    /// The time from the call to its result.
    pub actual: Duration,
    /// Where that time went. The rest was mostly spent opening the device or waiting for it.
    pub phases: Phases,
    /// The energy that the whole device used meanwhile, where a sensor tells.
    pub joules: Option<f64>,
}

/// The time and traffic of each part of an operation. On the CPU there is only the kernel.
///
/// Where blocks stream through the GPU, the parts overlap, and these are the host's waits for each.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Phases {
    /// Copying operands to the device.
    pub upload: Duration,
    /// Computing, with the operands in place.
    pub kernel: Duration,
    /// Copying the result back.
    pub download: Duration,
    /// Compiling shaders.
    pub compile: Duration,
    /// Resting, to hold a power or a heat budget.
    pub paced: Duration,
    /// The size of the operands that were not on the device yet.
    pub bytes_uploaded: usize,
    /// The size of the result that came back from the device.
    pub bytes_downloaded: usize,
}

impl Phases {
    pub(crate) fn total(&self) -> Duration {
        self.upload + self.kernel + self.download + self.compile + self.paced
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { op, shape, dtype, device, kernel, reason, predicted, actual, .. } = self;
        let predicted = predicted.map_or("none".into(), |time| format!("{time:.2?}"));
        write!(
            f,
            "{op} of {shape}: device={device}, kernel={kernel}, dtype={dtype}, predicted={predicted}, actual={actual:.2?}, reason={reason}"
        )
    }
}
