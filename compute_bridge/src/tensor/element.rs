use std::fmt;

use bytemuck::Pod;
use num_traits::Float;

use super::{Csr, Data, Dense, Error, Matrix, Result};

/// The type of an operation's arithmetic, or of its result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    /// IEEE 754 single precision.
    F32,
    /// IEEE 754 double precision.
    F64,
    /// A whole number below 2³².
    U32,
    /// A whole number below 2⁶⁴.
    U64,
}

impl Dtype {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::F32 | Self::U32 => 4,
            Self::F64 | Self::U64 => 8,
        }
    }

    pub(crate) fn as_float(self) -> Result<FloatType> {
        match self {
            Self::F32 => Ok(FloatType::F32),
            Self::F64 => Ok(FloatType::F64),
            Self::U32 | Self::U64 => Err(Error::Invalid(format!("{self} is not a float"))),
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::U32 => "u32",
            Self::U64 => "u64",
        })
    }
}

/// The [`Dtype`] of an [`Element`], narrowest first. Matches on it are exhaustive, so a new one
/// cannot run as another.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[allow(missing_docs, reason = "the names say it")]
pub enum FloatType {
    F32,
    F64,
}

impl From<FloatType> for Dtype {
    fn from(float: FloatType) -> Self {
        match float {
            FloatType::F32 => Self::F32,
            FloatType::F64 => Self::F64,
        }
    }
}

/// Evaluates an expression with `T` as the Rust type of a [`FloatType`].
#[macro_export]
macro_rules! with_float {
    ($float:expr, $T:ident => $body:expr) => {
        match $float {
            $crate::FloatType::F32 => {
                type $T = f32;
                $body
            }
            $crate::FloatType::F64 => {
                type $T = f64;
                $body
            }
        }
    };
}
pub(crate) use with_float;

/// A Rust type that has a [`Dtype`].
pub trait Scalar: Pod + PartialEq + fmt::Debug + Send + Sync + sealed::Sealed {
    /// This type, as data.
    const DTYPE: Dtype;

    /// The same value, with one bit pattern for NaN and one for zero.
    ///
    /// Devices disagree on the signs of both, and SQL sorts and groups by them.
    #[inline(always)]
    #[doc(hidden)]
    fn canonical(self) -> Self {
        self
    }
}

/// A float that kernels compute with: `f32` or `f64`.
pub trait Element: Float + Scalar {
    /// This type, as data.
    const FLOAT_TYPE: FloatType;

    /// The nearest value of this type.
    fn rounded(value: f64) -> Self;

    /// The same value as an `f64`.
    fn widened(self) -> f64;

    #[doc(hidden)]
    fn erased(matrix: Matrix<'_, Self>) -> Dense<'_>;

    #[doc(hidden)]
    fn sparse(csr: &Csr<Self>) -> Data<'_>;

    /// The matrix of `dense`, if it has this type.
    #[doc(hidden)]
    fn matrix_of(dense: Dense<'_>) -> Option<Matrix<'_, Self>>;
}

impl Scalar for u32 {
    const DTYPE: Dtype = Dtype::U32;
}

impl Scalar for u64 {
    const DTYPE: Dtype = Dtype::U64;
}

impl Scalar for f32 {
    const DTYPE: Dtype = Dtype::F32;

    #[inline(always)]
    fn canonical(self) -> Self {
        if self.is_nan() { Self::NAN } else { self + 0.0 }
    }
}

impl Scalar for f64 {
    const DTYPE: Dtype = Dtype::F64;

    #[inline(always)]
    fn canonical(self) -> Self {
        if self.is_nan() { Self::NAN } else { self + 0.0 }
    }
}

impl Element for f32 {
    const FLOAT_TYPE: FloatType = FloatType::F32;

    fn erased(matrix: Matrix<'_, Self>) -> Dense<'_> {
        Dense::F32(matrix)
    }

    fn sparse(csr: &Csr<Self>) -> Data<'_> {
        Data::SparseF32(csr)
    }

    fn matrix_of(dense: Dense<'_>) -> Option<Matrix<'_, Self>> {
        if let Dense::F32(matrix) = dense { Some(matrix) } else { None }
    }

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
    const FLOAT_TYPE: FloatType = FloatType::F64;

    fn erased(matrix: Matrix<'_, Self>) -> Dense<'_> {
        Dense::F64(matrix)
    }

    fn sparse(csr: &Csr<Self>) -> Data<'_> {
        Data::SparseF64(csr)
    }

    fn matrix_of(dense: Dense<'_>) -> Option<Matrix<'_, Self>> {
        if let Dense::F64(matrix) = dense { Some(matrix) } else { None }
    }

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
    impl Sealed for u32 {}
    impl Sealed for u64 {}
}
