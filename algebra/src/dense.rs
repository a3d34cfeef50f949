use faer::{MatMut, MatRef};

use crate::{Error, Result};

/// A row-major matrix.
#[derive(Debug, Clone, PartialEq)]
pub struct Dense {
    rows: usize,
    columns: usize,
    values: Vec<f64>,
}

impl Dense {
    /// The matrix with `at(row, column)` in each place.
    pub fn from_fn(rows: usize, columns: usize, at: impl Fn(usize, usize) -> f64) -> Self {
        let mut values = Vec::with_capacity(rows * columns);
        for row in 0..rows {
            values.extend((0..columns).map(|column| at(row, column)));
        }
        Self { rows, columns, values }
    }

    /// The matrix whose rows of `columns` lie end to end in `values`. Any that are missing are 0.
    pub fn new(rows: usize, columns: usize, mut values: Vec<f64>) -> Self {
        values.resize(rows * columns, 0.0);
        Self { rows, columns, values }
    }

    /// The numbers of rows and of columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.columns)
    }

    /// Row after row.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// Likewise.
    pub fn into_values(self) -> Vec<f64> {
        self.values
    }

    pub(crate) fn of(matrix: MatRef<'_, f64>) -> Self {
        Self::from_fn(matrix.nrows(), matrix.ncols(), |row, column| matrix[(row, column)])
    }

    /// A matrix of NaNs.
    pub fn of_nan(rows: usize, columns: usize) -> Self {
        Self::from_fn(rows, columns, |_, _| f64::NAN)
    }

    pub(crate) fn view(&self) -> MatRef<'_, f64> {
        MatRef::from_row_major_slice(&self.values, self.rows, self.columns)
    }

    pub(crate) fn view_mut(&mut self) -> MatMut<'_, f64> {
        MatMut::from_row_major_slice_mut(&mut self.values, self.rows, self.columns)
    }

    pub(crate) fn is_finite(&self) -> bool {
        self.values.iter().all(|value| value.is_finite())
    }

    pub(crate) fn largest(&self) -> f64 {
        self.values.iter().fold(0.0, |largest, value| value.abs().max(largest))
    }

    pub(crate) fn side(&self) -> Result<usize> {
        (self.rows == self.columns)
            .then_some(self.rows)
            .ok_or(Error::NotSquare(self.rows, self.columns))
    }
}

/// What to divide values up to `largest` by, exactly, to bring them near one.
pub(crate) fn power_of_two_near(largest: f64) -> f64 {
    largest.max(f64::MIN_POSITIVE).log2().floor().min(1023.0).exp2()
}
