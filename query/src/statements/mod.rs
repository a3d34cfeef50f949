//! The statements that gemmdb runs itself, because DataFusion's versions narrow numbers silently
//! or lose the old table when the new one fails.

mod create;
mod define;
mod insert;
mod narrowing;
mod script;
mod unsupported;
mod writer;

pub(crate) use self::create::{create_table, create_table_with_rows};
pub(crate) use self::define::{define, store_schema};
pub(crate) use self::insert::{append, insert, insert_target, stored_table};
pub use self::script::Script;
pub(crate) use self::unsupported::refuse_unsupported;
