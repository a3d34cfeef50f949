//! Linear regression over a stream of rows.

use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::perm::swap_rows_idx;
use faer::{ColRef, Mat, MatRef};

use crate::{Context, Dense, Error, Result};

/// Rows are gathered up to this many, or three times their length, before they are reduced.
const BLOCK_ROWS: usize = 1024;
/// The factor by which the other columns may inflate the variance of a coefficient, if it is found
/// from the Gram matrix. Rounding errors grow by about as much, where a QR's would by its root.
const MOST_INFLATION: f64 = 256.0;
/// Below this, the terms of a sum of products may have lost digits to underflow.
const LEAST_PRODUCT: f64 = 1e-250;

/// Rows of x and y side by side. Whenever there are many, the R of their QR takes their place: it
/// has the same solution. For the same reason, two of these merge by joining their rows.
#[derive(Debug, Clone)]
pub struct LeastSquares {
    features: usize,
    width: usize,
    /// Of the rows that these stand for.
    count: f64,
    values: Vec<f64>,
}

impl LeastSquares {
    /// For rows with `features` values of x and `targets` values of y, at least one of each.
    pub fn new(features: usize, targets: usize) -> Self {
        Self { features, width: features + targets, count: 0.0, values: Vec::new() }
    }

    /// The memory in use.
    pub fn bytes(&self) -> usize {
        self.values.capacity() * size_of::<f64>()
    }

    /// Adds one observation: x, and then y.
    pub fn push(&mut self, context: Context<'_>, row: &[f64]) -> Result<()> {
        self.add(context, 1.0, row)
    }

    /// What [`merge`](Self::merge) takes.
    pub fn state(&mut self, context: Context<'_>) -> Result<Vec<f64>> {
        self.reduce(context).map(|()| [&[self.count], &self.values[..]].concat())
    }

    /// Adds the observations of another with the same sizes.
    pub fn merge(&mut self, context: Context<'_>, state: &[f64]) -> Result<()> {
        self.add(context, state[0], &state[1..])
    }

    /// Adds `count` observations by their Gram matrix, Xᵀ · X above Yᵀ · X, and says so. It adds
    /// nothing if the columns of X are so nearly dependent that this would cost digits.
    pub fn add_gram(&mut self, context: Context<'_>, count: f64, gram: &[f64]) -> Result<bool> {
        let features = self.features;
        let gram = MatRef::from_row_major_slice(gram, self.width, features);
        let (square, beside) = gram.split_at_row(features);
        let mut l = square.to_owned();
        let is_in_range = |it: &f64| (LEAST_PRODUCT..f64::INFINITY).contains(&it.abs());
        if !square.diagonal().column_vector().iter().all(is_in_range)
            || !beside.row_iter().all(|row| is_in_range(&row.norm_max()) && row.is_all_finite())
        {
            return Ok(false);
        }
        match context.factor_cholesky(l.as_mut()) {
            Err(Error::NotDefinite) => return Ok(false),
            outcome => outcome?,
        }
        // With X = Q · R, R is Lᵀ, and Qᵀ · Y is L⁻¹ · Xᵀ · Y.
        let mut solved =
            Mat::from_fn(features, self.width, |row, column| match column < features {
                true => f64::from(row == column) * square[(row, row)].sqrt(),
                false => gram[(column, row)],
            });
        solve_lower_triangular_in_place(l.as_ref(), solved.as_mut(), context.par());
        if !(0..features).all(|at| solved.col(at).squared_norm_l2() <= MOST_INFLATION) {
            return Ok(false);
        }
        let rows = Dense::from_fn(features, self.width, |row, column| match column < features {
            true if column < row => 0.0,
            true => l[(column, row)],
            false => solved[(row, column)],
        });
        self.add(context, count, rows.values()).map(|()| true)
    }

    fn add(&mut self, context: Context<'_>, count: f64, rows: &[f64]) -> Result<()> {
        self.count += count;
        self.values.extend_from_slice(rows);
        if self.rows().nrows() >= BLOCK_ROWS.max(3 * self.width) {
            self.reduce(context)
        } else {
            Ok(())
        }
    }

