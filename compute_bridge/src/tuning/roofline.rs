//! The most arithmetic and the most memory traffic that a device manages, and how near a kernel comes.

use std::time::{Duration, Instant};

use serde::Serialize;

use crate::backend::{Dispatch, Job, MOST_TURNS, Shader};
use crate::ops::Work;
use crate::tensor::{Dtype, Element, Result};

pub(crate) const CEILINGS_WGSL: &str = include_str!("ceilings.wgsl");

const THREADS: usize = 256;
/// Far more than any cache holds.
const READ_BYTES: usize = 1 << 30;
const READS: usize = 16;
/// Beside this, a launch takes little.
const LONG_ENOUGH: Duration = Duration::from_millis(4);
/// An idle card needs this much work to reach its full clock.
const EFFORT: Duration = Duration::from_millis(250);

/// What a device managed in shaders that do nothing else.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct Roofline {
    /// Of multiply-adds, each of which counts as two.
    pub f32_flops_per_second: f64,
    /// `None` on a GPU without f64.
    pub f64_flops_per_second: Option<f64>,
    /// Read from its own memory.
    pub bytes_per_second: f64,
}

/// Which ceiling is the lower, for a call's mix of arithmetic and traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the names say it")]
pub enum Bound {
    Arithmetic,
    Memory,
}

/// One kernel's time for one call, and its place under the roofline.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Timing {
    /// Its name, or `candidate`.
    pub kernel: &'static str,
    /// From launch to completion, with the operands on the device.
    pub ms: f64,
    /// Of the least arithmetic that the call needs.
    pub flops_per_second: f64,
    /// Of the least traffic that it needs. A row that a sparse product gathers twice counts twice.
    pub bytes_per_second: f64,
    /// The ceiling that binds.
    pub bound: Bound,
    /// Of that ceiling. Caches and matrix units can take it above 1.
    pub share: f64,
}

impl Roofline {
    pub(super) fn measure(job: &mut Job<'_>, is_software: bool) -> Result<Self> {
        let most = if is_software { 1 << 20 } else { READ_BYTES.min(job.limits().buffer_bytes(2)) };
        let mut reader = Probe::new::<f32>(job, most / READS, READS)?;
        let f32_flops_per_second =
            Probe::new::<f32>(job, most / READS, 1)?.flops_per_second(job)?;
        let f64_flops_per_second = match job.limits().has_f64 {
            true => Some(Probe::new::<f64>(job, most / READS, 1)?.flops_per_second(job)?),
            false => None,
        };
        let bytes = (reader.bytes * (READS + 1)) as f64;
        Ok(Self {
            f32_flops_per_second,
            f64_flops_per_second,
            bytes_per_second: reader.best_rate(job, |_| bytes, false)?,
        })
    }

    fn flops_per_second(&self, dtype: Dtype) -> f64 {
        self.f64_flops_per_second
            .filter(|_| dtype == Dtype::F64)
            .unwrap_or(self.f32_flops_per_second)
    }

    pub(super) fn place(
        &self,
        kernel: &'static str,
        dtype: Dtype,
        work: Work,
        time: Duration,
    ) -> Timing {
        let [flops_per_second, bytes_per_second] =
            [work.flops, work.bytes].map(|amount| amount / time.as_secs_f64());
        let of_arithmetic = flops_per_second / self.flops_per_second(dtype);
        let of_memory = bytes_per_second / self.bytes_per_second;
        Timing {
            kernel,
            ms: time.as_secs_f64() * 1e3,
            flops_per_second,
            bytes_per_second,
            bound: if of_arithmetic > of_memory { Bound::Arithmetic } else { Bound::Memory },
            share: of_arithmetic.max(of_memory),
        }
    }
}

struct Probe {
    dispatch: Dispatch,
    /// That it writes.
    bytes: usize,
}

impl Probe {
    /// It reads whatever its buffer holds, on which no device's speed depends.
    fn new<T: Element>(job: &mut Job<'_>, bytes: usize, reads: usize) -> Result<Self> {
        let workgroups = (bytes / size_of::<[T; 4]>() / THREADS).max(1);
        let outputs = workgroups * THREADS;
        let dispatch = Dispatch::new(
            Shader::new(T::DTYPE, &[CEILINGS_WGSL]).number("THREADS", THREADS),
            workgroups,
            vec![outputs, reads, 0],
            vec![job.scratch::<[T; 4]>(outputs)?, job.scratch::<[T; 4]>(outputs * reads)?],
        );
        job.compute(vec![dispatch.clone()])?;
        Ok(Self { dispatch, bytes: outputs * size_of::<[T; 4]>() })
    }

    fn flops_per_second(mut self, job: &mut Job<'_>) -> Result<f64> {
        self.dispatch.params[2] = 1;
        self.best_rate(job, |params| 64.0 * params[0] as f64 * params[2] as f64, true)
    }

    /// Lengthens a run, by its rounds or else by repeating it, until it is long enough.
    fn best_rate(
        &mut self,
        job: &mut Job<'_>,
        amount: impl Fn(&[usize]) -> f64,
        by_rounds: bool,
    ) -> Result<f64> {
        let started = Instant::now();
        let mut repeats = 1;
        let mut best = 0.0f64;
        while started.elapsed() < EFFORT {
            let dispatches = vec![self.dispatch.clone(); repeats];
            let before = Instant::now();
            job.compute(dispatches)?;
            let time = before.elapsed();
            best = best.max(amount(&self.dispatch.params) * repeats as f64 / time.as_secs_f64());
            if time < LONG_ENOUGH && 2 * self.dispatch.params[2] <= MOST_TURNS {
                *if by_rounds { &mut self.dispatch.params[2] } else { &mut repeats } *= 2;
            }
        }
        Ok(best)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lower_ceiling_binds() {
        let roofline = Roofline {
            f32_flops_per_second: 100.0,
            f64_flops_per_second: Some(10.0),
            bytes_per_second: 10.0,
        };
        let place = |dtype| {
            let timing = roofline.place(
                "",
                dtype,
                Work { family: "", flops: 16.0, bytes: 4.0 },
                Duration::from_secs(2),
            );
            (timing.bound, timing.share)
        };
        assert_eq!(
            [place(Dtype::F32), place(Dtype::F64)],
            [(Bound::Memory, 0.2), (Bound::Arithmetic, 0.8)]
        );
    }
}
