//! LU with partial pivoting, and what follows from it.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::linalg::triangular_solve::{
    solve_unit_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Mat, MatMut, Par};

use crate::context::PANEL;
use crate::{Context, Dense, Error, Result};

const HEAVY_CANCELLATION: f64 = 1e-8;
const COLUMNS_PER_THREAD: usize = 16;

struct Lu {
    factors: Mat<f64>,
    /// The row of the matrix that each row of the factors stands for.
    order: Vec<usize>,
    is_odd: bool,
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
        if !a.is_finite() {
            return Ok(Dense::of_nan(side, columns));
        }
        let Lu { factors, order, .. } = self.lu(a)?.ok_or(Error::Singular)?;
        let mut x = Mat::zeros(side, columns);
        self.fill(x.as_mut(), |row, column| b(order[row], column));
        let solve = |mut x: MatMut<'_, f64>, par| {
            solve_unit_lower_triangular_in_place(factors.as_ref(), x.as_mut(), par);
            solve_upper_triangular_in_place(factors.as_ref(), x, par);
        };
        // Threads that each solve for their own columns never wait for each other.
        match columns >= COLUMNS_PER_THREAD * self.threads {
            true => self.for_bands(x.as_mut(), &|_, band| solve(band, Par::Seq)),
            false => solve(x.as_mut(), self.par()),
        }
        Ok(self.by_rows(&x))
    }

    /// The determinant, which is 0 for all that [`solve`](Self::solve) finds singular.
    pub fn determinant(self, a: &Dense) -> Result<f64> {
        let side = a.side()?;
        if !a.is_finite() {
            return Ok(f64::NAN);
        }
        let Some(Lu { factors, is_odd, .. }) = self.lu(a)? else { return Ok(0.0) };
        let mut pivots: Vec<f64> = (0..side).map(|at| factors[(at, at)]).collect();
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
        let (order, is_odd) = self.factor_lu(factors.as_mut())?;
        // Blocks of pivots keep the rows of U that they read in the cache.
        let mut terms = vec![0.0; side];
        for (block, terms) in terms.chunks_mut(PANEL).enumerate() {
            for k in 0..block * PANEL + terms.len() {
                for (at, sum) in (block * PANEL..).zip(&mut *terms).filter(|(at, _)| *at > k) {
                    *sum += (factors[(at, k)] * factors[(k, at)]).abs();
                }
            }
        }
        let survivals = (0..side).map(|at| (factors[(at, at)] / terms[at]).abs());
        let is_singular = self.is_singular(a, survivals.collect())?;
        Ok((!is_singular).then_some(Lu { factors, order, is_odd }))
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

    fn factor_lu(self, a: MatMut<'_, f64>) -> Result<(Vec<usize>, bool)> {
        let (rows, columns) = a.shape();
        if columns <= PANEL {
            let (mut order, mut inverse) = (vec![0; rows], vec![0; rows]);
            let room =
                lu_in_place_scratch::<usize, f64>(rows, columns, self.par(), Default::default());
            let mut room = MemBuffer::new(room);
            let (found, _) = lu_in_place(
                a,
                &mut order,
                &mut inverse,
                self.par(),
                MemStack::new(&mut room),
                Default::default(),
            );
            return Ok((order, found.transposition_count % 2 == 1));
        }
        let half = columns / 2;
        let (mut left, mut right) = a.split_at_col_mut(half);
        let (mut order, is_odd) = self.factor_lu(left.as_mut())?;
        self.reorder(right.as_mut(), &order);

        let (corner, below) = left.split_at_row_mut(half);
        let (mut beside, mut rest) = right.split_at_row_mut(half);
        self.for_bands(beside.as_mut(), &|_, band| {
            solve_unit_lower_triangular_in_place(corner.as_ref(), band, Par::Seq)
        });
        self.add_product(rest.as_mut(), -1.0, below.as_ref(), beside.as_ref())?;
        let (later, is_later_odd) = self.factor_lu(rest)?;
        self.reorder(below, &later);
        let earlier = order.split_off(half);
        order.extend(later.iter().map(|&row| earlier[row]));
        Ok((order, is_odd != is_later_odd))
    }

    fn reorder(self, matrix: MatMut<'_, f64>, order: &[usize]) {
        self.for_bands(matrix, &|_, band| {
            let mut moved = Vec::with_capacity(order.len());
            for column in band.col_iter_mut() {
                moved.extend(order.iter().map(|&row| column[row]));
                column.iter_mut().zip(moved.drain(..)).for_each(|(slot, value)| *slot = value);
            }
        });
    }
}
