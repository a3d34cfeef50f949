//! Fills the capability matrix: all of it on request, or one family when a call first needs it.

mod checks;
mod graph_samples;
mod samples;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub(crate) use self::samples::{FAMILIES, Family, Sample, User, signed_value};
use crate::capabilities::Subject;
use crate::chain::Stages;
use crate::execution::{Call, Leg};
use crate::gpu::Gpu;
use crate::machine::Machine;
use crate::{Adapter, Device, Dtype, Element, Error, Phases, Result};

/// Once the helper thread has spent this long, opening included, it starts nothing more.
pub(crate) const LAZY_SECONDS: f64 = 1.5;
const LAZY_FAMILY: Duration = Duration::from_millis(250);
/// An idle card needs this much work to reach its full clock.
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

/// One family in one precision, measured on ever larger samples.
struct Ladder<'a> {
    machine: &'a Machine,
    family: &'a Family,
    gpu: Option<&'a Gpu>,
    measures_cpu: bool,
    most_values: usize,
    deadline: Instant,
}

impl Machine {
    /// Measures everything afresh, within about `allowance`. `progress` is told of each step done.
    pub fn calibrate(
        &self,
        allowance: Duration,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Calibration> {
        let deadline = Instant::now() + allowance;
        self.experience().edit().ranking.clear();
        self.candidates();
        let gpu = self.gpu_for_auto().and_then(|_| self.gpu().map_err(|cause| cause.to_string()));
        self.experience().edit().forget_measurements();
        if let Ok(gpu) = &gpu {
            self.experience().compiled.clear();
            self.warm_up(gpu)?;
        }

        let tasks = [Dtype::F32, Dtype::F64].into_iter().flat_map(|dtype| {
            FAMILIES
                .iter()
                .filter(move |family| family.has(dtype))
                .map(move |family| (family, dtype))
        });
        let steps = tasks.clone().count();
        let mut crossovers = Vec::new();
        for (step, (family, dtype)) in tasks.enumerate() {
            progress(step, steps);
            let now = Instant::now();
            let gpu = gpu.as_deref().ok();
            let deadline = now + deadline.saturating_duration_since(now) / (steps - step) as u32;
            let ladder = Ladder {
                machine: self,
                family,
                gpu,
                measures_cpu: true,
                most_values: MOST_VALUES,
                deadline,
            };
            crossovers.extend(ladder.climb(dtype)?);
        }
        progress(steps, steps);
        let mut experience = self.experience();
        experience.edit();
        experience.repeats = Default::default();
        let path = experience.save().map_err(Error::Invalid)?;
        Ok(Calibration { adapter: gpu.map(|gpu| gpu.adapter.clone()), crossovers, path })
    }

    /// Opens the GPU, and measures it on those of `families` that the cache lacks. A failure here
    /// fails no query: it shows when a call next tries the GPU.
    pub fn prepare_lazily(&self, families: &[(&'static str, &'static str)], dtype: Dtype) {
        let started = Instant::now();
        self.candidates();
        let Some(gpu) = self.gpu_for_auto().ok().and_then(|_| self.gpu().ok()) else { return };
        let mut is_warm = false;
        let spent = self.experience().lazy_seconds;
        for family in FAMILIES.iter().filter(|_| self.may_probe()) {
            let mut experience = self.experience();
            let key = (family.op, family.name);
            let lacks_copies =
                family.op == "activation" && experience.overhead(Subject::UPLOAD).is_none();
            let is_needed = families.contains(&key)
                && experience.probed.insert((key, dtype))
                && !experience.capabilities.has_gpu_family(family.op, family.name, dtype);
            drop(experience);
            if (is_needed || lacks_copies) && spent + started.elapsed().as_secs_f64() < LAZY_SECONDS
            {
                is_warm = is_warm || self.warm_up(&gpu).is_ok();
                let gpu = Some(&*gpu);
                let deadline = Instant::now() + LAZY_FAMILY;
                let _ = Ladder {
                    machine: self,
                    family,
                    gpu,
                    measures_cpu: false,
                    most_values: MOST_LAZY_VALUES,
                    deadline,
                }
                .climb(dtype);
            }
        }
        let mut experience = self.experience();
        experience.lazy_seconds += started.elapsed().as_secs_f64();
        experience.edit();
        let _ = experience.save();
    }

    /// Under a memory limit, samples that nobody asked for could make a query fail.
    pub fn may_probe(&self) -> bool {
        !self.options.host_memory.as_ref().is_some_and(|account| account.is_limited())
    }

    fn warm_up(&self, gpu: &Gpu) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < WARM_UP {
            self.time_a_typical_product(gpu)?;
        }
        let launch = gpu.run(&*self.copying_pool()?, &self.closing, |job| {
            Ok(job.time_launch()?.min(job.time_launch()?))
        })?;
        self.experience().edit().curve_mut(Device::Gpu, Subject::LAUNCH).learn(
            1.0,
            launch.as_secs_f64(),
            false,
        );
        Ok(())
    }
}

