use std::fmt;

use bytemuck::Pod;
use num_traits::Float;

/// The precision of an operation. Its operands, arithmetic and result all have it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    /// IEEE 754 single precision.
    F32,
    /// IEEE 754 double precision.
    F64,
}

impl Dtype {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
        })
    }
}

/// A number that kernels compute with: `f32` or `f64`.
pub trait Element: Float + Pod + fmt::Debug + Send + Sync + sealed::Sealed {
    /// The precision of this type.
    const DTYPE: Dtype;

    /// The nearest value of this type.
    fn rounded(value: f64) -> Self;

    /// The same value as an `f64`.
    fn widened(self) -> f64;

    /// The same value, with one bit pattern for NaN and one for zero.
    ///
    /// Devices disagree on the signs of both, and SQL sorts and groups by them.
    #[inline(always)]
    #[doc(hidden)]
    fn canonical(self) -> Self {
        if self.is_nan() { Self::nan() } else { self + Self::zero() }
    }
}

impl Element for f32 {
    const DTYPE: Dtype = Dtype::F32;

    #[inline(always)]
    fn rounded(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn widened(self) -> f64 {
        f64::from(self)
    }
}

impl Element for f64 {
    const DTYPE: Dtype = Dtype::F64;

    #[inline(always)]
    fn rounded(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn widened(self) -> f64 {
        self
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for f64 {}
}
