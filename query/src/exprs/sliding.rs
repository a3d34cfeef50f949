//! The total of a sliding window.
//!
//! Subtracting the rows that leave would keep their NaNs and their rounding, and cannot undo a
//! minimum. Two stacks need no subtraction, and still add each row only a few times.

use std::fmt::Debug;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::Accumulator;

/// An aggregate whose totals of neighbouring rows can be merged. `None` is the total of no values.
pub(crate) trait Summary: Debug + Send + Sync + 'static {
    type Total: Clone + Debug + Send + Sync;

    /// The total of each row alone.
    fn of_rows(&self, values: &[ArrayRef]) -> Result<Vec<Option<Self::Total>>>;

    fn merge(&self, older: &Self::Total, newer: &Self::Total) -> Result<Self::Total>;

    fn result(&self, total: Option<Self::Total>) -> Result<ScalarValue>;
}

#[derive(Debug)]
pub(crate) struct Sliding<S: Summary> {
    summary: S,
    /// For each older row, the total from it to the last of them. The oldest is on top.
    older: Vec<Option<S::Total>>,
    /// The newer rows themselves, and the total of the first `newer_added` of them.
    newer: Vec<Option<S::Total>>,
    newer_total: Option<S::Total>,
    newer_added: usize,
}

impl<S: Summary> Sliding<S> {
    pub fn new(summary: S) -> Self {
        Self { summary, older: Vec::new(), newer: Vec::new(), newer_total: None, newer_added: 0 }
    }

    fn older_total(&self) -> Option<&S::Total> {
        self.older.last()?.as_ref()
    }

    fn merged(&self, a: Option<&S::Total>, b: Option<&S::Total>) -> Result<Option<S::Total>> {
        match (a, b) {
            (Some(a), Some(b)) => self.summary.merge(a, b).map(Some),
            _ => Ok(a.or(b).cloned()),
        }
    }
}

impl<S: Summary> Accumulator for Sliding<S> {
    /// Rows enter before others leave, so adding them now could mix shapes that share no frame.
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.newer.extend(self.summary.of_rows(values)?);
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let newer_leaving = values[0].len().saturating_sub(self.older.len());
        self.older.truncate(self.older.len().saturating_sub(values[0].len()));
        if newer_leaving > 0 {
            for row in std::mem::take(&mut self.newer).iter().skip(newer_leaving).rev() {
                self.older.push(self.merged(row.as_ref(), self.older_total())?);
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
            self.newer_total = self.merged(self.newer_total.as_ref(), row.as_ref())?;
        }
        self.newer_added = self.newer.len();
        self.summary.result(self.merged(self.older_total(), self.newer_total.as_ref())?)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's accumulator is never merged")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's accumulator is never merged")
    }

    fn size(&self) -> usize {
        (self.older.capacity() + self.newer.capacity()) * size_of::<Option<S::Total>>()
    }
}
