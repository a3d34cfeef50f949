//! Passes over a whole matrix, on all threads. Done by one, the copies around a large factorisation
//! take longer than its arithmetic.

use faer::{MatMut, MatRef};
use rayon::prelude::*;

use crate::{Context, Dense, Error, Result};

/// Fewer values than this are not worth handing to another thread.
const LEAST_BAND_VALUES: usize = 1 << 14;
/// Bands differ in their work, so a thread that is done takes another's.
const BANDS_PER_THREAD: usize = 2;
/// A tile of this side stays in the cache while it is transposed.
const TILE: usize = 16;
/// Columns that lie a power of two apart would compete for the same sets of the cache.
const PADDING: usize = 8;
/// Rounding in FLOAT leaves a symmetric matrix well within this share of its largest value.
const ASYMMETRY: f64 = 1e-5;

/// A matrix that is stored by columns, as faer's kernels prefer. One thread alone clears faer's own.
pub(crate) struct Columns {
    /// Each of its rows is a column and its padding.
    transposed: Dense,
    rows: usize,
}

impl Columns {
    pub fn view(&self) -> MatRef<'_, f64> {
        self.transposed.view().transpose().subrows(0, self.rows)
    }

    pub fn view_mut(&mut self) -> MatMut<'_, f64> {
        self.transposed.view_mut().transpose_mut().subrows_mut(0, self.rows)
    }
}

type BandWork<'a> = &'a (dyn Fn(usize, MatMut<'_, f64>) + Sync);

impl Context<'_> {
    /// Gives `work` bands of the columns of `matrix`, each with the number of its first.
    pub(crate) fn for_bands(self, matrix: MatMut<'_, f64>, work: BandWork<'_>) {
        let (rows, columns) = matrix.shape();
        let share = columns.div_ceil(BANDS_PER_THREAD * self.threads).next_multiple_of(TILE);
        let width = share.max(LEAST_BAND_VALUES.div_ceil(rows.max(1)));
        if self.threads == 1 || width >= columns {
            return work(0, matrix);
        }
        let bands = matrix.par_col_chunks_mut(width).enumerate();
        bands.for_each(|(number, band)| work(number * width, band));
    }

    /// `at` of each of `0..count`, which touches about that many `values`.
    pub(crate) fn each<T: Send>(
        self,
        count: usize,
        values: usize,
        at: impl Fn(usize) -> T + Sync,
    ) -> Vec<T> {
        let least = LEAST_BAND_VALUES.div_ceil(values.max(1)).max(TILE);
        match self.threads > 1 && count > least {
            true => (0..count).into_par_iter().with_min_len(least).map(&at).collect(),
            false => (0..count).map(at).collect(),
        }
    }

    /// Does both, at once if it can.
    pub(crate) fn join<A: Send, B: Send>(
        self,
        a: impl FnOnce() -> A + Send,
        b: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        if self.threads > 1 { rayon::join(a, b) } else { (a(), b()) }
    }

    /// With `at(row, column)` in each place.
    pub(crate) fn columns(
        self,
        rows: usize,
        columns: usize,
        at: impl Fn(usize, usize) -> f64 + Sync,
    ) -> Columns {
        let transposed = self.zeros(columns, rows.next_multiple_of(PADDING) + PADDING);
        let mut matrix = Columns { transposed, rows };
        self.fill(matrix.view_mut(), at);
        matrix
    }

    pub(crate) fn by_columns(self, a: MatRef<'_, f64>) -> Columns {
        self.columns(a.nrows(), a.ncols(), |row, column| a[(row, column)])
    }

    /// The matrix whose rows of `columns` lie end to end in `values`.
    pub fn copy(self, rows: usize, columns: usize, values: &[f64]) -> Dense {
        Dense::new(rows, columns, self.each(values.len(), 1, |at| values[at]))
    }

    /// The largest magnitude in the row-major `a`, or a NaN if it has one.
    pub(crate) fn largest(self, a: MatRef<'_, f64>) -> f64 {
        // Magnitudes are in the order of their bits, with NaN last.
        let of_row = |row| a.row(row).iter().map(|it| it.abs().to_bits()).max().unwrap_or(0);
        f64::from_bits(self.each(a.nrows(), a.ncols(), of_row).into_iter().max().unwrap_or(0))
    }

    /// For a square `a`, which must also be finite.
    pub(crate) fn require_symmetric(self, a: MatRef<'_, f64>) -> Result<()> {
        let (side, tolerance) = (a.nrows(), ASYMMETRY * self.largest(a));
        let is_mirrored = |i| (0..i).all(|j| (a[(i, j)] - a[(j, i)]).abs() <= tolerance);
        if !tolerance.is_finite() {
            Err(Error::NotFinite)
        } else if self.each(side, side, is_mirrored).contains(&false) {
            Err(Error::NotSymmetric)
        } else {
            Ok(())
        }
    }

    fn zeros(self, rows: usize, columns: usize) -> Dense {
        Dense::new(rows, columns, self.each(rows * columns, 1, |_| 0.0))
    }

    /// Puts `at(row, column)` in each place. It is quickest if `matrix` is stored by columns.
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
}
