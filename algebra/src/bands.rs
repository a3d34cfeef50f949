//! Passes over a whole matrix, on all threads. Done by one, the copies around a large factorisation
//! take longer than its arithmetic.

use faer::{MatMut, MatRef};
use rayon::prelude::*;

use crate::{Context, Dense};

/// Fewer values than this are not worth handing to another thread.
const LEAST_BAND_VALUES: usize = 1 << 14;
/// Bands differ in their work, so a thread that is done takes another's.
const BANDS_PER_THREAD: usize = 2;
/// A tile of this side stays in the cache while it is transposed.
const TILE: usize = 16;
/// Columns that lie a power of two apart would compete for the same sets of the cache.
const PADDING: usize = 8;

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

    /// Likewise, by rows.
    pub(crate) fn rows(
        self,
        rows: usize,
        columns: usize,
        at: impl Fn(usize, usize) -> f64 + Sync,
    ) -> Dense {
        let mut matrix = self.zeros(rows, columns);
        self.fill(matrix.view_mut().transpose_mut(), |column, row| at(row, column));
        matrix
    }

    pub(crate) fn by_columns(self, a: &Dense) -> Columns {
        let (rows, columns) = a.shape();
        self.columns(rows, columns, |row, column| a.values()[row * columns + column])
    }

    /// The matrix whose rows of `columns` lie end to end in `values`.
    pub fn copy(self, rows: usize, columns: usize, values: &[f64]) -> Dense {
        Dense::new(rows, columns, self.each(values.len(), 1, |at| values[at]))
    }

    pub(crate) fn is_finite(self, a: &Dense) -> bool {
        let (rows, columns) = a.shape();
        let is_finite =
            |row| a.values()[row * columns..][..columns].iter().all(|it| it.is_finite());
        !self.each(rows, columns, is_finite).contains(&false)
    }

    fn zeros(self, rows: usize, columns: usize) -> Dense {
        Dense::new(rows, columns, self.each(rows * columns, 1, |_| 0.0))
    }

    fn fill(self, matrix: MatMut<'_, f64>, at: impl Fn(usize, usize) -> f64 + Sync) {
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
