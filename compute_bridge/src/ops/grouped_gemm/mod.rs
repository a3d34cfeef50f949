//! Each row times one matrix of several, where neighbouring rows mostly have the same.

use rayon::prelude::*;

use super::gemm::{Gemm, PLAIN_TILES_WGSL, PRODUCTS_WGSL, TILED_WGSL, Tiling, multiply_alone};
use super::op::{Kernel, Op, Work};
use super::registration::{FLOATS, Family, Registration};
use super::sample::{Sample, SampleData, SampleUser};
use crate::backend::{DEEPEST_TILE, Dispatch, Job, Limits, Region, Throttle};
use crate::tensor::{Element, Input, Matrix, Result, graph, steps, tiles, with_float};

const TASK_ROWS: usize = 512;

/// Shaders check no bounds, so whoever makes one has checked that the shapes and the index fit.
#[derive(Clone, Copy)]
pub(crate) struct GroupedGemm<'a, T> {
    pub rows: Matrix<'a, T>,
    /// The matrices, one above another. None lies across a seam.
    pub stack: Matrix<'a, T>,
    /// The rows of one matrix.
    pub height: usize,
    pub is_transposed: bool,
    /// The matrix of each row.
    pub index: &'a [u32],
}

impl<T: Element> GroupedGemm<'_, T> {
    /// The columns of the result.
    fn width(&self) -> usize {
        if self.is_transposed { self.height } else { self.stack.columns }
    }

    /// For rows that lie in one segment, on this thread.
    pub fn multiply_alone(&self, throttle: &Throttle<'_>, out: &mut [T]) {
        let mut done = 0;
        for run in self.index.chunk_by(u32::eq) {
            let (rows, top) = (done..done + run.len(), run[0] as usize * self.height);
            let matrix = self.stack.band(&(top..top + self.height));
            let matrix = if self.is_transposed { matrix.transposed() } else { matrix };
            if let Ok(product) = Gemm::new(self.rows.band(&rows), matrix) {
                multiply_alone(&product, throttle, &mut out[done * self.width()..]);
            }
            done = rows.end;
        }
    }

    fn tiling(&self, limits: &Limits) -> Tiling {
        let runs = self.index.chunk_by(u32::eq).count();
        Tiling::covering(self.index.len() / runs, self.width(), T::DTYPE, limits)
    }

    fn block_rows(&self, limits: &Limits) -> usize {
        let widest = (self.rows.columns.max(self.width()) * size_of::<T>()).max(size_of::<Band>());
        limits.buffer_bytes(4) / widest
    }
}

/// As in the shader: a first row, a last one and their matrix.
type Band = [u32; 3];

impl<T: Element> Op for GroupedGemm<'_, T> {
    type Output = T;
    type Variant = ();

    const NAME: &'static str = "grouped_gemm";
    const KERNELS: &'static [Kernel<()>] =
        &Kernel::pair("grouped_gemm_rayon", "grouped_gemm_tiles");
    const SHADERS: &'static [&'static str] =
        &[include_str!("tile_ends.wgsl"), PLAIN_TILES_WGSL, PRODUCTS_WGSL, TILED_WGSL];

    fn shape(&self) -> String {
        let (m, k, count) = (self.rows.rows, self.rows.columns, self.stack.rows / self.height);
        format!("[{m}, {k}] · one of {count} × [{k}, {}]", self.width())
    }

    fn output_len(&self) -> usize {
        self.rows.rows * self.width()
    }

    fn work(&self) -> Work {
        Work {
            family: "any",
            flops: 2.0 * self.output_len() as f64 * self.rows.columns as f64,
            bytes: ((self.output_len() + self.rows.len()) * size_of::<T>()) as f64,
        }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        vec![Input::of(&self.rows), Input::of(&self.stack)]
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        let obstacle = if self.stack.len() * size_of::<T>() > limits.buffer_bytes(4)
            || self.block_rows(limits) == 0
        {
            Some("an operand exceeds the GPU's buffers")
        } else if !Tiling::SMALL.fits(T::DTYPE, limits) {
            Some("the GPU has too little workgroup memory")
        } else {
            (self.rows.columns > DEEPEST_TILE).then_some("the rows are too long for one tile")
        };
        obstacle.map(String::from)
    }

    fn is_one_block(&self, limits: &Limits) -> bool {
        self.rows.rows <= self.block_rows(limits)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [T]) {
        let tiles = tiles(0..self.rows.rows, TASK_ROWS, self.rows.seams());
        let outs = graph::pieces(out, tiles.iter().map(|rows| rows.len() * self.width()));
        tiles.par_iter().zip(outs).for_each(|(rows, out)| {
            let index = &self.index[rows.clone()];
            Self { rows: self.rows.band(rows), index, ..*self }.multiply_alone(throttle, out);
        });
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [T]) -> Result<()> {
        let (tiling, k, n) = (self.tiling(&job.limits()), self.rows.columns, self.width());
        let stack = job.upload_block(&self.stack, 0..self.stack.rows, 0..self.stack.columns)?;
        let strides = if self.is_transposed { [k, 1] } else { [1, n] };
        for block in steps(self.rows.rows, self.block_rows(&job.limits())) {
            let (mut bands, mut done) = (Vec::<Band>::new(), 0);
            let runs = self.index[block.clone()].chunk_by(u32::eq);
            for rows in runs.flat_map(|run| run.chunks(tiling.tile.0)) {
                bands.push([done, done + rows.len() as u32 - 1, rows[0]]);
                done += rows.len() as u32;
            }
            let result = job.scratch::<T>(block.len() * n)?;
            let buffers = vec![
                result.clone(),
                job.upload_block(&self.rows, block.clone(), 0..k)?,
                stack.clone(),
                job.upload_all(&bands, None)?,
            ];
            let workgroups = bands.len() * tiling.workgroups(1, n);
            let params = vec![tiling.tile.0, n, k, strides[0], strides[1]];
            let shader = tiling.shader(T::DTYPE, Self::SHADERS);
            let cost = workgroups * tiling.tile.0 * tiling.tile.1 * k;
            job.compute(vec![Dispatch::new(shader, workgroups, params, buffers).costing(cost)])?;
            job.download(&result, out, Region::span(block.start * n..block.end * n))?;
        }
        Ok(())
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<GroupedGemm<f32>>(
    FLOATS,
    &[Family { name: "any", sample: |values| Box::new(Rows(values.div_ceil(Rows::SIDE))) }],
);

struct Rows(usize);

impl Rows {
    const SIDE: usize = 96;
    const PER_MATRIX: usize = 1000;
}

impl Sample for Rows {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let index = Vec::from_iter((0..self.0).map(|row| (row / Self::PER_MATRIX) as u32));
        let heights = [self.0, self.0.div_ceil(Self::PER_MATRIX) * Self::SIDE];
        with_float!(data.dtype.as_float()?, T => {
            let (a, b) = (data.values::<T>(heights[0] * Self::SIDE)?, data.values::<T>(heights[1] * Self::SIDE)?);
            let [rows, stack] = [Matrix::new(&a, heights[0], Self::SIDE)?, Matrix::new(&b, heights[1], Self::SIDE)?]
                .map(|matrix| matrix.owned_by(Some(&data.owner)));
            user(&GroupedGemm { rows, stack, height: Self::SIDE, is_transposed: false, index: &index })
        })
    }
}
