mod notation;
mod wording;

use datafusion::common::DataFusionError;

use self::wording::describe;
use crate::excerpt::excerpt;

/// Why a statement or a product failed. A failed write has changed nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// From parsing, planning or running SQL.
    #[error("{}", describe(.0))]
    Sql(#[source] DataFusionError),
    /// From opening, reading or writing the database's folder, or from two writes in conflict.
    #[error(transparent)]
    Storage(#[from] core_db::Error),
    /// From a product on slices, or from opening the GPU.
    #[error(transparent)]
    Compute(#[from] compute_bridge::Error),
    /// The threads that run queries could not be started, or one of them panicked.
    #[error("the query threads failed: {0}")]
    Threads(#[source] std::io::Error),
    /// The person who was waiting pressed Ctrl-C.
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// The line of `sql` that this error is about, and under it a mark of the place, if that is known.
    pub fn excerpt(&self, sql: &str) -> Option<String> {
        let Self::Sql(error) = self else { return None };
        excerpt(sql, error.diagnostic()?.span?)
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        if let DataFusionError::External(cause) = error.find_root()
            && let Some(compute_bridge::Error::Cancelled) = cause.downcast_ref()
        {
            return Self::Interrupted;
        }
        match error {
            DataFusionError::External(cause) => match cause.downcast() {
                Ok(cause) => Self::Storage(*cause),
                Err(other) => Self::Sql(DataFusionError::External(other)),
            },
            other => Self::Sql(other),
        }
    }
}

/// A value, or the [`Error`] that prevented it.
pub type Result<T, E = Error> = std::result::Result<T, E>;
