//! Interval arithmetic over the element-wise functions. `score.wgsl` does the same on the GPU.

use crate::tensor::Function;

/// Past this, a value may overflow where the score is computed in f32.
pub(super) const LARGEST: f64 = 1e30;
/// Each result is widened by this share of itself, which covers a rounding to f32 many times over.
const MARGIN: f64 = 1.0 / (1 << 20) as f64;
/// And by this much, which covers underflow.
const SMALLEST: f64 = 1e-30;

/// Bounds on a value that is neither NULL nor NaN.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// `None` for NaN, and past [`LARGEST`].
    pub fn new(low: f64, high: f64) -> Option<Self> {
        (low.abs() <= LARGEST && high.abs() <= LARGEST).then_some(Self { low, high })
    }

    pub fn point(value: f64) -> Option<Self> {
        Self::new(value, value)
    }

    pub fn negated(self) -> Self {
        Self { low: -self.high, high: -self.low }
    }

    /// With room for an error of `absolute`, and for one rounding.
    #[inline]
    pub fn widened(self, absolute: f64) -> Self {
        let margin = |value: f64| value.abs() * MARGIN + SMALLEST + absolute;
        Self { low: self.low - margin(self.low), high: self.high + margin(self.high) }
    }

    /// The ends as f32 holds them, moved outwards if it must round.
    pub fn for_f32(self) -> [f64; 2] {
        let is_exact = |end: f64| end == 0.0 || (end.abs() > SMALLEST && end as f32 as f64 == end);
        let own = if is_exact(self.low) && is_exact(self.high) { self } else { self.widened(0.0) };
        [own.low, own.high]
    }

    /// Bounds on `function` over all `a` and `b`. It is monotone in each quadrant, so its extremes
    /// lie at the corners, or where an argument is zero.
    #[inline]
    pub fn apply(function: Function, a: Self, b: Self) -> Option<Self> {
        // A negative number has a power only at whole exponents, which the corners may happen to be.
        if function == Function::Power && a.low < 0.0 && b.low != b.high {
            return None;
        }
        let (mut low, mut high) = (f64::INFINITY, f64::NEG_INFINITY);
        for x in a.turning_points() {
            for y in b.turning_points() {
                let value = Self::point(function.at(x, y))?.low;
                (low, high) = (low.min(value), high.max(value));
            }
        }
        Some(Self { low, high }.widened(0.0))
    }

    #[inline]
    fn turning_points(self) -> impl Iterator<Item = f64> {
        let count = 1 + usize::from(self.low != self.high);
        let has_zero = self.low < 0.0 && self.high > 0.0;
        [self.low, self.high, 0.0].into_iter().take(count + usize::from(has_zero))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_function_stays_within_its_bounds() {
        let ends = [-7.5, -1.0, -0.3, 0.0, 0.2, 1.0, 2.0, 40.1];
        let pairs = ends.iter().flat_map(|&low| ends.map(|high| Interval { low, high }));
        let intervals = Vec::from_iter(pairs.filter(|it| it.low <= it.high));
        let within =
            |it: Interval| (0..=6).map(move |n| it.low + (it.high - it.low) / 6.0 * n as f64);
        for &function in Function::ALL {
            let mut bounded = 0;
            for (&a, &b) in intervals.iter().flat_map(|a| intervals.iter().map(move |b| (a, b))) {
                let Some(bounds) = Interval::apply(function, a, b) else { continue };
                bounded += 1;
                for (x, y) in within(a).flat_map(|x| within(b).map(move |y| (x, y))) {
                    let value = function.at(x.min(a.high), y.min(b.high));
                    assert!(
                        (bounds.low..=bounds.high).contains(&value),
                        "{function:?} of {x} in {a:?} and {y} in {b:?} is not in {bounds:?}"
                    );
                }
            }
            assert!(bounded > 100, "{function:?} is hardly ever bounded");
        }
    }

    #[test]
    fn a_pole_has_no_bounds() {
        let (one, around_zero) =
            (Interval { low: 1.0, high: 1.0 }, Interval { low: -1.0, high: 2.0 });
        assert_eq!(Interval::apply(Function::Divide, one, around_zero), None);
        assert_eq!(Interval::apply(Function::Sqrt, around_zero, one), None);
    }
}
