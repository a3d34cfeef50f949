//! One call, put to several kernels: each is compared with the CPU, and only then timed.

use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::{Contest, Mismatch, Refusal, Roofline, Verdict};
use crate::calibration::{Sample, User, signed_value};
use crate::chain::{Outline, Stage, Stages};
use crate::execution::Call;
use crate::gpu::{Gpu, OutsideShader};
use crate::machine::Machine;
use crate::{Element, Error, Result};

/// Kernels take turns, so that a change of clock favours none.
const FEWEST_TURNS: usize = 4;
const LEAST_EFFORT: Duration = Duration::from_millis(100);
/// A kernel this many times slower than the best is timed no more, and given no larger call.
const HOPELESS: u32 = 3;
/// Below this share of the usual kernel's time, a lead is not noise.
const CLEAR_LEAD: f64 = 0.97;

#[derive(Clone, Copy)]
pub(super) enum Contender<'a> {
    BuiltIn(&'static str),
    Outside(&'a OutsideShader),
}

impl Contender<'_> {
    pub const OUTSIDE: &'static str = "candidate";

    fn name(self) -> &'static str {
        if let Self::BuiltIn(name) = self { name } else { Self::OUTSIDE }
    }
}

pub(super) struct Judge<'a> {
    pub machine: &'a Machine,
    pub gpu: &'a Gpu,
    /// Those that have been right so far, and are not hopeless.
    pub contenders: Vec<Contender<'a>>,
    pub refusals: Vec<Refusal>,
}

impl Judge<'_> {
    /// Refuses the contenders that get `sample` wrong. With a roofline it times the others, beside
    /// the usual kernel, unless the call is too large for one block.
    pub fn try_on<T: Element>(
        &mut self,
        sample: Sample,
        roofline: Option<&Roofline>,
    ) -> Result<Option<(Contest, Outline)>> {
        let on_cpu =
            |value| sample.with_values::<T, _>(self.machine, value, Reference(self.machine));
        let expected = on_cpu(signed_value)?;
        let mut tolerances = on_cpu(|at| signed_value(at).abs())?;
        let share = sample.terms().map(|terms| (terms + 1) as f64 * T::epsilon().widened());
        tolerances
            .iter_mut()
            .for_each(|magnitude| *magnitude = share.map_or(0.0, |share| share * *magnitude));
        sample.with::<T, _>(
            self.machine,
            Trial { judge: self, sample, expected, tolerances, roofline },
        )
    }

    /// The kernel's time, or `None` if it cannot take this call. A checked run starts from poisoned
    /// buffers, and an unchecked one leaves its result on the device.
    fn run<T: Element>(
        &self,
        contender: Contender<'_>,
        stage: &dyn Stage<T>,
        out: &mut [T],
        is_checked: bool,
    ) -> Result<Option<Duration>> {
        self.gpu.run(&*self.machine.copying_pool()?, &self.machine.closing, |job| {
            let (limits, mut has_run) = (job.limits(), false);
            job.poisons_scratch = is_checked;
            let phases = job.stage(stage.is_one_block(&limits), !is_checked, out, |job, out| {
                has_run = match (contender, stage.bindings()) {
                    (Contender::BuiltIn(name), _) if stage.check(name, &limits).is_ok() => {
                        stage.run_on_gpu(name, job, out).map(|()| true)?
                    }
                    (Contender::Outside(shader), Some(operands)) => {
                        shader.run(job, &operands, out)?
                    }
                    _ => false,
                };
                Ok(())
            })?;
            Ok(has_run.then_some(phases.kernel))
        })
    }
}

struct Reference<'a>(&'a Machine);

impl User for Reference<'_> {
    type Output = Vec<f64>;

    fn take<T: Element>(self, stages: &dyn Stages<T>) -> Result<Vec<f64>> {
        let call = Call::new(self.0, stages, &self.0.closing)?;
        let mut out = self.0.host_pool.take(call.output_len())?;
        call.on_cpu(&mut out)?;
        Ok(self.0.pool()?.install(|| out.par_iter().map(|value| value.widened()).collect()))
    }
}

struct Trial<'a, 'judge> {
    judge: &'a mut Judge<'judge>,
    sample: Sample,
    expected: Vec<f64>,
    tolerances: Vec<f64>,
    roofline: Option<&'a Roofline>,
}

impl User for Trial<'_, '_> {
    type Output = Option<(Contest, Outline)>;

