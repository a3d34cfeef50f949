//! `auto`: gathers the forecasts for a call, and readies the GPU once that has become worth it.

use std::sync::Arc;

use crate::calibration::LAZY_SECONDS;
use crate::capabilities::Subject;
use crate::execution::{Call, Leg, Summary};
use crate::gpu::Gpu;
use crate::machine::Machine;
use crate::placement::{Comparison, Estimate, Forecast, SMALL_WORK, compare};
use crate::{Device, Element, Owner, Result};

/// No core gets through more of a call's size in a second. It gives a floor for unmeasured work.
const CORE_RATE: f64 = 40e9;
/// Until they have been measured here.
const USUAL_OPENING_SECONDS: f64 = 0.6;
const USUAL_COMPILE_SECONDS: f64 = 0.1;
const USUAL_PROBE_SECONDS: f64 = 0.3;
/// A closed GPU that the cache calls slow may have been replaced. It is credited this share.
const BENEFIT_OF_THE_DOUBT: f64 = 0.05;

pub(crate) struct Choice {
    /// `None` for the CPU.
    pub gpu: Option<(Arc<Gpu>, Vec<Leg>)>,
    pub reason: String,
}

impl Choice {
    pub fn cpu(reason: impl ToString) -> Self {
        Self { gpu: None, reason: reason.to_string() }
    }
}

impl Machine {
    pub fn choose<T: Element>(self: &Arc<Self>, call: &Call<'_, T>) -> Result<Choice> {
        if self.options.auto_prefers_gpu {
            let _ = self.gpu();
        }
        let summary = &call.summary;
        let size: f64 = summary.outlines.iter().map(|outline| outline.work.size()).sum();
        let floor = size / CORE_RATE / self.pool()?.current_num_threads() as f64;
        let measured = self.experience().seconds(summary, None);
        let cpu = measured.unwrap_or(floor);
        if cpu * self.cpu_monitor().slowdown() <= SMALL_WORK && !self.options.auto_prefers_gpu {
            return Ok(Choice::cpu(match measured {
                None if floor > SMALL_WORK / 30.0 => "measuring the CPU on work of this size",
                _ => "too small to repay a trip to the GPU",
            }));
        }
        Ok(self.weigh(call, cpu, true).unwrap_or_else(Choice::cpu))
    }

    /// An error says what keeps the call off the GPU.
    fn weigh<T: Element>(
        self: &Arc<Self>,
        call: &Call<'_, T>,
        cpu: f64,
        may_wait: bool,
    ) -> Result<Choice, String> {
        let (gpu, summary) = (self.gpu_for_auto()?, &call.summary);
        let legs = call.route(gpu.as_deref())?;
        let (verdict, is_measured) = self.verdict(summary, &legs, gpu.as_deref(), cpu)?;

        let mut experience = self.experience();
        let families: Vec<_> =
            summary.outlines.iter().map(|outline| (outline.op, outline.work.family)).collect();
        let needs_probe = !is_measured
            && self.may_probe()
            && experience.lazy_seconds < LAZY_SECONDS
            && families.iter().any(|&family| !experience.probed.contains(&(family, summary.dtype)));
        let is_compiled =
            legs.iter().all(|leg| experience.compiled.contains(&(leg.kernel, summary.dtype)));
        let costs = [
            (gpu.is_none(), experience.overhead(Subject::OPEN).unwrap_or(USUAL_OPENING_SECONDS)),
            (needs_probe, USUAL_PROBE_SECONDS),
            (!is_compiled, experience.overhead(Subject::COMPILE).unwrap_or(USUAL_COMPILE_SECONDS)),
        ];
        let readying: f64 =
            costs.iter().filter(|(is_due, _)| *is_due).map(|(_, seconds)| seconds).sum();
        let saving = match verdict.device {
            Device::Gpu => verdict.saving,
            Device::Cpu if gpu.is_none() => cpu * BENEFIT_OF_THE_DOUBT,
            Device::Cpu => return Err(verdict.reason),
        };
        if readying > 0.0 && !self.options.auto_prefers_gpu {
            experience.forgone += saving;
            if experience.forgone < readying {
                let task = if gpu.is_none() { "opening" } else { "readying" };
                return Err(match verdict.device {
                    Device::Gpu => format!("too little work so far to repay {task} the GPU"),
                    Device::Cpu => verdict.reason,
                });
            }
        }
        if let Some(gpu) = gpu.filter(|_| !needs_probe) {
            experience.forgone = if is_compiled { experience.forgone } else { 0.0 };
            if let Some(owner) = missing_operand(&legs) {
                *experience.repeats.forgone(owner) = 0.0;
            }
            let reason = if is_measured {
                verdict.reason
            } else {
                "measuring the GPU on work of this kind".into()
            };
            return Ok(Choice { gpu: Some((gpu, legs)), reason });
        }
        drop(experience);

        // Only a call that gains more than the wait waits. Others go on while a helper prepares.
        let mut helper = self.helper.lock();
        if helper.as_ref().is_none_or(|helper| helper.is_finished()) && may_wait {
            let (machine, dtype) = (self.clone(), summary.dtype);
            let prepare = move || machine.prepare_lazily(&families, dtype);
            *helper = std::thread::Builder::new().name("gemmdb-helper".into()).spawn(prepare).ok();
        }
        let awaited = helper.take_if(|_| saving >= readying && may_wait);
        drop(helper);
        awaited
            .and_then(|helper| helper.join().ok())
            .ok_or("the GPU is being opened and measured in the background")?;
        self.weigh(call, cpu, false)
    }

    /// The better device if the GPU were ready, and whether that rests on measurements of it.
    fn verdict(
        &self,
        summary: &Summary,
        legs: &[Leg],
        gpu: Option<&Gpu>,
        cpu: f64,
    ) -> Result<(Comparison, bool), String> {
        let mut experience = self.experience();
        let (on_gpu, first_upload) = match self.options.auto_prefers_gpu {
            true => (Some(cpu / 2.0), 0.0),
            false => (
                experience.seconds(summary, Some(legs)),
                experience.first_upload_seconds(summary, legs),
            ),
        };
        let operand = missing_operand(legs);
        let forgone = operand.map_or(0.0, |owner| *experience.repeats.forgone(owner));
        let repeat = experience.repeats.of(summary.shapes);
        if let Some(failure) = &repeat.gpu_failure {
            return Err(format!("the last time, {failure}"));
        }
        let runs = |device| if self.options.auto_prefers_gpu { 0 } else { repeat.runs(device) };
        let estimate =
            |device, seconds, slowdown| Estimate { seconds, runs: runs(device), slowdown };
        let verdict = compare(Forecast {
            cpu: estimate(Device::Cpu, cpu, self.cpu_monitor().slowdown()),
            // A GPU that has never done such work might do it in no time.
            gpu: estimate(
                Device::Gpu,
                on_gpu.unwrap_or(0.0),
                gpu.map_or(1.0, |gpu| gpu.monitor.slowdown()),
            ),
            calls: repeat.calls,
            first_upload,
            forgone,
        });
        if let Some(owner) = operand {
            *experience.repeats.forgone(owner) += verdict.saving;
        }
        Ok((verdict, on_gpu.is_some()))
    }
}

fn missing_operand(legs: &[Leg]) -> Option<&Owner> {
    legs.iter().find_map(|leg| leg.missing.as_ref())
}
