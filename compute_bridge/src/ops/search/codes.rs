//! Rows as 8-bit codes, which a scan reads instead of four times as many bytes.
//!
//! A row x with the norm n is kept as s·c + e, where c are integers up to 127 and e is the residual. A query q of
//! norm 1 is Q / [`QUERY_UNIT`] + δ, with integers Q. The sum s·(Q·c) / `QUERY_UNIT` is exact but for its last
//! roundings, and by Cauchy and Schwarz it is within |e| + |δ|·(n + |e|) of q·x.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::prelude::*;

use super::dots::dots;
use super::flat_index::FlatIndex;
use crate::tensor::{Element, Owner, lane_sum, vectorised};

pub(crate) const WGSL: &str = include_str!("codes.wgsl");
const LARGEST_CODE: f32 = 127.0;
/// A query's integers split into two signed bytes, of which the first counts 128 times.
pub(super) const QUERY_UNIT: f32 = 128.0 * LARGEST_CODE;
/// Up to this length no part of a sum overflows 32 bits, as |Q|·|c| does not.
pub(crate) const WIDEST: usize = 1 << 16;
/// A shorter row would be mostly padding.
const NARROWEST: usize = 8;
const ROWS_PER_TASK: usize = 256;
/// After a search that they fail, the codes rest for this many. Each further failure doubles it.
const FIRST_REST: u32 = 16;

/// The codes of the rows of an index.
pub(super) struct Codes {
    /// For each row, what [`encode`] makes.
    pub words: Vec<u32>,
    /// No |e| / n is larger.
    residual: f64,
    pub owner: Owner,
    failures: AtomicU32,
    rest: AtomicU32,
}

/// The bytes of a row: a code for each value, zeros, and last the scale as an f32.
pub(crate) fn row_bytes(width: usize) -> usize {
    (width + size_of::<f32>()).next_multiple_of(16)
}

/// Fills `row` with the codes of `values`, and gives |e|.
#[inline(always)]
pub(crate) fn encode<T: Element>(values: &[T], row: &mut [u8]) -> f32 {
    /// Adding this leaves the nearest integer in the last bits.
    const ROUNDING: f32 = (3 << 22) as f32;
    let narrow = |value: T| value.widened() as f32;
    let largest =
        f32::from_bits(values.iter().map(|&it| narrow(it).abs().to_bits()).fold(0, u32::max));
    let (scale, inverse) = (largest / LARGEST_CODE, LARGEST_CODE / largest);
    if !scale.is_normal() {
        return 0.0;
    }
    let (codes, last) = row.split_at_mut(row.len() - size_of::<f32>());
    last.copy_from_slice(&scale.to_le_bytes());
    for (code, &value) in codes.iter_mut().zip(values) {
        *code = (narrow(value) * inverse + ROUNDING).to_bits() as u8;
    }
    let square = |value: T, code: u8| (narrow(value) * inverse - f32::from(code as i8)).powi(2);
    scale * lane_sum::<32, _, _, f32>(values, &codes[..values.len()], square).sqrt()
}

/// The integers of a query whose norm is at most 1, with zeros to the length of a row.
pub(crate) fn encode_query<T: Element>(values: &[T]) -> impl Iterator<Item = i16> {
    let code = |value: &T| {
        (value.widened() as f32 * QUERY_UNIT).round().clamp(-QUERY_UNIT, QUERY_UNIT) as i16
    };
    values.iter().map(code).chain(std::iter::repeat(0)).take(row_bytes(values.len()))
}

/// No |δ| is larger. Rounding its product in f32 moves a query's integer by a little over a half.
pub(crate) fn query_error(width: usize) -> f64 {
    0.51 * (width as f64).sqrt() / f64::from(QUERY_UNIT)
}

/// The inner product of a row with each of some queries.
#[inline(always)]
pub(crate) fn products<const N: usize>(row: &[u8], queries: [&[i16]; N]) -> [f32; N] {
    let scale = row.last_chunk().map_or(0.0, |&bytes| f32::from_le_bytes(bytes));
    dots(row, queries).map(|sum| sum as f32 * (scale / QUERY_UNIT))
}

#[inline(always)]
pub(crate) fn product(row: &[u8], query: &[i16]) -> f32 {
    products(row, [query])[0]
}

