//! The GPU widens and centres a band of the rows at a time, and adds up their tiled products.

use super::Gram;
use crate::backend::{DEEPEST_TILE, Dispatch, Job, Limits, Region, Shader};
use crate::ops::gemm::dispatches_onto;
use crate::tensor::{Dtype, Element, Result, steps};

pub(super) const CENTRE_WGSL: &str = include_str!("centre.wgsl");

const THREADS: usize = 256;
/// Enough to fill a large card, whose memory is better spent on tables than on wider copies of them.
const MOST_BAND_VALUES: usize = 1 << 24;

/// In one buffer: of x, of its deviations, of y, of either product, or of their partial sums.
pub(super) fn most_values(limits: &Limits) -> usize {
    limits.buffer_bytes(8) / size_of::<f64>()
}

/// The rows of x that are uploaded together.
pub(super) fn block_rows<T>(op: &Gram<'_, T>, limits: &Limits) -> usize {
    (most_values(limits) * size_of::<f64>() / size_of::<T>() / op.x.columns).max(1)
}

pub(super) fn multiply<T: Element>(
    op: &Gram<'_, T>,
    job: &mut Job<'_>,
    out: &mut [f64],
) -> Result<()> {
    let (Gram { x, y, .. }, limits) = (op, job.limits());
    let (width, room, square) = (x.columns, most_values(&limits), x.columns * x.columns);
    // A product has partial sums for each slice of its depth.
    let deepest = (room / out.len()).saturating_mul(DEEPEST_TILE);
    let band_rows =
        (room.min(MOST_BAND_VALUES) / width.max(y.columns)).min(deepest).min(x.rows).max(1);

    let centre = job.upload_all(op.centre, None)?;
    let deviations = job.scratch::<f64>(band_rows * width)?;
    let sums = [job.scratch::<f64>(square)?, job.scratch::<f64>(out.len() - square)?];
    let shader = Shader::new(Dtype::F64, &[CENTRE_WGSL])
        .alias("Stored", T::DTYPE)
        .number("THREADS", THREADS);
    for block in steps(x.rows, block_rows(op, &limits)) {
        let stored = job.upload_block(x, block.clone(), 0..width)?;
        for band in steps(block.len(), band_rows) {
            let (first, rows) = (block.start + band.start, band.len());
            let targets = job.upload_all(y.band(&(first..first + rows)).values, None)?;
            let mut dispatches = vec![Dispatch::new(
                shader.clone(),
                (rows * width).div_ceil(THREADS),
                vec![rows * width, width, band.start * width],
                vec![deviations.clone(), stored.clone(), centre.clone()],
            )];
            for ((left, columns), sums) in
                [(&deviations, width), (&targets, y.columns)].into_iter().zip(&sums)
            {
                let operands = [(left, (rows, columns), true), (&deviations, (rows, width), false)];
                dispatches.extend(dispatches_onto::<f64>(job, operands, (sums, first > 0), room)?);
            }
            job.compute(dispatches)?;
        }
    }
    job.download(&sums[0], out, Region::span(0..square))?;
    job.download(&sums[1], out, Region::span(square..out.len()))
}
