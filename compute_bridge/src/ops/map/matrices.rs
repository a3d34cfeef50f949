//! A small matrix for each row, on one core. Operands and results lie end to end.

use algebra::{Goal, System, solve_plainly};

use crate::ops::gemm::{Gemm, narrow};
use crate::tensor::{Element, Matrix, lane_sum, vectorised};

pub(super) fn multiply<T: Element>([a, b]: [&[T]; 2], [m, k, n]: [usize; 3], out: &mut [T]) {
    let count = out.len() / (m * n);
    let batch =
        Matrix::batch(a, count, m, k).and_then(|a| Gemm::new(a, Matrix::batch(b, count, k, n)?));
    if let Some(batch) = batch.ok().filter(narrow::suits) {
        return narrow::multiply_from(&batch, 0, out);
    }
    vectorised(
        #[inline(always)]
        || {
            for (at, (row, sums)) in a.chunks_exact(k).zip(out.chunks_exact_mut(n)).enumerate() {
                let right = &b[at / m * k * n..][..k * n];
                if let [sum] = sums {
                    *sum = lane_sum::<8, _, _, _>(row, right, |a, b| a * b).canonical();
                    continue;
                }
                sums.fill(T::zero());
                for (&factor, terms) in row.iter().zip(right.chunks_exact(n)) {
                    sums.iter_mut()
                        .zip(terms)
                        .for_each(|(sum, &it)| *sum = factor.mul_add(it, *sum));
                }
                sums.iter_mut().for_each(|sum| *sum = sum.canonical());
            }
        },
    );
}

pub(super) fn transpose<T: Element>(values: &[T], [rows, columns]: [usize; 2], out: &mut [T]) {
    for (matrix, out) in
        values.chunks_exact(rows * columns).zip(out.chunks_exact_mut(rows * columns))
    {
        for (column, out) in out.chunks_exact_mut(rows).enumerate() {
            out.iter_mut()
                .enumerate()
                .for_each(|(row, slot)| *slot = matrix[row * columns + column]);
        }
    }
}

/// As [`Node::Solve`](crate::Node::Solve), for `count` systems.
pub(super) fn solve<T: Element>(operands: [&[T]; 2], count: usize, out: &mut [T]) {
    let [a, b] = operands.map(|it| Vec::from_iter(it.iter().map(|value| value.widened())));
    let (side, mut found) = ((a.len() / count).isqrt(), vec![0.0; out.len() / count]);
    let goal = Goal::Solution(&b, (side, found.len() / side));
    let systems = System::batch(count, &a, (side, side), goal);
    for (at, out) in out.chunks_exact_mut(found.len()).enumerate() {
        if !systems.as_ref().is_ok_and(|it| solve_plainly(it.nth(at), &mut found)) {
            found.fill(f64::NAN);
        }
        out.iter_mut().zip(&found).for_each(|(slot, &it)| *slot = T::rounded(it).canonical());
    }
}
