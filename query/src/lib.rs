//! gemmdb's SQL, built on DataFusion.
//!
//! [`extend`] teaches any DataFusion session the types, functions and lowering rules. A [`Session`]
//! adds stored tables, and the statements that write them.

mod aggregates;
mod compat;
mod engine;
mod extend;
mod files;
mod functions;
mod graphs;
mod kernels;
mod linear_algebra;
mod lowering;
mod manual;
mod memory;
mod outcome;
mod planning;
mod session;
mod settings;
mod spool;
mod sql;
mod statements;
mod subqueries;
mod supervision;
mod tables;
mod tensor;
mod transaction;

pub use engine::{Engine, lending_thread};
pub use extend::extend;
pub use files::json_lines;
pub use graphs::Progress;
pub use outcome::Outcome;
pub use session::Session;
pub use statements::{Argument, Script};
pub use tensor::{Real, matrix_value, sql_name, vector_value};
