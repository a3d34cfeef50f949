use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::element::Element;
use super::error::{Error, Result};
use super::graph::{NO_CODE, check_limit, sorted};
use super::input::Input;
use super::matrix::Owner;
use super::schedule::Schedule;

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

    /// A row for each of `count` groups, with its positions in `groups`, in order. Runs on the current rayon pool.
    pub(crate) fn grouping(groups: &[u32], count: usize) -> Self {
        let positions: Vec<u32> = match groups.par_windows(2).all(|pair| pair[0] <= pair[1]) {
            true => (0..groups.len() as u32).into_par_iter().collect(),
            false => {
                let order = sorted(groups.len(), |at| u64::from(groups[at]) << 32 | at as u64);
                order.par_iter().map(|&key| key as u32).collect()
            }
        };
        let start =
            |group| positions.partition_point(|&at| (groups[at as usize] as usize) < group) as u32;
        let offsets = (0..count + 1).into_par_iter().map(start).collect();
        Self::trusted(offsets, positions, None, groups.len())
    }

    /// The matrix of `shape` with an entry at each `rows[i]`, `columns[i]` that has a `weight`.
    /// The entries of a row keep their order. Runs on the current rayon pool.
    #[doc(hidden)]
    pub fn from_entries(
        shape: (usize, usize),
        rows: &[u32],
        columns: &[u32],
        weight: impl Fn(usize) -> Option<T> + Sync,
    ) -> Result<Self> {
        check_limit(rows.len())?;
        if rows.len() != columns.len() || rows.par_iter().any(|&row| row as usize >= shape.0) {
            return Err(Error::Invalid(
                "each entry needs a column, and a row within the matrix".into(),
            ));
        }
        let row_of = |entry: usize| weight(entry).map_or(u32::MAX, |_| rows[entry]);
        let order = sorted(rows.len(), |entry| u64::from(row_of(entry)) << 32 | entry as u64);
        let start = |row: usize| order.partition_point(|&key| key >> 32 < row as u64) as u32;
        let offsets: Vec<u32> = (0..shape.0 + 1).into_par_iter().map(start).collect();
        let entries = order[..offsets[shape.0] as usize].par_iter().map(|&key| key as u32 as usize);
        let (columns, weights): (Vec<u32>, _) =
            entries.map(|entry| (columns[entry], weight(entry).unwrap_or(T::zero()))).unzip();
        Self::new(offsets, columns, Some(weights), shape.1)
    }

    /// The matrix of `shape` with an entry at each `rows[i]`, `columns[i]`, unless that row is [`NO_CODE`].
    /// Its entries are sorted, so that sums have the same bits in whatever order they came. Runs on the current rayon pool.
    #[doc(hidden)]
    pub fn sorted(
        shape: (usize, usize),
        rows: &[u32],
        columns: &[u32],
        weights: Option<&[T]>,
    ) -> Result<Self> {
        check_limit(rows.len())?;
        let is_outside = |&row: &u32| row != NO_CODE && row as usize >= shape.0;
        let lens = [columns.len(), weights.map_or(rows.len(), <[T]>::len)];
        if lens != [rows.len(); 2] || rows.par_iter().any(is_outside) {
            return Err(Error::Invalid(
                "each entry needs a column, and a row within the matrix".into(),
            ));
        }
        let cell = |entry: usize| u64::from(rows[entry]) << 32 | u64::from(columns[entry]);
        match weights {
            None => Self::of_cells(shape, &sorted(rows.len(), |entry| (cell(entry), ())), None),
            Some(weights) => {
                let order =
                    sorted(rows.len(), |entry| (cell(entry), weights[entry].widened().to_bits()));
                Self::of_cells(shape, &order, Some(|bits| T::rounded(f64::from_bits(bits))))
            }
        }
    }

    /// The most that [`Self::sorted`] holds beside its result.
    #[doc(hidden)]
    pub fn sorting_bytes(entries: usize, has_weights: bool) -> usize {
        entries * (2 + size_of::<u64>() * (1 + usize::from(has_weights)))
    }

    fn of_cells<W: Copy + Sync>(
        shape: (usize, usize),
        order: &[(u64, W)],
        weight: Option<fn(W) -> T>,
    ) -> Result<Self> {
        let start = |row: usize| order.partition_point(|&(cell, _)| cell >> 32 < row as u64) as u32;
        let offsets: Vec<u32> = (0..shape.0 + 1).into_par_iter().map(start).collect();
        let entries = || order[..offsets[shape.0] as usize].par_iter();
        let columns: Vec<u32> = entries().map(|&(cell, _)| cell as u32).collect();
        let weights = weight.map(|weight| entries().map(|&(_, it)| weight(it)).collect());
        Self::new(offsets, columns, weights, shape.1)
    }

    /// The number of entries in each row.
    pub fn row_lens(&self) -> impl Iterator<Item = u32> {
        self.offsets.windows(2).map(|row| row[1] - row[0])
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The columns of one row.
    #[inline]
    pub(crate) fn row(&self, row: usize) -> &[u32] {
        &self.columns[self.entries_of(row)]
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