    fn rows(&self) -> MatRef<'_, f64> {
        MatRef::from_row_major_slice(&self.values, self.values.len() / self.width, self.width)
    }

    fn reduce(&mut self, context: Context<'_>) -> Result<()> {
        if self.rows().nrows() > self.width {
            let r = context.factor_qr(self.rows().to_owned())?.r;
            self.values.clear();
            r.row_iter().for_each(|row| self.values.extend(row.iter()));
        }
        Ok(())
    }

    /// The B that minimises ‖X·B − Y‖² + `lambda`·‖B‖², with a row for each feature.
    pub fn coefficients(&mut self, context: Context<'_>, lambda: f64) -> Result<Dense> {
        self.reduce(context)?;
        let (rows, features) = (self.rows(), self.features);
        let (x, y) = rows.split_at_col(features);
        if !x.is_all_finite() {
            return Ok(Dense::of_nan(features, y.ncols()));
        }
        if lambda == 0.0 {
            self.check_rank(context, x)?;
        }
        if x.nrows() < features {
            // B is the end of the shortest solution of [√λ·I, X] · Z = Y.
            let qr = context.factor_qr(penalised(x.transpose(), x.nrows(), lambda))?;
            let mut z = y.to_owned();
            solve_lower_triangular_in_place(qr.r.transpose(), z.as_mut(), context.par());
            return Ok(Dense::of(context.times_q(&qr, z.as_ref())?.subrows(x.nrows(), features)));
        }
        let mut r = match is_triangular(x) {
            true => rows.to_owned(),
            false => context.factor_qr(rows.to_owned())?.r,
        };
        if lambda > 0.0 {
            // A reflection cancels the digits of a pivot row that is light, so the heavier goes first.
            let mut stacked = penalised(r.as_ref(), features, lambda);
            for at in (0..features).filter(|&at| r[(at, at)].abs() > lambda.sqrt()) {
                swap_rows_idx(stacked.as_mut(), at, features + at);
            }
            r = context.factor_qr(stacked)?.r;
        }
        let (triangle, mut b) = r.subrows_mut(0, features).split_at_col_mut(features);
        solve_upper_triangular_in_place(triangle.as_ref(), b.as_mut(), context.par());
        Ok(Dense::of(b.as_ref()))
    }

    /// Columns are scaled to unit norm first, so that their units do not matter.
    fn check_rank(&self, context: Context<'_>, x: MatRef<'_, f64>) -> Result<()> {
        let norm = |column: ColRef<'_, f64>| {
            let terms = column.iter().filter(|&&value| value != 0.0);
            terms.fold(f64::MIN_POSITIVE, |norm, &value| norm.hypot(value))
        };
        let norms: Vec<f64> = x.col_iter().map(norm).collect();
        let scaled =
            Dense::from_fn(x.nrows(), x.ncols(), |row, column| x[(row, column)] / norms[column]);
        let columns = self.features;
        let noise = 8.0 * f64::EPSILON * self.count.sqrt().max(columns as f64);
        if x.nrows() >= columns && is_triangular(x) {
            // The two Frobenius norms bound the singular values, and mostly spare computing them.
            let mut inverse = Mat::identity(columns, columns);
            solve_upper_triangular_in_place(
                scaled.view().subrows(0, columns),
                inverse.as_mut(),
                context.par(),
            );
            if 2.0 * noise * (columns as f64 * inverse.squared_norm_l2()).sqrt() < 1.0 {
                return Ok(());
            }
        }
        let values = context.singular_values(&scaled, None)?;
        let noise = noise * values.largest();
        let rank = values.values().iter().filter(|&&value| value > noise).count();
        if rank < columns { Err(Error::RankDeficient { rank, columns }) } else { Ok(()) }
    }
}

fn is_triangular(x: MatRef<'_, f64>) -> bool {
    x.row_iter().enumerate().all(|(at, row)| row.iter().take(at).all(|&value| value == 0.0))
}

/// `rows`, with √λ·I above their first `columns` columns. Below them, a large λ would cancel their digits.
fn penalised(rows: MatRef<'_, f64>, columns: usize, lambda: f64) -> Mat<f64> {
    let mut stacked = Mat::zeros(rows.nrows() + columns, rows.ncols());
    stacked.subrows_mut(columns, rows.nrows()).copy_from(rows);
    stacked.get_mut(..columns, ..columns).diagonal_mut().fill(lambda.sqrt());
    stacked
}
