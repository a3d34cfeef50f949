//! The first things that a device runs: whether it computes rightly, and roughly how fast.

use std::time::{Duration, Instant};

use super::samples::{Sample, User};
use crate::chain::{Single, Stages};
use crate::execution::Call;
use crate::gpu::Gpu;
use crate::machine::Machine;
use crate::{Element, Gemm, Matrix, Result};

impl Machine {
    /// An error completes a sentence about the adapter.
    pub fn check_known_answers(&self, gpu: &Gpu) -> Result<(), String> {
        // Each answer needs nearly every bit of its type, so a driver that narrows gets it wrong.
        let mut is_right = self.multiplies(gpu, [4097.0f32, 3.0], [2049.0, 5.0], 8_394_768.0);
        if gpu.adapter.has_f64 && matches!(is_right, Ok(true)) {
            is_right = self.multiplies(
                gpu,
                [134_217_729.0f64, 3.0],
                [33_554_433.0, 5.0],
                4_503_599_795_142_672.0,
            );
        }
        match is_right {
            Ok(true) => Ok(()),
            Ok(false) => {
                Err("gave a wrong answer to a known product, so its driver is not trusted".into())
            }
            Err(cause) => Err(format!("could not compute a known product: {cause}")),
        }
    }

    fn multiplies<T: Element>(&self, gpu: &Gpu, a: [T; 2], b: [T; 2], answer: T) -> Result<bool> {
        let product = Single(Gemm::new(Matrix::new(&a, 1, 2)?, Matrix::new(&b, 2, 1)?)?);
        let mut out = [T::zero()];
        Call::new(self, &product, &Default::default())?.on_gpu(gpu, &mut out)?;
        Ok(out == [answer])
    }

    /// The later of two runs, copies included, by which adapters are ranked.
    pub fn time_a_typical_product(&self, gpu: &Gpu) -> Result<Duration> {
        let side = if gpu.adapter.is_software { 64 } else { 1536 };
        Sample::Gemm([1, side, side, side]).with::<f32, _>(self, Race(self, gpu))
    }
}

struct Race<'a>(&'a Machine, &'a Gpu);

impl User for Race<'_> {
    type Output = Duration;

    fn take<T: Element>(self, stages: &dyn Stages<T>) -> Result<Duration> {
        let Self(machine, gpu) = &self;
        let call = Call::new(self.0, stages, &self.0.closing)?;
        let mut out = machine.host_pool.take(call.output_len())?;
        call.on_gpu(gpu, &mut out)?;
        let started = Instant::now();
        call.on_gpu(gpu, &mut out).map(|_| started.elapsed())
    }
}
