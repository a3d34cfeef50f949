//! Operands whose element type is only known at run time.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::csr::Csr;
use super::element::{Dtype, Element, FloatType};
use super::error::{Error, Result};
use super::graph::check_limit;
use super::input::Input;
use super::matrix::{Matrix, Owner};

/// One input of a program.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Data<'a> {
    Dense(Dense<'a>),
    Index(&'a RowIndex),
    SparseF32(&'a Csr<f32>),
    SparseF64(&'a Csr<f64>),
}

impl<'a, T: Element> From<Matrix<'a, T>> for Data<'a> {
    fn from(matrix: Matrix<'a, T>) -> Self {
        Self::Dense(matrix.into())
    }
}

impl<'a, T: Element> From<&'a Csr<T>> for Data<'a> {
    fn from(csr: &'a Csr<T>) -> Self {
        T::sparse(csr)
    }
}

/// A row-major matrix of either precision.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Dense<'a> {
    F32(Matrix<'a, f32>),
    F64(Matrix<'a, f64>),
}

/// Evaluates an expression with the [`Matrix`] of a [`Dense`].
macro_rules! with_matrix {
    ($dense:expr, $matrix:ident => $body:expr) => {
        match $dense {
            $crate::tensor::Dense::F32($matrix) => $body,
            $crate::tensor::Dense::F64($matrix) => $body,
        }
    };
}
pub(crate) use with_matrix;

impl<'a> Dense<'a> {
    pub(crate) fn of_bytes(
        float: FloatType,
        bytes: &'a [u8],
        rows: usize,
        columns: usize,
    ) -> Result<Self> {
        Ok(match float {
            FloatType::F32 => Self::F32(Matrix::new(bytemuck::cast_slice(bytes), rows, columns)?),
            FloatType::F64 => Self::F64(Matrix::new(bytemuck::cast_slice(bytes), rows, columns)?),
        })
    }

    pub(crate) fn float(&self) -> FloatType {
        match self {
            Self::F32(_) => FloatType::F32,
            Self::F64(_) => FloatType::F64,
        }
    }

    pub(crate) fn rows(&self) -> usize {
        with_matrix!(self, it => it.count * it.rows)
    }

    pub(crate) fn columns(&self) -> usize {
        with_matrix!(self, it => it.columns)
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.columns() * Dtype::from(self.float()).bytes()
    }

    /// `rows`, which lie in one segment. A lone row stands for every row.
    pub(crate) fn band(&self, rows: &Range<usize>) -> Self {
        match self {
            _ if self.rows() == 1 => *self,
            Self::F32(matrix) => Self::F32(matrix.band(rows)),
            Self::F64(matrix) => Self::F64(matrix.band(rows)),
        }
    }

    /// The same values in rows of `columns`, unless they lie in several segments.
    pub(crate) fn reshaped(&self, columns: usize) -> Result<Self> {
        with_matrix!(self, it => Ok(Matrix::new(it.values, it.len() / columns, columns)?.owned_by(it.owner).into()))
    }

    pub(crate) fn seams(&self) -> Vec<usize> {
        with_matrix!(self, it => it.seams().collect())
    }

    pub(crate) fn input(&self) -> Input<'a> {
        with_matrix!(self, it => Input::of(it))
    }
}

impl<'a, T: Element> From<Matrix<'a, T>> for Dense<'a> {
    fn from(matrix: Matrix<'a, T>) -> Self {
        T::erased(matrix)
    }
}

/// Row numbers to gather by. They never change, so their copy on the GPU is reused until they are dropped.
#[derive(Debug)]
pub struct RowIndex {
    pub(crate) rows: Vec<u32>,
    /// The rows of the matrix that it indexes.
    pub(crate) source_rows: usize,
    pub(crate) owner: Owner,
    /// In each precision, a row for each of the matrix, with the positions that name it.
    inverse: (OnceLock<Csr<f32>>, OnceLock<Csr<f64>>),
}

impl RowIndex {
    /// `rows` of a matrix that has `source_rows`.
    pub fn new(rows: Vec<u32>, source_rows: usize) -> Result<Self> {
        check_limit(rows.len().max(source_rows))?;
        match rows.iter().copied().max().filter(|&highest| highest as usize >= source_rows) {
            Some(highest) => {
                Err(Error::Invalid(format!("row {highest} is not among {source_rows}")))
            }
            None => {
                Ok(Self { rows, source_rows, owner: Arc::new(()), inverse: Default::default() })
            }
        }
    }

    /// What a scatter reduces by. The first call runs on the current rayon pool.
    pub(crate) fn inverse(&self, float: FloatType) -> Data<'_> {
        match float {
            FloatType::F32 => {
                self.inverse.0.get_or_init(|| Csr::grouping(&self.rows, self.source_rows)).into()
            }
            FloatType::F64 => {
                self.inverse.1.get_or_init(|| Csr::grouping(&self.rows, self.source_rows)).into()
            }
        }
    }

    /// The number of its runs of one row.
    pub fn runs(&self) -> usize {
        let changes = || self.rows.windows(2).filter(|pair| pair[0] != pair[1]).count();
        1 + if self.source_rows == 1 { 0 } else { changes() }
    }

    /// The row numbers.
    pub fn rows(&self) -> &[u32] {
        &self.rows
    }
}