    fn take<T: Element>(mut self, stages: &dyn Stages<T>) -> Result<Self::Output> {
        let stage = stages.stage(0, &[])?;
        let limits = self.judge.gpu.limits();
        if self.roofline.is_some() && !stage.is_one_block(&limits) {
            return Ok(None);
        }
        let (outline, usual) = (stage.outline(), stage.usual_kernel(&limits));
        let mut out = self.judge.machine.host_pool.take(outline.output_len)?;
        let mut field = self.judge.contenders.clone();
        let is_known = |name| field.iter().any(|known| known.name() == name);
        let is_refused = |name| self.judge.refusals.iter().any(|refusal| refusal.kernel == name);
        if self.roofline.is_some() && !is_known(usual) && !is_refused(usual) {
            field.push(Contender::BuiltIn(usual));
        }
        let mut correct = Vec::new();
        for contender in field {
            if self.passes(contender, &*stage, &mut out)? {
                correct.push((contender, Duration::MAX));
            }
        }
        let Some(roofline) = self.roofline.filter(|_| !correct.is_empty()) else { return Ok(None) };

        let started = Instant::now();
        let mut turns = 0;
        let mut best = Duration::MAX;
        let is_hopeless = |time: Duration, best| time / HOPELESS > best;
        while turns < FEWEST_TURNS || started.elapsed() < LEAST_EFFORT {
            for (contender, time) in correct
                .iter_mut()
                .filter(|(_, time)| turns < 2 || !is_hopeless(*time, best))
                .collect::<Vec<_>>()
            {
                *time = self
                    .judge
                    .run(*contender, &*stage, &mut out, false)?
                    .map_or(*time, |new| new.min(*time));
                best = best.min(*time);
            }
            turns += 1;
        }
        for (loser, _) in correct.iter().filter(|(_, time)| is_hopeless(*time, best)) {
            // An outside shader's author wants its times, however slow.
            self.judge.contenders.retain(
                |known| !matches!(known, Contender::BuiltIn(name) if *name == loser.name()),
            );
        }
        correct.sort_by_key(|&(contender, time)| {
            if contender.name() == usual { time.mul_f64(CLEAR_LEAD) } else { time }
        });
        let place = |&(contender, time): &(Contender<'_>, _)| {
            roofline.place(contender.name(), T::DTYPE, outline.work, time)
        };
        let shape = outline.shape.clone();
        let timings = correct.iter().map(place).collect();
        Ok(Some((
            Contest {
                op: outline.op,
                family: outline.work.family,
                dtype: T::DTYPE,
                shape,
                usual,
                timings,
            },
            outline,
        )))
    }
}

impl Trial<'_, '_> {
    /// Whether it ran, and was right.
    fn passes<T: Element>(
        &mut self,
        contender: Contender<'_>,
        stage: &dyn Stage<T>,
        out: &mut [T],
    ) -> Result<bool> {
        out.fill(T::nan());
        let verdict = match self.judge.run(contender, stage, out, true) {
            Ok(None) => return Ok(false),
            Ok(Some(_)) => match self
                .judge
                .machine
                .pool()?
                .install(|| first_wrong(out, &self.expected, &self.tolerances))
            {
                None => return Ok(true),
                Some(at) => Verdict::from(Mismatch {
                    shape: stage.outline().shape,
                    row: at / self.sample.columns(),
                    column: at % self.sample.columns(),
                    expected: self.expected[at],
                    found: out[at].widened(),
                    tolerance: self.tolerances[at],
                }),
            },
            Err(Error::Gpu(message)) => match contender {
                Contender::Outside(_) => Verdict::Wrong { message, first_wrong: None },
                Contender::BuiltIn(_) => {
                    self.judge.gpu.check().map(|()| Verdict::DoesNotCompile { message })?
                }
            },
            Err(other) => return Err(other),
        };
        self.judge.contenders.retain(|known| known.name() != contender.name());
        self.judge.refusals.push(Refusal { kernel: contender.name(), dtype: T::DTYPE, verdict });
        Ok(false)
    }
}

/// A search's result is not numbers, and must have the very same bits.
fn first_wrong<T: Element>(found: &[T], expected: &[f64], tolerances: &[f64]) -> Option<usize> {
    let is_right = |found: f64, expected: f64, tolerance: f64| {
        (found - expected).abs() <= tolerance || found.to_bits() == expected.to_bits()
    };
    (found, expected, tolerances).into_par_iter().position_first(
        |(found, &expected, &tolerance)| !is_right(found.widened(), expected, tolerance),
    )
}
