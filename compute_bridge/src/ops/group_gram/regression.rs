//! A group's regression by its normal equations, and one step of refinement against its rows.
//!
//! The step gives the accuracy of a QR, and shows whether the first answer was near enough for that.
//! Where it was not, a QR is taken.

use std::ops::Range;

use algebra::{Context, LeastSquares};

use super::{GroupGram, TILE_ROWS, Workspace, add_up, cross};
use crate::backend::Throttle;
use crate::tensor::{Element, lane_sum, vectorised};

/// With less of a diagonal value left in its pivot, the columns may be dependent.
const LEAST_SURVIVAL: f64 = 1e-7;
/// The error that is left after a correction is about the square of its share.
const LARGEST_CORRECTION: f64 = 1e-7;
/// The products of smaller targets may underflow.
const LEAST_TARGET: f64 = 1e-150;

impl<T: Element> GroupGram<'_, T> {
    pub(super) fn ridge(
        &self,
        throttle: &Throttle<'_>,
        entries: Range<usize>,
        penalty: f64,
        (workspace, gram): (&mut Workspace<T>, &mut Vec<T>),
        out: &mut [T],
    ) {
        let (width, is_one_tile) = (self.width(), entries.len() <= TILE_ROWS);
        let of_tile = |entries: Range<usize>, own: &mut Workspace<T>, sums: &mut [T]| {
            self.x.load(&self.groups.columns[entries.clone()], &mut own.left);
            cross(throttle, entries.len(), [&own.left; 2], sums);
        };
        gram.resize(width * width, T::zero());
        add_up(entries.clone(), &of_tile, workspace, gram);
        let gram = Vec::from_iter(gram.iter().map(|it| it.widened()));
        let survival = workspace.equations.factor(&gram, penalty);

        // From zero, the first correction is the answer of the normal equations.
        out.fill(T::zero());
        let (mut gradient, mut correction) = (vec![T::zero(); width], vec![0.0; width]);
        for _ in 0..2 {
            let known = &*out;
            let of_tile = |entries: Range<usize>, own: &mut Workspace<T>, sums: &mut [T]| {
                if !is_one_tile {
                    self.x.load(&self.groups.columns[entries.clone()], &mut own.left);
                }
                self.weigh_by_residuals(entries, &own.left, known, sums);
            };
            add_up(entries.clone(), &of_tile, workspace, &mut gradient);
            for ((slot, sum), known) in correction.iter_mut().zip(&gradient).zip(known) {
                *slot = sum.widened() - penalty * known.widened();
            }
            workspace.equations.solve(&mut correction);
            out.iter_mut().zip(&correction).for_each(|(it, &more)| *it = *it + T::rounded(more));
        }

        // Each coefficient counts by the norm of its column, so that their units do not matter.
        let scaled =
            |at: usize, value: f64| value.abs() * (gram[at * (width + 1)] + penalty).sqrt();
        let target =
            entries.clone().map(|it| self.groups.weight(it).widened().abs()).fold(0.0, f64::max);
        let size = (0..width).map(|at| scaled(at, out[at].widened())).fold(target, f64::max);
        let is_settled = survival > LEAST_SURVIVAL
            && (target == 0.0 || target > LEAST_TARGET)
            && size.is_finite()
            && (0..width).all(|at| scaled(at, correction[at]) <= LARGEST_CORRECTION * size);
        if !is_settled {
            match self.by_qr(throttle, entries, penalty) {
                Ok(found) => {
                    out.iter_mut().zip(found.values()).for_each(|(a, &b)| *a = T::rounded(b))
                }
                Err(_) => out.fill(T::nan()),
            }
        }
    }

    /// Overwrites `sums` with Xᵀ · (y − X · `coefficients`), for the rows in `tile`.
    fn weigh_by_residuals(
        &self,
        entries: Range<usize>,
        tile: &[T],
        coefficients: &[T],
        sums: &mut [T],
    ) {
        sums.fill(T::zero());
        vectorised(
            #[inline(always)]
            || {
                for (entry, row) in entries.zip(tile.chunks_exact(sums.len())) {
                    let fitted = lane_sum::<8, _, _, _>(row, coefficients, |a, b| a * b);
                    let residual = self.groups.weight(entry) - fitted;
                    sums.iter_mut()
                        .zip(row)
                        .for_each(|(sum, &value)| *sum = *sum + residual * value);
                }
            },
        );
    }

    fn by_qr(
        &self,
        throttle: &Throttle<'_>,
        entries: Range<usize>,
        penalty: f64,
    ) -> algebra::Result<algebra::Dense> {
        let context = Context { products: throttle, threads: 1 };
        let (mut fit, mut row) = (LeastSquares::new(self.width(), 1), Vec::new());
        for entry in entries.take_while(|_| !throttle.cancel.is_set()) {
            self.x.load(&self.groups.columns[entry..=entry], &mut row);
            row.push(self.groups.weight(entry).widened());
            fit.push(context, &row)?;
        }
        throttle.cancel.check().map_err(|cause| algebra::Error::Other(cause.to_string()))?;
        fit.coefficients(context, penalty)
    }
}
