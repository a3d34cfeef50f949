//! Cuts a product into blocks that each fit one dispatch.

use std::ops::Range;

use super::Gemm;
use crate::backend::{DEEPEST_TILE, MOST_TURNS, Region};
use crate::tensor::Matrix;

/// The copies of one block overlap the computing of the next.
const MOST_MULTIPLICATIONS: f64 = (1u64 << 36) as f64;

/// Rows that are uploaded for one call go in bands of this size, with their results, for the same reason.
const BAND_BYTES: usize = 32 << 20;
/// A whole number of any kernel's tiles.
const BAND_STEP: usize = 128;

/// The sizes of a block. It holds either several whole products or part of one.
#[derive(Debug, Clone, Copy)]
pub(super) struct BlockSize {
    pub products: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl BlockSize {
    /// The largest block, found by halving, in which no matrix has more than `most_values`, nor have
    /// the partial products of its slices.
    pub fn largest<T>(op: &Gemm<'_, T>, most_values: usize) -> Self {
        let mut size = Self { products: op.products, m: op.m, n: op.n, k: op.k };
        loop {
            let Self { products, m, n, k } = size;
            let slices = k.div_ceil(DEEPEST_TILE).max(1);
            let largest_matrix = (products * m * n)
                .saturating_mul(slices)
                .max(op.a.count.min(products) * m * k)
                .max(op.b.count.min(products) * k * n);
            if largest_matrix <= most_values
                && slices <= MOST_TURNS
                && (op.is_resident || (products * m * n) as f64 * k as f64 <= MOST_MULTIPLICATIONS)
            {
                return size.banded(op);
            }
            let longest = if products > 1 {
                &mut size.products
            } else if m >= n.max(k) {
                &mut size.m
            } else if n >= k {
                &mut size.n
            } else {
                &mut size.k
            };
            *longest = longest.div_ceil(2);
        }
    }

    /// Only where all of B is one block, which is then uploaded once.
    fn banded<T>(self, op: &Gemm<'_, T>) -> Self {
        let Self { products, m, n, k } = self;
        if !op.uploads_a || op.a.transposed || (products, n, k) != (1, op.n, op.k) {
            return self;
        }
        let rows = BAND_BYTES / ((k + n).max(1) * size_of::<T>());
        Self { m: m.min(rows.max(1).next_multiple_of(BAND_STEP)), ..self }
    }
}

/// Where `rows` and `columns` of some `products` lie among the values of `matrix`.
pub(super) fn block_of<T>(
    matrix: &Matrix<'_, T>,
    products: &Range<usize>,
    rows: Range<usize>,
    columns: Range<usize>,
) -> Region {
    let products = if matrix.count == 1 { 0..1 } else { products.clone() };
    if matrix.transposed {
        stored_block(&products, columns, rows, (matrix.columns, matrix.rows))
    } else {
        stored_block(&products, rows, columns, (matrix.rows, matrix.columns))
    }
}

/// A block of row-major matrices, each of `height` rows of `width` values.
pub(super) fn stored_block(
    products: &Range<usize>,
    rows: Range<usize>,
    columns: Range<usize>,
    (height, width): (usize, usize),
) -> Region {
    Region::rectangle(
        products.start * height + rows.start..(products.end - 1) * height + rows.end,
        columns,
        width,
    )
}
