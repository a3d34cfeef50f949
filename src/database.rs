use std::fmt;
use std::sync::Arc;

use compute_bridge::{Bridge, Gemm, Op, Spmm};
use datafusion::arrow::array::RecordBatch;
use futures::TryStreamExt;
use query::{Script, Session};

use crate::executor::{Executor, block_on};
use crate::{
    Adapter, Csr, Decision, Element, HostBuffer, Matrix, Placement, Reduce, Result, Rows, Value,
};

/// A database. Clones share its tables, its settings and its device, from any thread.
#[derive(Clone)]
pub struct Database {
    session: Arc<Session>,
    executor: Arc<Executor>,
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
        Ok(Self {
            session: Arc::new(Session::new(Arc::default())?),
            executor: Arc::new(Executor::start()?),
        })
    }

    /// Runs the statements of `sql` up to the first error, and gives the rows of the last.
    ///
    /// `$1`, `$2` and so on stand for `parameters`.
    pub async fn sql(&self, sql: &str, parameters: &[Value]) -> Result<Rows> {
        let mut script = self.script(sql, parameters)?;
        loop {
            let mut rows = self.run_next(&mut script).await?;
            if script.is_finished() {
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
        Ok(Statements { database: self, script: Some(self.script(sql, parameters)?) })
    }

    /// Adds all of `batches` to `table`, or none, and returns the number of rows.
    ///
    /// Columns are matched by name, and missing ones are NULL. A DOUBLE is refused by a FLOAT
    /// column. A single large batch with the table's types is stored without a copy.
    pub fn append(
        &self,
        table: &str,
        batches: impl IntoIterator<Item = RecordBatch>,
    ) -> Result<usize> {
        Ok(self.session.append(table, batches)?)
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
    pub fn open_gpu(&self) -> Result<&Adapter> {
        Ok(self.bridge().open_gpu()?)
    }

    /// The rows of `system.decisions`: the latest kernel calls, oldest first.
    pub fn decisions(&self) -> Vec<Decision> {
        self.bridge().decisions()
    }

    fn bridge(&self) -> &Bridge {
        self.session.engine().bridge()
    }

    fn compute<O: Op>(&self, op: &O, placement: Placement) -> Result<Product<O::Element>> {
        let (values, decision) = self.bridge().run(op, placement)?;
        Ok(Product { values, decision })
    }

    fn script(&self, sql: &str, parameters: &[Value]) -> Result<Script> {
        Ok(self.session.script(sql, parameters.iter().map(|value| value.0.clone()).collect())?)
    }

    async fn run_next(&self, script: &mut Script) -> Result<Rows> {
        let outcome = self.executor.drive(self.session.run_next(script)).await?;
        Ok(Rows { outcome, executor: self.executor.clone() })
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").finish_non_exhaustive()
    }
}

/// Runs statements one at a time, blocking, and ends after the first that fails.
#[derive(Debug)]
pub struct Statements<'a> {
    database: &'a Database,
    script: Option<Script>,
}

impl Iterator for Statements<'_> {
    type Item = Result<Rows>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut script = self.script.take().filter(|script| !script.is_finished())?;
        let rows = block_on(self.database.run_next(&mut script));
        self.script = rows.is_ok().then_some(script);
        Some(rows)
    }
}
