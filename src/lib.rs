//! An embedded SQL database for vectors, matrices and graphs.
//!
//! The planner finds the matrix products, nearest-neighbour searches and neighbourhood aggregations
//! in ordinary SQL, and runs them on the GPU or the CPU, whichever is measured faster.
//!
//! Start at [`Database`].

mod command;
mod database;
mod error;
mod excerpt;
mod executor;
mod fitting;
#[doc(hidden)]
pub mod frontend;
mod opening;
mod preview;
mod printable;
mod relay;
mod rows;
mod status;
mod value;

pub use compute_bridge::{
    Adapter, Calibration, Crossover, Csr, Decision, Device, Dtype, Element, Error as ComputeError,
    HostBuffer, Matrix, Owner, Phases, Placement, Reduce,
};
pub use core_db::{CheckReport, Error as StorageError};
pub use database::{Database, Product, Statements};
pub use datafusion;
pub use datafusion::arrow;
pub use error::{Error, Result};
pub use query::Real;
pub use rows::{BlockingRows, Rows};
pub use value::Value;

/// Verifies every checksum of the database at `path`, which must not be open.
///
/// Damage to rows is listed in the report. Damage that keeps the database from opening is an error.
pub fn check(path: impl AsRef<std::path::Path>) -> Result<CheckReport> {
    Ok(core_db::check(path.as_ref())?)
}

/// Adds gemmdb's types, functions, settings, lowering rules and system tables to your own session.
///
/// They take the place of its type planner and its query planner. Its tables and statements stay
/// DataFusion's, so operands are uploaded for each query, and its INSERT may narrow a DOUBLE.
pub fn extend_session(context: &datafusion::prelude::SessionContext) -> Result<()> {
    Ok(query::extend(context, &query::Engine::for_user(Default::default()))?)
}

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct ManualExamples;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeExample;
