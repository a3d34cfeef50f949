//! The GPU cuts the rows into slices, multiplies each in tiles, and adds up the slices in order.

use super::Gram;
use crate::backend::{DEEPEST_TILE, DeviceBuffer, Dispatch, Job, Limits, Region};
use crate::ops::gemm::{
    BUSY_WORKGROUPS, PRODUCTS_WGSL, SHALLOWEST_SLICE, TILED_WGSL, Tiling, sum_of_slices,
};
use crate::tensor::{Dtype, Element, Result, steps};

pub(super) const SHADERS: &[&str] = &[include_str!("tile_ends.wgsl"), PRODUCTS_WGSL, TILED_WGSL];

/// In one buffer: of x, of y, of either product, or of their partial sums.
fn most_values(limits: &Limits) -> usize {
    limits.buffer_bytes(7) / size_of::<f64>()
}

pub(super) fn obstacle(outputs: usize, limits: &Limits) -> Option<&'static str> {
    let has_tiles = Tiling::SMALL.fits(Dtype::F64, limits);
    (outputs > most_values(limits))
        .then_some("the result does not fit the GPU's buffers")
        .or((!has_tiles).then_some("the GPU has too little workgroup memory"))
}

/// The rows that are uploaded together.
pub(super) fn block_rows<T>(op: &Gram<'_, T>, limits: &Limits) -> usize {
    let row_bytes = (op.x.columns * size_of::<T>()).max(op.y.columns * size_of::<f64>());
    (most_values(limits) * size_of::<f64>() / row_bytes).max(1)
}

/// Dᵀ · D or Yᵀ · D.
struct Product {
    is_symmetric: bool,
    tiling: Tiling,
    shape: [usize; 2],
    /// As many as keep a large card busy.
    slices: usize,
    partials: DeviceBuffer,
    sums: DeviceBuffer,
}

impl Product {
    fn new<T>(op: &Gram<'_, T>, is_symmetric: bool, job: &mut Job<'_>) -> Result<Self> {
        let (limits, n) = (job.limits(), op.x.columns);
        let m = if is_symmetric { n } else { op.y.columns };
        let tiling = Tiling::covering(m, n, Dtype::F64, &limits);
        let (all, side) = (tiling.workgroups(m, n), m.div_ceil(tiling.tile.0));
        let tiles = if is_symmetric { (all + side) / 2 } else { all };
        let slices = (BUSY_WORKGROUPS / tiles).min(most_values(&limits) / (m * n));
        let slices = slices.min(op.x.rows / SHALLOWEST_SLICE).max(1);
        let (partials, sums) = (job.scratch::<f64>(slices * m * n)?, job.scratch::<f64>(m * n)?);
        Ok(Self { is_symmetric, tiling, shape: [m, n], slices, partials, sums })
    }

    /// What adds a block of `rows` to the sums, which start from 0 if it `is_first`.
    fn dispatches<T: Element>(
        &self,
        [x, y, centre]: [&DeviceBuffer; 3],
        rows: usize,
        is_first: bool,
    ) -> Vec<Dispatch> {
        let Self { is_symmetric, tiling, shape: [m, n], .. } = *self;
        let (left, left_dtype) = if is_symmetric { (x, T::DTYPE) } else { (y, Dtype::F64) };
        let shader = tiling
            .shader(Dtype::F64, SHADERS)
            .alias("Left", left_dtype)
            .alias("Stored", T::DTYPE)
            .flag("IS_SYMMETRIC", is_symmetric);
        let depth = rows.div_ceil(self.slices * rows.div_ceil(self.slices * DEEPEST_TILE));
        let of_band = |band: std::ops::Range<usize>| {
            let slices = band.len().div_ceil(depth);
            let workgroups = slices * tiling.workgroups(m, n);
            let buffers = [&self.partials, left, x, centre].map(Clone::clone).into();
            let params = vec![m, n, band.start, band.end, depth];
            let sums = (&self.sums, !is_first || band.start > 0);
            [
                Dispatch::new(shader.clone(), workgroups, params, buffers)
                    .costing(workgroups * tiling.tile.0 * tiling.tile.1 * depth),
                sum_of_slices(Dtype::F64, &self.partials, [slices, m * n], sums),
            ]
        };
        steps(rows, self.slices * depth).flat_map(of_band).collect()
    }
}

pub(super) fn multiply<T: Element>(
    op: &Gram<'_, T>,
    job: &mut Job<'_>,
    out: &mut [f64],
) -> Result<()> {
    let centre = job.upload_all(op.centre, None)?;
    let products = [Product::new(op, true, job)?, Product::new(op, false, job)?];
    for block in steps(op.x.rows, block_rows(op, &job.limits())) {
        let x = job.upload_block(&op.x, block.clone(), 0..op.x.columns)?;
        let y = job.upload_block(&op.y, block.clone(), 0..op.y.columns)?;
        let add =
            |it: &Product| it.dispatches::<T>([&x, &y, &centre], block.len(), block.start == 0);
        job.compute(products.iter().flat_map(add).collect())?;
    }
    let square = op.x.columns * op.x.columns;
    job.download(&products[0].sums, out, Region::span(0..square))?;
    job.download(&products[1].sums, out, Region::span(square..out.len()))
}
