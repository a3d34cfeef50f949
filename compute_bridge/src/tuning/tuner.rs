//! Finds the fastest correct kernel for this GPU, and judges shaders from outside.

use std::sync::Arc;

use super::report::{Contest, Tuning, Verdict};
use super::roofline::{Roofline, Timing};
use super::trial::{Contender, Judge};
use crate::backend::{Device, Gpu};
use crate::ops::{Family, Outline, REGISTRY, Registration, Template};
use crate::scheduler::{Placement, Scheduler, Subject};
use crate::tensor::{Dtype, Error, Result};

/// The size classes, in values of the largest operand.
const SIZES: &[usize] = &[1 << 19, 1 << 21, 1 << 23, 1 << 25];
const SOFTWARE_SIZES: &[usize] = &[1 << 13];
/// After a call this long, the next might trip a display's watchdog.
const LONGEST_MS: f64 = 15.0;

/// The operations with more than one GPU kernel.
fn tunable() -> impl Iterator<Item = &'static Registration> {
    REGISTRY.iter().filter(|op| op.kernels(Device::Gpu).len() > 1)
}

pub(super) fn tunable_called(name: &str) -> Result<&'static Registration> {
    tunable().find(|op| op.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let names = Vec::from_iter(tunable().map(|op| op.name)).join(", ");
        Error::Invalid(format!(
            "{name:?} is not an operation with a choice of kernels; those are {names}"
        ))
    })
}

fn template_of(op: &Registration) -> Result<Template> {
    op.template.ok_or_else(|| {
        let others = tunable().filter(|it| it.template.is_some()).map(|it| it.name);
        let others = Vec::from_iter(others).join(", ");
        Error::Invalid(format!("{} takes no outside shaders; {others} do", op.name))
    })
}

/// A working f32 shader for `gemm`, `spmm` or `stencil`, whose header states what a candidate must do.
pub fn template(op: &str) -> Result<&'static str> {
    Ok(template_of(tunable_called(op)?)?.source)
}

pub(crate) struct Tuner<'a>(pub &'a Scheduler);

