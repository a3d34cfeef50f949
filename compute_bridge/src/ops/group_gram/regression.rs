//! A group's regression by its normal equations, and one step of refinement against its rows.
//!
//! The step gives the accuracy of a QR, and shows whether the first answer was near enough for that.
//! Where it was not, a QR is taken.

use std::ops::Range;

use algebra::{Context, LeastSquares};

use super::GroupGram;
use super::cpu::{Room, TILE_ROWS, Workspace, add_up, cross, store};
use crate::backend::Throttle;
use crate::tensor::{Element, lane_sum, vectorised};

/// With less of a diagonal value left in its pivot, the columns may be dependent.
pub(super) const LEAST_SURVIVAL: f64 = 1e-7;
/// The error that is left after a correction is about the square of its share.
pub(super) const LARGEST_CORRECTION: f64 = 1e-7;
/// The products of smaller targets may underflow.
pub(super) const LEAST_TARGET: f64 = 1e-150;

impl<T: Element> GroupGram<'_, T> {
    pub(super) fn ridge(
        &self,
        throttle: &Throttle<'_>,
        entries: Range<usize>,
        penalty: f64,
        (workspace, gram): Room<'_>,
        out: &mut [T],
    ) {
        let (width, is_one_tile) = (self.width(), entries.len() <= TILE_ROWS);
        let of_tile = |entries: Range<usize>, own: &mut Workspace, sums: &mut [f64]| {
            self.x.load(&self.groups.columns[entries.clone()], &mut own.left);
            cross(throttle, entries.len(), [&own.left; 2], sums);
        };
        gram.resize(width * width, 0.0);
        add_up(entries.clone(), &of_tile, workspace, gram);
        let survival = workspace.equations.factor(gram, penalty);

        // From zero, the first correction is the answer of the normal equations.
        let (mut found, mut correction) = (vec![0.0; width], vec![0.0; width]);
        for _ in 0..2 {
            let of_tile = |entries: Range<usize>, own: &mut Workspace, sums: &mut [f64]| {
                if !is_one_tile {
                    self.x.load(&self.groups.columns[entries.clone()], &mut own.left);
                }
                self.weigh_by_residuals(entries, &own.left, &found, sums);
            };
            add_up(entries.clone(), &of_tile, workspace, &mut correction);
            correction.iter_mut().zip(&found).for_each(|(slope, it)| *slope -= penalty * it);
            workspace.equations.solve(&mut correction);
            found.iter_mut().zip(&correction).for_each(|(it, more)| *it += more);
        }

        // Each coefficient counts by the norm of its column, so that their units do not matter.
        let scaled =
            |at: usize, value: f64| value.abs() * (gram[at * (width + 1)] + penalty).sqrt();
        let target =
            entries.clone().map(|it| self.groups.weight(it).widened().abs()).fold(0.0, f64::max);
        let size = (0..width).map(|at| scaled(at, found[at])).fold(target, f64::max);
        let is_settled = survival > LEAST_SURVIVAL
            && (target == 0.0 || target > LEAST_TARGET)
            && size.is_finite()
            && (0..width).all(|at| scaled(at, correction[at]) <= LARGEST_CORRECTION * size);
        if is_settled { store(&found, out) } else { self.settle(throttle, entries, penalty, out) }
    }

    /// For a group whose normal equations do not give the answer.
    pub(super) fn settle(
        &self,
        throttle: &Throttle<'_>,
        entries: Range<usize>,
        penalty: f64,
        out: &mut [T],
    ) {
        match self.by_qr(throttle, entries, penalty) {
            Ok(found) => store(found.values(), out),
            Err(_) => out.fill(T::nan()),
        }
    }

    /// Overwrites `sums` with Xᵀ · (y − X · `coefficients`), for the rows in `tile`.
    fn weigh_by_residuals(
        &self,
        entries: Range<usize>,
        tile: &[f64],
        coefficients: &[f64],
        sums: &mut [f64],
    ) {
        sums.fill(0.0);
        vectorised(
            #[inline(always)]
            || {
                for (entry, row) in entries.zip(tile.chunks_exact(sums.len())) {
                    let fitted = lane_sum::<8, _, _, _>(row, coefficients, |a, b| a * b);
                    let residual = self.groups.weight(entry).widened() - fitted;
                    sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += residual * value);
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
