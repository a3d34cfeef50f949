//! What the command and the Python package need beyond the public API. None of it is promised.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::Duration;

use compute_bridge::Cancel;
use core_db::Catalog;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use futures::future::{AbortHandle, Abortable};
pub use platform::Allocator;
use query::{Argument, Engine};
pub use query::{FunctionDefinition, TableFinder, parameter_names, sql_name};

pub use crate::command::command;
use crate::executor::Executor;
pub use crate::preview::Preview;
pub use crate::printable::printable;
use crate::status::Status;
use crate::{Database, Error, Result, Value, opening};

const TICK: Duration = Duration::from_millis(25);
/// A step that cannot stop, such as an SVD, is then left to end by itself.
const PATIENCE: Duration = Duration::from_secs(1);

/// Keeps Mesa's layer that orders adapters by display from complaining where there is no display.
///
/// # Safety
///
/// No other thread may be reading the environment.
pub unsafe fn quieten_drivers() {
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: the caller has promised it.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}

/// A database for callers who may change an array after they have handed it in.
pub fn open_copying(path: Option<&Path>, is_read_only: bool) -> Result<Database> {
    match path {
        Some(path) if is_read_only => Database::over(Catalog::open_read_only(path)?.copying_rows()),
        Some(path) => Database::of(opening::writer(path, Catalog::copying_rows)?),
        None => Database::over(Catalog::default().copying_rows()),
    }
}

/// A parameter whose precision nobody chose, so that a FLOAT column takes it as it would a literal.
pub fn literal(value: ScalarValue) -> Value {
    Value(Argument { value, is_typed: false })
}

/// [`Database::append`], from a source that can fail.
pub async fn append(
    database: &Database,
    table: &str,
    batches: impl Iterator<Item = Result<RecordBatch, ArrowError>>,
) -> Result<usize> {
    Ok(database.session.append(table, batches.map(|batch| Ok(batch?))).await?)
}

/// `database`, in the same transaction, asking `finder` for each table that it lacks.
pub fn finding_tables(database: Database, finder: TableFinder) -> Database {
    Database { session: database.session.finding_tables(finder), ..database }
}

/// Lets the queries of `database`, and of its clones, call a function of the program's.
pub fn create_function(database: &Database, definition: FunctionDefinition) -> Result<()> {
    Ok(database.session.create_function(definition)?)
}

/// Undoes [`create_function`].
pub fn remove_function(database: &Database, name: &str) -> Result<()> {
    Ok(database.session.remove_function(name)?)
}

/// Some work that a person waits for, and may interrupt.
#[derive(Debug, Clone)]
pub struct InterruptibleTask {
    cancel: Cancel,
    executor: Arc<Executor>,
    /// Weak, since a task that is kept must not hold the database open.
    engine: Weak<Engine>,
}

impl InterruptibleTask {
    /// A task, and the handle to do it with, which shares the transaction of `database`.
    pub fn on(database: &Database) -> (Self, Database) {
        let cancel = Cancel::default();
        let executor = database.executor.clone();
        let handle = Database { session: database.session.until(cancel.clone()), executor };
        let engine = Arc::downgrade(database.session.engine());
        (Self { cancel, executor: handle.executor.clone(), engine }, handle)
    }

    /// Does `work` on another thread, and meanwhile keeps asking whether to give it up. Once it
    /// has taken a while, the question comes with a line that shows its progress.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce() -> T + Send + 'static,
        mut is_interrupted: impl FnMut(Option<String>) -> bool,
    ) -> Result<T> {
        let status = Status::new(&self.cancel, || self.engine.upgrade()?.latest_progress());
        let (abort, registration) = AbortHandle::new_pair();
        let (sender, outcome) = mpsc::channel();
        self.executor.spawn(async move || {
            // Whoever has stopped waiting needs no answer.
            let _ = sender.send(Abortable::new(work(), registration).await);
        });
        if let Some(done) = self.executor.look_for(&outcome) {
            return done.map_err(|_| Error::Interrupted);
        }
        loop {
            match outcome.recv_timeout(TICK) {
                Ok(done) => return done.map_err(|_| Error::Interrupted),
                Err(RecvTimeoutError::Timeout) if !is_interrupted(status.line()) => {}
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::Threads(std::io::Error::other("one of them panicked")));
                }
            }
        }
        self.cancel.set();
        abort.abort();
        match outcome.recv_timeout(PATIENCE) {
            Ok(Ok(done)) => Ok(done),
            _ => Err(Error::Interrupted),
        }
    }
}
