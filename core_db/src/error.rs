use arrow_schema::ArrowError;

use crate::TableName;

/// Why a write was refused. A refused write changes nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The name is taken.
    #[error("table {0} already exists")]
    TableExists(TableName),
    /// The table was never created, or has been dropped.
    #[error("table {0} does not exist")]
    NoSuchTable(TableName),
    /// The table was replaced by one with other columns.
    #[error("the columns of table {0} have changed")]
    ColumnsChanged(TableName),
    /// The rows do not fit the table's columns.
    #[error(transparent)]
    Rows(#[from] ArrowError),
}

/// A value, or the [`Error`] that prevented it.
pub type Result<T, E = Error> = std::result::Result<T, E>;
