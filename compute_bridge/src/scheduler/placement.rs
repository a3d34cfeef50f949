//! The choice between the CPU and the GPU, as pure functions of forecast times in seconds.

use std::fmt;
use std::str::FromStr;

use crate::backend::Device;
use crate::tensor::Error;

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

/// The least that a GPU could save on shorter work is not worth a thought.
pub(crate) const SMALL_WORK: f64 = 300e-6;
/// A device's first run of a shape pays for its buffers, and one after a pause finds it cold.
const TRIAL_RUNS: usize = 3;
/// The runs of a shape after which it is worth seeing whether a curve was wrong about it.
const RUNS_BEFORE_TRIAL: usize = 3;
/// How wrong that may be.
const CURVE_ERROR: f64 = 2.0;
/// A device that has never run a shape is tried once that would add only this share to its runs so far.
const TRIAL_SHARE: f64 = 0.25;
/// No curve is thought to be more wrong than this.
const WORST_CURVE_ERROR: f64 = 8.0;

/// One device's time for a call whose lasting operands are in place.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Estimate {
    pub seconds: f64,
    /// The runs of this very shape that it rests on.
    pub runs: usize,
    /// The factor by which pacing will stretch it.
    pub slowdown: f64,
}

impl Estimate {
    /// The factor by which it is taken to be too high, if this device deserves a trial.
    fn doubt(&self, other: &Self, calls: usize) -> f64 {
        match self.runs {
            _ if other.runs < RUNS_BEFORE_TRIAL => 1.0,
            0 => (1.0 + TRIAL_SHARE * calls as f64).clamp(CURVE_ERROR, WORST_CURVE_ERROR),
            1..TRIAL_RUNS => CURVE_ERROR,
            _ => 1.0,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Forecast {
    pub cpu: Estimate,
    pub gpu: Estimate,
    /// All runs of this shape so far.
    pub calls: usize,
    /// Uploading the operands that will then stay on the device.
    pub first_upload: f64,
    /// What those operands would have saved so far, had they been uploaded.
    pub forgone: f64,
}

#[derive(Debug)]
pub(crate) struct Comparison {
    pub device: Device,
    pub reason: String,
    /// What the GPU would save on each run, once the operands are there.
    pub saving: f64,
}

/// A cost that is paid once is paid when the savings forgone without it would have covered it.
/// That is never worse than twice the best choice in hindsight.
pub(crate) fn compare(Forecast { cpu, gpu, calls, first_upload, forgone }: Forecast) -> Comparison {
    let on_cpu = cpu.seconds * cpu.slowdown;
    let on_gpu = gpu.seconds * gpu.slowdown;
    let doubt = gpu.doubt(&cpu, calls);
    let saving = on_cpu / cpu.doubt(&gpu, calls) - on_gpu / doubt;
    let repays = saving + forgone > first_upload / doubt;
    let device = if saving > 0.0 && repays { Device::Gpu } else { Device::Cpu };
    let time = |estimate: Estimate, seconds: f64| {
        format!(
            "{:.2} ms{}",
            seconds * 1e3,
            if estimate.slowdown > 1.05 { " with pacing" } else { "" }
        )
    };
    let qualifier = match device {
        Device::Gpu if on_gpu >= on_cpu => ", which is close enough to try",
        Device::Gpu if on_gpu + first_upload >= on_cpu => ", but repeats repay the upload",
        Device::Cpu if on_gpu + first_upload < on_cpu => ", which is close enough to try the CPU",
        _ => "",
    };
    let (on_cpu, on_gpu) = (time(cpu, on_cpu), time(gpu, on_gpu + first_upload));
    let reason = format!("expected {on_cpu} on the CPU and {on_gpu} on the GPU{qualifier}");
    Comparison { device, reason, saving: saving.max(0.0) }
}

#[cfg(test)]
mod tests {
    use Device::{Cpu, Gpu};

    use super::*;

    fn forecast(cpu: f64, gpu: f64, first_upload: f64) -> Forecast {
        let estimate = |seconds| Estimate { seconds, runs: 0, slowdown: 1.0 };
        Forecast { cpu: estimate(cpu), gpu: estimate(gpu), calls: 0, first_upload, forgone: 0.0 }
    }

    #[test]
    fn the_upload_and_pacing_count_against_a_faster_kernel() {
        assert_eq!(compare(forecast(1.0, 0.1, 0.5)).device, Gpu);
        assert_eq!(compare(forecast(1.0, 0.1, 0.95)).device, Cpu);
        let mut paced = forecast(1.0, 0.2, 0.0);
        paced.gpu.slowdown = 10.0;
        let verdict = compare(paced);
        assert!(verdict.device == Cpu && verdict.reason.contains("with pacing"), "{verdict:?}");
    }

    #[test]
    fn an_upload_is_made_once_repeats_would_have_paid_for_it() {
        let mut forecast = forecast(1.0, 0.5, 1.75);
        let devices = [(); 4].map(|()| {
            let verdict = compare(forecast);
            forecast.forgone += verdict.saving;
            verdict.device
        });
        assert_eq!(devices, [Cpu, Cpu, Cpu, Gpu]);
    }

    #[test]
    fn a_repeated_shape_tries_a_close_loser_soon_a_distant_one_late_and_a_hopeless_one_never() {
        let calls_on = |wanted, cpu, gpu| {
            let mut forecast = forecast(cpu, gpu, 0.0);
            Vec::from_iter((0..100).filter(|_| {
                let device = compare(forecast).device;
                (if device == Cpu { &mut forecast.cpu } else { &mut forecast.gpu }).runs += 1;
                forecast.calls += 1;
                device == wanted
            }))
        };
        assert_eq!(calls_on(Gpu, 1.0, 1.5), [3, 4, 5]);
        assert_eq!(calls_on(Cpu, 1.5, 1.0), [3, 4, 5]);
        assert_eq!(calls_on(Gpu, 1.0, 4.9), [16]);
        assert_eq!(calls_on(Gpu, 1.0, 8.5), [0; 0]);
    }
}
