//! gemmdb's SQL, built on DataFusion.
//!
//! [`extend`] teaches any DataFusion session the types, functions and lowering rules. A [`Session`]
//! adds stored tables, and the statements that write them.

mod cluster;
mod compat;
mod exprs;
mod functions;
mod indexes;
mod learning;
mod operators;
mod planner;
mod runtime;
mod session;
mod sources;
mod sql;
mod statements;
mod types;

pub use self::cluster::Security;
pub use self::functions::FunctionDefinition;
pub use self::planner::TableFinder;
pub use self::runtime::{Argument, Engine, Progress, lending_thread};
pub use self::session::{Session, Worker, WorkerOptions, extend};
pub use self::sql::{Script, parameter_names};
pub use self::statements::Outcome;
pub use self::types::{Real, json_lines, matrix_value, sql_name, vector_value};
