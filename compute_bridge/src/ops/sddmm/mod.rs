//! The sampled dense product: an inner product for each of a list of pairs of rows.

mod registration;

use rayon::prelude::*;

pub(super) use self::registration::REGISTRATION;
use super::op::{Kernel, Op, Work};
use crate::backend::{Dispatch, Job, Limits, Region, Shader, Throttle};
use crate::tensor::{Dtype, Element, Error, Input, Matrix, Metric, Result, steps};

const THREADS: usize = 256;
const LANES: usize = 8;
/// Both matrices, both lists of rows, and the result.
const BUFFERS: usize = 5;
const VALUES_PER_TASK: usize = 1 << 16;
const VALUES_PER_DISPATCH: usize = 1 << 32;
/// Between these, products of doubles neither overflow nor underflow.
const TAME: std::ops::Range<f64> = 1e-140..1e140;

/// For each `i`, row `rows[0][i]` of the first matrix times row `rows[1][i]` of the second, in f64.
#[derive(Debug, Clone, Copy)]
pub struct Sddmm<'a, T> {
    matrices: [Matrix<'a, T>; 2],
    rows: [&'a [u32]; 2],
}

impl<'a, T: Element> Sddmm<'a, T> {
    /// Both matrices are row-major.
    pub fn new(matrices: [Matrix<'a, T>; 2], rows: [&'a [u32]; 2]) -> Result<Self> {
        let [a, b] = matrices.map(|matrix| matrix.columns);
        if a != b {
            return Err(Error::Invalid(format!("the shapes [{a}] and [{b}] differ")));
        }
        let is_valid = |(matrix, own): (&Matrix<'_, T>, &[u32])| {
            matrix.count == 1
                && !matrix.transposed
                && own.len() == rows[0].len()
                && own.iter().all(|&row| (row as usize) < matrix.rows)
        };
        if !matrices.iter().zip(rows).all(is_valid) {
            return Err(Error::Invalid("each pair needs a row of each matrix".into()));
        }
        Ok(Self { matrices, rows })
    }

    fn width(&self) -> usize {
        self.matrices[0].columns
    }

    fn product(&self, pair: usize) -> f64 {
        let [a, b] = [0, 1].map(|side| {
            &self.matrices[side].values[self.rows[side][pair] as usize * self.width()..]
                [..self.width()]
        });
        Metric::InnerProduct.between(a, b).unwrap_or(f64::NAN)
    }
}

impl<T: Element> Op for Sddmm<'_, T> {
    type Output = f64;
    type Variant = ();

    const NAME: &'static str = "sddmm";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("sddmm_rayon", "sddmm_octet");
    const SHADERS: &'static [&'static str] = &[include_str!("sddmm.wgsl")];

    fn shape(&self) -> String {
        let [a, b] = self
            .matrices
            .map(|matrix| format!("[{}, {}] of {}", matrix.rows, matrix.columns, T::DTYPE));
        format!("{} pairs from {a} and {b}", self.output_len())
    }

    fn output_len(&self) -> usize {
        self.rows[0].len()
    }

    fn work(&self) -> Work {
        let terms = self.output_len() as f64 * self.width() as f64;
        Work {
            family: "any",
            flops: 2.0 * terms,
            bytes: 2.0 * terms * size_of::<T>() as f64 + 16.0 * self.output_len() as f64,
        }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        self.matrices
            .iter()
            .map(Input::of)
            .chain(self.rows.map(|rows| Input::new(rows, None)))
            .collect()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        let fits = self
            .matrices
            .iter()
            .all(|matrix| size_of_val(matrix.values) <= limits.buffer_bytes(BUFFERS));
        let obstacle = (!fits).then_some("a matrix exceeds the GPU's largest buffer");
        obstacle.or(limits.loop_obstacle(self.width() / LANES)).map(String::from)
    }

    fn is_one_block(&self, limits: &Limits) -> bool {
        self.output_len() * size_of::<f64>() <= limits.buffer_bytes(BUFFERS)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [f64]) {
        let per_task = VALUES_PER_TASK.div_ceil(self.width().max(1));
        out.par_chunks_mut(per_task).enumerate().for_each(|(task, out)| {
            throttle.chunk(|| {
                (task * per_task..).zip(out).for_each(|(pair, slot)| *slot = self.product(pair))
            });
        });
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [f64]) -> Result<()> {
        let [a, b] =
            self.matrices.map(|Matrix { values, owner, .. }| job.upload_all(values, owner));
        let a = a?;
        let b = b?;
        let most = job.limits().buffer_bytes(BUFFERS) / size_of::<f64>();
        for pairs in steps(out.len(), most.min(VALUES_PER_DISPATCH.div_ceil(self.width()))) {
            let [of_a, of_b] =
                self.rows.map(|rows| job.upload(rows, Region::span(pairs.clone()), None));
            let products = job.scratch::<f64>(pairs.len())?;
            job.compute(vec![
                Dispatch::new(
                    Shader::new(Dtype::F64, Self::SHADERS)
                        .alias("Stored", T::DTYPE)
                        .number("THREADS", THREADS)
                        .number("LANES", LANES),
                    pairs.len().div_ceil(THREADS / LANES),
                    vec![pairs.len(), self.width()],
                    vec![products.clone(), a.clone(), b.clone(), of_a?, of_b?],
                )
                .costing(pairs.len() * self.width()),
            ])?;
            job.download(&products, out, Region::span(pairs))?;
        }
        Ok(())
    }

    fn finishes_on_host(&self) -> bool {
        T::DTYPE == Dtype::F64
    }

    /// The shader does not rescale, so a result that may have left the range on its way is made again.
    fn finish(&self, out: &mut [f64]) {
        let doubtful =
            out.par_iter_mut().enumerate().filter(|(_, product)| !TAME.contains(&product.abs()));
        doubtful.for_each(|(pair, product)| *product = self.product(pair));
    }
}