impl Ladder<'_> {
    fn climb(self, dtype: Dtype) -> Result<Option<Crossover>> {
        if dtype == Dtype::F32 { self.climb_as::<f32>() } else { self.climb_as::<f64>() }
    }

    fn climb_as<T: Element>(mut self) -> Result<Option<Crossover>> {
        let &Family { op, name, sample } = self.family;
        let machine = self.machine;
        let mut crossover = None;
        let mut values = FEWEST_VALUES;
        while values <= self.most_values && (self.measures_cpu || self.gpu.is_some()) {
            let started = Instant::now();
            let rung = sample(values).with::<T, _>(machine, &mut self);
            match rung {
                Ok(Some((shape, wins))) => {
                    let Crossover { resident, uploaded, .. } = crossover.get_or_insert(Crossover {
                        op,
                        family: name,
                        dtype: T::DTYPE,
                        resident: None,
                        uploaded: None,
                    });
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
    fn measure<T: Element>(&mut self, call: Call<'_, T>) -> Result<Option<(String, [bool; 2])>> {
        let mut out = self.machine.host_pool.take(call.output_len())?;
        if self.measures_cpu {
            let best = best_of(|| call.on_cpu(&mut out))?;
            self.machine.experience().learn_curves(&call.summary, None, &[best], false);
            self.measures_cpu = best.kernel < SETTLED;
        }
        let route = self.gpu.take().and_then(|gpu| Some((gpu, call.route(Some(gpu)).ok()?)));
        let Some((gpu, legs)) = route.filter(|(_, legs)| legs[0].is_one_block) else {
            return Ok(None);
        };
        let first = call.on_gpu(gpu, &mut out)?[0];
        let best = Phases { compile: first.compile, ..best_of(|| call.on_gpu(gpu, &mut out))? };
        self.gpu = Some(gpu).filter(|_| best.kernel < SETTLED);

        let mut experience = self.machine.experience();
        let bytes = legs[0].uploaded_once + legs[0].uploaded_each_run;
        experience.learn_curves(
            &call.summary,
            Some(&[Leg { uploaded_once: 0, ..legs[0].clone() }]),
            &[best],
            false,
        );
        let cpu =
            experience.stage_seconds(&call.summary, None).map_or(f64::INFINITY, |stages| stages[0]);
        let resident = (best.kernel + best.download).as_secs_f64();
        let uploaded = resident + experience.copy_seconds(Subject::UPLOAD, bytes).unwrap_or(0.0);
        Ok(Some((call.summary.outlines[0].shape.clone(), [resident < cpu, uploaded < cpu])))
    }
}

impl User for &mut Ladder<'_> {
    type Output = Option<(String, [bool; 2])>;

    fn take<T: Element>(self, stages: &dyn Stages<T>) -> Result<Self::Output> {
        self.measure(Call::new(self.machine, stages, &self.machine.closing)?)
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
