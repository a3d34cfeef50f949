//! The dispatches of a product with a random matrix. Each is short enough for a software adapter's loops.

use super::RandomProduct;
use super::matrix::MOST_CELLS;
use crate::backend::{Dispatch, Job, Limits, Region, Shader};
use crate::ops::gemm::{BUSY_WORKGROUPS, sum_of_slices};
use crate::tensor::{Element, RANDOM_WGSL, Result, steps};

const CELLS_WGSL: &str = include_str!("cells.wgsl");
const GATHER_WGSL: &str = include_str!("gather.wgsl");
const SCATTER_WGSL: &str = include_str!("scatter.wgsl");
pub(super) const SHADERS: &[&str] = &[CELLS_WGSL, GATHER_WGSL, SCATTER_WGSL];

const THREADS: usize = 256;
/// What one thread of a gather, and one workgroup of a scatter, take in a dispatch.
const BLOCKS_PER_PASS: usize = 256;
const ROWS_PER_PASS: usize = 4096;
/// The partial sums of a scatter should stay in the card's cache.
const PARTIAL_BYTES: usize = 32 << 20;
const CELLS_PER_BLOCK: usize = 32;

pub(super) fn most_values<T>(limits: &Limits) -> usize {
    limits.buffer_bytes(5) / size_of::<T>()
}

pub(super) fn multiply<T: Element>(
    op: &RandomProduct<'_, T>,
    job: &mut Job<'_>,
    out: &mut [T],
) -> Result<()> {
    let RandomProduct { matrix, rows, width, .. } = *op;
    let (result, blocks) = (job.scratch::<T>(out.len())?, matrix.blocks());
    let operands = [
        job.upload_all(op.x, None)?,
        job.upload_all(rows, None)?,
        job.upload_all(&matrix.thresholds, None)?,
    ];
    let dispatch = |files, target, workgroups, own: [usize; 2]| {
        let shader = Shader::new(T::DTYPE, files)
            .number("THREADS", THREADS)
            .number("MOST_CELLS", MOST_CELLS);
        let sizes = [
            rows.len(),
            matrix.shape[1],
            width,
            matrix.seed as usize,
            matrix.block_bits as usize,
            1,
        ];
        let params = [&sizes[..], &matrix.bounds.map(|it| it.to_bits() as usize), &own].concat();
        Dispatch::new(shader, workgroups, params, [&[target][..], &operands].concat())
    };
    if op.is_transposed {
        let room = (PARTIAL_BYTES / size_of::<T>()).min(most_values::<T>(&job.limits()));
        let slices = (4 * BUSY_WORKGROUPS / (blocks * width))
            .min(room / out.len())
            .min(rows.len() / THREADS)
            .max(1);
        let partials = job.scratch::<T>(slices * out.len())?;
        job.clear(&partials)?;
        let pass = |own: std::ops::Range<usize>| {
            let files = &[RANDOM_WGSL, CELLS_WGSL, SCATTER_WGSL];
            dispatch(
                files,
                partials.clone(),
                slices * blocks * width,
                [own.start, own.len().div_ceil(slices)],
            )
            .costing(own.len() * blocks * width * CELLS_PER_BLOCK)
        };
        let sum = sum_of_slices(T::DTYPE, &partials, [slices, out.len()], (&result, false));
        job.compute(steps(rows.len(), slices * ROWS_PER_PASS).map(pass).chain([sum]).collect())?;
    } else {
        let pass = |own: std::ops::Range<usize>| {
            let files = &[RANDOM_WGSL, CELLS_WGSL, GATHER_WGSL];
            dispatch(files, result.clone(), out.len().div_ceil(THREADS), [own.start, own.len()])
                .costing(own.len() * out.len() * CELLS_PER_BLOCK)
        };
        job.compute(steps(blocks, BLOCKS_PER_PASS).map(pass).collect())?;
    }
    job.download(&result, out, Region::span(0..out.len()))
}
