//! The statements that gemmdb runs itself. DataFusion's versions narrow numbers silently, lose the
//! old table when the new one fails, and can drop the WHERE of a DELETE.

mod alter;
mod analyze;
mod columns;
mod create;
mod defaults;
mod define;
mod describe;
mod diagnostics;
mod dml;
mod fit;
mod insert;
mod load;
mod narrowing;
mod prepared;
mod script;
pub(crate) mod syntax;
mod write_context;

pub(crate) use self::analyze::analyze;
pub(crate) use self::columns::{refuse_repeated_columns, refuse_unusable_columns};
pub(crate) use self::describe::{describe, with_own_tables_only};
pub(crate) use self::diagnostics::attach_diagnostic;
pub(crate) use self::prepared::PreparedStatements;
pub use self::script::{Argument, Script};
pub(crate) use self::script::{Bindings, Command, Parsed};
pub(crate) use self::write_context::{WriteContext, is_write};
pub(crate) use crate::sql::refuse_clauses;
