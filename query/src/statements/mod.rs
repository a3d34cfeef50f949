//! The statements that gemmdb runs itself. DataFusion's versions narrow numbers silently, lose the
//! old table when the new one fails, and can drop the WHERE of a DELETE.

mod alter;
mod analyze;
mod blame;
mod change;
mod columns;
mod create;
mod defaults;
mod define;
mod describe;
mod draft;
mod fit;
mod insert;
mod load;
mod narrowing;
mod prepared;
mod script;
pub(crate) mod syntax;

pub(crate) use self::analyze::analyze;
pub(crate) use self::blame::blame;
pub(crate) use self::columns::{refuse_repeated_columns, refuse_unusable_columns};
pub(crate) use self::describe::{describe, with_own_tables_only};
pub(crate) use self::draft::{Draft, is_write};
pub(crate) use self::prepared::PreparedStatements;
pub use self::script::{Argument, Script};
pub(crate) use self::script::{Bindings, Command, Parsed};
pub(crate) use crate::sql::refuse_clauses;
