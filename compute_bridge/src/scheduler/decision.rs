use std::fmt;
use std::time::Duration;

use crate::backend::{Device, Phases};
use crate::tensor::Dtype;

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
    /// The type of the arithmetic.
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
