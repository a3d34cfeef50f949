//! Singular values and eigenvalues.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::svd::{ComputeSvdVectors, svd, svd_scratch};
use faer::{ColRef, Mat, Par};

use crate::dense::power_of_two_near;
use crate::{Context, Dense, Error, Result};

/// Reducing a matrix takes a step for each column. With fewer values, a step is done before other threads wake.
const FEWEST_SHARED_VALUES: usize = 1 << 19;

impl Context<'_> {
    fn par_for(self, a: &Dense) -> Par {
        if a.values().len() < FEWEST_SHARED_VALUES { Par::Seq } else { self.par() }
    }

    /// The thin U, the singular values in one descending row, and Vᵀ.
    pub fn svd(self, a: &Dense) -> Result<[Dense; 3]> {
        let (rows, columns) = a.shape();
        if rows == columns && a.view() == a.view().transpose() {
            return self.symmetric_svd(a);
        }
        let rank = rows.min(columns);
        let (mut u, mut v) = (Mat::zeros(rows, rank), Mat::zeros(columns, rank));
        let values = self.singular_values(a, Some([&mut u, &mut v]))?;
        let signs: Vec<f64> = v.col_iter().map(sign_of_largest).collect();
        Ok([
            Dense::from_fn(rows, rank, |row, column| u[(row, column)] * signs[column]),
            values,
            Dense::from_fn(rank, columns, |row, column| v[(column, row)] * signs[row]),
        ])
    }

    /// The singular values are the magnitudes of the eigenvalues, which take half the time.
    fn symmetric_svd(self, a: &Dense) -> Result<[Dense; 3]> {
        let [values, vectors] = self.eigh(a)?;
        let (values, vectors, side) = (values.values(), vectors.view(), a.side()?);
        let mut order = Vec::from_iter(0..side);
        order.sort_by(|&i, &j| values[j].abs().total_cmp(&values[i].abs()));
        let sign = |at: usize| if values[order[at]] < 0.0 { -1.0 } else { 1.0 };
        Ok([
            Dense::from_fn(side, side, |row, at| vectors[(row, order[at])] * sign(at)),
            Dense::from_fn(1, side, |_, at| values[order[at]].abs()),
            Dense::from_fn(side, side, |at, column| vectors[(column, order[at])]),
        ])
    }

    pub(crate) fn singular_values(
        self,
        a: &Dense,
        vectors: Option<[&mut Mat<f64>; 2]>,
    ) -> Result<Dense> {
        let (scaled, scale) = near_one(a)?;
        let (rows, columns) = a.shape();
        let mut values = Diag::zeros(rows.min(columns));
        let wanted =
            if vectors.is_some() { ComputeSvdVectors::Thin } else { ComputeSvdVectors::No };
        let (u, v) = vectors.map(|[u, v]| (u.as_mut(), v.as_mut())).unzip();
        let mut room = MemBuffer::new(svd_scratch::<f64>(
            rows,
            columns,
            wanted,
            wanted,
            self.par_for(a),
            Default::default(),
        ));
        svd(
            scaled.as_ref(),
            values.as_mut(),
            u,
            v,
            self.par_for(a),
            MemStack::new(&mut room),
            Default::default(),
        )
        .map_err(|_| Error::NoConvergence)?;
        Ok(Dense::from_fn(1, rows.min(columns), |_, at| values[at] * scale))
    }

    /// The eigenvalues of a symmetric matrix in one ascending row, and its eigenvectors as columns.
    pub fn eigh(self, a: &Dense) -> Result<[Dense; 2]> {
        let side = a.side()?;
        self.require_symmetric(a.view())?;
        let (scaled, scale) = near_one(a)?;
        if side == 0 {
            return Ok([Dense::of_nan(1, 0), a.clone()]);
        }
        let mut values = Diag::zeros(side);
        let mut vectors = Mat::zeros(side, side);
        let room = self_adjoint_evd_scratch::<f64>(
            side,
            ComputeEigenvectors::Yes,
            self.par_for(a),
            Default::default(),
        );
        let mut room = MemBuffer::new(room);
        self_adjoint_evd(
            scaled.as_ref(),
            values.as_mut(),
            Some(vectors.as_mut()),
            self.par_for(a),
            MemStack::new(&mut room),
            Default::default(),
        )
        .map_err(|_| Error::NoConvergence)?;
        let signs: Vec<f64> = vectors.col_iter().map(sign_of_largest).collect();
        Ok([
            Dense::from_fn(1, side, |_, at| values[at] * scale),
            Dense::from_fn(side, side, |row, column| vectors[(row, column)] * signs[column]),
        ])
    }
}

/// `a` divided by a power of two, and that power. The iterations square their values.
fn near_one(a: &Dense) -> Result<(Mat<f64>, f64)> {
    if !a.is_finite() {
        return Err(Error::NotFinite);
    }
    let (rows, columns) = a.shape();
    let scale = power_of_two_near(a.largest());
    Ok((Mat::from_fn(rows, columns, |row, column| a.view()[(row, column)] / scale), scale))
}

/// A vector and its negative are equally right. The one whose largest value is positive is given.
fn sign_of_largest(vector: ColRef<'_, f64>) -> f64 {
    vector
        .iter()
        .fold(0.0f64, |kept, &value| if value.abs() > kept.abs() { value } else { kept })
        .signum()
}
