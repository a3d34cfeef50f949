//! The end of the interpreter.
//!
//! Python never lets a thread go on that asks for its lock while it is finalising. A library that
//! reads a result on threads of its own, as pyarrow does, would then wait for them for ever.

use std::sync::OnceLock;
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::RwLock;
use pyo3::prelude::*;

/// A reader stops sooner than this, unless it was left behind by a fork.
const PATIENCE: Duration = Duration::from_secs(3);

/// Shared by the threads that are within [`attach`].
static ATTACHED: RwLock<()> = RwLock::new(());
static ENDING_THREAD: OnceLock<ThreadId> = OnceLock::new();

/// Whether another thread is ending the interpreter.
pub fn is_near() -> bool {
    ENDING_THREAD.get().is_some_and(|&ending| ending != thread::current().id())
}

/// Does `work` on any thread, before the interpreter is finalised or not at all.
pub fn attach<R>(work: impl FnOnce(Python<'_>) -> R) -> Option<R> {
    let _attached = ATTACHED.read_recursive();
    if is_near() { None } else { Python::try_attach(work) }
}

/// For `atexit`, which runs while other threads can still take the lock.
#[pyfunction]
pub fn dismiss_readers(py: Python<'_>) {
    ENDING_THREAD.get_or_init(|| thread::current().id());
    py.detach(|| drop(ATTACHED.try_write_for(PATIENCE)));
}
