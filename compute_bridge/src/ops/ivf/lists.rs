//! Some rows as an inverted file: grouped by their nearest centroid, each as the 8-bit codes of its residual.

use rayon::prelude::*;

use crate::ops::search::codes;
use crate::tensor::{Metric, Owner, lane_sum, vectorised};

const ROWS_PER_TASK: usize = 256;

/// `V` holds numbers, `B` bytes and `F` floats, as vectors or as slices.
#[derive(Debug, Clone, Copy)]
pub struct InvertedLists<V, B, F> {
    /// The first entry of each list, and then the number of entries.
    pub starts: V,
    /// The row of each entry.
    pub rows: V,
    /// For each entry, the codes of its row less its centroid.
    pub codes: B,
    /// For each entry, what it adds to a key, and the most by which its product with a query of norm 1 errs.
    pub terms: F,
}

/// Lists that are read where they are stored.
pub type StoredLists<'a> = InvertedLists<&'a [u32], &'a [u8], &'a [f32]>;

/// Lists as a search sees them.
pub struct FilteredLists<'a> {
    /// Made with the search's centroids.
    pub lists: StoredLists<'a>,
    /// A bit for each row that is set if it may be found. Without bits, all may.
    pub passing: Option<&'a [u8]>,
    /// Of the lists.
    pub owner: Option<Owner>,
}

impl FilteredLists<'_> {
    #[inline(always)]
    pub(super) fn passes(&self, row: u32) -> bool {
        self.passing.is_none_or(|bits| {
            bits.get(row as usize / 8).is_some_and(|byte| byte >> (row % 8) & 1 == 1)
        })
    }
}

impl InvertedLists<Vec<u32>, Vec<u8>, Vec<f32>> {
    /// The longest vectors that lists can hold.
    pub const WIDEST: usize = codes::WIDEST;

    /// `members` has the list of each row that is in one, and that row's number, and `vector` gives its
    /// values. For the cosine, those have the norm 1. Runs on the current rayon pool.
    pub fn new<'v>(
        metric: Metric,
        (centroids, width): (&[f32], usize),
        mut members: Vec<(u32, u32)>,
        vector: impl Fn(u32) -> &'v [f32] + Sync,
    ) -> Self {
        members.par_sort_unstable();
        let start = |list: usize| members.partition_point(|&(own, _)| (own as usize) < list) as u32;
        let bytes = codes::row_bytes(width);
        let (mut codes, mut terms) = (vec![0; members.len() * bytes], vec![0.0; 2 * members.len()]);
        let entries =
            members.par_iter().zip(codes.par_chunks_mut(bytes)).zip(terms.par_chunks_mut(2));
        entries.with_min_len(ROWS_PER_TASK).for_each_init(
            Vec::new,
            |residual, ((&(list, row), codes), terms)| {
                let centroid = &centroids[list as usize * width..][..width];
                vectorised(
                    #[inline(always)]
                    || {
                        residual.clear();
                        residual.extend(vector(row).iter().zip(centroid).map(|(x, c)| x - c));
                        let (squares, error) =
                            (dot(residual, residual), codes::encode(residual, codes));
                        let (length, reach) =
                            (squares.sqrt(), squares.sqrt() + dot(centroid, centroid).sqrt());
                        terms[0] = if metric == Metric::L2 {
                            squares + 2.0 * dot(centroid, residual)
                        } else {
                            0.0
                        };
                        terms[1] = error
                            + codes::query_error(width) as f32 * (length + error)
                            + ROUNDING * reach;
                    },
                );
            },
        );
        let starts = (0..=centroids.len() / width).map(start).collect();
        Self { starts, rows: members.iter().map(|&(_, row)| row).collect(), codes, terms }
    }

    /// The same lists, as slices.
    pub fn borrowed(&self) -> StoredLists<'_> {
        StoredLists {
            starts: &self.starts,
            rows: &self.rows,
            codes: &self.codes,
            terms: &self.terms,
        }
    }
}

/// Allows for keys being summed in f32.
const ROUNDING: f32 = 32.0 * f32::EPSILON;

impl StoredLists<'_> {
    pub(super) fn is_valid(&self, lists: usize, width: usize) -> bool {
        let entries = self.rows.len();
        self.starts.len() == lists + 1
            && self.starts[lists] as usize == entries
            && (self.codes.len(), self.terms.len())
                == (entries * codes::row_bytes(width), 2 * entries)
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(self.starts)
            + size_of_val(self.rows)
            + self.codes.len()
            + size_of_val(self.terms)
    }

    /// The entries of `list`.
    pub fn entries(&self, list: usize) -> std::ops::Range<usize> {
        self.starts[list] as usize..(self.starts[list + 1] as usize).min(self.rows.len())
    }
}

#[inline(always)]
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    lane_sum::<32, _, _, _>(a, b, |x, y| x * y)
}
