use std::any::Any;
use std::sync::Arc;

use super::error::{Error, Result};

/// Whatever keeps an operand's memory alive and unchanged, such as a table's chunk.
///
/// The operand's copy on the device is reused until its owner is dropped.
pub type Owner = Arc<dyn Any + Send + Sync>;

/// A borrowed row-major matrix, or a batch of them laid end to end.
#[derive(Debug, Clone, Copy)]
pub struct Matrix<'a, T> {
    pub(crate) values: &'a [T],
    pub(crate) count: usize,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// Whether `values` holds each matrix column by column.
    pub(crate) transposed: bool,
    pub(crate) owner: Option<&'a Owner>,
    /// What `values` was copied together from, if that is known.
    pub(crate) parts: &'a [Self],
}

impl<'a, T> Matrix<'a, T> {
    /// Views `values` as `rows` rows of `columns` values.
    pub fn new(values: &'a [T], rows: usize, columns: usize) -> Result<Self> {
        Self::batch(values, 1, rows, columns)
    }

    /// Views `values` as `count` matrices, each of `rows` rows of `columns` values.
    pub fn batch(values: &'a [T], count: usize, rows: usize, columns: usize) -> Result<Self> {
        let needed = rows.checked_mul(columns).and_then(|size| size.checked_mul(count));
        if needed != Some(values.len()) {
            return Err(Error::Invalid(format!(
                "{} values do not fill {count} × [{rows}, {columns}]",
                values.len()
            )));
        }
        Ok(Self { values, count, rows, columns, transposed: false, owner: None, parts: &[] })
    }

    /// The transpose of each matrix, without a copy.
    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, transposed: !self.transposed, ..self }
    }

    /// Promises that the values stay at this address, unchanged, for as long as `owner` lives.
    pub fn owned_by(self, owner: Option<&'a Owner>) -> Self {
        Self { owner, ..self }
    }

    /// Says that the values are a copy of those of `parts`, end to end. A sparse product then
    /// uploads only the parts that are new.
    #[doc(hidden)]
    pub fn joined_from(self, parts: &'a [Self]) -> Self {
        let is_whole =
            parts.iter().map(|part| part.values.len()).sum::<usize>() == self.values.len();
        Self { parts: if is_whole { parts } else { &[] }, ..self }
    }

    /// The distances between neighbouring rows and between neighbouring columns.
    pub(crate) fn strides(&self) -> (usize, usize) {
        if self.transposed { (1, self.rows) } else { (self.columns, 1) }
    }

    /// The values from the start of the `index`th matrix. A lone matrix stands for every index.
    pub(crate) fn values_from(&self, index: usize) -> &'a [T] {
        let index = if self.count == 1 { 0 } else { index };
        &self.values[index * self.rows * self.columns..]
    }
}
