//! The tables that DataFusion is shown.

mod names;
mod scope;
mod stored;
mod system;
mod views;
mod zones;

pub(crate) use self::names::{
    Names, SYSTEM_SCHEMA, check_free, has_namespace, is_built_in, is_reserved,
};
pub(crate) use self::scope::{Registered, Scope};
pub(crate) use self::stored::{ChunkRows, POSITION_COLUMN, StoredTable};
pub(crate) use self::system::system_schema;
pub(crate) use self::views::is_external_table;
