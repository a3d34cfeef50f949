//! Turns what has been measured into forecasts, and each finished call into measurements.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::call::{StagePlan, Summary};
use super::capabilities::{Cache, Capabilities, Judgement, Repeats, Shelf, Subject};
use crate::backend::{Adapter, Device, Phases};
use crate::ops::Outline;
use crate::tensor::Dtype;

/// Shorter runs teach too little to be worth writing the cache for.
const WORTH_SAVING_SECONDS: f64 = 1e-3;
/// A program's stages are timed one by one in this many runs on the GPU.
const TIMED_RUNS: usize = 3;

/// An operation, one of its families of shapes, and a type to compute in.
pub(crate) type WorkKind = (&'static str, &'static str, Dtype);

/// Forecasts from the caller, which take the place of the bridge's measurements.
pub trait Estimator: std::fmt::Debug + Send + Sync {
    /// How long `device` takes for a call whose first operation is `op`.
    fn seconds(&self, op: &str, device: Device) -> f64;
}

pub(crate) struct CostModel {
    pub capabilities: Capabilities,
    pub repeats: Repeats,
    pub shelf: Shelf,
    /// The kernels that have run on the open GPU, and so are compiled.
    pub compiled: HashSet<(&'static str, Dtype)>,
    /// The operations and families whose samples it has run.
    pub probed: HashSet<WorkKind>,
    /// What the GPU would have saved so far, had it been open, measured and ready.
    pub forgone: f64,
    /// The time spent on measuring that nobody asked for.
    pub lazy_seconds: f64,
    cache: Option<Cache>,
    estimator: Option<Arc<dyn Estimator>>,
    is_worth_saving: bool,
}

impl CostModel {
    pub fn load(
        folder: Option<&Path>,
        threads: usize,
        estimator: Option<Arc<dyn Estimator>>,
    ) -> Self {
        let cache = folder.map(|folder| Cache::new(folder, threads));
        Self {
            capabilities: cache.as_ref().and_then(Cache::load).unwrap_or_default(),
            repeats: Repeats::default(),
            shelf: Shelf::load(folder),
            compiled: HashSet::new(),
            probed: HashSet::new(),
            forgone: 0.0,
            lazy_seconds: 0.0,
            cache,
            estimator,
            is_worth_saving: false,
        }
    }

    /// The kept shader of `op`, once it has been judged on this driver.
    pub fn kept(&self, op: &str) -> Option<(&Arc<str>, &Judgement)> {
        self.shelf
            .sources
            .get(op)
            .zip(self.capabilities.judgements.get(op))
            .filter(|(source, it)| it.is_of(source))
    }

    pub fn edit(&mut self) -> &mut Capabilities {
        self.is_worth_saving = true;
        &mut self.capabilities
    }

    /// Gives the path of the cache, if there is one.
    pub fn save(&mut self) -> Result<Option<PathBuf>, String> {
        let Some(cache) = &self.cache else { return Ok(None) };
        if std::mem::take(&mut self.is_worth_saving) {
            cache
                .save(&self.capabilities)
                .map_err(|cause| format!("cannot write {}: {cause}", cache.path().display()))?;
        }
        Ok(Some(cache.path().into()))
    }

    pub fn use_adapter(&mut self, adapter: &Adapter) {
        if self.capabilities.adapter.as_ref() != Some(adapter) {
            self.capabilities.start_over_with(adapter);
        }
    }

    pub fn note_opening(&mut self, adapter: &Adapter, seconds: f64) {
        self.use_adapter(adapter);
        self.capabilities.curve_mut(Device::Gpu, Subject::OPEN).learn(1.0, seconds, false);
        (self.repeats, self.compiled, self.probed) = Default::default();
    }

    pub fn overhead(&self, subject: Subject<'_>) -> Option<f64> {
        self.capabilities.seconds(Device::Gpu, subject, 1.0)
    }

    pub fn copy_seconds(&self, direction: Subject<'_>, bytes: usize) -> Option<f64> {
        if bytes == 0 {
            Some(0.0)
        } else {
            self.capabilities.seconds(Device::Gpu, direction, bytes as f64)
        }
    }

    /// The time of each stage by the curves: on the GPU with `plans`, and its lasting operands there.
    pub fn stage_seconds(
        &self,
        summary: &Summary,
        plans: Option<&[StagePlan]>,
    ) -> Option<Vec<f64>> {
        let seconds = |(index, outline): (usize, &Outline)| {
            let plan = plans.map(|plans| &plans[index]);
            let (device, subject) = subject_of(outline, plan);
            let kernel = self.capabilities.seconds(device, subject, outline.work.size())?;
            let Some(plan) = plan else { return Some(kernel) };
            let upload = self.copy_seconds(Subject::UPLOAD, plan.uploaded_each_run)?;
            let download = self.copy_seconds(Subject::DOWNLOAD, plan.downloaded)?;
            Some(kernel.max(self.overhead(Subject::LAUNCH).unwrap_or(0.0)) + upload + download)
        };
        summary.outlines.iter().enumerate().map(seconds).collect()
    }

    /// The time of the whole call, and the number of its own runs that this rests on.
    pub fn estimate(
        &mut self,
        summary: &Summary,
        plans: Option<&[StagePlan]>,
    ) -> (Option<f64>, usize) {
        let device = device_of(plans);
        match &self.estimator {
            Some(given) => (Some(given.seconds(summary.outlines[0].op, device)), usize::MAX),
            None => (self.seconds(summary, plans), self.repeats.of(summary.shapes).runs(device)),
        }
    }

