use std::ops::Range;

use super::matrix::{Matrix, Owner};

/// An operand's memory, and whoever vouches that it will not change.
pub struct Input<'a> {
    pub addresses: Range<usize>,
    pub owner: Option<&'a Owner>,
    /// Other memory that holds the same bytes, and may be on the device already.
    pub parts: Vec<Self>,
}

impl<'a> Input<'a> {
    pub(crate) fn new<T: bytemuck::Pod>(values: &'a [T], owner: Option<&'a Owner>) -> Self {
        let Range { start, end } = values.as_ptr_range();
        Self { addresses: start.addr()..end.addr(), owner, parts: Vec::new() }
    }

    /// An operand that lies in one piece only on the device. Its owner has no other.
    pub(crate) fn joined(bytes: usize, owner: Option<&'a Owner>) -> Self {
        Self { addresses: 0..bytes, owner, parts: Vec::new() }
    }

    pub(crate) fn of<T: bytemuck::Pod>(matrix: &Matrix<'a, T>) -> Self {
        if !matrix.is_stacked() {
            return Self::new(matrix.values, matrix.owner);
        }
        let parts = matrix.segments.iter().map(|it| Self::new(it.values, it.owner)).collect();
        Self { parts, ..Self::joined(matrix.len() * size_of::<T>(), matrix.owner) }
    }
}
