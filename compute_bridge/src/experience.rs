//! What a bridge has learned from the operations that it ran, turned into forecasts.

use std::collections::HashMap;

use crate::measurements::{Activity, Measurements};
use crate::op::Work;
use crate::placement::{CpuForecast, GpuForecast};
use crate::{Device, Dtype, Phases};

/// Rates that no single core exceeds. They only give a floor, and a common unit of size.
const CORE_FLOPS: f64 = 200e9;
const CORE_BYTES_PER_SECOND: f64 = 40e9;

/// An operation as the measurements see it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Load {
    pub work: Work,
    pub dtype: Dtype,
}

impl Load {
    fn core_seconds(&self) -> f64 {
        (self.work.flops / CORE_FLOPS).max(self.work.bytes / CORE_BYTES_PER_SECOND)
    }

    fn on(&self, device: Device) -> Activity {
        Activity::Kernel { family: self.work.family, dtype: self.dtype, device }
    }
}

/// The bytes that a run on the GPU would move.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub uploaded_each_run: usize,
    pub uploaded_once: usize,
    pub downloaded: usize,
}

#[derive(Default)]
pub(crate) struct Experience {
    measurements: Measurements,
    forgone_savings: HashMap<Activity, f64>,
    /// The time of every kernel that ran on the CPU.
    pub cpu_seconds: f64,
}

impl Experience {
    pub fn cpu_forecast(&self, load: Load, threads: usize) -> CpuForecast {
        let measured = self.measurements.estimate(load.on(Device::Cpu), load.core_seconds());
        CpuForecast { floor: load.core_seconds() / threads as f64, measured }
    }

    pub fn gpu_forecast(&self, load: Load, traffic: Traffic) -> GpuForecast {
        // A copy of a size never seen counts as free, so that it gets tried and measured.
        let copy = |direction, bytes: usize| {
            self.measurements
                .estimate(direction, bytes as f64)
                .map_or(0.0, |estimate| estimate.seconds)
        };
        GpuForecast {
            kernel: self.measurements.estimate(load.on(Device::Gpu), load.core_seconds()),
            transfers: copy(Activity::Upload, traffic.uploaded_each_run)
                + copy(Activity::Download, traffic.downloaded),
            first_upload: copy(Activity::Upload, traffic.uploaded_once),
            forgone_savings: self
                .forgone_savings
                .get(&load.on(Device::Gpu))
                .copied()
                .unwrap_or(0.0),
        }
    }

    pub fn forgo(&mut self, load: Load, saving: f64) {
        *self.forgone_savings.entry(load.on(Device::Gpu)).or_default() += saving;
    }

    pub fn learn(&mut self, load: Load, device: Device, phases: &Phases) {
        let measurements = &mut self.measurements;
        measurements.record(load.on(device), load.core_seconds(), phases.kernel.as_secs_f64());
        measurements.record(
            Activity::Upload,
            phases.bytes_uploaded as f64,
            phases.upload.as_secs_f64(),
        );
        measurements.record(
            Activity::Download,
            phases.bytes_downloaded as f64,
            phases.download.as_secs_f64(),
        );
        match device {
            Device::Cpu => self.cpu_seconds += phases.kernel.as_secs_f64(),
            Device::Gpu => _ = self.forgone_savings.remove(&load.on(device)),
        }
    }
}
