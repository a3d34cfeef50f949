//! Fills the capability matrix: all of it on request, or one family when a call first needs it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::Tuner;
use crate::backend::{Adapter, Device, Gpu, Phases};
use crate::ops::{Family, REGISTRY, SampleData};
use crate::program::Single;
use crate::scheduler::{
    Call, Executor, LAZY_SECONDS, Placement, Scheduler, StagePlan, Subject, WorkKind,
};
use crate::tensor::{Dtype, Error, Result};

const LAZY_FAMILY: Duration = Duration::from_millis(250);
/// An idle GPU needs this much work to reach its full clock.
const WARM_UP: Duration = Duration::from_millis(200);
/// Each sample has four times the values of the one before.
const FEWEST_VALUES: usize = 1 << 13;
const MOST_VALUES: usize = 1 << 25;
const MOST_LAZY_VALUES: usize = 1 << 23;
/// A device that takes longer for a sample is given no larger one: its rate has settled.
const SETTLED: Duration = Duration::from_millis(15);
const RUNS: usize = 3;

/// What a calibration found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Calibration {
    /// The GPU that was measured, or why none was.
    pub adapter: Result<Adapter, String>,
    /// One for each operation, family of shapes and precision that the GPU ran.
    pub crossovers: Vec<Crossover>,
    /// Where the measurements are kept.
    pub path: Option<PathBuf>,
}

/// The smallest measured shapes from which on the GPU was faster. The result's download counts.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Crossover {
    /// The operation.
    pub op: &'static str,
    /// The kind of shape or of skew.
    pub family: &'static str,
    /// The precision.
    pub dtype: Dtype,
    /// With the operands on the device.
    pub resident: Option<String>,
    /// With the operands uploaded for the call.
    pub uploaded: Option<String>,
}

/// One family in one type, measured on ever larger samples.
struct Ladder<'a> {
    executor: &'a Executor,
    gpu: Option<&'a Gpu>,
    measures_cpu: bool,
    most_values: usize,
    deadline: Instant,
}

/// Each family of each operation, in each of its types.
fn all_work() -> impl Iterator<Item = (WorkKind, &'static Family)> {
    REGISTRY.iter().flat_map(|op| {
        op.dtypes.iter().flat_map(move |&dtype| {
            op.families.iter().map(move |it| ((op.name, it.name, dtype), it))
        })
    })
}

/// Measures everything afresh, within about `allowance`. `progress` is told of each step done.
pub(crate) fn calibrate_all(
    scheduler: &Scheduler,
    allowance: Duration,
    mut progress: impl FnMut(usize, usize),
) -> Result<Calibration> {
    let Scheduler { executor, gpus, .. } = scheduler;
    let deadline = Instant::now() + allowance;
    executor.costs().edit().ranking.clear();
    gpus.candidates();
    let gpu = gpus.for_auto().and_then(|_| gpus.get().map_err(|cause| cause.to_string()));
    executor.costs().edit().forget_measurements();
    if let Ok(gpu) = &gpu {
        executor.costs().compiled.clear();
        warm_up(scheduler, gpu)?;
        Tuner(scheduler).judge_kept(Placement::Auto)?;
    }

    let steps = all_work().count();
    let mut crossovers = Vec::new();
    for (step, (kind, family)) in all_work().enumerate() {
        progress(step, steps);
        let (now, gpu) = (Instant::now(), gpu.as_deref().ok());
        let deadline = now + deadline.saturating_duration_since(now) / (steps - step) as u32;
        let ladder =
            Ladder { executor, gpu, measures_cpu: true, most_values: MOST_VALUES, deadline };
        crossovers.extend(ladder.climb(kind, family)?);
    }
    progress(steps, steps);
    let mut costs = executor.costs();
    costs.edit();
    costs.repeats = Default::default();
    let path = costs.save().map_err(Error::Invalid)?;
    Ok(Calibration { adapter: gpu.map(|gpu| gpu.adapter.clone()), crossovers, path })
}

/// Opens the GPU, and measures it on those of `wanted` that the cache lacks. A failure here
/// fails no query: it shows when a call next tries the GPU.
pub(crate) fn calibrate_lazily(scheduler: &Scheduler, wanted: &[WorkKind]) {
    let Scheduler { executor, gpus, .. } = scheduler;
    let started = Instant::now();
    gpus.candidates();
    let Some(gpu) = gpus.for_auto().ok().and_then(|_| gpus.get().ok()) else { return };
    let mut is_warm = false;
    let spent = executor.costs().lazy_seconds;
    // Under a memory limit, samples that nobody asked for could make a query fail.
    let work = all_work().filter(|_| !executor.cpu.memory.is_limited());
    for (step, (kind @ (op, name, dtype), family)) in work.enumerate() {
        let mut costs = executor.costs();
        let lacks_copies = step == 0 && costs.overhead(Subject::UPLOAD).is_none();
        let is_needed = wanted.contains(&kind)
            && costs.probed.insert(kind)
            && !costs.capabilities.has_gpu_family(op, name, dtype);
        drop(costs);
        if (is_needed || lacks_copies) && spent + started.elapsed().as_secs_f64() < LAZY_SECONDS {
            is_warm = is_warm || warm_up(scheduler, &gpu).is_ok();
            let (gpu, deadline) = (Some(&*gpu), Instant::now() + LAZY_FAMILY);
            let ladder = Ladder {
                executor,
                gpu,
                measures_cpu: false,
                most_values: MOST_LAZY_VALUES,
                deadline,
            };
            let _ = ladder.climb(kind, family);
        }
    }
    let mut costs = executor.costs();
    costs.lazy_seconds += started.elapsed().as_secs_f64();
    costs.edit();
    let _ = costs.save();
}

