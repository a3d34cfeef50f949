//! Products on the CPU: rayon shares out tiles of the result, and the `gemm` crate computes each.
//!
//! On 16 cores this is a quarter faster than the crate's own threading, which meets at a barrier
//! after every step along k and gives thin or deep products to too few threads.

use std::ops::Range;

use rayon::prelude::*;

use super::{Gemm, narrow};
use crate::backend::Throttle;
use crate::tensor::{Element, tiles, vectorised};

/// Tiles shrink from the largest side to the smallest until every thread has a few.
const TILE_SIDES: [usize; 3] = [256, 128, 64];
const TILES_PER_THREAD: usize = 2;
/// With too few tiles even then, k is halved until it is no deeper than this.
const SLICE_DEPTH: usize = 4096;
/// Fewer multiplications than this are not worth handing to another thread.
const TASK_MULTIPLICATIONS: usize = 1 << 17;

pub(super) fn multiply<T: Element>(op: &Gemm<'_, T>, throttle: &Throttle<'_>, out: &mut [T]) {
    let Gemm { products, m, n, k, .. } = *op;
    if out.is_empty() || k == 0 {
        return out.fill(T::zero());
    } else if narrow::suits(op) {
        return narrow::multiply(op, throttle, out);
    }
    let enough_tiles = |side: &usize| {
        products * m.div_ceil(*side) * n.div_ceil(*side)
            >= TILES_PER_THREAD * rayon::current_num_threads()
    };
    let (side, slice_depth) =
        TILE_SIDES.into_iter().find(enough_tiles).map_or((64, SLICE_DEPTH), |side| (side, k));
    let products_per_task = TASK_MULTIPLICATIONS.div_ceil((m * n).saturating_mul(k));
    out.par_chunks_mut(m * n).with_min_len(products_per_task).enumerate().for_each(
        |(product, out)| {
            Product { op, throttle, product, side, slice_depth }.compute(0..k, out);
        },
    );
}

/// aᵀ·b for operands in segments: the sum of the products between their seams.
pub(super) fn add_bands<T: Element>(op: &Gemm<'_, T>, throttle: &Throttle<'_>, out: &mut [T]) {
    let (stored, mut part) = (op.a.transposed(), vec![T::zero(); out.len()]);
    out.fill(T::zero());
    for rows in tiles(0..op.k, usize::MAX, stored.seams().chain(op.b.seams())) {
        let band =
            Gemm { a: stored.band(&rows).transposed(), b: op.b.band(&rows), k: rows.len(), ..*op };
        multiply(&band, throttle, &mut part);
        out.iter_mut().zip(&part).for_each(|(total, &part)| *total = (*total + part).canonical());
    }
}

/// For one product with no empty side, on this thread.
pub(crate) fn multiply_alone<T: Element>(op: &Gemm<'_, T>, throttle: &Throttle<'_>, out: &mut [T]) {
    Product { op, throttle, product: 0, side: usize::MAX, slice_depth: op.k }.compute(0..op.k, out);
}

struct Product<'a, T> {
    op: &'a Gemm<'a, T>,
    throttle: &'a Throttle<'a>,
    product: usize,
    side: usize,
    slice_depth: usize,
}

/// The first value of a tile of the result, which one thread alone may write.
struct Tile<T>(*mut T);

// SAFETY: a `Tile` stands for exclusive access to its values, like a `&mut [T]` with gaps.
unsafe impl<T: Send> Send for Tile<T> {}

impl<T: Element> Product<'_, T> {
    fn compute(&self, depths: Range<usize>, out: &mut [T]) {
        let Gemm { m, n, .. } = *self.op;
        if depths.len() <= self.slice_depth {
            return self.compute_tiles(0..m, 0..n, &depths, Tile(out[..m * n].as_mut_ptr()));
        }
        let (front, back) = halves(depths, 1);
        let mut partial = vec![T::zero(); out.len()];
        rayon::join(|| self.compute(front, out), || self.compute(back, &mut partial));
        for (value, other) in out.iter_mut().zip(partial) {
            *value = (*value + other).canonical();
        }
    }

    fn compute_tiles(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        depths: &Range<usize>,
        out: Tile<T>,
    ) {
        let multiplications = (rows.len() * columns.len()).saturating_mul(depths.len());
        if rows.len().max(columns.len()) <= self.side || multiplications <= TASK_MULTIPLICATIONS {
            self.throttle.chunk(|| self.compute_tile(rows, columns, depths, out));
            return;
        }
        let (first, second, distance) = if rows.len() >= columns.len() {
            let (top, bottom) = halves(rows, self.side);
            ((top.clone(), columns.clone()), (bottom, columns), top.len() * self.op.n)
        } else {
            let (left, right) = halves(columns, self.side);
            ((rows.clone(), left.clone()), (rows, right), left.len())
        };
        let second_out = Tile(out.0.wrapping_add(distance));
        rayon::join(
            || self.compute_tiles(first.0, first.1, depths, out),
            || self.compute_tiles(second.0, second.1, depths, second_out),
        );
    }

    fn compute_tile(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        depths: &Range<usize>,
        out: Tile<T>,
    ) {
        let Gemm { a, b, n, .. } = self.op;
        let (a_row_stride, a_column_stride) = a.strides();
        let (b_row_stride, b_column_stride) = b.strides();
        let a = &a.values_from(self.product)
            [rows.start * a_row_stride + depths.start * a_column_stride..];
        let b = &b.values_from(self.product)
            [depths.start * b_row_stride + columns.start * b_column_stride..];
        // SAFETY: `Matrix` checked that each operand holds every value that its shape and strides
        // reach, and the ranges lie within those shapes. `out` is the corner of `rows` × `columns`
        // in an exclusively borrowed result `n` wide, which `compute_tiles` cut into disjoint tiles.
        unsafe {
            gemm::gemm(
                rows.len(),
                columns.len(),
                depths.len(),
                out.0,
                1,
                *n as isize,
                false,
                a.as_ptr(),
                a_column_stride as isize,
                a_row_stride as isize,
                b.as_ptr(),
                b_column_stride as isize,
                b_row_stride as isize,
                // The crate computes out = alpha·out + beta·A·B, the reverse of BLAS's names.
                T::zero(),
                T::one(),
                false,
                false,
                false,
                gemm::Parallelism::None,
            );
            // Whole rows are one run.
            let runs = if columns.len() == *n { 1 } else { rows.len() };
            let len = rows.len() / runs * columns.len();
            vectorised(
                #[inline(always)]
                || {
                    for run in 0..runs {
                        for value in std::slice::from_raw_parts_mut(out.0.add(run * n), len) {
                            *value = value.canonical();
                        }
                    }
                },
            );
        }
    }
}

/// Cuts a range longer than `step` near its middle, at a multiple of `step`.
fn halves(range: Range<usize>, step: usize) -> (Range<usize>, Range<usize>) {
    let middle = range.start + range.len().div_ceil(step) / 2 * step;
    (range.start..middle, middle..range.end)
}
