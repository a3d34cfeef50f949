//! Products on the CPU: the `gemm` crate computes blocks, and rayon shares them out.

use std::ops::Range;

use gemm::Parallelism;
use rayon::prelude::*;

use super::Gemm;
use crate::Element;

/// Less arithmetic than this is not worth handing to another thread.
const TASK_FLOPS: usize = 1 << 18;

pub(super) fn multiply<T: Element>(op: &Gemm<'_, T>, out: &mut [T]) {
    let Gemm { products, m, n, k, .. } = *op;
    if out.is_empty() || k == 0 {
        return out.fill(T::zero());
    }
    let threads = rayon::current_num_threads();
    let tasks_for = |flops_each: usize| TASK_FLOPS.div_ceil(flops_each);
    if products >= threads {
        let each = out
            .par_chunks_mut(m * n)
            .with_min_len(tasks_for((2 * m * n).saturating_mul(k)))
            .enumerate();
        each.for_each(|(product, out)| multiply_rows(op, product, 0..m, out, Parallelism::None));
        return;
    }
    for (product, out) in out.chunks_mut(m * n).enumerate() {
        if m >= threads * n.max(64) {
            // Tall: B stays in each core's cache, and bands of rows need no coordination.
            let band = m.div_ceil(4 * threads).min(4096).max(tasks_for(2 * n * k));
            out.par_chunks_mut(band * n).enumerate().for_each(|(index, out)| {
                multiply_rows(
                    op,
                    product,
                    index * band..m.min((index + 1) * band),
                    out,
                    Parallelism::None,
                );
            });
        } else {
            multiply_rows(op, product, 0..m, out, Parallelism::Rayon(threads));
        }
    }
}

fn multiply_rows<T: Element>(
    op: &Gemm<'_, T>,
    product: usize,
    rows: Range<usize>,
    out: &mut [T],
    parallelism: Parallelism,
) {
    let (a_row_stride, a_column_stride) = op.a.strides();
    let (b_row_stride, b_column_stride) = op.b.strides();
    let a = &op.a.values_from(product)[rows.start * a_row_stride..];
    let b = op.b.values_from(product);
    let out = &mut out[..rows.len() * op.n];
    // SAFETY: `Matrix` and `Gemm` checked that each operand holds every value that its shape and
    // strides reach, `rows` lies within A, and `out` is exactly the exclusive rows × n result.
    unsafe {
        gemm::gemm(
            rows.len(),
            op.n,
            op.k,
            out.as_mut_ptr(),
            1,
            op.n as isize,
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
            parallelism,
        );
    }
    let canonicalize =
        |values: &mut [T]| values.iter_mut().for_each(|value| *value = value.canonical());
    match parallelism {
        Parallelism::None => canonicalize(out),
        Parallelism::Rayon(_) => out.par_chunks_mut(1 << 16).for_each(canonicalize),
    }
}
