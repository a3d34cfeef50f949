//! One call, put to several kernels: each is compared with the CPU, and only then timed.

use crate::tensor::with_float;
use std::time::{Duration, Instant};

use rayon::ThreadPool;
use rayon::prelude::*;

use super::{Contest, Mismatch, Refusal, Roofline, Verdict};
use crate::backend::{Gpu, OutsideShader, RawBuffer};
use crate::ops::{Outline, Sample, SampleData, Stage, signed_value};
use crate::program::Single;
use crate::scheduler::Executor;
use crate::tensor::{Dtype, Element, Error, Result};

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
    pub executor: &'a Executor,
    pub dtype: Dtype,
    pub gpu: &'a Gpu,
    /// The kernels that have been right so far, and are not hopelessly slow.
    pub contenders: Vec<Contender<'a>>,
    pub refusals: Vec<Refusal>,
}

impl Judge<'_> {
    /// Refuses the contenders that get any of `samples` wrong.
    pub fn try_all(&mut self, samples: &[&dyn Sample]) -> Result<()> {
        samples.iter().try_for_each(|&sample| self.try_on(sample, None).map(drop))
    }

    /// Refuses the contenders that get `sample` wrong. With a roofline it times the others, beside
    /// the usual kernel, unless the call is too large for one block.
    pub fn try_on(
        &mut self,
        sample: &dyn Sample,
        roofline: Option<&Roofline>,
    ) -> Result<Option<(Contest, Outline)>> {
        let (executor, dtype) = (self.executor, self.dtype);
        let on_cpu = |value| {
            let mut data = SampleData::new(&executor.cpu, dtype)?;
            data.value = value;
            sample.with(&data, |stage| {
                let program = Single(stage);
                let call = executor.call(&program)?;
                let mut out = call.allocate()?;
                call.on_cpu(&mut out).map(|_| out)
            })
        };
        let (expected, magnitudes) = (on_cpu(signed_value)?, on_cpu(|at| signed_value(at).abs())?);
        let trial = Trial { judge: self, sample, expected, magnitudes, roofline };
        sample.with(&SampleData::new(&executor.cpu, dtype)?, |stage| trial.hold(stage))
    }

    /// The kernel's time, or `None` if it cannot take this call. A checked run starts from poisoned
    /// buffers, and an unchecked one leaves its result on the device.
    fn run(
        &self,
        contender: Contender<'_>,
        stage: &dyn Stage,
        out: &mut [u8],
        is_checked: bool,
    ) -> Result<Option<Duration>> {
        self.gpu.run(&*self.executor.cpu.copying_pool()?, &self.executor.closing, |job| {
            let limits = job.limits();
            job.poisons_scratch = is_checked;
            let phases = match (contender, stage.template_bindings()) {
                (Contender::BuiltIn(name), _) if stage.check(name, &limits).is_ok() => {
                    Some(stage.on_gpu(name, job, !is_checked, out)?)
                }
                (Contender::Outside(shader), Some(operands)) if shader.fits(&operands, &limits) => {
                    Some(stage.through(shader, job, !is_checked, out)?)
                }
                _ => None,
            };
            Ok(phases.map(|phases| phases.kernel))
        })
    }
}

struct Trial<'a, 'judge> {
    judge: &'a mut Judge<'judge>,
    sample: &'a dyn Sample,
    expected: RawBuffer,
    /// The result for the operands' absolute values, which bounds the rounding of each sum.
    magnitudes: RawBuffer,
    roofline: Option<&'a Roofline>,
}

impl Trial<'_, '_> {
    fn hold(mut self, stage: &dyn Stage) -> Result<Option<(Contest, Outline)>> {
        let limits = self.judge.gpu.limits();
        if self.roofline.is_some() && !stage.fits_one_block(&limits) {
            return Ok(None);
        }
        let (outline, usual) = (stage.outline(), stage.usual_kernel(&limits));
        let mut out = self.judge.executor.cpu.memory.take_raw(outline.output_bytes())?;
        let mut field = self.judge.contenders.clone();
        let is_known = |name| field.iter().any(|known| known.name() == name);
        let is_refused = |name| self.judge.refusals.iter().any(|refusal| refusal.kernel == name);
        if self.roofline.is_some() && !is_known(usual) && !is_refused(usual) {
            field.push(Contender::BuiltIn(usual));
        }
        let mut correct = Vec::new();
        for contender in field {
            if self.passes(contender, stage, &mut out)? {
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
                    .run(*contender, stage, &mut out, false)?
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
            roofline.place(contender.name(), outline.dtype, outline.work, time)
        };
        let shape = outline.shape.clone();
        let timings = correct.iter().map(place).collect();
        Ok(Some((
            Contest {
                op: outline.op,
                family: outline.work.family,
                dtype: outline.dtype,
                shape,
                size: outline.work.size(),
                usual,
                timings,
            },
            outline,
        )))
    }

    /// Whether `contender` ran, and was right.
    fn passes(
        &mut self,
        contender: Contender<'_>,
        stage: &dyn Stage,
        out: &mut [u8],
    ) -> Result<bool> {
        // As a float of any width, these bytes are NaN.
        out.fill(u8::MAX);
        let verdict = match self.judge.run(contender, stage, out, true) {
            Ok(None) => return Ok(false),
            Ok(Some(_)) => match self.compare(stage.outline(), out)? {
                None => return Ok(true),
                Some(verdict) => verdict,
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
        self.judge.refusals.push(Refusal {
            kernel: contender.name(),
            dtype: self.judge.dtype,
            verdict,
        });
        Ok(false)
    }

    /// What is wrong with `found`, if anything. Whole numbers must be exact.
    fn compare(&self, outline: Outline, found: &[u8]) -> Result<Option<Verdict>> {
        let Ok(float) = outline.output_dtype.as_float() else {
            let message = format!("the result for {} is not the CPU's", outline.shape);
            return Ok(
                (*found != *self.expected).then_some(Verdict::Wrong { message, first_wrong: None })
            );
        };
        let pool = self.judge.executor.cpu.pool()?;
        let mismatch =
            with_float!(float, T => self.first_mismatch::<T>(&pool, outline.shape, found));
        Ok(mismatch.map(Verdict::from))
    }

    fn first_mismatch<T: Element>(
        &self,
        pool: &ThreadPool,
        shape: String,
        found: &[u8],
    ) -> Option<Mismatch> {
        let [found, expected, magnitudes] =
            [found, &self.expected, &self.magnitudes].map(bytemuck::cast_slice::<_, T>);
        let share =
            self.sample.terms().map_or(0.0, |terms| (terms + 1) as f64 * T::epsilon().widened());
        let at = |at: usize| {
            [found[at].widened(), expected[at].widened(), share * magnitudes[at].widened()]
        };
        let is_right = |[found, expected, tolerance]: [f64; 3]| {
            (found - expected).abs() <= tolerance || found.to_bits() == expected.to_bits()
        };
        let first =
            pool.install(|| (0..found.len()).into_par_iter().find_first(|&it| !is_right(at(it))))?;
        let ([found, expected, tolerance], columns) = (at(first), self.sample.columns());
        Some(Mismatch {
            shape,
            row: first / columns,
            column: first % columns,
            expected,
            found,
            tolerance,
        })
    }
}
