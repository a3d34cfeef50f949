use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use compute_bridge::{Bridge, Gemm, Op, Spmm};
use core_db::Catalog;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use query::{Engine, Script, Session};

use crate::executor::{Executor, block_on};
use crate::{
    Adapter, Calibration, Csr, Decision, Element, HostBuffer, Matrix, Placement, Reduce, Result,
    Rows, Value, opening,
};

/// Leaves room under 20 seconds for the last measurement to finish.
const CALIBRATION_ALLOWANCE: Duration = Duration::from_secs(16);

/// A handle to a database, for any number of threads.
///
/// Clones share the tables, the settings and the device, but each has transactions and temporary tables of its own.
/// Dropping a handle rolls its transaction back, and dropping the last closes the database.
#[derive(Clone)]
pub struct Database {
    pub(crate) session: Session,
    pub(crate) executor: Arc<Executor>,
}

/// The result of a product on slices.
#[derive(Debug)]
#[non_exhaustive]
pub struct Product<T: Element> {
    /// The values, row by row.
    pub values: HostBuffer<T>,
    /// Where they were computed, and why.
    pub decision: Decision,
}

impl Database {
    /// An empty database that lives until its last clone is dropped.
    pub fn in_memory() -> Result<Self> {
        Self::over(Catalog::default())
    }

    /// Opens the database in the folder `path`, or creates it there if the folder is missing or empty.
    ///
    /// Every write is durable when it returns. Opening it again in this process shares it.
    /// Until it is closed, other processes can only open it read-only.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::of(opening::writer(path.as_ref(), |catalog| catalog)?)
    }

    /// Opens the database in the folder `path` without changing it, beside any process that writes.
    ///
    /// Each statement sees the latest commit. Only temporary tables and views can be changed.
    pub fn open_read_only(path: impl AsRef<Path>) -> Result<Self> {
        Self::over(Catalog::open_read_only(path.as_ref())?)
    }

    pub(crate) fn over(catalog: Catalog) -> Result<Self> {
        Self::of(Session::new(Engine::for_user(catalog))?)
    }

    pub(crate) fn of(session: Session) -> Result<Self> {
        Ok(Self { session, executor: Arc::new(Executor::start()?) })
    }

    /// Runs the statements of `sql` up to the first error, and gives the rows of the last.
    ///
    /// `$1`, `$2` and so on stand for `parameters`.
    pub async fn sql(&self, sql: &str, parameters: &[Value]) -> Result<Rows> {
        let mut statements = self.statements(sql, parameters)?;
        loop {
            let mut rows = statements.run_next().await?;
            if statements.is_finished() {
                return Ok(rows);
            }
            while rows.try_next().await?.is_some() {}
        }
    }

    /// [`sql`](Self::sql), for callers that are not async.
    pub fn sql_blocking(&self, sql: &str, parameters: &[Value]) -> Result<Rows> {
        block_on(self.sql(sql, parameters))
    }

    /// The results of the statements of `sql`, each of which runs when the iterator reaches it.
    pub fn statements(&self, sql: &str, parameters: &[Value]) -> Result<Statements<'_>> {
        let parameters = parameters.iter().map(|value| value.0.clone()).collect();
        Ok(Statements { database: self, script: self.session.script(sql, parameters)? })
    }

    /// Adds all of `batches` to `table`, or none, and returns the number of rows.
    ///
    /// Columns are matched by name, and missing ones take their defaults. A DOUBLE is refused by a
    /// FLOAT column. In memory, a single large batch with the table's types is kept without a copy.
    pub fn append(
        &self,
        table: &str,
        batches: impl IntoIterator<Item = RecordBatch>,
    ) -> Result<usize> {
        Ok(block_on(self.executor.drive(self.session.append(table, batches.into_iter().map(Ok))))?)
    }

    /// Lets every handle's queries read `batches` as `table`, without storing or copying them.
    ///
    /// They replace any that were registered by that name. Nothing of them stays on the GPU.
    pub fn register(
        &self,
        table: &str,
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
    ) -> Result<()> {
        Ok(self.session.register(table, schema, batches)?)
    }

    /// Undoes [`register`](Self::register).
    pub fn unregister(&self, table: &str) -> Result<()> {
        Ok(self.session.unregister(table)?)
    }

    /// Writes all that is committed as a new database at `path`, while others read and write.
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(self.session.back_up(path.as_ref())?)
    }

    /// Whether this handle has run BEGIN, and neither COMMIT nor ROLLBACK since.
    pub fn is_in_transaction(&self) -> bool {
        self.session.is_in_transaction()
    }

    /// The product `a` · `b` of two matrices, or of each pair in two batches.
    pub fn gemm<T: Element>(
        &self,
        a: Matrix<'_, T>,
        b: Matrix<'_, T>,
        placement: Placement,
    ) -> Result<Product<T>> {
        self.compute(&Gemm::new(a, b)?, placement)
    }

    /// For each row of `csr`, the reduction of the weighted rows of `x` that it names.
    pub fn spmm<T: Element>(
        &self,
        csr: &Csr<T>,
        x: Matrix<'_, T>,
        reduce: Reduce,
        placement: Placement,
    ) -> Result<Product<T>> {
        self.compute(&Spmm::new(csr, x, reduce)?, placement)
    }

    /// Opens the GPU now. Otherwise `auto` waits until the work could have repaid that.
    pub fn open_gpu(&self) -> Result<Adapter> {
        Ok(self.bridge().open_gpu()?)
    }

    /// Measures every kernel on the CPU and the GPU, in under 20 seconds, and keeps the result for
    /// this user's later processes. `progress` is given the number of steps done, and of all steps.
    pub fn calibrate(&self, progress: impl FnMut(usize, usize)) -> Result<Calibration> {
        Ok(self.bridge().calibrate(CALIBRATION_ALLOWANCE, progress)?)
    }

    /// What has gone wrong with the GPU since the last call, where the CPU took over. Each is given once.
    pub fn take_warnings(&self) -> Vec<String> {
        self.bridge().take_warnings()
    }

    /// The rows of `system.decisions`: the latest kernel calls, oldest first.
    pub fn decisions(&self) -> Vec<Decision> {
        self.bridge().decisions()
    }

    pub(crate) fn bridge(&self) -> &Bridge {
        self.session.engine().bridge()
    }

    fn compute<O: Op<Output: Element>>(
        &self,
        op: &O,
        placement: Placement,
    ) -> Result<Product<O::Output>> {
        let (values, decision) = self.bridge().run_until(op, placement, self.session.cancel())?;
        Ok(Product { values, decision })
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").finish_non_exhaustive()
    }
}

/// Runs statements one at a time, blocking, and ends after the first that fails.
///
/// If some never run, an open transaction is incomplete, and from then on can only be rolled back.
#[derive(Debug)]
pub struct Statements<'a> {
    database: &'a Database,
    script: Script,
}

impl Statements<'_> {
    pub(crate) fn is_finished(&self) -> bool {
        self.script.is_finished()
    }

    pub(crate) async fn run_next(&mut self) -> Result<Rows> {
        let Database { session, executor } = self.database;
        let outcome = executor.drive(session.run_next(&mut self.script)).await;
        let outcome = outcome.inspect_err(|_| session.abandon(&mut self.script))?;
        Ok(Rows { outcome, executor: executor.clone() })
    }
}

impl Iterator for Statements<'_> {
    type Item = Result<Rows>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.is_finished()).then(|| block_on(self.run_next()))
    }
}

impl Drop for Statements<'_> {
    fn drop(&mut self) {
        self.database.session.abandon(&mut self.script);
    }
}
