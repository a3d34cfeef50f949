//! Householder QR, by recursion on halves of the columns.
//!
//! faer's own driver discards the rest of any column that is within 16 · rows · ε of the earlier
//! ones. That would erase real information from ill-conditioned data, so only its reflectors are used.

use faer::linalg::householder::make_householder_in_place;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Mat, MatMut, MatRef};

use crate::dense::power_of_two_near;
use crate::{Context, Dense, Result};

const BAND_ROWS: usize = 16;

/// A = (I − V · T⁻¹ · Vᵀ) · R
pub(crate) struct Qr {
    v: Mat<f64>,
    t: Mat<f64>,
    /// With as many rows as the shorter side of A.
    pub r: Mat<f64>,
}

impl Context<'_> {
    /// The thin Q and R, with no negative value on the diagonal of R. They are NaNs unless `a` is finite.
    pub fn qr(self, a: &Dense) -> Result<[Dense; 2]> {
        let (rows, columns) = a.shape();
        let rank = rows.min(columns);
        let Some(scales) = self.column_scales(a.values(), columns) else {
            return Ok([Dense::of_nan(rows, rank), Dense::of_nan(rank, columns)]);
        };
        let a = a.view();
        let qr = self.factor_qr(Mat::from_fn(rows, columns, |row, column| {
            a[(row, column)] / scales[column]
        }))?;
        let q = self.times_q(&qr, Mat::identity(rank, rank).as_ref())?;
        let sign = |at: usize| qr.r[(at, at)].signum();
        Ok([
            Dense::from_fn(rows, rank, |row, column| q[(row, column)] * sign(column)),
            Dense::from_fn(rank, columns, |row, column| {
                qr.r[(row, column)] * sign(row) * scales[column]
            }),
        ])
    }

    /// What to divide each column of the row-major `values` by, or `None` if one is not finite.
    /// A reflector adds a column's norm to its first value, which could overflow.
    pub fn column_scales(self, values: &[f64], columns: usize) -> Option<Vec<f64>> {
        // Without their signs, floats are in the order of their bits, and NaN is the largest.
        let widen = |mut largest: Vec<u64>, row: &[f64]| {
            largest.iter_mut().zip(row).for_each(|(own, it)| *own = it.abs().to_bits().max(*own));
            largest
        };
        let of_rows = |rows: &[f64]| {
            let largest = rows.chunks(columns.max(1)).fold(vec![0; columns], widen);
            Vec::from_iter(largest.into_iter().map(f64::from_bits))
        };
        let bands = Vec::from_iter(values.chunks(BAND_ROWS * columns.max(1)));
        let of_bands = self.each(bands.len(), BAND_ROWS * columns, |band| of_rows(bands[band]));
        let scale = |largest: f64| largest.is_finite().then(|| power_of_two_near(largest));
        of_rows(&of_bands.concat()).into_iter().map(scale).collect()
    }

    pub(crate) fn factor_qr(self, mut a: Mat<f64>) -> Result<Qr> {
        let rank = a.nrows().min(a.ncols());
        let (mut v, mut t) = (Mat::zeros(a.nrows(), rank), Mat::zeros(rank, rank));
        if rank > 0 {
            let (left, right) = a.as_mut().split_at_col_mut(rank);
            self.triangulate(left, v.as_mut(), t.as_mut())?;
            self.reflect(v.as_ref(), t.as_ref(), right)?;
        }
        Ok(Qr { v, t, r: a.subrows(0, rank).to_owned() })
    }

    /// The thin Q times `x`.
    pub(crate) fn times_q(self, Qr { v, t, .. }: &Qr, x: MatRef<'_, f64>) -> Result<Mat<f64>> {
        let mut product = Mat::zeros(v.nrows(), x.ncols());
        let mut w = Mat::zeros(x.nrows(), x.ncols());
        product.subrows_mut(0, x.nrows()).copy_from(x);
        self.add_product(w.as_mut(), 1.0, v.subrows(0, x.nrows()).transpose(), x)?;
        solve_upper_triangular_in_place(t.as_ref(), w.as_mut(), self.par());
        self.add_product(product.as_mut(), -1.0, v.as_ref(), w.as_ref())?;
        Ok(product)
    }

    /// `a` has at least one column, and no fewer rows. `v` and `t` start as zeros.
    fn triangulate(
        self,
        a: MatMut<'_, f64>,
        mut v: MatMut<'_, f64>,
        mut t: MatMut<'_, f64>,
    ) -> Result<()> {
        let half = a.ncols() / 2;
        if half == 0 {
            let (mut head, mut tail) = a.col_mut(0).split_at_row_mut(1);
            t[(0, 0)] = make_householder_in_place(&mut head[0], tail.as_mut()).tau;
            v[(0, 0)] = 1.0;
            v.col_mut(0).get_mut(1..).copy_from(tail.as_ref());
            tail.fill(0.0);
            return Ok(());
        }
        let (left, mut right) = a.split_at_col_mut(half);
        let (mut v_left, v_right) = v.split_at_col_mut(half);
        let (mut t_left, t_between, _, t_right) = t.split_at_mut(half, half);
        self.triangulate(left, v_left.as_mut(), t_left.as_mut())?;
        self.reflect(v_left.as_ref(), t_left.as_ref(), right.as_mut())?;
        let mut v_right = v_right.get_mut(half.., ..);
        self.triangulate(right.get_mut(half.., ..), v_right.as_mut(), t_right)?;
        self.add_product(
            t_between,
            1.0,
            v_left.as_ref().get(half.., ..).transpose(),
            v_right.as_ref(),
        )
    }

    /// Multiplies `c` by the transposed Q of `v` and `t`.
    fn reflect(self, v: MatRef<'_, f64>, t: MatRef<'_, f64>, c: MatMut<'_, f64>) -> Result<()> {
        let mut w = Mat::zeros(v.ncols(), c.ncols());
        self.add_product(w.as_mut(), 1.0, v.transpose(), c.as_ref())?;
        solve_lower_triangular_in_place(t.transpose(), w.as_mut(), self.par());
        self.add_product(c, -1.0, v, w.as_ref())
    }
}
