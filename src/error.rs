use datafusion::common::DataFusionError;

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

/// The cause, without the names of the planner's stages that it passed through.
fn describe(error: &DataFusionError) -> String {
    use datafusion::sql::sqlparser::parser::ParserError;
    match error.find_root() {
        DataFusionError::SQL(cause, _) => match cause.as_ref() {
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                format!("syntax error: {message}")
            }
            ParserError::RecursionLimitExceeded => "the SQL is nested too deeply".into(),
        },
        DataFusionError::Plan(message)
        | DataFusionError::Execution(message)
        | DataFusionError::ResourcesExhausted(message) => message.clone(),
        DataFusionError::External(cause) => cause.to_string(),
        DataFusionError::SchemaError(cause, _) => cause.to_string(),
        other @ DataFusionError::NotImplemented(message) => {
            let advice =
                ADVICE.iter().find(|(signs, _)| signs.iter().all(|it| message.contains(it)));
            advice.map_or_else(|| other.strip_backtrace(), |&(_, advice)| advice.into())
        }
        other => other.strip_backtrace(),
    }
}

/// What to say instead, where DataFusion's words for a missing feature hold all of these.
const ADVICE: [(&[&str], &str); 4] = [
    (
        &["Physical plan does not support logical expression", "ubquery"],
        "this subquery is not supported: EXISTS and IN must stand in a WHERE, and a subquery that gives a value may refer to the outer query only with = and without LIMIT; use a join instead",
    ),
    (
        &["logical expression OuterReferenceColumn"],
        "a subquery cannot refer to the outer query here; for the first rows of each of many, join them and write QUALIFY row_number() OVER (PARTITION BY … ORDER BY …) <= k",
    ),
    (&["Dot access not supported"], "write a field of a computed value as value['field']"),
    (&["operator", "<->"], "write a <-> b as l2_distance(a, b)"),
];
