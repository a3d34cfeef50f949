//! Products with a [`RandomMatrix`], whose cells are made as they are needed.

mod gpu;
mod matrix;
mod registration;

use rayon::prelude::*;

pub use self::matrix::RandomMatrix;
pub(super) use self::registration::REGISTRATION;
use super::op::{Kernel, Op, Work};
use crate::backend::{Job, Limits, Throttle};
use crate::tensor::{Element, Error, Input, Result};

/// About the instructions that make one cell.
const FLOPS_PER_CELL: f64 = 60.0;
/// A task makes the cells of about this many blocks.
const BLOCKS_PER_TASK: usize = 1 << 11;
/// With fewer blocks in a row than this, a transposed product is also cut along its rows.
const ENOUGH_TASKS: usize = 64;

/// Some rows of a random matrix, or their transpose, times a dense matrix. The result is row-major.
#[derive(Debug, Clone, Copy)]
pub struct RandomProduct<'a, T> {
    matrix: &'a RandomMatrix,
    rows: &'a [u32],
    x: &'a [T],
    width: usize,
    is_transposed: bool,
}

impl<'a, T: Element> RandomProduct<'a, T> {
    /// `x` has `width` values for each column of the matrix or, if that `is_transposed`, for each of `rows`.
    pub fn new(
        matrix: &'a RandomMatrix,
        rows: &'a [u32],
        is_transposed: bool,
        (x, width): (&'a [T], usize),
    ) -> Result<Self> {
        let depth = if is_transposed { rows.len() } else { matrix.shape[1] };
        if width == 0 || depth.checked_mul(width) != Some(x.len()) {
            return Err(Error::Invalid(format!(
                "{} values do not fill [{depth}, {width}]",
                x.len()
            )));
        }
        Ok(Self { matrix, rows, x, width, is_transposed })
    }

    fn gather(&self, row: u32, out: &mut [T]) {
        out.fill(T::zero());
        for block in 0..self.matrix.blocks() as u32 {
            self.matrix.visit_block(row, block, |column, value| {
                add_scaled(out, value, &self.x[column as usize * self.width..]);
            });
        }
    }

    /// Into the columns of one block. Many rows are halved whatever the number of threads, so that the bits never vary.
    fn scatter(&self, throttle: &Throttle<'_>, block: usize, splits: usize, out: &mut [T]) {
        if splits > 1 && self.rows.len() > BLOCKS_PER_TASK.max(out.len() / self.width) {
            let (rows, x) = (
                self.rows.split_at(self.rows.len() / 2),
                self.x.split_at(self.rows.len() / 2 * self.width),
            );
            let mut other = vec![T::zero(); out.len()];
            rayon::join(
                || Self { rows: rows.0, x: x.0, ..*self }.scatter(throttle, block, splits / 2, out),
                || {
                    Self { rows: rows.1, x: x.1, ..*self }.scatter(
                        throttle,
                        block,
                        splits / 2,
                        &mut other,
                    )
                },
            );
            return add_scaled(out, 1.0, &other);
        }
        out.fill(T::zero());
        let first = block << self.matrix.block_bits;
        for (rows, x) in
            self.rows.chunks(BLOCKS_PER_TASK).zip(self.x.chunks(BLOCKS_PER_TASK * self.width))
        {
            throttle.chunk(|| {
                for (&row, x) in rows.iter().zip(x.chunks_exact(self.width)) {
                    self.matrix.visit_block(row, block as u32, |column, value| {
                        add_scaled(&mut out[(column as usize - first) * self.width..], value, x);
                    });
                }
            });
        }
    }
}

#[inline(always)]
fn add_scaled<T: Element>(sums: &mut [T], factor: f32, values: &[T]) {
    sums.iter_mut()
        .zip(values)
        .for_each(|(sum, &value)| *sum = *sum + T::rounded(f64::from(factor)) * value);
}

impl<T: Element> Op for RandomProduct<'_, T> {
    type Output = T;
    type Variant = ();

    const NAME: &'static str = "random_product";
    const KERNELS: &'static [Kernel<()>] =
        &Kernel::pair("random_product_rayon", "random_product_generated");
    const SHADERS: &'static [&'static str] = gpu::SHADERS;

    fn shape(&self) -> String {
        let ([rows, columns], turned) =
            (self.matrix.shape, if self.is_transposed { ", transposed" } else { "" });
        format!(
            "{} rows of a random [{rows}, {columns}]{turned} · [{}, {}]",
            self.rows.len(),
            self.x.len() / self.width,
            self.width
        )
    }

    fn output_len(&self) -> usize {
        self.width * if self.is_transposed { self.matrix.shape[1] } else { self.rows.len() }
    }

    fn work(&self) -> Work {
        let cells = self.rows.len() as f64
            * (self.matrix.blocks() as f64 + self.matrix.shape[1] as f64 * self.matrix.density);
        Work {
            family: if self.is_transposed { "transposed" } else { "by rows" },
            flops: cells * (FLOPS_PER_CELL + 2.0 * self.width as f64),
            bytes: ((self.x.len() + self.output_len()) * size_of::<T>()) as f64,
        }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        vec![Input::new(self.x, None), Input::new(self.rows, None)]
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        (self.x.len().max(self.output_len()) > gpu::most_values::<T>(limits))
            .then(|| "an operand exceeds the GPU's buffers".into())
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [T]) {
        let blocks = self.matrix.blocks().max(1);
        if self.is_transposed {
            let bands = out.par_chunks_mut(self.width << self.matrix.block_bits).enumerate();
            return bands.for_each(|(block, out)| {
                self.scatter(throttle, block, ENOUGH_TASKS / blocks, out)
            });
        }
        let per_task = BLOCKS_PER_TASK.div_ceil(blocks);
        out.par_chunks_mut(per_task * self.width).zip(self.rows.par_chunks(per_task)).for_each(
            |(out, rows)| {
                throttle.chunk(|| {
                    rows.iter()
                        .zip(out.chunks_exact_mut(self.width))
                        .for_each(|(&row, out)| self.gather(row, out))
                });
            },
        );
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [T]) -> Result<()> {
        gpu::multiply(self, job, out)
    }
}
