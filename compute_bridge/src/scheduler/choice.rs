//! `auto`: gathers the forecasts for a call, and readies the GPU once that has become worth it.

use std::sync::Arc;

use super::call::{Call, StagePlan};
use super::capabilities::Subject;
use super::placement::{Comparison, Estimate, Forecast, SMALL_WORK, compare};
use super::{Scheduler, WorkKind};
use crate::backend::{Device, Gpu};
use crate::tensor::{Owner, Result};

/// Once the helper thread has spent this long, opening included, it starts nothing more.
pub(crate) const LAZY_SECONDS: f64 = 1.5;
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
    pub gpu: Option<(Arc<Gpu>, Vec<StagePlan>)>,
    pub reason: String,
}

impl Choice {
    pub fn cpu(reason: impl ToString) -> Self {
        Self { gpu: None, reason: reason.to_string() }
    }
}

impl Scheduler {
    pub fn choose(self: &Arc<Self>, call: &Call<'_>) -> Result<Choice> {
        let summary = &call.summary;
        let size: f64 = summary.outlines.iter().map(|outline| outline.work.size()).sum();
        let floor = size / CORE_RATE / self.executor.cpu.pool()?.current_num_threads() as f64;
        let measured = self.executor.costs().estimate(summary, None).0;
        let cpu = measured.unwrap_or(floor) * call.steps.unwrap_or(1) as f64;
        if cpu * self.executor.cpu.monitor().slowdown() <= SMALL_WORK {
            return Ok(Choice::cpu(match measured {
                None if floor > SMALL_WORK / 30.0 => "measuring the CPU on work of this size",
                _ => "too small to repay a trip to the GPU",
            }));
        }
        Ok(self.weigh(call, cpu, true).unwrap_or_else(Choice::cpu))
    }

    /// An error says what keeps the call off the GPU.
    fn weigh(
        self: &Arc<Self>,
        call: &Call<'_>,
        cpu: f64,
        may_wait: bool,
    ) -> Result<Choice, String> {
        let (gpu, summary) = (self.gpus.for_auto()?, &call.summary);
        let plans = call.route(gpu.as_deref())?;
        let (verdict, is_measured) = self.verdict(call, &plans, gpu.as_deref(), cpu)?;

        let mut costs = self.executor.costs();
        let kinds: Vec<_> = summary
            .outlines
            .iter()
            .map(|outline| (outline.op, outline.work.family, outline.dtype))
            .collect();
        let needs_probe = !is_measured
            && !self.executor.cpu.memory.is_limited()
            && costs.lazy_seconds < LAZY_SECONDS
            && kinds.iter().any(|kind| !costs.probed.contains(kind));
        let is_compiled = plans
            .iter()
            .zip(&summary.outlines)
            .all(|(plan, outline)| costs.compiled.contains(&(plan.kernel, outline.dtype)));
        let overheads = [
            (gpu.is_none(), costs.overhead(Subject::OPEN).unwrap_or(USUAL_OPENING_SECONDS)),
            (needs_probe, USUAL_PROBE_SECONDS),
            (!is_compiled, costs.overhead(Subject::COMPILE).unwrap_or(USUAL_COMPILE_SECONDS)),
        ];
        let readying: f64 =
            overheads.iter().filter(|(is_due, _)| *is_due).map(|(_, seconds)| seconds).sum();
        let saving = match verdict.device {
            Device::Gpu => verdict.saving,
            Device::Cpu if gpu.is_none() => cpu * BENEFIT_OF_THE_DOUBT,
            Device::Cpu => return Err(verdict.reason),
        };
        if readying > 0.0 {
            costs.forgone += saving;
            if costs.forgone < readying {
                let task = if gpu.is_none() { "opening" } else { "readying" };
                return Err(match verdict.device {
                    Device::Gpu => format!("too little work so far to repay {task} the GPU"),
                    Device::Cpu => verdict.reason,
                });
            }
        }
        if let Some(gpu) = gpu.filter(|_| !needs_probe) {
            costs.forgone = if is_compiled { costs.forgone } else { 0.0 };
            if let Some(owner) = missing_operand(&plans) {
                *costs.repeats.forgone(owner) = 0.0;
            }
            let reason = if is_measured {
                verdict.reason
            } else {
                "measuring the GPU on work of this kind".into()
            };
            return Ok(Choice { gpu: Some((gpu, plans)), reason });
        }
        drop(costs);

        // Only a call that gains more than the wait waits. Others go on while a helper prepares.
        if may_wait {
            self.prepare_gpu(kinds);
        }
        let awaited = self.helper.lock().take_if(|_| saving >= readying && may_wait);
        awaited
            .and_then(|helper| helper.join().ok())
            .ok_or("the GPU is being opened and measured in the background")?;
        self.weigh(call, cpu, false)
    }

    /// Has a helper open the GPU and measure it on these `kinds` of work, unless one is busy.
    pub fn prepare_gpu(self: &Arc<Self>, kinds: Vec<WorkKind>) {
        let mut helper = self.helper.lock();
        if helper.as_ref().is_none_or(|helper| helper.is_finished()) {
            let scheduler = self.clone();
            let prepare = move || (scheduler.calibrate_lazily)(&scheduler, &kinds);
            *helper = std::thread::Builder::new().name("gemmdb-helper".into()).spawn(prepare).ok();
        }
    }

    /// The better device if the GPU were ready, and whether that rests on measurements of it.
    fn verdict(
        &self,
        call: &Call<'_>,
        plans: &[StagePlan],
        gpu: Option<&Gpu>,
        cpu: f64,
    ) -> Result<(Comparison, bool), String> {
        let (mut costs, summary) = (self.executor.costs(), &call.summary);
        let ((_, cpu_runs), (on_gpu, gpu_runs)) =
            (costs.estimate(summary, None), costs.estimate(summary, Some(plans)));
        let first_upload = costs.first_upload_seconds(summary, plans);
        let operand = missing_operand(plans);
        let forgone = operand.map_or(0.0, |owner| *costs.repeats.forgone(owner));
        let repeat = costs.repeats.of(summary.shapes);
        if let Some(failure) = &repeat.gpu_failure {
            return Err(format!("the last time, {failure}"));
        }
        // The CPU's times were taken under such loads as it has, but the GPU's leave out the wait for it.
        let wait = self.backlog.lock().as_secs_f64();
        let verdict = compare(Forecast {
            cpu: Estimate {
                seconds: cpu,
                runs: cpu_runs,
                slowdown: self.executor.cpu.monitor().slowdown(),
            },
            gpu: Estimate {
                // A GPU that has never done such work might do it in no time.
                seconds: on_gpu.unwrap_or(0.0) * call.steps.unwrap_or(1) as f64 + wait,
                runs: gpu_runs,
                slowdown: gpu.map_or(1.0, |gpu| gpu.monitor.slowdown()),
            },
            calls: repeat.calls,
            first_upload,
            forgone,
        });
        if let Some(owner) = operand {
            *costs.repeats.forgone(owner) += verdict.saving;
        }
        Ok((verdict, on_gpu.is_some()))
    }
}

fn missing_operand(plans: &[StagePlan]) -> Option<&Owner> {
    plans.iter().find_map(|plan| plan.missing.as_ref())
}
