//! The statements that gemmdb runs itself. DataFusion's versions narrow numbers silently, lose the
//! old table when the new one fails, and can drop the WHERE of a DELETE.

mod alter;
mod analyze;
mod columns;
mod copy;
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
mod outcome;
mod prepared;
mod transaction;
mod write_context;

pub(crate) use self::analyze::analyze;
pub(crate) use self::columns::refuse_unusable_columns;
pub(crate) use self::copy::copy;
pub(crate) use self::describe::{describe, with_own_tables_only};
pub(crate) use self::diagnostics::attach_diagnostic;
pub use self::outcome::Outcome;
pub(crate) use self::prepared::PreparedStatements;
pub(crate) use self::transaction::{Transaction, Write};
pub(crate) use self::write_context::{WriteContext, is_write};
