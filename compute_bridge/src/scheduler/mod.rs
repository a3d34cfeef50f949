//! Chooses a device for each call, runs it there, and learns from its time.

mod call;
mod capabilities;
mod choice;
mod cost_model;
mod decision;
mod executor;
mod gpu_selector;
mod log;
mod placement;
mod resident;
mod self_test;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) use self::call::{Call, StagePlan};
pub use self::capabilities::Capability;
pub(crate) use self::capabilities::{Judgement, KEPT, Subject};
pub(crate) use self::choice::{Choice, LAZY_SECONDS};
pub use self::cost_model::Estimator;
pub(crate) use self::cost_model::WorkKind;
use self::cost_model::device_of;
pub use self::decision::Decision;
pub(crate) use self::executor::{CostOptions, Executor};
use self::gpu_selector::GpuSelector;
use self::log::Log;
pub use self::placement::Placement;
pub(crate) use self::resident::Resident;
use crate::backend::{Gpu, GpuOptions, Phases};
use crate::ops::Outline;
use crate::tensor::{Error, Result};

/// Opens the GPU, and measures it on these kinds of work.
pub(crate) type CalibrateLazily = fn(&Scheduler, &[WorkKind]);

pub(crate) struct Scheduler {
    pub executor: Arc<Executor>,
    pub gpus: GpuSelector,
    pub log: Arc<Log>,
    calibrate_lazily: CalibrateLazily,
    /// Runs `calibrate_lazily` while the CPU goes on with the work.
    helper: Mutex<Option<JoinHandle<()>>>,
    /// The forecasts of the calls that have the GPU, or wait for it.
    backlog: Mutex<Duration>,
}

impl Scheduler {
    pub fn new(executor: Executor, options: GpuOptions, calibrate_lazily: CalibrateLazily) -> Self {
        let (executor, log) = (Arc::new(executor), Arc::<Log>::default());
        let gpus = GpuSelector::new(executor.clone(), log.clone(), options);
        Self {
            executor,
            gpus,
            log,
            calibrate_lazily,
            helper: Mutex::default(),
            backlog: Mutex::default(),
        }
    }

    pub fn place(self: &Arc<Self>, call: &Call<'_>, placement: Placement) -> Result<Choice> {
        Ok(match placement {
            _ if self.executor.cpu.pool_of_gpu_job().is_some() => {
                Choice::cpu("the GPU is waiting for this, as part of a search")
            }
            Placement::Auto => self.choose(call)?,
            Placement::Cpu => Choice::cpu("the device is set to cpu"),
            Placement::Gpu => {
                let gpu = self.gpus.get()?;
                let on_gpu = |plans| Choice {
                    gpu: Some((gpu.clone(), plans)),
                    reason: "the device is set to gpu".into(),
                };
                call.route(Some(&gpu)).map_or_else(Choice::cpu, on_gpu)
            }
        })
    }

    /// Runs `call`, which its caller made at `started`, where `placement` says.
    pub fn run(
        self: &Arc<Self>,
        call: &Call<'_>,
        placement: Placement,
        out: &mut [u8],
        started: Instant,
    ) -> Result<Vec<Decision>> {
        let choice = self.place(call, placement)?;
        match self.execute(call, choice, out, started) {
            Err(failure @ Error::Gpu(_)) if placement == Placement::Auto => {
                self.log.warn(format!("{failure}; the CPU has taken over"));
                self.executor.costs().repeats.of(call.summary.shapes).gpu_failure =
                    Some(failure.to_string());
                self.execute(call, Choice::cpu(failure), out, started)
            }
            outcome => outcome,
        }
    }

    /// Runs `call` as `choice` says, learns from it, and logs a decision for each stage.
    pub fn execute(
        &self,
        call: &Call<'_>,
        choice: Choice,
        out: &mut [u8],
        started: Instant,
    ) -> Result<Vec<Decision>> {
        let run = |gpu: Option<&Gpu>| match gpu {
            Some(gpu) => call.on_gpu(gpu, out),
            None => call.on_cpu(out),
        };
        let mut decisions = self.observe(call, choice, started, run)?;
        decisions.iter_mut().for_each(|decision| self.log.record(decision));
        Ok(decisions)
    }

    /// Learns from a `run` of `call`, and gives a decision for each stage.
    pub fn observe(
        &self,
        call: &Call<'_>,
        choice: Choice,
        started: Instant,
        run: impl FnOnce(Option<&Gpu>) -> Result<Vec<Phases>>,
    ) -> Result<Vec<Decision>> {
        let (gpu, plans) = choice.gpu.unzip();
        let plans = plans.as_deref();
        let monitor = gpu.as_ref().map_or_else(|| self.executor.cpu.monitor(), |gpu| &gpu.monitor);
        let predicted = self.executor.costs().prediction(&call.summary, plans);
        monitor.watch();
        let meter = monitor.joules();
        let seconds = predicted.iter().flatten().filter(|_| gpu.is_some()).sum();
        let queued = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        *self.backlog.lock() += queued;
        let phases = run(gpu.as_deref());
        *self.backlog.lock() -= queued;
        let phases = phases?;
        let joules = meter.zip(monitor.joules()).map(|(before, after)| (after - before).max(0.0));
        self.executor.costs().learn(&call.summary, plans, &phases);

        // The first stage is charged with all that was not a later one's.
        let mut times: Vec<_> = phases.iter().map(Phases::total).collect();
        let total = started.elapsed();
        times[0] = total.saturating_sub(times[1..].iter().sum());
        let decision = |(index, outline): (usize, &Outline)| Decision {
            worker: None,
            id: 0,
            op: outline.op,
            shape: outline.shape.clone(),
            dtype: outline.dtype,
            device: device_of(plans),
            kernel: plans.map_or(outline.cpu_kernel, |plans| plans[index].kernel),
            reason: choice.reason.clone(),
            predicted: predicted
                .as_ref()
                .and_then(|stages| Duration::try_from_secs_f64(stages[index]).ok()),
            actual: times[index],
            phases: phases[index],
            joules: joules.map(|joules| joules * times[index].div_duration_f64(total)),
        };
        Ok(call.summary.outlines.iter().enumerate().map(decision).collect())
    }

    /// Stops measuring in the background, and saves what has been learned.
    pub fn close(&self) {
        self.executor.closing.set();
        let helper = self.helper.lock().take();
        let _ = helper.map(JoinHandle::join);
        self.executor.save_costs();
        self.gpus.if_open().inspect(|gpu| gpu.save_pipelines());
    }
}