/// As shaders read queries: for each 16 integers, their high bytes and then their low ones.
pub(crate) fn split_for_gpu(queries: &[i16]) -> Vec<u32> {
    let high = |code: i16| (code + 64) >> 7;
    let split = |codes: &[i16; 16]| {
        [codes.map(|it| high(it) as u8), codes.map(|it| (it - 128 * high(it)) as u8)]
    };
    Vec::from_iter(queries.as_chunks().0.iter().map(split).flat_map(bytemuck::cast::<_, [u32; 8]>))
}

impl Codes {
    pub fn suit<T: Element>(width: usize) -> bool {
        size_of::<T>() == size_of::<f32>() && (NARROWEST..=WIDEST).contains(&width)
    }

    /// Runs on the current rayon pool.
    pub fn new<T: Element>(index: &FlatIndex<T>) -> Self {
        let bytes = row_bytes(index.width);
        let zeros = rayon::iter::repeat_n(0u32, index.rows() * bytes / size_of::<u32>());
        let mut words: Vec<_> = zeros.with_min_len(ROWS_PER_TASK * bytes).collect();
        let encode_rows = |(task, rows): (usize, &mut [u8])| {
            vectorised(
                #[inline(always)]
                || {
                    let mut worst = 0f64;
                    for (row, codes) in (task * ROWS_PER_TASK..).zip(rows.chunks_mut(bytes)) {
                        let norm = index.norms[row].widened();
                        if norm > 0.0 {
                            worst = worst.max(f64::from(encode(index.vector(row), codes)) / norm);
                        }
                    }
                    worst
                },
            )
        };
        let tasks = bytemuck::cast_slice_mut(&mut words).par_chunks_mut(ROWS_PER_TASK * bytes);
        let residual = tasks.enumerate().map(encode_rows).reduce(|| 0.0, f64::max);
        Self { words, residual, owner: Arc::new(()), failures: 0.into(), rest: 0.into() }
    }

    #[inline]
    pub fn row(&self, row: usize, width: usize) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[row * row_bytes(width)..][..row_bytes(width)]
    }

    /// A bound on the error of a sum, as a share of the two norms. The roundings in it and in the residual are within γ.
    pub fn coarseness(&self, width: usize) -> f64 {
        self.residual + query_error(width) * (1.0 + self.residual)
    }

    /// Whether the next search should try them.
    pub fn are_rested(&self) -> bool {
        self.rest.fetch_update(Relaxed, Relaxed, |rest| rest.checked_sub(1)).is_err()
    }

    /// Notes whether they told the rows of a search apart.
    pub fn note(&self, have_served: bool) {
        let failures = if have_served {
            self.failures.swap(0, Relaxed)
        } else {
            self.failures.fetch_add(1, Relaxed)
        };
        self.rest.store(if have_served { 0 } else { FIRST_REST << failures.min(6) }, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::search::Part;
    use crate::tensor::{Metric, norm};

    /// The worst query for a row lies along its residual.
    #[test]
    fn no_sum_errs_by_more_than_the_coarseness() {
        let mut state = 1u64;
        let mut random = move || {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 40) as f32 / (1 << 23) as f32 - 1.0
        };
        let mut closest = 0f64;
        for case in 0..600 {
            let (width, tails, scale) = (
                [8, 13, 384, 3000][case % 4],
                [1, 3, 41][case % 3],
                10f32.powi(case as i32 % 21 - 10),
            );
            let row = Vec::from_iter((0..width).map(|_| random().powi(tails) * scale));
            let part = Part { values: Box::new(row.clone()), rows: 1, nulls: Vec::new() };
            let index = FlatIndex::new(width, vec![part]).unwrap();
            if index.norms[0] < 0.0 {
                continue;
            }
            let codes = Codes::new(&index);
            let own = codes.row(0, width);
            let step = f32::from_le_bytes(*own.last_chunk().unwrap());
            let residual =
                row.iter().zip(own).map(|(x, &code)| (x - step * f32::from(code as i8)) / step);
            for query in
                [residual.collect(), row.clone(), Vec::from_iter((0..width).map(|_| random()))]
            {
                let length = norm(&query).max(1e-30);
                let query = Vec::from_iter(query.iter().map(|&it| (f64::from(it) / length) as f32));
                let found = product(own, &Vec::from_iter(encode_query(&query)));
                let error =
                    (f64::from(found) - Metric::InnerProduct.between(&row, &query).unwrap()).abs();
                closest = closest.max(error / norm(&row) / codes.coarseness(width));
            }
        }
        assert!((0.9..1.0).contains(&closest), "{closest}");
    }
}
