//! Element types, dense and sparse matrices, and the integer keys that they are built from.

mod csr;
mod dense;
mod distance;
mod element;
mod error;
mod function;
pub mod graph;
mod input;
mod matrix;
mod random;
mod row;
mod schedule;
mod simd;
mod steps;

pub use self::csr::Csr;
pub(crate) use self::dense::with_matrix;
pub use self::dense::{Data, Dense, RowIndex};
pub(crate) use self::distance::{LANES, lane_sum, sum as sum_of_terms};
pub use self::distance::{Metric, norm};
pub(crate) use self::element::with_float;
pub use self::element::{Dtype, Element, FloatType, Scalar};
pub use self::error::{Error, Result};
pub(crate) use self::function::{FUNCTIONS_WGSL, Symbol, quick_exp};
pub use self::function::{Function, OnGpu, Operand};
pub(crate) use self::input::Input;
pub use self::matrix::{Matrix, Owner, Segment};
pub(crate) use self::random::RANDOM_WGSL;
pub use self::random::hashed;
pub use self::row::RowFunction;
pub(crate) use self::schedule::{PIECE, Task};
pub(crate) use self::simd::vectorised;
pub use self::steps::steps;
pub(crate) use self::steps::tiles;
