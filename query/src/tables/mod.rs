//! The tables that DataFusion is shown.

mod decisions;
mod schema;
mod stored;

pub(crate) use self::decisions::DecisionsTable;
pub(crate) use self::schema::{StoredSchema, namespace};
pub(crate) use self::stored::{PinTables, StoredTable};
