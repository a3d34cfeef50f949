//! The choice between the CPU and the GPU, as pure functions of forecast times in seconds.

use std::fmt;
use std::str::FromStr;

use crate::measurements::Estimate;
use crate::{Device, Error};

/// Where the caller wants an operation to run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// On the device that is measured faster. If the GPU fails, the CPU does the work.
    #[default]
    Auto,
    /// On the CPU.
    Cpu,
    /// On the GPU, even a software one, unless it has no kernel for the job. Its failure is an error.
    Gpu,
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        })
    }
}

impl FromStr for Placement {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        [Self::Auto, Self::Cpu, Self::Gpu]
            .into_iter()
            .find(|placement| placement.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| {
                Error::Invalid(format!("the device must be auto, cpu or gpu, not {text:?}"))
            })
    }
}

/// No upload, dispatch and download together take less.
const GPU_ROUND_TRIP: f64 = 300e-6;
/// Loading a driver and opening its device.
const GPU_OPENING: f64 = 0.6;
/// A longer job is too dear to run on the CPU just to measure it.
const DEAREST_CPU_TRIAL: f64 = 0.05;
/// Once the GPU wins, the CPU is not timed again, so one disturbed run must not decide.
const CPU_TRIALS: usize = 3;
/// The first run on the GPU pays for its buffers, so it takes a second one to judge.
const GPU_TRIALS: usize = 2;

#[derive(Debug, Clone, Copy)]
pub(crate) struct CpuForecast {
    /// A time that no CPU with this many threads could beat.
    pub floor: f64,
    pub measured: Option<Estimate>,
}

impl CpuForecast {
    fn seconds(&self) -> f64 {
        self.measured.map_or(self.floor, |measured| measured.seconds)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct GpuForecast {
    pub kernel: Option<Estimate>,
    /// Copies that every run pays for.
    pub transfers: f64,
    /// Uploading the operands that will then stay on the device.
    pub first_upload: f64,
    /// What such operands would have saved so far, had they been uploaded.
    pub forgone_savings: f64,
}

impl GpuForecast {
    pub fn seconds(&self) -> Option<f64> {
        Some(self.kernel?.seconds + self.transfers + self.first_upload)
    }
}

#[derive(Debug)]
pub(crate) struct Verdict {
    pub device: Device,
    pub reason: String,
    /// What staying on the CPU gives up, if only the first upload stands in the way.
    pub forgone_saving: f64,
}

/// Why the GPU need not even be looked at, if it need not.
///
/// `spent_while_closed` is the CPU time of earlier jobs, or `None` once the GPU is open. It opens
/// when that time would have paid for opening it, which is never worse than twice the best choice.
pub(crate) fn reason_to_skip_gpu(
    cpu: CpuForecast,
    spent_while_closed: Option<f64>,
) -> Option<&'static str> {
    let runs = cpu.measured.map_or(0, |measured| measured.runs);
    if cpu.seconds() <= GPU_ROUND_TRIP {
        Some("too small to repay a trip to the GPU")
    } else if runs < CPU_TRIALS && cpu.seconds() < DEAREST_CPU_TRIAL {
        Some("measuring the CPU on work of this size")
    } else if spent_while_closed.is_some_and(|spent| spent + cpu.seconds() < GPU_OPENING) {
        Some("too little work so far to repay opening the GPU")
    } else {
        None
    }
}

pub(crate) fn compare(cpu: CpuForecast, gpu: GpuForecast) -> Verdict {
    let verdict = |device, reason| Verdict { device, reason, forgone_saving: 0.0 };
    let Some(Estimate { seconds: cpu, .. }) = cpu.measured else {
        return verdict(Device::Gpu, "too large to try on the CPU first".into());
    };
    let ms = |seconds: f64| format!("{:.2} ms", seconds * 1e3);
    if gpu.transfers >= cpu {
        let reason = format!(
            "copies to and from the GPU ({}) outlast the CPU ({})",
            ms(gpu.transfers),
            ms(cpu)
        );
        return verdict(Device::Cpu, reason);
    }
    let Some(kernel) = gpu.kernel.filter(|kernel| kernel.runs >= GPU_TRIALS) else {
        return verdict(Device::Gpu, "measuring the GPU on work of this size".into());
    };
    let warm = kernel.seconds + gpu.transfers;
    let cold = warm + gpu.first_upload;
    let times = format!("expected {} on the CPU and {} on the GPU", ms(cpu), ms(cold));
    if cold < cpu {
        verdict(Device::Gpu, times)
    } else if warm < cpu && cold - gpu.forgone_savings < cpu {
        verdict(Device::Gpu, format!("{times}, but repeats repay the upload"))
    } else {
        Verdict { device: Device::Cpu, reason: times, forgone_saving: (cpu - warm).max(0.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpu(seconds: f64) -> CpuForecast {
        CpuForecast {
            floor: seconds / 10.0,
            measured: Some(Estimate { seconds, runs: CPU_TRIALS }),
        }
    }

    fn gpu(kernel: f64, transfers: f64, first_upload: f64) -> GpuForecast {
        let kernel = Some(Estimate { seconds: kernel, runs: GPU_TRIALS });
        GpuForecast { kernel, transfers, first_upload, forgone_savings: 0.0 }
    }

    #[test]
    fn the_gpu_opens_only_when_the_work_can_repay_it() {
        assert!(reason_to_skip_gpu(cpu(1e-5), Some(100.0)).is_some());
        assert!(reason_to_skip_gpu(cpu(0.1), Some(0.0)).is_some());
        assert!(reason_to_skip_gpu(cpu(0.1), Some(0.55)).is_none());
        assert!(reason_to_skip_gpu(cpu(0.1), None).is_none());
        assert!(
            reason_to_skip_gpu(CpuForecast { floor: 5.0, measured: None }, Some(0.0)).is_none()
        );
    }

    #[test]
    fn one_slow_run_on_the_cpu_does_not_hand_short_work_to_the_gpu() {
        let once =
            |seconds| CpuForecast { measured: Some(Estimate { seconds, runs: 1 }), ..cpu(seconds) };
        assert!(reason_to_skip_gpu(once(0.001), None).is_some());
        assert!(reason_to_skip_gpu(cpu(0.001), None).is_none());
        assert!(reason_to_skip_gpu(once(1.0), None).is_none());
    }

    #[test]
    fn transfers_count_against_a_faster_kernel() {
        assert_eq!(compare(cpu(1.0), gpu(0.1, 0.5, 0.0)).device, Device::Gpu);
        assert_eq!(compare(cpu(1.0), gpu(0.1, 0.95, 0.0)).device, Device::Cpu);
    }

    #[test]
    fn an_unmeasured_gpu_is_tried_unless_its_copies_alone_lose() {
        let unmeasured = |transfers| GpuForecast { kernel: None, ..gpu(0.0, transfers, 0.0) };
        assert_eq!(compare(cpu(1.0), unmeasured(0.5)).device, Device::Gpu);
        assert_eq!(compare(cpu(1.0), unmeasured(1.5)).device, Device::Cpu);
    }

    #[test]
    fn an_upload_is_made_once_repeats_would_have_paid_for_it() {
        let mut forecast = gpu(0.25, 0.25, 1.75);
        let devices = [(); 4].map(|()| {
            let verdict = compare(cpu(1.0), forecast);
            forecast.forgone_savings += verdict.forgone_saving;
            verdict.device
        });
        assert_eq!(devices, [Device::Cpu, Device::Cpu, Device::Cpu, Device::Gpu]);
    }
}
