//! The tables that DataFusion is shown.

mod names;
mod scope;
mod views;

pub(crate) use self::names::{
    Names, SYSTEM_SCHEMA, as_written, check_free, has_namespace, is_built_in, is_reserved,
};
pub use self::scope::TableFinder;
pub(crate) use self::scope::{Registered, Scope};
pub(crate) use self::views::is_external_table;
