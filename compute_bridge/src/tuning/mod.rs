//! Finds the fastest correct kernel for this GPU, and judges shaders from outside.

mod report;
mod roofline;
mod trial;

use std::sync::Arc;

pub use self::report::{Contest, Mismatch, Refusal, Tuning, Verdict};
pub use self::roofline::{Bound, Roofline, Timing};
use self::trial::{Contender, Judge};
use crate::calibration::{FAMILIES, Family, Sample};
use crate::capabilities::Subject;
use crate::chain::Outline;
use crate::gpu::Gpu;
use crate::machine::Machine;
use crate::{Device, Element, Error, Gemm, Metric, Op, Placement, Result, Search, Spmm};

pub(crate) const SHADERS: &[&str] =
    &[roofline::CEILINGS_WGSL, crate::gpu::POISON_WGSL, GEMM_TEMPLATE, SPMM_TEMPLATE];
const GEMM_TEMPLATE: &str = include_str!("../gemm/template.wgsl");
const SPMM_TEMPLATE: &str = include_str!("../spmm/template.wgsl");

/// The size classes, in values of the largest operand.
const SIZES: &[usize] = &[1 << 19, 1 << 21, 1 << 23, 1 << 25];
const SOFTWARE_SIZES: &[usize] = &[1 << 13];
/// After a call this long, the next might trip a display's watchdog.
const LONGEST_MS: f64 = 15.0;

/// An operation with more than one GPU kernel.
struct Tunable {
    name: &'static str,
    kernels: fn() -> Vec<&'static str>,
    /// Sizes that fill no tile, rows that are empty or huge, and short sums that show any rounding.
    awkward: &'static [Sample],
    template: Option<Template>,
}

#[derive(Clone, Copy)]
struct Template {
    source: &'static str,
    /// The number of its read-only bindings.
    inputs: usize,
    /// Those that a candidate is timed on.
    families: &'static [&'static str],
}

const TUNABLE: [Tunable; 3] = [
    Tunable {
        name: "gemm",
        kernels: gpu_kernels::<Gemm<'_, f32>>,
        awkward: &[
            Sample::Gemm([1, 256, 32, 256]),
            Sample::Gemm([1, 1, 1, 1]),
            Sample::Gemm([1, 129, 3, 65]),
            Sample::Gemm([1, 67, 37, 259]),
            Sample::Gemm([1, 263, 7, 1]),
            Sample::Gemm([1, 2, 701, 19]),
            Sample::Gemm([5, 9, 3, 7]),
        ],
        template: Some(Template { source: GEMM_TEMPLATE, inputs: 3, families: &["square"] }),
    },
    Tunable {
        name: "spmm",
        kernels: gpu_kernels::<Spmm<'_, f32>>,
        awkward: &[
            Sample::Spmm { rows: 256, degree: 8, hub: 0, width: 64 },
            Sample::Spmm { rows: 1, degree: 1, hub: 0, width: 1 },
            Sample::Spmm { rows: 67, degree: 3, hub: 0, width: 37 },
            Sample::Spmm { rows: 19, degree: 0, hub: 257, width: 6 },
            Sample::Spmm { rows: 301, degree: 13, hub: 2600, width: 100 },
            Sample::Spmm { rows: 131, degree: 71, hub: 0, width: 1 },
        ],
        template: Some(Template {
            source: SPMM_TEMPLATE,
            inputs: 5,
            families: &["even", "skewed"],
        }),
    },
    Tunable {
        name: "topk",
        kernels: gpu_kernels::<Search<'_, f32>>,
        awkward: &[
            Sample::Search { rows: 11, width: 1, queries: 1, metric: Metric::L2 },
            Sample::Search { rows: 701, width: 36, queries: 7, metric: Metric::Cosine },
            Sample::Search { rows: 263, width: 4, queries: 131, metric: Metric::L2 },
            Sample::Search { rows: 301, width: 19, queries: 3, metric: Metric::L1 },
        ],
        template: None,
    },
];

fn gpu_kernels<O: Op>() -> Vec<&'static str> {
    O::KERNELS
        .iter()
        .filter(|kernel| kernel.device() == Device::Gpu)
        .map(|kernel| kernel.name)
        .collect()
}

impl Tunable {
    fn called(name: &str) -> Result<&'static Self> {
        TUNABLE.iter().find(|op| op.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names = TUNABLE.map(|op| op.name).join(", ");
            Error::Invalid(format!(
                "{name:?} is not an operation with a choice of kernels; those are {names}"
            ))
        })
    }

    fn template(&self) -> Result<Template> {
        self.template.ok_or_else(|| {
            Error::Invalid(format!("{} takes no outside shaders; gemm and spmm do", self.name))
        })
    }

    fn families(&self) -> impl Iterator<Item = &'static Family> {
        FAMILIES.iter().filter(|family| family.op == self.name)
    }

    fn try_awkward_shapes<T: Element>(&self, judge: &mut Judge<'_>) -> Result<()> {
        self.awkward.iter().try_for_each(|&sample| judge.try_on::<T>(sample, None).map(drop))
    }
}

/// A working f32 shader for `gemm` or `spmm`, whose header states what a candidate must do.
pub fn template(op: &str) -> Result<&'static str> {
    Ok(Tunable::called(op)?.template()?.source)
}