impl Tuner<'_> {
    pub fn tune(
        &self,
        op: Option<&str>,
        placement: Placement,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Tuning> {
        let ops =
            op.map_or(Ok(tunable().collect()), |name| tunable_called(name).map(|op| vec![op]))?;
        let gpu = self.gpu_to_tune(placement)?;
        let adapter = gpu.adapter.clone();
        let roofline = self.roofline(&gpu)?;
        let mut tuning =
            Tuning { adapter, roofline, contests: Vec::new(), refusals: Vec::new(), path: None };
        let limits = gpu.limits();
        let dtypes = |op: &Registration| op.dtypes.iter().filter(|&&it| limits.computes_in(it));
        let steps = ops.iter().map(|op| op.families.len() * dtypes(op).count()).sum();
        let mut done = 0..;
        let mut step = || progress(done.next().unwrap_or(steps), steps);
        for op in ops {
            self.0.executor.costs().edit().winners.forget(op.name);
            for &dtype in dtypes(op) {
                self.tune_in(op, dtype, &gpu, &mut tuning, &mut step)?;
            }
        }
        self.judge_kept(placement)?;
        step();
        let mut costs = self.0.executor.costs();
        costs.repeats = Default::default();
        Ok(Tuning { path: costs.save().map_err(Error::Invalid)?, ..tuning })
    }

    fn tune_in(
        &self,
        op: &Registration,
        dtype: Dtype,
        gpu: &Gpu,
        tuning: &mut Tuning,
        step: &mut impl FnMut(),
    ) -> Result<()> {
        let contenders = op.kernels(Device::Gpu).into_iter().map(Contender::BuiltIn).collect();
        let mut judge =
            Judge { executor: &self.0.executor, dtype, gpu, contenders, refusals: Vec::new() };
        judge.try_all(op.awkward)?;
        let mut contests = Vec::new();
        let is_right = |judge: &Judge<'_>, name: &str| {
            judge.refusals.iter().all(|refusal| refusal.kernel != name)
        };
        for family in op.families {
            step();
            judge.contenders = op
                .kernels(Device::Gpu)
                .into_iter()
                .filter(|name| is_right(&judge, name))
                .map(Contender::BuiltIn)
                .collect();
            contests.extend(climb(&mut judge, family, &tuning.roofline, <[_]>::first)?);
        }
        for (mut contest, outline) in contests {
            // A kernel may have failed on a later call than this.
            contest.timings.retain(|timing| is_right(&judge, timing.kernel));
            let Some(winner) = contest.timings.first() else { continue };
            let mut costs = self.0.executor.costs();
            let size = outline.work.size();
            let capabilities = costs.edit();
            let subject = |kernel| Subject::of(&outline, kernel);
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
        let op = tunable_called(op)?;
        let Template { inputs, families, .. } = template_of(op)?;
        let gpu = self.gpu_to_tune(placement)?;
        let shader = match gpu.compile(source, inputs) {
            Ok(shader) => shader,
            Err(message) => return Ok(Verdict::DoesNotCompile { message }),
        };
        let contenders = vec![Contender::Outside(&shader)];
        let mut judge = Judge {
            executor: &self.0.executor,
            dtype: Dtype::F32,
            gpu: &gpu,
            contenders,
            refusals: Vec::new(),
        };
        let refusal = |judge: &Judge<'_>| {
            let own = judge.refusals.iter().find(|refusal| refusal.kernel == Contender::OUTSIDE);
            own.map(|refusal| refusal.verdict.clone())
        };
        judge.try_all(op.awkward)?;
        if let Some(verdict) = refusal(&judge) {
            return Ok(verdict);
        }
        let roofline = self.roofline(&gpu)?;
        let mut timings = Vec::new();
        for family in op.families.iter().filter(|family| families.contains(&family.name)) {
            let contests = climb(&mut judge, family, &roofline, <[_]>::last)?;
            timings.extend(contests.into_iter().map(|(contest, _)| contest));
        }
        Ok(refusal(&judge).unwrap_or(Verdict::Correct { roofline, timings }))
    }

    fn gpu_to_tune(&self, placement: Placement) -> Result<Arc<Gpu>> {
        if placement == Placement::Cpu {
            return Err(Error::Invalid("only a GPU's kernels can be tuned".into()));
        }
        let gpu = self.0.gpus.get()?;
        if placement == Placement::Auto && !self.0.executor.trusts(&gpu.adapter) {
            let name = &gpu.adapter.name;
            return Err(Error::NoGpu(format!(
                "{name} is a software adapter; set the device to gpu to accept it"
            )));
        }
        Ok(gpu)
    }

    fn roofline(&self, gpu: &Gpu) -> Result<Roofline> {
        gpu.run(&*self.0.executor.cpu.copying_pool()?, &self.0.executor.closing, |job| {
            Roofline::measure(job, gpu.adapter.is_software)
        })
    }
}

/// Holds a contest at each size, until the timing that `decisive` picks is too long.
fn climb(
    judge: &mut Judge<'_>,
    family: &Family,
    roofline: &Roofline,
    decisive: fn(&[Timing]) -> Option<&Timing>,
) -> Result<Vec<(Contest, Outline)>> {
    let mut contests = Vec::new();
    for &values in if judge.gpu.adapter.is_software { SOFTWARE_SIZES } else { SIZES } {
        if judge.contenders.is_empty() {
            break;
        }
        let Some((contest, outline)) = judge.try_on(&*(family.sample)(values), Some(roofline))?
        else {
            break;
        };
        let is_long = decisive(&contest.timings).is_some_and(|timing| timing.ms > LONGEST_MS);
        contests.push((contest, outline));
        if is_long {
            break;
        }
    }
    Ok(contests)
}
