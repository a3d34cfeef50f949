//! The one definition of each function along a vector.

use super::distance::{norm, sum};
use super::element::Element;
use super::function::{Function, Operand};

/// A function of all the elements of one vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum RowFunction {
    /// The Euclidean norm.
    Norm,
    /// The sum, added in f64.
    Sum,
    /// That sum over the number of elements.
    Mean,
    /// The least. As in SQL, NaN is above every number.
    Min,
    /// The greatest.
    Max,
    /// The position, from 1, of the first least element or of the first NaN.
    ArgMin,
    /// The position, from 1, of the first greatest element or of the first NaN.
    ArgMax,
    /// Shares that grow with the exponential of each element.
    Softmax,
    /// The logarithms of those shares.
    LogSoftmax,
    /// The vector over its norm.
    Normalize,
}

impl RowFunction {
    /// Every function.
    pub const ALL: &[Self] = {
        use RowFunction::*;
        &[Norm, Sum, Mean, Min, Max, ArgMin, ArgMax, Softmax, LogSoftmax, Normalize]
    };

    /// What SQL calls it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Norm => "norm",
            Self::Sum => "array_sum",
            Self::Mean => "array_avg",
            Self::Min => "array_min",
            Self::Max => "array_max",
            Self::ArgMin => "argmin",
            Self::ArgMax => "argmax",
            Self::Softmax => "softmax",
            Self::LogSoftmax => "log_softmax",
            Self::Normalize => "normalize",
        }
    }

    /// Whether it gives a position.
    pub const fn is_position(self) -> bool {
        matches!(self, Self::ArgMin | Self::ArgMax)
    }

    /// The number that it makes of `values`: a position, or else a value of `T`. For a function that
    /// gives a vector, it is the norm or the greatest element that [`transform`](Self::transform) starts from.
    pub fn reduce<T: Element>(self, values: &[T]) -> f64 {
        let total = || sum(values, values, |x, _| x);
        let position = |beats: fn(T, T) -> bool| {
            let best = (1..).zip(values).reduce(|best, next| {
                let wins = beats(*next.1, *best.1) || (next.1.is_nan() && !best.1.is_nan());
                if wins { next } else { best }
            });
            best.map_or(0, |(position, _)| position)
        };
        let value = match self {
            Self::ArgMin => return f64::from(position(|a, b| a < b)),
            Self::ArgMax => return f64::from(position(|a, b| a > b)),
            Self::Norm | Self::Normalize => T::rounded(norm(values)),
            Self::Sum => T::rounded(total()),
            Self::Mean => T::rounded(total() / values.len() as f64),
            Self::Min => values.iter().copied().fold(T::nan(), T::min),
            Self::Max | Self::Softmax | Self::LogSoftmax => {
                values.iter().fold(T::neg_infinity(), |best, &x| Function::Maximum.at(best, x))
            }
        };
        value.canonical().widened()
    }

    /// Fills `out`, which is as long as `values`, for a function that gives a vector.
    pub fn transform<T: Element>(self, values: &[T], out: &mut [T]) {
        let (each, start) = (Operand::Each(values), T::rounded(self.reduce(values)));
        if self == Self::Normalize {
            return Function::Divide.apply(each, Operand::All(start), out);
        }
        out.iter_mut().zip(values).for_each(|(slot, &x)| *slot = Function::Exp.at(x - start, x));
        let total = T::rounded(Self::Sum.reduce(out));
        let logarithm = Function::Ln.at(total, total);
        for (slot, &x) in out.iter_mut().zip(values) {
            *slot = if self == Self::Softmax { *slot / total } else { x - start - logarithm };
            *slot = slot.canonical();
        }
    }
}