fn warm_up(Scheduler { executor, gpus, .. }: &Scheduler, gpu: &Gpu) -> Result<()> {
    let started = Instant::now();
    while started.elapsed() < WARM_UP {
        gpus.test(gpu).time_a_typical_product()?;
    }
    let launch = gpu.run(&*executor.cpu.copying_pool()?, &executor.closing, |job| {
        Ok(job.time_launch()?.min(job.time_launch()?))
    })?;
    let mut costs = executor.costs();
    costs.edit().curve_mut(Device::Gpu, Subject::LAUNCH).learn(1.0, launch.as_secs_f64(), false);
    Ok(())
}

impl Ladder<'_> {
    fn climb(mut self, (op, name, dtype): WorkKind, family: &Family) -> Result<Option<Crossover>> {
        let executor = self.executor;
        let mut crossover = None;
        let mut values = FEWEST_VALUES;
        while values <= self.most_values && (self.measures_cpu || self.gpu.is_some()) {
            let started = Instant::now();
            let data = SampleData::new(&executor.cpu, dtype)?;
            match (family.sample)(values)
                .with(&data, |it| self.measure(executor.call(&Single(it))?))
            {
                Ok(Some((shape, wins))) => {
                    let none_yet =
                        Crossover { op, family: name, dtype, resident: None, uploaded: None };
                    let Crossover { resident, uploaded, .. } = crossover.get_or_insert(none_yet);
                    for (first_win, wins) in [resident, uploaded].into_iter().zip(wins) {
                        *first_win =
                            first_win.take().or_else(|| Some(shape.clone())).filter(|_| wins);
                    }
                }
                Err(Error::TooLarge(_)) => break,
                other => drop(other?),
            }
            // The next sample takes about four times as long, but the first also compiled a shader.
            if values > FEWEST_VALUES
                && Instant::now() + 3 * started.elapsed().min(SETTLED * 8) > self.deadline
            {
                break;
            }
            values *= 4;
        }
        Ok(crossover)
    }

    /// If the GPU ran: the shape, and whether it won without and with the upload.
    fn measure(&mut self, call: Call<'_>) -> Result<Option<(String, [bool; 2])>> {
        let mut out = call.allocate()?;
        if self.measures_cpu {
            let best = best_of(|| call.on_cpu(&mut out))?;
            self.executor.costs().learn_curves(&call.summary, None, &[best], false);
            self.measures_cpu = best.kernel < SETTLED;
        }
        let route = self.gpu.take().and_then(|gpu| Some((gpu, call.route(Some(gpu)).ok()?)));
        let Some((gpu, plans)) = route.filter(|(_, plans)| plans[0].is_one_block) else {
            return Ok(None);
        };
        let first = call.on_gpu(gpu, &mut out)?[0];
        self.deadline += first.compile;
        let best = Phases { compile: first.compile, ..best_of(|| call.on_gpu(gpu, &mut out))? };
        self.gpu = Some(gpu).filter(|_| best.kernel < SETTLED);

        let mut costs = self.executor.costs();
        let bytes = plans[0].uploaded_once + plans[0].uploaded_each_run;
        costs.learn_curves(
            &call.summary,
            Some(&[StagePlan { uploaded_once: 0, ..plans[0].clone() }]),
            &[best],
            false,
        );
        let cpu =
            costs.stage_seconds(&call.summary, None).map_or(f64::INFINITY, |stages| stages[0]);
        let resident = (best.kernel + best.download).as_secs_f64();
        let uploaded = resident + costs.copy_seconds(Subject::UPLOAD, bytes).unwrap_or(0.0);
        Ok(Some((call.summary.outlines[0].shape.clone(), [resident < cpu, uploaded < cpu])))
    }
}

/// The least time for each part, over a few runs of one stage.
fn best_of(mut run: impl FnMut() -> Result<Vec<Phases>>) -> Result<Phases> {
    (1..RUNS).try_fold(run()?[0], |best, _| {
        let Phases { upload, kernel, download, .. } = run()?[0];
        let upload = best.upload.min(upload);
        let kernel = best.kernel.min(kernel);
        let download = best.download.min(download);
        Ok(Phases { upload, kernel, download, ..best })
    })
}