    /// The time of the whole call, from its own runs once there are enough of them.
    fn seconds(&mut self, summary: &Summary, plans: Option<&[StagePlan]>) -> Option<f64> {
        let by_curves = self.stage_seconds(summary, plans).map(|stages| stages.iter().sum());
        let repeat = self.repeats.of(summary.shapes);
        let device = device_of(plans);
        let own = repeat.best(device);
        if repeat.runs(device) > 1 {
            own
        } else {
            own.into_iter().chain(by_curves).reduce(f64::min)
        }
    }

    /// The time of each stage as it will now run, uploads and all.
    pub fn prediction(
        &mut self,
        summary: &Summary,
        plans: Option<&[StagePlan]>,
    ) -> Option<Vec<f64>> {
        let mut stages = match summary.outlines.len() {
            1 => vec![self.seconds(summary, plans)?],
            _ => self.stage_seconds(summary, plans)?,
        };
        for (seconds, plan) in stages.iter_mut().zip(plans.into_iter().flatten()) {
            *seconds += self.copy_seconds(Subject::UPLOAD, plan.uploaded_once)?;
        }
        Some(stages)
    }

    pub fn first_upload_seconds(&mut self, summary: &Summary, plans: &[StagePlan]) -> f64 {
        let bytes: usize = plans.iter().map(|plan| plan.uploaded_once).sum();
        let own = self.repeats.of(summary.shapes).first_upload_rate.map(|rate| rate * bytes as f64);
        own.or_else(|| self.copy_seconds(Subject::UPLOAD, bytes)).unwrap_or(0.0)
    }

    /// Whether the GPU has timed the stages of this program, and so need no longer wait between them.
    pub fn knows_stages(&mut self, summary: &Summary) -> bool {
        summary.outlines.len() > 1
            && self.repeats.of(summary.shapes).runs(Device::Gpu) >= TIMED_RUNS
    }

    /// Learns from a real call.
    pub fn learn(&mut self, summary: &Summary, plans: Option<&[StagePlan]>, phases: &[Phases]) {
        let was_queued = plans.is_some() && self.knows_stages(summary);
        let repeat = self.repeats.of(summary.shapes);
        let device = device_of(plans);
        let is_first_run = repeat.runs(device) == 0;
        let bytes: usize = phases.iter().map(|phases| phases.bytes_uploaded).sum();
        if plans.into_iter().flatten().map(|plan| plan.uploaded_once).sum::<usize>() > bytes / 2
            && bytes > 0
        {
            let seconds: f64 = phases.iter().map(|phases| phases.upload.as_secs_f64()).sum();
            // Disturbances only ever slow a run down.
            let rate = seconds / bytes as f64;
            let known = repeat.first_upload_rate.unwrap_or(rate);
            repeat.first_upload_rate = Some(rate.min(rate.midpoint(known)));
        }
        let lasting_time = |(index, phases): (usize, &Phases)| {
            let each_run = match plans.map(|plans| &plans[index]) {
                Some(plan) if plan.uploaded_once > 0 && !plan.is_one_block => return None,
                Some(plan) if plan.uploaded_once > 0 => {
                    plan.uploaded_each_run as f64 / phases.bytes_uploaded.max(1) as f64
                }
                _ => 1.0,
            };
            Some(
                (phases.kernel + phases.download + phases.upload.mul_f64(each_run.min(1.0)))
                    .as_secs_f64(),
            )
        };
        if let Some(seconds) = phases.iter().enumerate().map(lasting_time).sum::<Option<f64>>() {
            repeat.record(device, seconds);
            self.is_worth_saving |= seconds > WORTH_SAVING_SECONDS;
        }
        if !was_queued {
            self.learn_curves(summary, plans, phases, is_first_run);
        }
    }

    pub fn learn_curves(
        &mut self,
        summary: &Summary,
        plans: Option<&[StagePlan]>,
        phases: &[Phases],
        is_doubtful: bool,
    ) {
        for (index, (outline, phases)) in summary.outlines.iter().zip(phases).enumerate() {
            let plan = plans.map(|plans| &plans[index]);
            let (device, subject) = subject_of(outline, plan);
            let mut learn = |subject, size: f64, time: std::time::Duration, is_doubtful| {
                self.capabilities.curve_mut(device, subject).learn(
                    size,
                    time.as_secs_f64(),
                    is_doubtful,
                );
            };
            if plan.is_some_and(|plan| self.compiled.insert((plan.kernel, outline.dtype))) {
                learn(Subject::COMPILE, 1.0, phases.compile, false);
            }
            // The parts of a call that streams overlap, so none has a time of its own.
            if plan.is_some_and(|plan| !plan.is_one_block) {
                continue;
            }
            learn(subject, outline.work.size(), phases.kernel, is_doubtful);
            if let Some(plan) = plan {
                learn(
                    Subject::UPLOAD,
                    phases.bytes_uploaded as f64,
                    phases.upload,
                    is_doubtful || plan.uploaded_once > 0,
                );
                learn(
                    Subject::DOWNLOAD,
                    phases.bytes_downloaded as f64,
                    phases.download,
                    is_doubtful,
                );
            }
        }
    }
}

pub(crate) fn device_of(plans: Option<&[StagePlan]>) -> Device {
    if plans.is_some() { Device::Gpu } else { Device::Cpu }
}

fn subject_of(outline: &Outline, plan: Option<&StagePlan>) -> (Device, Subject<'static>) {
    let (device, kernel) =
        plan.map_or((Device::Cpu, outline.cpu_kernel), |plan| (Device::Gpu, plan.kernel));
    (device, Subject::of(outline, kernel))
}
