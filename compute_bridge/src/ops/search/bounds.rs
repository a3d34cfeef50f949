//! Why screening in the column's own precision loses no row.
//!
//! Let n be a row's norm, m the query's, d their length, and s the sum that a kernel computes: of
//! products, or for L1 of absolute differences.
//! Then a key rises strictly with the distance that [`Metric::between`] gives, up to a slack:
//!
//! | Metric        | Key     | Slack           |
//! |---------------|---------|-----------------|
//! | inner product | s       | γ·m·n           |
//! | cosine        | −s / mn | γ               |
//! | L2            | n² − 2s | γ·(m + n)²      |
//! | L1            | s       | γ·√d·(2m + n)   |
//!
//! Each slack is γ times a bound on the sum of the magnitudes of the key's terms, by Cauchy and
//! Schwarz. A sum of d terms, in any order and even rounded towards zero, errs by at most about d·ε
//! of that. The norms and the exact distance, both f64 sums in eight lanes, add less than d·ε / 2.
//! Rounding the query, dividing, and evaluating the key and its slack add under 32ε. So
//! γ = 2ε·(d + 16) holds, provided that d·ε is small and that nothing overflows or underflows by
//! enough to matter, which [`can_screen`] sees to. Other rows are never screened.
//!
//! Matrix units are given both vectors scaled to one norm and rounded to f16. Each value then errs by
//! at most 2⁻¹⁰ of itself, or 2⁻²⁴ of the norm, so s errs by a further (2⁻⁹ + 2⁻¹⁷ + γ)·m·n. That γ also
//! allows for their sums being less exact than f32's. `codes.rs` bounds what 8-bit codes add in the same way.
//!
//! A row is dropped only if its key less its slack exceeds the key plus slack of k others. It is
//! then strictly further than those, so ties survive too.
//!
//! Adding a query's origin turns its keys into the distances themselves, or for L2 their squares.
//! That gives bounds that hold between queries, and that a [`Score`](super::Score) can be bounded from.

use super::interval::Interval;
use crate::tensor::{Dtype, Element, Metric};

pub(super) const COARSENESS_OF_F16: f64 = 1.0 / (1 << 9) as f64 + 1.0 / (1 << 17) as f64;

/// Within these norms nothing overflows, and flushing subnormals costs far less than γ allows.
pub(super) fn can_screen<T: Element>(norm: f64, width: usize) -> bool {
    let norms = if T::DTYPE == Dtype::F32 { 1e-12..1e12 } else { 1e-120..1e120 };
    (norm == 0.0 || norms.contains(&norm)) && width as f64 * T::epsilon().widened() < 1.0 / 16.0
}

/// What the keys of one search share.
#[derive(Debug, Clone, Copy)]
pub(super) struct Key {
    metric: Metric,
    /// -1 if the largest distances come first.
    pub sign: f64,
    gamma: f64,
    /// What rounding to f16 or to codes adds, as a share of the two norms.
    coarseness: f64,
    root_of_width: f64,
}

/// One query's share of a pair's floor, which is gain·s + n·(curve·n − slope).
///
/// That is the key less its slack, but for the slack's constant. Here s is of the query divided by
/// `divisor`, and for the cosine of the row divided by n.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Floor {
    pub divisor: f64,
    pub gain: f64,
    pub curve: f64,
    pub slope: f64,
    /// A polynomial in n, from its constant up.
    slack: [f64; 3],
    /// From a floor to the least that the distance, or for L2 its square, can be. It has the key's sign.
    origin: f64,
}

impl Key {
    pub fn new<T: Element>(
        metric: Metric,
        descending: bool,
        width: usize,
        coarseness: f64,
    ) -> Self {
        let gamma = 2.0 * T::epsilon().widened() * (width + 16) as f64;
        let coarseness = if coarseness > 0.0 { coarseness + gamma } else { 0.0 };
        Self {
            metric,
            sign: if descending { -1.0 } else { 1.0 },
            gamma,
            coarseness,
            root_of_width: (width as f64).sqrt(),
        }
    }

