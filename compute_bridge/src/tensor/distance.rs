//! The one definition of each distance. It gives the same bits on every processor.

use std::fmt;

use super::element::{Element, Scalar};
use super::simd::vectorised;

/// Sums are split this many ways, whatever the width of the processor's vectors.
pub(crate) const LANES: usize = 8;
/// Powers of two scale exactly. These bring the product of any two finite numbers into range.
const SHRINK: f64 = f64::from_bits((1023 - 530) << 52);
const GROW: f64 = f64::from_bits((1023 + 600) << 52);
/// A sum below this may have lost terms to underflow.
const TINY: f64 = 1e-280;

/// How two vectors are compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Metric {
    /// The Euclidean distance.
    L2,
    /// The sum of the absolute differences.
    L1,
    /// One minus the cosine of their angle, from 0 to 2.
    Cosine,
    /// The sum of the products.
    InnerProduct,
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::L2 => "l2",
            Self::L1 => "l1",
            Self::Cosine => "cosine",
            Self::InnerProduct => "inner product",
        })
    }
}

impl Metric {
    /// Computes in f64, on vectors of one length. A vector of zeros has no cosine.
    pub fn between<A: Element, B: Element>(self, a: &[A], b: &[B]) -> Option<f64> {
        let distance = match self {
            Self::L2 => root_of_squares(a, b, |x, y| x - y),
            Self::L1 => sum(a, b, |x, y| (x - y).abs()),
            Self::Cosine => cosine(a, b)?,
            Self::InnerProduct => inner_product(a, b),
        };
        Some(distance.canonical())
    }
}

/// The Euclidean norm, with no overflow or underflow on the way.
pub fn norm<T: Element>(values: &[T]) -> f64 {
    root_of_squares(values, values, |x, _| x)
}

fn root_of_squares<A: Element, B: Element>(
    a: &[A],
    b: &[B],
    term: impl Fn(f64, f64) -> f64,
) -> f64 {
    let square = |value: f64| value * value;
    let rescaled = |scale: f64| sum(a, b, |x, y| square(term(x, y) * scale)).sqrt() / scale;
    match sum(a, b, |x, y| square(term(x, y))) {
        f64::INFINITY => rescaled(SHRINK),
        ..TINY => rescaled(GROW),
        squares => squares.sqrt(),
    }
}

fn inner_product<A: Element, B: Element>(a: &[A], b: &[B]) -> f64 {
    let plain = sum(a, b, |x, y| x * y);
    let scale = match plain.abs() {
        ..TINY => GROW,
        ..f64::INFINITY => return plain,
        _ => SHRINK,
    };
    // An infinite element stays one, and large elements beside tiny ones leave no room to grow.
    let rescaled = sum(a, b, |x, y| (x * scale) * (y * scale));
    if rescaled.is_finite() { rescaled / scale / scale } else { plain }
}

fn cosine<A: Element, B: Element>(a: &[A], b: &[B]) -> Option<f64> {
    let plain = [sum(a, b, |x, y| x * y), sum(a, a, |x, _| x * x), sum(b, b, |y, _| y * y)];
    let [product, of_a, of_b] =
        if plain[1..].iter().all(|squares| (1e-140..1e140).contains(squares)) {
            plain
        } else {
            let (s, t) = (unit_scale(a), unit_scale(b));
            [
                sum(a, b, |x, y| (x * s) * (y * t)),
                sum(a, a, |x, _| (x * s) * (x * s)),
                sum(b, b, |y, _| (y * t) * (y * t)),
            ]
        };
    (of_a != 0.0 && of_b != 0.0).then(|| (1.0 - product / (of_a * of_b).sqrt()).clamp(0.0, 2.0))
}

/// A power of two that brings the largest of `values` near 1.
fn unit_scale<T: Element>(values: &[T]) -> f64 {
    let exponent = values.iter().map(|value| value.widened().abs().to_bits() >> 52).max();
    f64::from_bits((2046 - exponent.unwrap_or(0).min(2045)) << 52)
}

pub(crate) fn sum<A: Element, B: Element>(a: &[A], b: &[B], term: impl Fn(f64, f64) -> f64) -> f64 {
    vectorised(
        #[inline(always)]
        || lane_sum::<LANES, _, _, _>(a, b, |x, y| term(x.widened(), y.widened())),
    )
}

/// Adds the terms in `N` interleaved sums, which the compiler turns into vector instructions.
#[inline(always)]
pub(crate) fn lane_sum<const N: usize, A: Copy, B: Copy, T: Element>(
    a: &[A],
    b: &[B],
    term: impl Fn(A, B) -> T,
) -> T {
    let (a_chunks, a_rest) = a.as_chunks::<N>();
    let (b_chunks, b_rest) = b.as_chunks::<N>();
    let mut lanes = [T::zero(); N];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..N {
            lanes[lane] = lanes[lane] + term(a[lane], b[lane]);
        }
    }
    let rest = a_rest.iter().zip(b_rest).fold(T::zero(), |sum, (&a, &b)| sum + term(a, b));
    if a_chunks.is_empty() { rest } else { lanes.into_iter().fold(rest, |sum, lane| sum + lane) }
}
