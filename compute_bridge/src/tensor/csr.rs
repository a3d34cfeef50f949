use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::element::Element;
use super::error::{Error, Result};
use super::input::Input;
use super::matrix::Owner;
use super::schedule::Schedule;

const ROWS_AHEAD: usize = 3;
/// The processor fetches the rest of a longer row by itself.
const COLUMNS_AHEAD: usize = 64;

/// A sparse matrix in compressed sparse row form.
///
/// It never changes, so its copy on the GPU is reused until it is dropped.
#[derive(Debug)]
pub struct Csr<T> {
    pub(crate) offsets: Vec<u32>,
    pub(crate) columns: Vec<u32>,
    pub(crate) weights: Option<Vec<T>>,
    pub(crate) column_count: usize,
    pub(crate) longest_row: usize,
    pub(crate) owner: Owner,
    schedule: OnceLock<Schedule>,
}

impl<T: Element> Csr<T> {
    /// A matrix of `column_count` columns, whose row `i` has the entries from `offsets[i]` up to
    /// `offsets[i + 1]` of `columns` and `weights`.
    ///
    /// Without weights every entry is 1. Columns may repeat within a row, and come in any order.
    pub fn new(
        offsets: impl Into<Vec<u32>>,
        columns: impl Into<Vec<u32>>,
        weights: Option<Vec<T>>,
        column_count: usize,
    ) -> Result<Self> {
        let (offsets, columns) = (offsets.into(), columns.into());
        let entries = columns.len();
        let invalid = |cause: String| Err(Error::Invalid(format!("invalid CSR matrix: {cause}")));
        if offsets.first() != Some(&0)
            || offsets.last().map(|&end| end as usize) != Some(entries)
            || !offsets.is_sorted()
        {
            return invalid(format!(
                "the offsets must rise from 0 to the number of entries, {entries}"
            ));
        }
        if u32::try_from(offsets.len()).is_err() {
            return invalid(format!("it has {} rows or more", u32::MAX));
        }
        if let Some(highest) =
            columns.iter().copied().max().filter(|&highest| highest as usize >= column_count)
        {
            return invalid(format!("it names column {highest}, but has only {column_count}"));
        }
        if let Some(weights) = weights.as_ref().filter(|weights| weights.len() != entries) {
            return invalid(format!("it has {entries} entries but {} weights", weights.len()));
        }
        Ok(Self::trusted(offsets, columns, weights, column_count))
    }

    pub(crate) fn trusted(
        offsets: Vec<u32>,
        columns: Vec<u32>,
        weights: Option<Vec<T>>,
        column_count: usize,
    ) -> Self {
        let longest_row =
            offsets.windows(2).map(|row| (row[1] - row[0]) as usize).max().unwrap_or(0);
        let (owner, schedule) = (Arc::new(()), OnceLock::new());
        Self { offsets, columns, weights, column_count, longest_row, owner, schedule }
    }

    /// The number of entries in each row.
    pub fn row_lens(&self) -> impl Iterator<Item = u32> {
        self.offsets.windows(2).map(|row| row[1] - row[0])
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The columns of all its entries, row after row.
    pub fn into_columns(self) -> Vec<u32> {
        self.columns
    }

    /// The columns of one row.
    #[inline]
    pub(crate) fn row(&self, row: usize) -> &[u32] {
        &self.columns[self.entries_of(row)]
    }

    /// For a walk over scattered rows, which would otherwise wait for memory twice at each of them.
    /// `later` gives the row that comes so many turns from now.
    #[inline]
    pub(crate) fn prefetch(&self, later: impl Fn(usize) -> Option<u32>) {
        if let Some(row) = later(2 * ROWS_AHEAD) {
            platform::prefetch(&self.offsets[row as usize..][..1]);
        }
        if let Some(row) = later(ROWS_AHEAD) {
            let columns = self.row(row as usize);
            platform::prefetch(&columns[..columns.len().min(COLUMNS_AHEAD)]);
        }
    }

    #[inline]
    pub(crate) fn weight(&self, entry: usize) -> T {
        self.weights.as_ref().map_or(T::one(), |weights| weights[entry])
    }

    pub(crate) fn inputs(&self) -> [Input<'_>; 2] {
        [
            Input::new(&self.columns, Some(&self.owner)),
            Input::new(self.weights.as_deref().unwrap_or_default(), Some(&self.owner)),
        ]
    }

    #[inline]
    pub(crate) fn entries_of(&self, row: usize) -> Range<usize> {
        self.entries(&(row..row + 1))
    }

    /// The positions of the entries of `rows`.
    pub(crate) fn entries(&self, rows: &Range<usize>) -> Range<usize> {
        self.offsets[rows.start] as usize..self.offsets[rows.end] as usize
    }

    /// Cuts two or more `rows` into two runs with about equal entries plus rows.
    pub(crate) fn halve(&self, rows: &Range<usize>) -> (Range<usize>, Range<usize>) {
        let load_before = |row: usize| self.offsets[row] as usize + row;
        let target = load_before(rows.start).midpoint(load_before(rows.end));
        let (mut low, mut high) = (rows.start + 1, rows.end - 1);
        while low < high {
            let middle = low.midpoint(high);
            if load_before(middle) < target { low = middle + 1 } else { high = middle }
        }
        (rows.start..low, low..rows.end)
    }

    pub(crate) fn schedule(&self) -> &Schedule {
        self.schedule.get_or_init(|| Schedule::new(&self.offsets))
    }
}
