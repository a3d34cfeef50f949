//! What follows from LU: solutions, inverses and determinants.

use faer::linalg::triangular_solve::{
    solve_unit_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{ColRef, MatMut, Par};

use crate::bands::Columns;
use crate::elimination::Pivots;
use crate::{Context, Dense, Error, Result};

const HEAVY_CANCELLATION: f64 = 1e-8;
const COLUMNS_PER_THREAD: usize = 16;

struct Lu {
    factors: Columns,
    pivots: Pivots,
}

impl Context<'_> {
    /// The x with `a` · x = `b`.
    pub fn solve(self, a: &Dense, b: &Dense) -> Result<Dense> {
        let (side, (rows, columns)) = (a.side()?, b.shape());
        if rows != side {
            return Err(Error::Other(format!(
                "a has the shape [{side}, {side}], but b has {rows} rows"
            )));
        }
        self.solve_for(a, columns, |row, column| b.values()[row * columns + column])
    }

    /// The inverse.
    pub fn inverse(self, a: &Dense) -> Result<Dense> {
        self.solve_for(a, a.side()?, |row, column| f64::from(row == column))
    }

    /// Solves for a right side of `columns`, whose values `b` gives.
    fn solve_for(
        self,
        a: &Dense,
        columns: usize,
        b: impl Fn(usize, usize) -> f64 + Sync,
    ) -> Result<Dense> {
        let side = a.side()?;
        if !self.is_finite(a) {
            return Ok(Dense::of_nan(side, columns));
        }
        let Lu { factors, pivots } = self.lu(a)?.ok_or(Error::Singular)?;
        // With its columns in the order of its rows, an identity stays diagonal.
        let sources = if columns == side { pivots.order.clone() } else { (0..columns).collect() };
        let mut x = self.columns(side, columns, |row, at| b(pivots.order[row], sources[at]));
        let solve = |mut x: MatMut<'_, f64>, par| {
            let zeros =
                |column: ColRef<'_, f64>| column.iter().take_while(|&&it| it == 0.0).count();
            let top = x.as_ref().col_iter().map(zeros).min().unwrap_or(0);
            let lower = factors.view().get(top.., top..);
            solve_unit_lower_triangular_in_place(lower, x.as_mut().get_mut(top.., ..), par);
            solve_upper_triangular_in_place(factors.view(), x, par);
        };
        // Threads that each solve for their own columns never wait for each other.
        match columns >= COLUMNS_PER_THREAD * self.threads {
            true => self.for_bands(x.view_mut(), &|_, band| solve(band, Par::Seq)),
            false => solve(x.view_mut(), self.par()),
        }
        let mut places = vec![0; columns];
        sources.iter().enumerate().for_each(|(at, &source)| places[source] = at);
        let x = x.view();
        Ok(self.rows(side, columns, |row, column| x[(row, places[column])]))
    }

    /// The determinant, which is 0 for all that [`solve`](Self::solve) finds singular.
    pub fn determinant(self, a: &Dense) -> Result<f64> {
        let side = a.side()?;
        if !self.is_finite(a) {
            return Ok(f64::NAN);
        }
        let Some(Lu { factors, pivots: Pivots { is_odd, .. } }) = self.lu(a)? else {
            return Ok(0.0);
        };
        let mut pivots: Vec<f64> = (0..side).map(|at| factors.view()[(at, at)]).collect();
        pivots.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
        // Taking a small pivot while the product is large, and the reverse, keeps it in range.
        let mut pivots = pivots.into_iter();
        let mut product = if is_odd { -1.0f64 } else { 1.0 };
        while let Some(pivot) = if product.abs() < 1.0 { pivots.next_back() } else { pivots.next() }
        {
            product *= pivot;
        }
        Ok(product)
    }

    /// `None` if `a` is singular.
    fn lu(self, a: &Dense) -> Result<Option<Lu>> {
        let (side, mut factors) = (a.side()?, self.by_columns(a));
        let pivots = self.factor_lu(factors.view_mut())?;
        let lu = factors.view();
        let survival = |at: usize| {
            let terms: f64 = (0..at).map(|k| (lu[(at, k)] * lu[(k, at)]).abs()).sum();
            (lu[(at, at)] / terms).abs()
        };
        let is_singular = self.is_singular(a, self.each(side, side, survival))?;
        Ok((!is_singular).then_some(Lu { factors, pivots }))
    }

    /// `survivals` has each pivot over the terms that were subtracted from it. Where those cancelled
    /// heavily, the singular values decide, with rows and columns scaled so that their units do not matter.
    pub(crate) fn is_singular(self, a: &Dense, survivals: Vec<f64>) -> Result<bool> {
        let (side, a) = (survivals.len(), a.view());
        if survivals.iter().all(|&share| share > HEAVY_CANCELLATION) {
            return Ok(false);
        }
        if survivals.iter().any(|&share| share.is_nan() || share <= f64::EPSILON) {
            return Ok(true);
        }
        let of_rows: Vec<f64> = a.row_iter().map(|row| row.norm_max()).collect();
        let of_column =
            |j| (0..side).map(|i| a[(i, j)].abs() / of_rows[i]).fold(f64::MIN_POSITIVE, f64::max);
        let of_columns: Vec<f64> = (0..side).map(of_column).collect();
        let values = self.singular_values(
            &Dense::from_fn(side, side, |i, j| a[(i, j)] / of_rows[i] / of_columns[j]),
            None,
        )?;
        Ok(values.values()[side - 1] <= side as f64 * f64::EPSILON * values.largest())
    }
}
