//! Products on the GPU: the table of kernels, the choice among them, and their dispatches.

use std::ops::Range;

use super::split::{BlockSize, block_of, stored_block};
use super::tiling::{PLAIN_TILES_WGSL, PRODUCTS_WGSL, TILED_WGSL, Tiling};
use super::{Gemm, is_many_small};
use crate::backend::{DEEPEST_TILE, DeviceBuffer, Dispatch, Job, Limits, Shader};
use crate::ops::op::Kernel;
use crate::tensor::{Dtype, Element, Matrix, Result, steps};

pub(super) const OPERANDS_WGSL: &str = include_str!("operands.wgsl");
pub(super) const TILE_ENDS_WGSL: &str = include_str!("tile_ends.wgsl");
pub(super) const DIRECT_WGSL: &str = include_str!("direct.wgsl");
pub(super) const SUM_SLICES_WGSL: &str = include_str!("sum_slices.wgsl");

pub(super) const LARGE_TILES: Kernel<Variant> = tiled("gemm_large_tiles", Tiling::LARGE);
pub(super) const SMALL_TILES: Kernel<Variant> = tiled("gemm_small_tiles", Tiling::SMALL);
pub(super) const TALL: Kernel<Variant> = tiled("gemm_tall", Tiling::TALL);
pub(super) const WIDE: Kernel<Variant> = tiled("gemm_wide", Tiling::WIDE);
/// Only tuning picks it.
pub(super) const HALF_TILES: Kernel<Variant> = tiled("gemm_half_tiles", Tiling::HALF);
pub(super) const DIRECT: Kernel<Variant> =
    Kernel { name: "gemm_direct", variant: Some(Variant::Direct) };

/// The workgroup size of the shaders that give each thread one output.
const THREADS: usize = 256;
/// Enough workgroups to occupy a large card.
pub(crate) const BUSY_WORKGROUPS: usize = 256;
/// A shallower slice of k spends more time storing its partial product than computing it.
pub(crate) const SHALLOWEST_SLICE: usize = 256;

#[derive(Debug, Clone, Copy)]
pub enum Variant {
    Tiled(Tiling),
    Direct,
}

const fn tiled(name: &'static str, tiling: Tiling) -> Kernel<Variant> {
    Kernel { name, variant: Some(Variant::Tiled(tiling)) }
}

impl Variant {
    pub(super) fn fits(self, dtype: Dtype, limits: &Limits) -> bool {
        match self {
            Self::Tiled(tiling) => tiling.fits(dtype, limits),
            Self::Direct => true,
        }
    }

    fn shader(self, dtype: Dtype) -> Shader {
        match self {
            Self::Tiled(tiling) => tiling.shader(
                dtype,
                &[OPERANDS_WGSL, TILE_ENDS_WGSL, PLAIN_TILES_WGSL, PRODUCTS_WGSL, TILED_WGSL],
            ),
            Self::Direct => {
                Shader::new(dtype, &[OPERANDS_WGSL, DIRECT_WGSL]).number("THREADS", THREADS)
            }
        }
    }

    fn workgroups(self, products: usize, m: usize, n: usize) -> usize {
        match self {
            Self::Tiled(tiling) => products * tiling.workgroups(m, n),
            Self::Direct => (products * m * n).div_ceil(THREADS),
        }
    }

    /// The sums that a workgroup computes, those past the edges included.
    fn outputs_per_workgroup(self) -> usize {
        match self {
            Self::Tiled(Tiling { tile: (m, n), .. }) => m * n,
            Self::Direct => THREADS,
        }
    }

    /// A product with few tiles is also cut along k, so that the whole card works on it. So is
    /// one that is too deep for one loop, whatever room that takes.
    fn slice_depth(self, size: BlockSize, most_values: usize) -> usize {
        let BlockSize { products, m, n, k } = size;
        let Self::Tiled(tiling) = self else { return k.min(DEEPEST_TILE) };
        let slices = 2 * BUSY_WORKGROUPS / self.workgroups(products, m, n);
        let slices = slices.min(k / SHALLOWEST_SLICE).min(most_values / (products * m * n)).max(1);
        k.div_ceil(slices.max(k.div_ceil(DEEPEST_TILE))).next_multiple_of(tiling.depth)
    }
}

pub(super) fn best_kernel<T: Element>(
    BlockSize { products, m, n, k }: BlockSize,
    limits: &Limits,
) -> Kernel<Variant> {
    let large_tiles = products * m.div_ceil(128) * n.div_ceil(128) * k.div_ceil(DEEPEST_TILE);
    let fills_large_tiles = m.min(n) > 64 && large_tiles >= BUSY_WORKGROUPS;
    let preferences = if is_many_small(m, n, k) {
        [DIRECT, DIRECT]
    } else if n <= Gemm::<T>::THIN && m > 64 {
        [TALL, SMALL_TILES]
    } else if m <= Gemm::<T>::THIN && n > 64 {
        [WIDE, SMALL_TILES]
    } else if fills_large_tiles {
        [LARGE_TILES, SMALL_TILES]
    } else {
        [SMALL_TILES, DIRECT]
    };
    let fits = |kernel: &Kernel<Variant>| {
        kernel.variant.is_some_and(|variant| variant.fits(T::DTYPE, limits))
    };
    preferences.into_iter().find(fits).unwrap_or(DIRECT)
}

