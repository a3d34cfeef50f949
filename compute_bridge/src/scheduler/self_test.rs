//! The first things that a device runs: whether it computes rightly, and roughly how fast.

use std::time::{Duration, Instant};

use super::call::Call;
use super::executor::Executor;
use crate::backend::{Cancel, Gpu, Throttle};
use crate::ops::map::{Formula, Map, Source, Term, TermKind};
use crate::ops::{Gemm, GemmShape, MATRIX_UNITS_TRIAL, Op, Reduce, Sample, SampleData, Spmm};
use crate::program::Single;
use crate::tensor::{Csr, Dtype, Element, Function, Matrix, Result};

pub(crate) struct SelfTest<'a> {
    pub(super) executor: &'a Executor,
    pub(super) gpu: &'a Gpu,
}

impl SelfTest<'_> {
    /// An error completes a sentence about the adapter.
    pub fn check_known_answers(&self) -> Result<(), String> {
        // Each answer needs nearly every bit of its type, so a driver that narrows gets it wrong.
        let mut is_right = self.multiplies([4097.0f32, 3.0], [2049.0, 5.0], 8_394_768.0);
        if self.gpu.adapter.has_f64 && matches!(is_right, Ok(true)) {
            is_right = self.multiplies(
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

    fn multiplies<T: Element>(&self, a: [T; 2], b: [T; 2], answer: T) -> Result<bool> {
        self.gives(Gemm::new(Matrix::new(&a, 1, 2)?, Matrix::new(&b, 2, 1)?)?, &[answer])
    }

    /// Whether NaN and the infinities survive arithmetic, and the shaders' tests for them.
    pub fn keeps_nan(&self) -> Result<bool> {
        let (nan, inf) = (f32::NAN, f32::INFINITY);
        let rows = [nan, 1.0, 1.0, nan, -inf, 1.0, inf, inf];
        let (x, pairs) = (Matrix::new(&rows, 8, 1)?, Vec::from_iter(0..8));
        let pairs = Csr::new([0, 2, 4, 6, 8], pairs, None, 8)?;
        Ok(self.multiplies_nan::<f32>()?
            && (!self.gpu.adapter.has_f64 || self.multiplies_nan::<f64>()?)
            && self.gives(Spmm::new(&pairs, x, Reduce::Max)?, &[nan, nan, 1.0, inf])?
            && self.applies([Function::Relu, Function::Maximum], &rows)?)
    }

    /// Whether f64 quotients and square roots have all their digits, far from 1 too.
    pub fn divides_exactly(&self) -> Result<bool> {
        let values = [441.0, 7.0, 1.0, 3.0, 2.0, 1e-200, 1e100, 1e200f64];
        Ok(self.gpu.adapter.has_f64 && self.applies([Function::Sqrt, Function::Divide], &values)?)
    }

    /// Whether a search on the matrix units finds what the CPU does.
    pub fn screens_with_matrices(&self) -> Result<bool> {
        let ((kernel, trial), cpu) = (MATRIX_UNITS_TRIAL, &self.executor.cpu);
        let data = SampleData::new(cpu, Dtype::F32)?;
        trial.with(&data, |stage| {
            let program = Single(stage);
            let mut call = self.executor.call(&program)?;
            call.named_kernel = Some(kernel);
            let (mut found, mut expected) = (call.allocate()?, call.allocate()?);
            call.on_gpu(self.gpu, &mut found)?;
            let throttle = Throttle::new(call.cancel, cpu.monitor());
            data.pool.install(|| stage.on_cpu(&throttle, &mut expected));
            Ok(*found == *expected)
        })
    }

    /// Whether a generated shader gives what the CPU does for `second(first(x), y)`, where x is each
    /// of `values` and y the next.
    fn applies<T: Element>(&self, [first, second]: [Function; 2], values: &[T]) -> Result<bool> {
        let (rows, term) = (values.len() - 1, |kind| Term { width: 1, kind });
        let inner = term(TermKind::Apply(first, vec![term(TermKind::Load(0))]));
        let formula =
            Formula::Each(term(TermKind::Apply(second, vec![inner, term(TermKind::Load(1))])));
        let source =
            |values| Ok(Source { matrix: Matrix::new(values, rows, 1)?.into(), index: None });
        let map =
            Map::<T>::new(&formula, vec![source(&values[..rows])?, source(&values[1..])?], rows);
        let answer = |pair: &[T]| second.at(first.at(pair[0], pair[0]), pair[1]);
        self.gives(&map, &Vec::from_iter(values.windows(2).map(answer)))
    }

    fn multiplies_nan<T: Element>(&self) -> Result<bool> {
        let (nan, inf, zero, one) = (T::nan(), T::infinity(), T::zero(), T::one());
        let cases = [
            ([nan, one], [zero, one], nan),
            ([inf, one], [zero, one], nan),
            ([inf, inf], [one, -one], nan),
            ([inf, one], [-one, one], -inf),
            ([T::max_value(); 2], [one, one], inf),
        ];
        let [a, b] = [cases.map(|case| case.0), cases.map(|case| case.1)];
        let a = Matrix::batch(a.as_flattened(), cases.len(), 1, 2)?;
        let b = Matrix::batch(b.as_flattened(), cases.len(), 2, 1)?;
        self.gives(Gemm::new(a, b)?, &cases.map(|case| case.2))
    }

    fn gives<T: Element>(&self, op: impl Op, answer: &[T]) -> Result<bool> {
        let mut out = vec![T::zero(); answer.len()];
        let program = Single(&op);
        let cancel = Cancel::default();
        Call::new(self.executor, &program, &cancel)?
            .on_gpu(self.gpu, bytemuck::cast_slice_mut(&mut out))?;
        let is_right =
            |(found, right): (&T, &T)| found == right || (found.is_nan() && right.is_nan());
        Ok(out.iter().zip(answer).all(is_right))
    }

    /// The later of two runs, copies included, by which adapters are ranked.
    pub fn time_a_typical_product(&self) -> Result<Duration> {
        let side = if self.gpu.adapter.is_software { 64 } else { 1536 };
        let data = SampleData::new(&self.executor.cpu, Dtype::F32)?;
        <dyn Sample>::with(&GemmShape::square(side), &data, |stage| {
            let program = Single(stage);
            let call = self.executor.call(&program)?;
            let mut out = call.allocate()?;
            call.on_gpu(self.gpu, &mut out)?;
            let started = Instant::now();
            call.on_gpu(self.gpu, &mut out).map(|_| started.elapsed())
        })
    }
}
