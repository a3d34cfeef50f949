//! Matrices that fit the first-level cache. For these, faer's blocking costs more than the arithmetic.

use crate::{Goal, System};

/// The longest side of a small matrix.
pub const WIDEST: usize = if cfg!(test) { 5 } else { 64 };
/// Rows are padded to whole blocks of this many values, so that no loop has a remainder.
const LANES: usize = 8;

type Block = [f64; LANES];

/// Compiles `work` for each level of SIMD, and runs the best. No level changes a bit of its result.
#[inline(always)]
fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}

/// Takes `factor` times `other` from `row`.
#[inline(always)]
fn subtract(row: &mut [Block], factor: f64, other: &[Block]) {
    for (own, other) in row.iter_mut().zip(other) {
        *own = std::array::from_fn(|lane| own[lane] - factor * other[lane]);
    }
}

/// Elimination with partial pivoting, on rows that have their right sides beside them.
pub(crate) fn by_lu(system: System<'_>, survivals: &mut [f64], result: &mut [f64]) {
    let ((side, columns), goal) = (system.shape(), system.goal());
    // A row ends with room for the multiples that were taken from it.
    let width = (side + columns).div_ceil(LANES);
    let pitch = width + side.div_ceil(LANES);
    let mut rows = vec![[0.0; LANES]; side * pitch];
    for (at, (row, a)) in rows.chunks_mut(pitch).zip(system.values().chunks(side)).enumerate() {
        let (left, right) = row.as_flattened_mut().split_at_mut(side);
        left.copy_from_slice(a);
        match goal {
            Goal::Solution(b, _) => right[..columns].copy_from_slice(&b[at * columns..][..columns]),
            Goal::Inverse => right[at] = 1.0,
            Goal::Pivots | Goal::Cholesky => {}
        }
    }
    vectorised(
        #[inline(always)]
        || {
            let mut pivots = [0.0; WIDEST];
            for k in 0..side {
                let cell = |row: usize, column| rows.as_flattened()[row * pitch * LANES + column];
                let larger = |a, b| if cell(b, k).abs() > cell(a, k).abs() { b } else { a };
                let chosen = (k..side).fold(k, larger);
                let terms = (0..k).map(|at| (cell(chosen, width * LANES + at) * cell(at, k)).abs());
                pivots[k] = cell(chosen, k);
                survivals[k] = (pivots[k] / terms.sum::<f64>()).abs();
                let (top, below) = rows[k * pitch..].split_at_mut(pitch);
                if chosen > k {
                    top.swap_with_slice(&mut below[(chosen - k - 1) * pitch..][..pitch]);
                }
                if let Goal::Pivots = goal {
                    result[k] = if chosen > k { -pivots[k] } else { pivots[k] };
                }
                for row in below.chunks_exact_mut(pitch) {
                    let factor = row.as_flattened()[k] / pivots[k];
                    subtract(&mut row[k / LANES..width], factor, &top[k / LANES..width]);
                    row.as_flattened_mut()[width * LANES + k] = factor;
                }
            }
            for k in (0..side).rev().filter(|_| !matches!(goal, Goal::Pivots)) {
                let (above, own) = rows.split_at_mut(k * pitch);
                let solved = &mut result[k * columns..][..columns];
                for (slot, value) in solved.iter_mut().zip(&own.as_flattened()[side..]) {
                    *slot = value / pivots[k];
                }
                for row in above.chunks_exact_mut(pitch).map(<[Block]>::as_flattened_mut) {
                    let factor = row[k];
                    row[side..].iter_mut().zip(&*solved).for_each(|(b, x)| *b -= factor * x);
                }
            }
        },
    );
}

/// The Cholesky factor of the matrix of some normal equations.
#[derive(Debug, Default)]
pub struct NormalEquations {
    side: usize,
    /// The rows of the upper factor times their pivots. What lies left of the diagonal has no meaning.
    rows: Vec<Block>,
}

impl NormalEquations {
    /// Factors the row-major `gram` plus `penalty` times the identity, and gives the least share
    /// of a diagonal value that is left in its pivot. That is NaN for values out of range.
    pub fn factor(&mut self, gram: &[f64], penalty: f64) -> f64 {
        let side = gram.len().isqrt();
        let pitch = side.div_ceil(LANES);
        self.side = side;
        self.rows.clear();
        self.rows.resize(side * pitch, [0.0; LANES]);
        let mut least = 1.0;
        vectorised(
            #[inline(always)]
            || {
                for (at, (row, own)) in
                    self.rows.chunks_mut(pitch).zip(gram.chunks(side)).enumerate()
                {
                    row.as_flattened_mut()[..side].copy_from_slice(own);
                    row.as_flattened_mut()[at] += penalty;
                }
                for k in 0..side {
                    let (top, below) = self.rows[k * pitch..].split_at_mut(pitch);
                    let (pivot, whole) = (top.as_flattened()[k], gram[k * side + k] + penalty);
                    let share =
                        if (1e-150..1e150).contains(&whole) { pivot / whole } else { f64::NAN };
                    least = if share < least || share.is_nan() { share } else { least };
                    let reciprocal = pivot.recip();
                    for (at, row) in (k + 1..).zip(below.chunks_exact_mut(pitch)) {
                        let factor = top.as_flattened()[at] * reciprocal;
                        subtract(&mut row[at / LANES..], factor, &top[at / LANES..]);
                    }
                }
            },
        );
        least
    }

    /// Turns a right side into its solution.
    pub fn solve(&self, x: &mut [f64]) {
        let rows = self.rows.chunks(self.side.div_ceil(LANES)).map(<[Block]>::as_flattened);
        for (k, row) in rows.clone().enumerate() {
            let factor = x[k] / row[k];
            x[k + 1..].iter_mut().zip(&row[k + 1..]).for_each(|(b, it)| *b -= factor * it);
        }
        for (k, row) in rows.enumerate().rev() {
            let known: f64 = x[k + 1..].iter().zip(&row[k + 1..]).map(|(x, it)| x * it).sum();
            x[k] = (x[k] - known) / row[k];
        }
    }
}
