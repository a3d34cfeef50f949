//! Waiting for work without the interpreter lock, and failing as Python does.

use gemmdb::frontend::InterruptibleTask;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

pub mod errors {
    pyo3::import_exception!(gemmdb._errors, Error);
    pyo3::import_exception!(gemmdb._errors, SqlError);
    pyo3::import_exception!(gemmdb._errors, IntegrityError);
    pyo3::import_exception!(gemmdb._errors, StorageError);
    pyo3::import_exception!(gemmdb._errors, ComputeError);
}

/// `error` as an exception. If it is about a place in `sql`, it shows that.
pub fn exception(error: &gemmdb::Error, sql: &str) -> PyErr {
    let message = match error.excerpt(sql) {
        Some(excerpt) => format!("{error}\n{excerpt}"),
        None => error.to_string(),
    };
    match error {
        gemmdb::Error::Sql(_) if breaks_constraint(&error.to_string()) => {
            errors::IntegrityError::new_err(message)
        }
        gemmdb::Error::Sql(_) => errors::SqlError::new_err(message),
        gemmdb::Error::Storage(_) => errors::StorageError::new_err(message),
        gemmdb::Error::Compute(_) => errors::ComputeError::new_err(message),
        gemmdb::Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        _ => errors::Error::new_err(message),
    }
}

fn breaks_constraint(message: &str) -> bool {
    message.starts_with("duplicate key ")
        || message.contains(" breaks CHECK (")
        || message.ends_with("it is NOT NULL, but was given a NULL")
}

/// Does `work`, unless a signal's handler raises first. The caller must not hold the interpreter lock.
pub fn wait<T: Send + 'static>(
    task: &InterruptibleTask,
    sql: &str,
    work: impl AsyncFnOnce() -> gemmdb::Result<T> + Send + 'static,
) -> PyResult<T> {
    wait_unless(|| false, task, sql, work)
}

/// [`wait`], which also gives up once the work `is_unwanted`.
pub fn wait_unless<T: Send + 'static>(
    is_unwanted: fn() -> bool,
    task: &InterruptibleTask,
    sql: &str,
    work: impl AsyncFnOnce() -> gemmdb::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (mut raised, mut shown) = (None, None);
    let outcome = task.run(work, |line| {
        let look = |py: Python<'_>| {
            if let Some(line) = line.filter(|line| shown.as_ref() != Some(line)) {
                show_progress(py, shown.insert(line))?;
            }
            py.check_signals()
        };
        raised = Python::try_attach(look).and_then(Result::err);
        raised.is_some() || is_unwanted()
    });
    if shown.is_some() {
        raised = raised.or(Python::try_attach(|py| show_progress(py, "")).and_then(Result::err));
    }
    raised.map_or_else(|| outcome.flatten().map_err(|error| exception(&error, sql)), Err)
}

fn show_progress(py: Python<'_>, line: &str) -> PyResult<()> {
    py.import("gemmdb._progress")?.call_method1("show", (line,)).map(drop)
}

/// Remembers its process, because a fork has none of the threads that the database runs on.
pub struct ForkGuard(u32);

impl ForkGuard {
    pub fn here() -> Self {
        Self(std::process::id())
    }

    pub fn is_here(&self) -> bool {
        self.0 == std::process::id()
    }

    pub fn check(&self) -> PyResult<()> {
        match self.is_here() {
            true => Ok(()),
            false => Err(errors::Error::new_err(
                "this was opened before the process forked; connect again in the child",
            )),
        }
    }
}
