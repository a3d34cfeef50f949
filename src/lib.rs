//! An embedded SQL database for vectors, matrices and graphs.
//!
//! The planner finds the matrix products and neighbourhood aggregations in ordinary SQL, and runs
//! them on the GPU or the CPU, whichever is measured faster.
//!
//! ```
//! use gemmdb::{Database, Value};
//!
//! let db = Database::in_memory()?;
//! db.sql_blocking("CREATE TABLE items AS SELECT value AS id, random_vector(2, value) AS v FROM range(100)", &[])?;
//!
//! let weights = Value::matrix(vec![1.0f32, 0.0, 0.5, 0.0, 1.0, 0.5], 2, 3)?;
//! let batches = db.sql_blocking("SELECT id, gemm(v, $1) FROM items", &[weights])?.collect_blocking()?;
//! assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 100);
//! assert_eq!(db.decisions()[0].shape, "[100, 2] · [2, 3]");
//! # Ok::<(), gemmdb::Error>(())
//! ```

mod database;
mod error;
mod executor;
mod rows;
mod value;

pub use compute_bridge::{
    Adapter, Csr, Decision, Device, Dtype, Element, Error as ComputeError, HostBuffer, Matrix,
    Owner, Phases, Placement, Reduce,
};
pub use database::{Database, Product, Statements};
pub use datafusion;
pub use datafusion::arrow;
pub use error::{Error, Result};
pub use rows::{BlockingRows, Rows};
pub use value::Value;

/// Adds gemmdb's types, functions, settings, lowering rules and `system.decisions` to your own session.
///
/// They take the place of its type planner and its query planner. Its tables and statements stay
/// DataFusion's, so operands are uploaded for each query, and its INSERT may narrow a DOUBLE.
pub fn extend_session(context: &datafusion::prelude::SessionContext) -> Result<()> {
    Ok(query::extend(context, &Default::default())?)
}
