//! Vectors that are ready to be searched.

use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::bounds::can_screen;
use super::codes::{self, Codes};
use crate::tensor::{Element, Error, Metric, Owner, Result, norm};

const VALUES_PER_TASK: usize = 1 << 16;
/// Negative norms mark the rows that only exact arithmetic can rank.
const UNSCREENABLE: f64 = -1.0;
const NULL: f64 = -2.0;

/// Some consecutive vectors, such as one segment of a column.
pub struct Part<T> {
    /// The vectors, end to end. A NULL has its room, with any values.
    pub values: Box<dyn Deref<Target = [T]> + Send + Sync>,
    /// How many there are.
    pub rows: usize,
    /// Which of them are NULL.
    pub nulls: Vec<usize>,
}

pub(crate) fn is_one_task<T>(parts: &[Part<T>]) -> bool {
    parts.iter().map(|part| part.values.len()).sum::<usize>() <= VALUES_PER_TASK
}

/// Vectors of one length, with their norms. On the GPU its parts lie together, so that one dispatch
/// reads them all.
pub struct FlatIndex<T> {
    pub(super) width: usize,
    parts: Vec<Part<T>>,
    /// The first row of each part, and then the number of rows.
    starts: Vec<usize>,
    pub(super) norms: Vec<T>,
    reciprocal_norms: OnceLock<Vec<T>>,
    pub(super) codes: OnceLock<Codes>,
    pub(super) largest_norm: f64,
    /// In order, the rows whose norm is not positive.
    pub(super) special: Vec<u32>,
    /// For the values and for the norms.
    pub(super) owners: [Option<Owner>; 2],
}

impl<T: Element> FlatIndex<T> {
    /// Reads every vector once, on the current rayon pool.
    pub fn new(width: usize, parts: Vec<Part<T>>) -> Result<Self> {
        let mut starts = vec![0];
        for Part { values, rows, nulls } in &parts {
            if rows.checked_mul(width) != Some(values.len()) || nulls.iter().any(|row| row >= rows)
            {
                return Err(Error::Invalid(format!(
                    "{} values do not fill [{rows}, {width}]",
                    values.len()
                )));
            }
            starts.push(starts[starts.len() - 1] + rows);
        }
        let rows = starts[parts.len()];
        if u32::try_from(rows).is_err() {
            return Err(Error::TooLarge(format!("{rows} vectors are too many for one index")));
        }
        let mut index = Self {
            width,
            parts,
            starts,
            norms: Vec::new(),
            reciprocal_norms: OnceLock::new(),
            codes: OnceLock::new(),
            largest_norm: 0.0,
            special: Vec::new(),
            owners: [None, None],
        };
        let norm_of = |row| match norm(index.vector(row)) {
            norm if can_screen::<T>(norm, width) => T::rounded(norm),
            _ => T::rounded(UNSCREENABLE),
        };
        let mut norms: Vec<T> = match is_one_task(&index.parts) {
            true => (0..rows).map(norm_of).collect(),
            false => (0..rows).into_par_iter().map(norm_of).collect(),
        };
        for (part, start) in index.parts.iter().zip(&index.starts) {
            part.nulls.iter().for_each(|row| norms[start + row] = T::rounded(NULL));
        }
        index.special =
            (0..).zip(&norms).filter(|(_, norm)| **norm <= T::zero()).map(|(row, _)| row).collect();
        let largest_norm = norms.iter().fold(0.0, |most, norm| norm.widened().max(most));
        Ok(Self { norms, largest_norm, ..index })
    }

    /// Lets its copy stay on the GPU until it is dropped.
    pub fn lasting(self) -> Self {
        Self { owners: [(); 2].map(|()| Some(Arc::new(()) as Owner)), ..self }
    }

