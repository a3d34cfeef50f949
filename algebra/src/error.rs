/// Why there is no result. Each message completes "function: ".
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the matrix must be square, but has the shape [{0}, {1}]")]
    NotSquare(usize, usize),
    #[error("the matrix is singular")]
    Singular,
    #[error("the matrix is not symmetric")]
    NotSymmetric,
    #[error("the matrix is not positive definite")]
    NotDefinite,
    #[error("there is a NaN or an infinity among the values")]
    NotFinite,
    #[error("the iteration did not converge")]
    NoConvergence,
    #[error(
        "the {columns} columns of x have rank {rank}, so the coefficients are not unique; ridge(x, y, lambda) with a lambda above 0 has an answer"
    )]
    RankDeficient { rank: usize, columns: usize },
    #[error("{0}")]
    Other(String),
}

/// A value, or the [`Error`] that prevented it.
pub type Result<T, E = Error> = std::result::Result<T, E>;
