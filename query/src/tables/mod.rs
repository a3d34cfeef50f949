//! The tables that DataFusion is shown.

mod decisions;
mod names;
mod scope;
mod stored;
mod views;
mod zones;

pub(crate) use self::decisions::DecisionsTable;
pub(crate) use self::names::{Names, SYSTEM_SCHEMA, has_namespace, is_built_in, is_reserved};
pub(crate) use self::scope::Scope;
pub(crate) use self::stored::{POSITION_COLUMN, StoredTable};
pub(crate) use self::views::is_external_table;
