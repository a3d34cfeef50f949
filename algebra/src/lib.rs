//! Solvers, decompositions and streaming statistics, in f64, on faer.
//!
//! The factorisations halve their columns, so nearly all the arithmetic of a large one is in a few
//! products. Those go to the caller's [`Products`].
//!
//! Nothing here is generic, so that faer is compiled once and not with every crate above.

mod bands;
mod cholesky;
mod context;
mod dense;
mod elimination;
mod error;
mod least_squares;
mod lu;
mod moments;
mod qr;
mod small;
mod spectral;
mod system;
#[cfg(test)]
mod tests;

pub use context::{Context, Operand, Products};
pub use dense::Dense;
pub use error::{Error, Result};
pub use least_squares::LeastSquares;
pub use moments::Moments;
pub use small::{NormalEquations, WIDEST as SMALL_SIDE};
pub use system::{Goal, HEAVY_CANCELLATION, System, determinant, solve_plainly};