    /// Whether a row or a query with this norm, as an index keeps it, has a key.
    #[inline]
    pub fn exists_for(&self, norm: f64) -> bool {
        norm > 0.0 || (norm == 0.0 && self.metric != Metric::Cosine)
    }

    pub fn floor(&self, query_norm: f64) -> Floor {
        let Self { sign, gamma, root_of_width: root, .. } = *self;
        let m = query_norm;
        let of_product = gamma + self.coarseness;
        let (gain, square, offset, slack) = match self.metric {
            Metric::InnerProduct => (m, 0.0, 0.0, [0.0, of_product * m, 0.0]),
            Metric::Cosine => (-1.0, 0.0, 1.0, [of_product, 0.0, 0.0]),
            Metric::L2 => (-2.0 * m, 1.0, m * m, [gamma * m * m, 2.0 * of_product * m, gamma]),
            Metric::L1 => (1.0, 0.0, 0.0, [2.0 * gamma * root * m, gamma * root, 0.0]),
        };
        let divisor = if self.metric == Metric::L1 || m == 0.0 { 1.0 } else { m };
        Floor {
            divisor,
            gain: sign * gain,
            curve: sign * square - slack[2],
            slope: slack[1],
            slack,
            origin: sign * offset - slack[0],
        }
    }

    /// With the key's sign, which it also undoes.
    #[inline]
    pub fn signed(&self, bounds: Interval) -> Interval {
        if self.sign < 0.0 { bounds.negated() } else { bounds }
    }

    /// The distances that have `keys`, as [`Floor::key_bounds`] gives them.
    #[inline]
    pub fn distances(&self, keys: Interval) -> Interval {
        let Interval { low, high } = self.signed(keys);
        match self.metric {
            Metric::L2 => Interval { low: low.max(0.0).sqrt(), high: high.max(0.0).sqrt() },
            _ => Interval { low, high },
        }
        .widened(0.0)
    }

    /// All distances between a query with the norm `m` and rows with norms up to `n`.
    pub fn range(&self, m: f64, n: f64) -> Interval {
        let (low, high) = match self.metric {
            Metric::InnerProduct => (-m * n, m * n),
            Metric::Cosine => (0.0, 2.0),
            Metric::L2 => (0.0, m + n),
            Metric::L1 => (0.0, self.root_of_width * (m + n)),
        };
        Interval { low: low * (1.0 + self.gamma), high: high * (1.0 + self.gamma) }
    }

    /// The part of `range` in which the distance of a pair lies, if its floor is above `limit`.
    pub fn beyond(&self, floor: &Floor, limit: f64, range: Interval) -> Interval {
        let Interval { low, high } = self.distances(floor.key_bounds(limit, 0.0));
        match self.sign < 0.0 {
            true => Interval { high: high.clamp(range.low, range.high), ..range },
            false => Interval { low: low.clamp(range.low, range.high), ..range },
        }
    }
}

impl Floor {
    /// What a device adds to a floor to get a ceiling, as a polynomial in n. A slack is at least 32ε
    /// of a floor, so an eighth of one more covers the device's rounding. The origin comes last.
    pub fn wide_slack(&self) -> [f64; 4] {
        let [constant, linear, square] = self.slack.map(|term| 2.125 * term);
        [constant, linear, square, self.origin]
    }

    /// Bounds on a pair's key plus the origin. The further quarter of a slack covers adding that.
    #[inline]
    pub fn key_bounds(&self, floor: f64, norm: f64) -> Interval {
        let (key, slack) = (floor + self.origin, self.slack_at(norm));
        Interval { low: key - 0.25 * slack, high: key + 2.25 * slack }
    }

    /// How far a device's upper bound on a key can lie above that key, for rows with norms up to `norm`.
    pub fn spread(&self, norm: f64) -> f64 {
        3.0 * self.slack_at(norm)
    }

    /// A pair's key plus its slack, on the same scale as its `floor`.
    #[inline]
    pub fn ceiling(&self, floor: f64, norm: f64) -> f64 {
        floor + 2.0 * self.slack_at(norm)
    }

    #[inline]
    fn slack_at(&self, norm: f64) -> f64 {
        self.slack[0] + norm * (self.slack[1] + norm * self.slack[2])
    }
}