    /// The memory that [`add_codes`](Self::add_codes) would take. `None` if it would do nothing.
    pub fn code_bytes(&self) -> Option<usize> {
        (Codes::suit::<T>(self.width) && self.codes.get().is_none())
            .then(|| self.rows() * codes::row_bytes(self.width))
    }

    /// Lets searches for a few queries read a quarter of the bytes. Runs on the current rayon pool.
    pub fn add_codes(&self) {
        if self.code_bytes().is_some() {
            // Waiting for another thread's codes could block the very pool that is making them.
            _ = self.codes.set(Codes::new(self));
        }
    }

    /// The number of vectors.
    pub fn rows(&self) -> usize {
        self.norms.len()
    }

    /// For the cosine, the positive ones are inverted: Vulkan need divide f64 only as exactly as f32.
    pub(super) fn norms_for_gpu(&self, metric: Metric) -> &[T] {
        let invert = |&norm: &T| if norm > T::zero() { norm.recip() } else { norm };
        match metric {
            Metric::Cosine => {
                self.reciprocal_norms.get_or_init(|| self.norms.iter().map(invert).collect())
            }
            _ => &self.norms,
        }
    }

    /// The values in the place of `row`, even if it is NULL.
    #[inline]
    pub fn vector(&self, row: usize) -> &[T] {
        let part = self.part_of(row);
        &self.parts[part].values[(row - self.starts[part]) * self.width..][..self.width]
    }

    /// The same for each of `rows`. It looks for a part only when it leaves one.
    #[inline]
    pub(super) fn vectors(&self, rows: impl Iterator<Item = usize>) -> impl Iterator<Item = &[T]> {
        let (mut own, mut values) = (0..0, &[][..]);
        rows.map(move |row| {
            if !own.contains(&row) {
                let part = self.part_of(row);
                (own, values) =
                    (self.starts[part]..self.starts[part + 1], &self.parts[part].values);
            }
            &values[(row - own.start) * self.width..][..self.width]
        })
    }

    #[inline]
    fn part_of(&self, row: usize) -> usize {
        self.starts.partition_point(|&start| start <= row) - 1
    }

    /// The vector of `row`.
    pub fn unless_null(&self, row: usize) -> Option<&[T]> {
        (self.norms[row].widened() != NULL).then(|| self.vector(row))
    }

    /// The values of `rows`, part by part.
    pub(super) fn slices(&self, rows: &Range<usize>) -> Vec<&[T]> {
        let within = |start: usize, part: &Part<T>, row: usize| {
            row.saturating_sub(start).min(part.rows) * self.width
        };
        let parts = self.parts.iter().zip(&self.starts);
        parts
            .map(|(part, &start)| {
                &part.values[within(start, part, rows.start)..within(start, part, rows.end)]
            })
            .collect()
    }
}

/// The queries, in whichever precision they came.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Queries<'a> {
    F32(&'a FlatIndex<f32>),
    F64(&'a FlatIndex<f64>),
}

/// Evaluates an expression with the index of some [`Queries`].
macro_rules! with_queries {
    ($queries:expr, $index:ident => $body:expr) => {
        match $queries {
            $crate::ops::search::Queries::F32($index) => $body,
            $crate::ops::search::Queries::F64($index) => $body,
        }
    };
}
pub(super) use with_queries;

impl<'a> From<&'a FlatIndex<f32>> for Queries<'a> {
    fn from(index: &'a FlatIndex<f32>) -> Self {
        Self::F32(index)
    }
}

impl<'a> From<&'a FlatIndex<f64>> for Queries<'a> {
    fn from(index: &'a FlatIndex<f64>) -> Self {
        Self::F64(index)
    }
}

impl Queries<'_> {
    pub(super) fn rows(self) -> usize {
        with_queries!(self, index => index.rows())
    }

    /// In f64, as the bounds need it. `None` for NULL.
    pub(super) fn norm(self, query: usize) -> Option<f64> {
        with_queries!(self, index => index.unless_null(query).map(norm))
    }
}
