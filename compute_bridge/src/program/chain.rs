//! Operations that each take the result of the one before, and are placed together.

use super::{Program, StageRef};
use crate::ops::{Activation, Gemm, Reduce, Spmm};
use crate::tensor::{Csr, Element, Matrix, Result};

/// One operation of a chain, on the matrix so far.
#[derive(Debug, Clone, Copy)]
pub enum Link<'a, T> {
    /// The sparse matrix times it.
    Aggregate(&'a Csr<T>, Reduce),
    /// It times this matrix.
    Multiply(Matrix<'a, T>),
    /// See [`Activation`].
    Activate {
        /// A value for each column.
        bias: Option<&'a [T]>,
        /// Whether negative values become 0.
        relu: bool,
    },
}

pub(crate) struct Chain<'a, T> {
    pub first: Matrix<'a, T>,
    pub links: &'a [Link<'a, T>],
}

impl<T: Element> Program for Chain<'_, T> {
    fn len(&self) -> usize {
        self.links.len()
    }

    fn stage<'a>(&'a self, index: usize, previous: &'a [u8]) -> Result<StageRef<'a>> {
        let start = (self.first.count * self.first.rows, self.first.columns);
        let (rows, columns) =
            self.links[..index].iter().fold(start, |(rows, columns), link| match link {
                Link::Aggregate(csr, _) => (csr.rows(), columns),
                Link::Multiply(weights) => (rows, weights.columns),
                Link::Activate { .. } => (rows, columns),
            });
        let x = if index == 0 {
            self.first
        } else {
            Matrix::new(bytemuck::cast_slice(previous), rows, columns)?
        };
        Ok(StageRef::Owned(match self.links[index] {
            Link::Aggregate(csr, reduce) => Box::new(Spmm::new(csr, x, reduce)?),
            Link::Multiply(weights) => Box::new(Gemm::new(x, weights)?),
            Link::Activate { bias, relu } => Box::new(Activation::new(x, bias, relu)?),
        }))
    }
}
