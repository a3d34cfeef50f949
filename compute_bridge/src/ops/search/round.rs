//! What a device is asked to do: test some rows against the current limits of some queries.

use std::ops::Range;

use super::ending::Cells;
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

    #[inline]
    pub fn place(&self, index: usize) -> usize {
        self.first + index / self.run * self.pitch + index % self.run
    }
}

pub(super) struct Round<'a, T> {
    pub block: &'a Block<'a, T>,
    /// Between two of them, the device lowers the limits itself.
    pub stripes: &'a [Stripe],
    /// Whether it may. A hit that a condition could yet reject sets no limit.
    pub sifts: bool,
    pub queries: Range<usize>,
    /// The vectors of `queries`, divided and in the column's precision, end to end.
    pub probes: &'a [T],
    /// Each one's gain, curve, slope and limit, and then the further rows that `score.wgsl` lists.
    pub terms: Vec<[T; 4]>,
    /// The most hits that are wanted, in all.
    pub capacity: usize,
}

/// What a kernel takes at once, and how.
#[derive(Debug, Clone, Copy)]
pub(super) struct Room {
    pub vectors: usize,
    pub hits: usize,
    pub rounds_to_f16: bool,
    /// Up to this k, a round may have several stripes.
    pub most_k_sifted: usize,
}

pub(super) trait Screen<T> {
    /// The hits in any order, or `None` if there are too many.
    fn run(&mut self, round: &Round<'_, T>) -> Result<Option<&[Hit]>>;

    /// The query and the place of each pair that may be the best of its cell, in any order, or `None`
    /// if there are too many. The round has one stripe.
    fn best_of_cells(
        &mut self,
        round: &Round<'_, T>,
        cells: Cells<'_>,
    ) -> Result<Option<Vec<[u32; 2]>>>;
}