impl Machine {
    pub fn tune(
        &self,
        op: Option<&str>,
        placement: Placement,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Tuning> {
        let ops = op.map_or(Ok(TUNABLE.iter().collect()), |name| {
            Tunable::called(name).map(|op| vec![op])
        })?;
        let gpu = self.gpu_to_tune(placement)?;
        let adapter = gpu.adapter.clone();
        let roofline = self.roofline(&gpu)?;
        let mut tuning =
            Tuning { adapter, roofline, contests: Vec::new(), refusals: Vec::new(), path: None };
        let families: usize = ops.iter().map(|op| op.families().count()).sum();
        let mut done = 0..;
        let steps = families * (1 + usize::from(gpu.adapter.has_f64));
        let mut step = || progress(done.next().unwrap_or(steps), steps);
        for op in ops {
            self.experience().edit().winners.forget(op.name);
            self.tune_in::<f32>(op, &gpu, &mut tuning, &mut step)?;
            if gpu.adapter.has_f64 {
                self.tune_in::<f64>(op, &gpu, &mut tuning, &mut step)?;
            }
        }
        step();
        let mut experience = self.experience();
        experience.repeats = Default::default();
        Ok(Tuning { path: experience.save().map_err(Error::Invalid)?, ..tuning })
    }

    fn tune_in<T: Element>(
        &self,
        op: &Tunable,
        gpu: &Gpu,
        tuning: &mut Tuning,
        step: &mut impl FnMut(),
    ) -> Result<()> {
        let contenders = (op.kernels)().into_iter().map(Contender::BuiltIn).collect();
        let mut judge = Judge { machine: self, gpu, contenders, refusals: Vec::new() };
        op.try_awkward_shapes::<T>(&mut judge)?;
        let mut contests = Vec::new();
        let is_right = |judge: &Judge<'_>, name: &str| {
            judge.refusals.iter().all(|refusal| refusal.kernel != name)
        };
        for family in op.families() {
            step();
            judge.contenders = (op.kernels)()
                .into_iter()
                .filter(|name| is_right(&judge, name))
                .map(Contender::BuiltIn)
                .collect();
            contests.extend(climb::<T>(&mut judge, family, &tuning.roofline, <[_]>::first)?);
        }
        for (mut contest, outline) in contests {
            // A kernel may have failed on a later call than this.
            contest.timings.retain(|timing| is_right(&judge, timing.kernel));
            let Some(winner) = contest.timings.first() else { continue };
            let mut experience = self.experience();
            let size = outline.work.size();
            let capabilities = experience.edit();
            let subject = |kernel| Subject::of(&outline, T::DTYPE, kernel);
            capabilities.winners.add(subject(contest.usual), size, winner.kernel);
            for Timing { kernel, ms, .. } in &contest.timings {
                capabilities.curve_mut(Device::Gpu, subject(kernel)).learn(size, ms / 1e3, false);
            }
            tuning.contests.push(contest);
        }
        tuning.refusals.append(&mut judge.refusals);
        Ok(())
    }

    pub fn judge(&self, op: &str, source: &str, placement: Placement) -> Result<Verdict> {
        let op = Tunable::called(op)?;
        let Template { inputs, families, .. } = op.template()?;
        let gpu = self.gpu_to_tune(placement)?;
        let shader = match gpu.compile(source, inputs) {
            Ok(shader) => shader,
            Err(message) => return Ok(Verdict::DoesNotCompile { message }),
        };
        let contenders = vec![Contender::Outside(&shader)];
        let mut judge = Judge { machine: self, gpu: &gpu, contenders, refusals: Vec::new() };
        let refusal = |judge: &Judge<'_>| {
            let own = judge.refusals.iter().find(|refusal| refusal.kernel == Contender::OUTSIDE);
            own.map(|refusal| refusal.verdict.clone())
        };
        op.try_awkward_shapes::<f32>(&mut judge)?;
        if let Some(verdict) = refusal(&judge) {
            return Ok(verdict);
        }
        let roofline = self.roofline(&gpu)?;
        let mut timings = Vec::new();
        for family in op.families().filter(|family| families.contains(&family.name)) {
            let contests = climb::<f32>(&mut judge, family, &roofline, <[_]>::last)?;
            timings.extend(contests.into_iter().map(|(contest, _)| contest));
        }
        Ok(refusal(&judge).unwrap_or(Verdict::Correct { roofline, timings }))
    }

    fn gpu_to_tune(&self, placement: Placement) -> Result<Arc<Gpu>> {
        if placement == Placement::Cpu {
            return Err(Error::Invalid("only a GPU's kernels can be tuned".into()));
        }
        let gpu = self.gpu()?;
        if placement == Placement::Auto && !self.is_trusted(&gpu.adapter) {
            let name = &gpu.adapter.name;
            return Err(Error::NoGpu(format!(
                "{name} is a software adapter; set the device to gpu to accept it"
            )));
        }
        Ok(gpu)
    }

    fn roofline(&self, gpu: &Gpu) -> Result<Roofline> {
        gpu.run(&*self.copying_pool()?, &self.closing, |job| {
            Roofline::measure(job, gpu.adapter.is_software)
        })
    }
}

/// Holds a contest at each size, until the timing that `sets_the_pace` is too long.
fn climb<T: Element>(
    judge: &mut Judge<'_>,
    family: &Family,
    roofline: &Roofline,
    sets_the_pace: fn(&[Timing]) -> Option<&Timing>,
) -> Result<Vec<(Contest, Outline)>> {
    let mut contests = Vec::new();
    for &values in if judge.gpu.adapter.is_software { SOFTWARE_SIZES } else { SIZES } {
        if judge.contenders.is_empty() {
            break;
        }
        let Some((contest, outline)) =
            judge.try_on::<T>((family.sample)(values), Some(roofline))?
        else {
            break;
        };
        let is_long = sets_the_pace(&contest.timings).is_some_and(|timing| timing.ms > LONGEST_MS);
        contests.push((contest, outline));
        if is_long {
            break;
        }
    }
    Ok(contests)
}
