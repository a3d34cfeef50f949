//! Passes over a whole matrix, on all threads. Done by one, the copies around a large factorisation
//! take longer than its arithmetic.

use faer::utils::thread::join_raw;
use faer::{Mat, MatMut, Par};

use crate::{Context, Dense};

/// Fewer values than this are not worth handing to another thread.
const LEAST_BAND_VALUES: usize = 1 << 14;
/// A tile of this side stays in the cache while it is transposed.
const TILE: usize = 16;

type BandWork<'a> = &'a (dyn Fn(usize, MatMut<'_, f64>) + Sync);

impl Context<'_> {
    /// Gives `work` bands of the columns of `matrix`, each with the number of its first.
    pub(crate) fn for_bands(self, matrix: MatMut<'_, f64>, work: BandWork<'_>) {
        split(self.par(), 0, matrix, work);
    }

    /// Sets each place of `matrix`, which is stored by columns, to `at(row, column)`.
    pub(crate) fn fill(self, matrix: MatMut<'_, f64>, at: impl Fn(usize, usize) -> f64 + Sync) {
        self.for_bands(matrix, &|first, mut band| {
            let (rows, columns) = band.shape();
            for left in (0..columns).step_by(TILE) {
                for top in (0..rows).step_by(TILE) {
                    for column in left..columns.min(left + TILE) {
                        for row in top..rows.min(top + TILE) {
                            band[(row, column)] = at(row, first + column);
                        }
                    }
                }
            }
        });
    }

    /// A copy in faer's own layout, which its kernels prefer.
    pub(crate) fn by_columns(self, a: &Dense) -> Mat<f64> {
        let (rows, columns) = a.shape();
        let mut copy = Mat::zeros(rows, columns);
        self.fill(copy.as_mut(), |row, column| a.values()[row * columns + column]);
        copy
    }

    /// Undoes [`Self::by_columns`].
    pub(crate) fn by_rows(self, a: &Mat<f64>) -> Dense {
        let (rows, columns) = a.shape();
        let mut copy = Dense::new(rows, columns, vec![0.0; rows * columns]);
        self.fill(copy.view_mut().transpose_mut(), |column, row| a[(row, column)]);
        copy
    }
}

fn split(par: Par, first: usize, matrix: MatMut<'_, f64>, work: BandWork<'_>) {
    let half = matrix.ncols() / 2;
    if par.degree() == 1 || half * matrix.nrows() < LEAST_BAND_VALUES {
        return work(first, matrix);
    }
    let (left, right) = matrix.split_at_col_mut(half);
    join_raw(|par| split(par, first, left, work), |par| split(par, first + half, right, work), par);
}
