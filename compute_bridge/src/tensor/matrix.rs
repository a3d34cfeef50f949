use std::any::Any;
use std::ops::Range;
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
    /// Where the rows lie instead, if they are not in one piece. Then `values` is empty.
    pub(crate) segments: &'a [Segment<'a, T>],
}

/// Some consecutive rows of a matrix.
#[derive(Debug, Clone, Copy)]
pub struct Segment<'a, T> {
    /// The number of rows before them.
    pub first_row: usize,
    /// Their values.
    pub values: &'a [T],
    /// Lets them stay on the device, so that a new matrix with the same segment uploads only the others.
    pub owner: Option<&'a Owner>,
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
        Ok(Self { values, count, rows, columns, transposed: false, owner: None, segments: &[] })
    }

    /// Views the rows of `segments` as one matrix of `columns`, without a copy.
    pub fn stacked(segments: &'a [Segment<'a, T>], columns: usize) -> Result<Self> {
        let follow = |rows: usize, segment: &Segment<'_, T>| {
            let own = segment.values.len().checked_div(columns)?;
            (segment.first_row == rows && own * columns == segment.values.len())
                .then_some(rows + own)
        };
        let rows = segments.iter().try_fold(0, follow).ok_or_else(|| {
            Error::Invalid(format!("the segments are not consecutive rows of {columns} values"))
        })?;
        Ok(match segments {
            [only] => Self::new(only.values, rows, columns)?.owned_by(only.owner),
            _ => Self { rows, segments, ..Self::new(&[], 0, columns)? },
        })
    }

    /// The transpose of each matrix, without a copy.
    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, transposed: !self.transposed, ..self }
    }

    /// Promises that the values stay at this address, unchanged, for as long as `owner` lives.
    pub fn owned_by(self, owner: Option<&'a Owner>) -> Self {
        Self { owner, ..self }
    }

    pub(crate) fn len(&self) -> usize {
        self.count * self.rows * self.columns
    }

    pub(crate) fn is_stacked(&self) -> bool {
        !self.segments.is_empty()
    }

    /// The values from the start of `row` to the end of its segment. The matrix is row-major.
    #[inline(always)]
    pub(crate) fn onwards(&self, row: usize) -> &'a [T] {
        if !self.is_stacked() {
            return &self.values[row * self.columns..];
        }
        let segment = &self.segments[self.segments.partition_point(|it| it.first_row <= row) - 1];
        &segment.values[(row - segment.first_row) * self.columns..]
    }

    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> &'a [T] {
        &self.onwards(row)[..self.columns]
    }

    /// `rows`, which lie in one segment.
    pub(crate) fn band(&self, rows: &Range<usize>) -> Self {
        let values = &self.onwards(rows.start)[..rows.len() * self.columns];
        Self { values, count: 1, rows: rows.len(), owner: None, segments: &[], ..*self }
    }

    /// The rows at which a segment starts.
    pub(crate) fn seams(&self) -> impl Iterator<Item = usize> + use<'a, T> {
        self.segments.iter().map(|segment| segment.first_row)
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