/// The most values in one block: of A, of B, of the result, or of its partial products.
pub(super) fn most_values<T>(limits: &Limits) -> usize {
    limits.buffer_bytes(4) / size_of::<T>()
}

pub(super) fn multiply<T: Element>(
    op: &Gemm<'_, T>,
    variant: Variant,
    job: &mut Job<'_>,
    out: &mut [T],
) -> Result<()> {
    let block = BlockSize::largest(op, most_values::<T>(&job.limits()));
    let mut latest_b = None;
    for products in steps(op.products, block.products) {
        for rows in steps(op.m, block.m) {
            for columns in steps(op.n, block.n) {
                let c = job.scratch::<T>(products.len() * rows.len() * columns.len())?;
                for depths in steps(op.k, block.k) {
                    let size = BlockSize {
                        products: products.len(),
                        m: rows.len(),
                        n: columns.len(),
                        k: depths.len(),
                    };
                    let place = [&products, &columns, &depths].map(Range::clone);
                    let b = match latest_b.take().filter(|(held, _)| *held == place) {
                        Some((_, b)) => b,
                        None => {
                            Operand::upload(job, &op.b.transposed(), &products, &columns, &depths)?
                        }
                    };
                    latest_b = Some((place, b.clone()));
                    let a = Operand::upload(job, &op.a, &products, &rows, &depths)?;
                    let room = most_values::<T>(&job.limits());
                    let dispatches = block_product::<T>(
                        job,
                        variant,
                        size,
                        [a, b],
                        (&c, depths.start > 0),
                        room,
                    )?;
                    job.compute(dispatches)?;
                }
                job.download(
                    &c,
                    out,
                    stored_block(&products, rows.clone(), columns, (op.m, op.n)),
                )?;
            }
        }
    }
    Ok(())
}

/// A block of A, or of B transposed, on the device.
#[derive(Clone)]
struct Operand {
    buffer: DeviceBuffer,
    /// The shader's `Strides`.
    strides: [usize; 3],
}

impl Operand {
    fn upload<T: Element>(
        job: &mut Job<'_>,
        matrix: &Matrix<'_, T>,
        products: &Range<usize>,
        lines: &Range<usize>,
        depths: &Range<usize>,
    ) -> Result<Self> {
        let region = block_of(matrix, products, lines.clone(), depths.clone());
        let product = if matrix.count == 1 { 0 } else { lines.len() * depths.len() };
        let strides =
            if matrix.transposed { [product, 1, lines.len()] } else { [product, depths.len(), 1] };
        let buffer = match matrix.is_stacked() {
            true if matrix.transposed => {
                job.upload_block(&matrix.transposed(), depths.clone(), lines.clone())
            }
            true => job.upload_block(matrix, lines.clone(), depths.clone()),
            false => job.upload(matrix.values, region, matrix.owner),
        };
        Ok(Self { buffer: buffer?, strides })
    }
}

/// What sets `c` to one block's product or, with `accumulate`, adds that to it.
fn block_product<T: Element>(
    job: &mut Job<'_>,
    variant: Variant,
    size: BlockSize,
    [a, b]: [Operand; 2],
    (c, accumulate): (&DeviceBuffer, bool),
    room: usize,
) -> Result<Vec<Dispatch>> {
    let BlockSize { products, m, n, k } = size;
    let outputs = products * m * n;
    let slice_depth = variant.slice_depth(size, room);
    let slices = k.div_ceil(slice_depth);
    let workgroups = variant.workgroups(slices * products, m, n);
    let product_into = |target: &DeviceBuffer| {
        let params = [&[products, m, n, k, slice_depth][..], &a.strides, &b.strides].concat();
        let buffers = vec![target.clone(), a.buffer.clone(), b.buffer.clone()];
        Dispatch::new(variant.shader(T::DTYPE), workgroups, params, buffers)
            .costing(workgroups * variant.outputs_per_workgroup() * slice_depth)
    };
    if slices == 1 && !accumulate {
        return Ok(vec![product_into(c)]);
    }
    let partials = job.scratch::<T>(slices * outputs)?;
    let sum = sum_of_slices(T::DTYPE, &partials, [slices, outputs], (c, accumulate));
    Ok(vec![product_into(&partials), sum])
}

/// What sets `c` to the sum of some partial products or, with `accumulate`, adds that to it.
pub(crate) fn sum_of_slices(
    dtype: Dtype,
    partials: &DeviceBuffer,
    [slices, outputs]: [usize; 2],
    (c, accumulate): (&DeviceBuffer, bool),
) -> Dispatch {
    Dispatch::new(
        Shader::new(dtype, &[SUM_SLICES_WGSL]).number("THREADS", THREADS),
        outputs.div_ceil(THREADS),
        vec![outputs, slices, accumulate.into()],
        vec![c.clone(), partials.clone()],
    )
}
