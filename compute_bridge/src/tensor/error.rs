/// Why an operation gave no result.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operands or settings do not describe a valid operation.
    #[error("{0}")]
    Invalid(String),
    /// The job is past a limit, or the machine lacks the memory or threads for it.
    #[error("{0}")]
    TooLarge(String),
    /// The GPU was asked for and none could be opened.
    #[error("no GPU is available: {0}")]
    NoGpu(String),
    /// The GPU was asked for and failed.
    #[error("the GPU failed: {0}")]
    Gpu(String),
    /// The caller no longer wants the result.
    #[error("the operation was cancelled")]
    Cancelled,
}

/// A value, or the [`Error`] that prevented it.
pub type Result<T, E = Error> = std::result::Result<T, E>;
