//! The statements that gemmdb runs itself. DataFusion's versions narrow numbers silently, lose the
//! old table when the new one fails, and can drop the WHERE of a DELETE.

mod advice;
mod aim;
mod analyze;
mod columns;
mod copy;
mod defaults;
mod describe;
mod diagnostics;
mod enforce;
mod fit;
mod identity;
mod kept_plan;
mod load;
mod narrowing;
mod outcome;
mod prepared;
mod rows;
mod schema;
mod show_create;
mod stage;
mod stored_sql;
mod summarize;
mod target;
mod train;
mod transaction;
mod upload;
mod workspace;
mod write_context;

pub(crate) use self::aim::Aim;
pub(crate) use self::analyze::analyze;
pub(crate) use self::columns::refuse_unusable_columns;
pub(crate) use self::copy::copy;
pub(crate) use self::describe::{describe, with_own_tables_only};
pub(crate) use self::diagnostics::attach_diagnostic;
pub(crate) use self::kept_plan::KeptPlan;
pub use self::outcome::Outcome;
pub(crate) use self::prepared::PreparedStatements;
pub(crate) use self::show_create::show_create;
pub(crate) use self::summarize::summarize;
pub(crate) use self::transaction::{Transaction, Write};
pub(crate) use self::write_context::{WriteContext, is_write};
