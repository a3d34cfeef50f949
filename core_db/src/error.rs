use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use arrow_schema::{ArrowError, DataType};

use crate::FORMAT_VERSION;

/// Why a database could not be opened, read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another process has the database open for writing.
    #[error("the database {} is in use by another process; open it read-only to read beside that", .0.display())]
    InUse(PathBuf),
    /// The path holds something else.
    #[error("{} is not a gemmdb database: {reason}", path.display())]
    #[non_exhaustive]
    NotADatabase {
        /// What was opened.
        path: PathBuf,
        /// What is there instead.
        reason: &'static str,
    },
    /// A later release wrote the database.
    #[error(
        "{} has format version {version}, but this gemmdb reads up to version {FORMAT_VERSION}; use a newer gemmdb",
        path.display()
    )]
    #[non_exhaustive]
    NewerFormat {
        /// The database.
        path: PathBuf,
        /// Its format.
        version: u64,
    },
    /// A file is missing, or is not as it was written.
    #[error("{} is damaged: {damage}", path.display())]
    #[non_exhaustive]
    Damaged {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        damage: String,
    },
    /// The operating system refused, as it does when the disk is full.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The refusal.
        cause: io::Error,
    },
    /// A commit failed, and so did the attempt to take it back from the disk.
    #[error("{0}; if the database is closed before a write succeeds, it may reopen with this one")]
    InDoubt(Box<Error>),
    /// The last handle to the database was dropped.
    #[error("the database is closed")]
    Closed,
    /// The database was opened read-only.
    #[error("the database is open read-only; only temporary tables and views can be changed")]
    ReadOnly,
    /// Another transaction has changed, or is changing, what this one has read.
    #[error("another transaction has changed what this one has read; ROLLBACK and retry")]
    Conflict,
    /// One update had two sets of new values for one row.
    #[error("the update gives one row more than one new value")]
    RowChangedTwice,
    /// A column cannot become NOT NULL.
    #[error("the column {0:?} holds NULLs")]
    HoldsNulls(String),
    /// A column of this type would not read back from a file.
    #[error("a column of type {0} cannot be stored")]
    UnstorableType(DataType),
    /// The rows do not fit the table's columns.
    #[error(transparent)]
    Rows(#[from] ArrowError),
}

impl Error {
    pub(crate) fn damaged(path: &Path, damage: impl Display) -> Self {
        Self::Damaged { path: path.into(), damage: damage.to_string() }
    }

    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }

    pub(crate) fn is_full_disk(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}

/// A value, or the [`Error`] that prevented it.
pub type Result<T, E = Error> = std::result::Result<T, E>;
