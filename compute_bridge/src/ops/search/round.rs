//! What a device is asked to do: test some rows against the current limits of some queries.

use std::ops::Range;

use super::ending::Cells;
use super::interval::Interval;
use super::leaders::Summing;
use super::selection::Block;
use crate::tensor::{Element, Result};

/// A pair whose floor is within its query's limit, as the shaders lay it out.
#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Hit {
    /// Counted from the round's first.
    pub query: u32,
    /// Counted from the block's first.
    pub place: u32,
    /// It starts with a value in the column's precision.
    floor: [u8; 8],
}

impl Hit {
    pub fn new<T: Element>(query: usize, place: usize, value: T) -> Self {
        let mut floor = [0; 8];
        floor[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Self { query: query as u32, place: place as u32, floor }
    }

    #[inline]
    pub fn floor<T: Element>(&self) -> f64 {
        bytemuck::pod_read_unaligned::<T>(&self.floor[..size_of::<T>()]).widened()
    }
}

/// Some columns of a block's places, when these are laid out in lines of `pitch`.
///
/// It samples the whole block, so limits tighten at the same throttle however the rows are sorted.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stripe {
    pub first: usize,
    pub run: usize,
    pub pitch: usize,
    pub len: usize,
}

impl Stripe {
    pub fn new(columns: Range<usize>, pitch: usize, places: usize) -> Self {
        let in_last_line = (places % pitch).clamp(columns.start, columns.end) - columns.start;
        Self {
            first: columns.start,
            run: columns.len(),
            pitch,
            len: places / pitch * columns.len() + in_last_line,
        }
    }

    /// Those of its places that have these `indices`.
    pub fn places(&self, indices: Range<usize>) -> impl Iterator<Item = usize> {
        (indices.start / self.run..indices.end.div_ceil(self.run)).flat_map(move |line| {
            let (before, start) = (line * self.run, self.first + line * self.pitch);
            start + indices.start.saturating_sub(before)..start + self.run.min(indices.end - before)
        })
    }
}

pub(super) struct Round<'a, T> {
    pub block: &'a Block<'a, T>,
    /// Between two of them, the device lowers the limits itself.
    pub stripes: &'a [Stripe],
    /// It keeps at least this many hits of each query. With 0 it leaves the limits as they are.
    pub kept: usize,
    pub queries: Range<usize>,
    /// The vectors of `queries`, divided and in the column's precision, end to end.
    pub probes: &'a [T],
    /// The same as integers, if the search reads codes.
    pub coded_probes: &'a [i16],
    /// Each one's gain, curve, slope and limit, and then the further rows that `score.wgsl` lists.
    pub terms: Vec<[T; 4]>,
    /// The most hits that are wanted, in all.
    pub capacity: usize,
}

impl<T> Round<'_, T> {
    /// A number for a pair of a round whose places are consecutive. It is never 0.
    #[inline]
    pub fn ticket(&self, query: usize, place: usize) -> u32 {
        ((place - self.stripes[0].first) * self.queries.len() + query + 1) as u32
    }

    /// The query and the place that have `ticket`.
    #[inline]
    pub fn holder(&self, ticket: u32) -> (usize, usize) {
        let (number, queries) = (ticket - 1, self.queries.len() as u32);
        ((number % queries) as usize, self.stripes[0].first + (number / queries) as usize)
    }
}

/// What a kernel takes at once, and how.
#[derive(Debug, Clone, Copy)]
pub(super) struct Room {
    pub vectors: usize,
    pub hits: usize,
    /// As [`Key`](super::bounds::Key) takes it.
    pub coarseness: f64,
    /// Up to this k, a round may have several stripes.
    pub most_k_sifted: usize,
}

pub(super) trait Screen<T> {
    /// The hits in any order, or `None` if there are too many.
    fn run(&mut self, round: &Round<'_, T>) -> Result<Option<&[Hit]>>;

    /// The tickets of the pairs that may be the best of their cells: first one or 0 for each cell, and then
    /// the others in any order. `None` if those are too many. The round has one stripe.
    /// A coarse screen goes over its rivals again, by the `fine_terms`.
    fn best_of_cells(
        &mut self,
        round: &Round<'_, T>,
        cells: Cells<'_>,
        fine_terms: &[[T; 4]],
    ) -> Result<Option<&[u32]>>;

    /// Lowers each cell's limit to the lowest of its ceilings. The round has one stripe.
    fn lower_limits(&mut self, round: &Round<'_, T>, cells: Cells<'_>) -> Result<()>;

    /// What [`Summing::sum`] makes of each group's limits, which are then forgotten.
    fn sums_of_limits(&mut self, summing: &Summing) -> Result<Vec<Option<Interval>>>;
}

const SIGN: u32 = 1 << 31;

/// An integer that falls as `key` rises, and stays above the 0 of a cell without a limit.
#[inline]
pub(super) fn merit(key: f64) -> u32 {
    let bits = (key as f32).to_bits();
    if bits >= SIGN { bits } else { SIGN - bits }
}

/// Undoes [`merit`], but for its rounding.
#[inline]
pub(super) fn key_of(merit: u32) -> f32 {
    f32::from_bits(if merit > SIGN { merit } else { SIGN - merit })
}
