//! A random matrix whose cells are a pure function of where they are. `cells.wgsl` mirrors it.
//!
//! Each row is cut into blocks of a few dozen cells. A block draws their number from the binomial
//! distribution, and takes that many places from a keyed permutation of its columns. So any block
//! can be made by itself, in time that follows its cells, with integers alone.

use crate::tensor::{Error, Result, hashed};

/// A block is the least power of two that is expected to hold this many cells.
const LEAST_MEAN_CELLS: f64 = 16.0;
/// With a mean below 32, a block has more with a probability of 10⁻³⁷.
pub(super) const MOST_CELLS: usize = 127;
const MOST_LINES: usize = i32::MAX as usize;

/// A matrix in which each cell is present with one probability, and has a uniform f32.
#[derive(Debug, Clone)]
pub struct RandomMatrix {
    /// Its rows and its columns.
    pub shape: [usize; 2],
    pub(super) density: f64,
    pub(super) seed: u32,
    /// The least value, the greatest, and their difference.
    pub(super) bounds: [f32; 3],
    /// A block has 2 to this power of columns.
    pub(super) block_bits: u32,
    /// A block has as many cells as there are of these below its draw.
    pub(super) thresholds: [u32; MOST_CELLS],
}

impl RandomMatrix {
    /// Its values lie from `low` to `high`.
    pub fn new(shape: [usize; 2], density: f64, seed: u64, [low, high]: [f32; 2]) -> Result<Self> {
        if shape.iter().any(|&lines| lines > MOST_LINES) {
            return Err(Error::TooLarge(format!("rows and cols must be at most {MOST_LINES}")));
        } else if !(0.0..=1.0).contains(&density) {
            return Err(Error::Invalid(format!("density must be from 0 to 1, not {density}")));
        } else if !(0.0..f32::INFINITY).contains(&(high - low)) {
            return Err(Error::Invalid(format!(
                "low and high must be finite FLOATs, and in that order, not {low} and {high}"
            )));
        }
        let block =
            ((LEAST_MEAN_CELLS / density).ceil() as usize).min(shape[1]).next_power_of_two();
        let seed = hashed(hashed(0x5eed, seed as u32), (seed >> 32) as u32);
        Ok(Self {
            shape,
            density,
            seed,
            bounds: [low, high, high - low],
            block_bits: block.ilog2(),
            thresholds: thresholds(block, density),
        })
    }

    /// About how many cells it has.
    pub fn cells(&self) -> f64 {
        self.shape[0] as f64 * self.shape[1] as f64 * self.density
    }

    /// The number of blocks in each row.
    pub fn blocks(&self) -> usize {
        self.shape[1].div_ceil(1 << self.block_bits)
    }

    /// Gives `visit` the column and the value of each cell of one block.
    #[inline(always)]
    pub fn visit_block(&self, row: u32, block: u32, mut visit: impl FnMut(u32, f32)) {
        let key = hashed(hashed(self.seed, row), block.wrapping_add(self.seed));
        let (draw, rounds) = (hashed(key, 0).max(1), [1, 2, 3].map(|round| hashed(key, round)));
        let (mask, shift, [low, high, span]) =
            ((1u32 << self.block_bits) - 1, self.block_bits.div_ceil(2), self.bounds);
        for cell in 0..self.thresholds.partition_point(|&it| it < draw) as u32 {
            let stir = |place: u32, key: u32| {
                let place = place.wrapping_mul(key | 1).wrapping_add(key.rotate_left(16)) & mask;
                place ^ place >> shift
            };
            let column = block << self.block_bits | rounds.into_iter().fold(cell, stir);
            if (column as usize) < self.shape[1] {
                let share = (hashed(key, cell + 4) >> 8) as f32 / (1 << 24) as f32;
                visit(column, (low + span * share).min(high));
            }
        }
    }
}

/// The binomial distribution of the cells among `block` columns, added up and scaled to u32.
fn thresholds(block: usize, density: f64) -> [u32; MOST_CELLS] {
    if density == 1.0 {
        return std::array::from_fn(|count| if count < block { 0 } else { u32::MAX });
    }
    // Each chance is found relative to that of no cell, so that no power's rounding can differ between machines.
    let odds = density / (1.0 - density);
    let mut chances = [1.0; MOST_CELLS + 1];
    for count in 0..MOST_CELLS {
        let growth = block.saturating_sub(count) as f64 / (count + 1) as f64 * odds;
        chances[count + 1] = chances[count] * growth;
        if chances[count + 1] > 1e200 {
            chances[..count + 2].iter_mut().for_each(|chance| *chance *= 1e-200);
        }
    }
    let (total, mut so_far) = (chances.iter().sum::<f64>(), 0.0);
    std::array::from_fn(|count| {
        so_far += chances[count];
        (so_far / total * 2f64.powi(32)) as u32
    })
}
