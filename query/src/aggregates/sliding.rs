//! The element-wise total of a sliding window.
//!
//! Subtracting the rows that leave would keep their NaNs and their rounding, and cannot undo a
//! minimum. Two stacks need no subtraction, and still add each row only a few times.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::Accumulator;

use super::totals::{Total, Totals};
use crate::tensor::Real;

#[derive(Debug)]
pub(super) struct SlidingTotal<T> {
    arithmetic: Totals<T>,
    /// For each older row, the total from it to the last of them. The oldest is on top.
    older: Vec<Option<Total<T>>>,
    /// The newer rows themselves, and the total of the first `newer_added` of them.
    newer: Vec<Option<Total<T>>>,
    newer_total: Option<Total<T>>,
    newer_added: usize,
}

impl<T: Real> SlidingTotal<T> {
    pub fn new(arithmetic: Totals<T>) -> Self {
        Self { arithmetic, older: Vec::new(), newer: Vec::new(), newer_total: None, newer_added: 0 }
    }

    fn with_older(&self, other: Option<&Total<T>>) -> Result<Option<Total<T>>> {
        self.arithmetic.merged(self.older.last().and_then(Option::as_ref), other)
    }
}

impl<T: Real> Accumulator for SlidingTotal<T> {
    /// Rows enter before others leave, so adding them now could mix shapes that share no frame.
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.newer.extend(self.arithmetic.of_each_row(values, None)?);
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let newer_leaving = values[0].len().saturating_sub(self.older.len());
        self.older.truncate(self.older.len().saturating_sub(values[0].len()));
        if newer_leaving > 0 {
            for row in std::mem::take(&mut self.newer).iter().skip(newer_leaving).rev() {
                self.older.push(self.with_older(row.as_ref())?);
            }
            (self.newer_total, self.newer_added) = (None, 0);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        for row in &self.newer[self.newer_added..] {
            self.newer_total = self.arithmetic.merged(self.newer_total.as_ref(), row.as_ref())?;
        }
        self.newer_added = self.newer.len();
        let total = self.with_older(self.newer_total.as_ref())?;
        ScalarValue::try_from_array(&self.arithmetic.column(&[total], true)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's accumulator is never merged")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's accumulator is never merged")
    }

    fn size(&self) -> usize {
        (self.older.capacity() + self.newer.capacity()) * size_of::<Option<Total<T>>>()
    }
}
