//! Many products whose right sides are tiny. Packing them would cost more than multiplying them.

use rayon::prelude::*;

use super::Gemm;
use crate::backend::Throttle;
use crate::tensor::{Element, vectorised};

/// The most rows and columns of a right side.
const WIDEST: usize = 8;
const TASK_VALUES: usize = 1 << 15;

pub(crate) fn suits<T>(op: &Gemm<'_, T>) -> bool {
    op.n.max(op.k) <= WIDEST && op.m <= 8 * WIDEST
}

/// For products with no empty side.
pub(super) fn multiply<T: Element>(op: &Gemm<'_, T>, throttle: &Throttle<'_>, out: &mut [T]) {
    let per_task = TASK_VALUES / (op.m * op.n);
    out.par_chunks_mut(per_task * op.m * op.n).enumerate().for_each(|(task, out)| {
        throttle.chunk(|| multiply_from(op, task * per_task, out));
    });
}

/// From the product `first` on, on this thread.
pub(crate) fn multiply_from<T: Element>(op: &Gemm<'_, T>, first: usize, out: &mut [T]) {
    let of_width = [
        products::<T, 1>,
        products::<T, 2>,
        products::<T, 3>,
        products::<T, 4>,
        products::<T, 5>,
        products::<T, 6>,
        products::<T, 7>,
        products::<T, WIDEST>,
    ];
    of_width[op.n - 1](op, first, out);
}

/// With a constant width, a row of the result stays in registers.
fn products<T: Element, const N: usize>(op: &Gemm<'_, T>, first: usize, out: &mut [T]) {
    let ((a_row, a_column), (b_row, b_column)) = (op.a.strides(), op.b.strides());
    let mut right = [[T::zero(); N]; WIDEST];
    vectorised(
        #[inline(always)]
        || {
            for (product, out) in (first..).zip(out.as_chunks_mut::<N>().0.chunks_mut(op.m)) {
                let (a, b) = (op.a.values_from(product), op.b.values_from(product));
                for (k, row) in right[..op.k].iter_mut().enumerate() {
                    *row = std::array::from_fn(|column| b[k * b_row + column * b_column]);
                }
                for (row, out) in out.iter_mut().enumerate() {
                    let mut sums = [T::zero(); N];
                    for (k, terms) in right[..op.k].iter().enumerate() {
                        let factor = a[row * a_row + k * a_column];
                        sums = std::array::from_fn(|it| factor.mul_add(terms[it], sums[it]));
                    }
                    *out = sums.map(T::canonical);
                }
            }
        },
    );
}
