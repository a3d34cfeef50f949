//! The composition root, and the handles that users hold.

mod dispatch;
mod extend;
mod foreign;
mod set;
mod worker;

use std::path::Path;
use std::sync::Arc;

use compute_bridge::{Cancel, CancelOnDrop};
use core_db::{Name, Snapshot};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::MemTable;
use datafusion::execution::SessionState;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;
use parking_lot::Mutex;

pub use self::extend::extend;
pub use self::worker::{Worker, WorkerOptions};
use crate::planner::bind::{self};
use crate::planner::{Names, PlanCache, Registered, Scope, TableFinder, check_free};
use crate::runtime::{Argument, Engine, Execution, Lease, Settings, WriteAllowance};
use crate::sources::files::{FileSettings, QuotedNames};
use crate::sql::{Script, Source};
use crate::statements::{
    Aim, KeptPlan, Outcome, PreparedStatements, Transaction, Write, WriteContext,
    attach_diagnostic, refuse_unusable_columns,
};
use crate::types::OrFail;

/// Runs SQL over an engine's tables, and over files.
///
/// A clone shares the settings and prepared statements, but has transactions and temporary tables of its own.
pub struct Session {
    shared: Arc<Shared>,
    transaction: Arc<Transaction>,
    cancel: Cancel,
    finder: Option<TableFinder>,
}

struct Shared {
    context: SessionContext,
    first_settings: Arc<ConfigOptions>,
    lease: Lease,
    plans: Arc<PlanCache>,
    prepared: PreparedStatements,
    registered: Mutex<Registered>,
}

impl Clone for Session {
    fn clone(&self) -> Self {
        Self::sharing(self.shared.clone())
    }
}

impl Session {
    /// A session with default settings. When the engine's last one is dropped, the database is closed.
    pub fn new(engine: Arc<Engine>) -> Result<Self> {
        Self::holding(engine.lease())
    }

    /// One more session of `engine`, unless its last one has closed the database.
    pub fn join(engine: &Arc<Engine>) -> Option<Result<Self>> {
        engine.another_lease().map(Self::holding)
    }

    fn holding(lease: Lease) -> Result<Self> {
        let engine = &lease.engine;
        let runtime = engine.memory.runtime()?;
        let mut config = SessionConfig::new().with_information_schema(true);
        config.options_mut().sql_parser = bind::parser_defaults();
        let context = SessionContext::new_with_config_rt(
            config.with_option_extension(FileSettings::default()),
            runtime,
        );
        extend(&context, engine)?;
        let (prepared, registered) = Default::default();
        let first_settings = context.copied_config().options().clone();
        Ok(Self::sharing(Arc::new(Shared {
            context,
            first_settings,
            plans: Arc::new(PlanCache::new(engine.cache.capacity())),
            lease,
            prepared,
            registered,
        })))
    }

    fn sharing(shared: Arc<Shared>) -> Self {
        let transaction = Arc::new(Transaction::new(shared.lease.engine.clone()));
        Self { shared, transaction, cancel: Cancel::default(), finder: None }
    }

    /// This session, in the same transaction, whose kernels stop and whose writes fail once `cancel` is set.
    pub fn until(&self, cancel: Cancel) -> Self {
        Self {
            shared: self.shared.clone(),
            transaction: self.transaction.clone(),
            cancel,
            finder: None,
        }
    }

    /// What stops its work.
    pub fn cancel(&self) -> &Cancel {
        &self.cancel
    }

    /// The engine that it runs on.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.shared.lease.engine
    }

    /// Whether BEGIN has run, and neither COMMIT nor ROLLBACK since.
    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_open()
    }

    /// Splits `text` into statements, in which `$1`, `$2` and so on stand for `arguments`.
    pub fn script(&self, text: &str, arguments: Vec<Argument>) -> Result<Script> {
        Script::new(text, arguments)
    }

    /// Gives `script` up. A transaction that lacks some of its statements can then only roll back.
    pub fn abandon(&self, script: &mut Script) {
        if !script.is_finished() {
            script.clear();
            self.transaction.fail();
        }
    }

    /// Runs the next statement of `script`. If there is none, it gives nothing.
    pub async fn run_next(&self, script: &mut Script) -> Result<Outcome> {
        self.cancel.check().or_fail()?;
        let stack = script.stack();
        // It is large, and each caller's future would hold copies of it.
        let run = Box::pin(async {
            let Some(source) = script.next_statement()? else { return Outcome::nothing() };
            let on_drop = CancelOnDrop(self.cancel.child());
            let outcome = self.for_statement(&source).run(source, &on_drop.0).await?;
            let statement = script.latest();
            let schema = outcome.rows.schema();
            let rows = stack
                .read(outcome.rows)
                .map_err(move |cause| attach_diagnostic(cause, &statement, None));
            Ok(Outcome {
                on_drop,
                rows: Box::pin(RecordBatchStreamAdapter::new(schema, rows)),
                ..outcome
            })
        });
        stack
            .drive(run)
            .await
            .map_err(|cause| attach_diagnostic(cause, &script.latest(), Some(&self.scope_so_far())))
    }

    /// Adds `batches` to a stored table as one write, matching columns by name. Returns the row count.
    pub async fn append(
        &self,
        table: &str,
        batches: impl IntoIterator<Item = Result<RecordBatch>>,
    ) -> Result<usize> {
        let mut write = self.transaction.write(Aim::at(self.name_of(table))).await?;
        let mut source = batches.into_iter();
        let batches =
            std::iter::from_fn(move || self.engine().writers.ask_caller(|| source.next()));
        let batches = batches.map(|batch| self.cancel.check().or_fail().and(batch));
        let count =
            self.write_context(&mut write, None, &self.cancel).append(table, batches).await?;
        self.finish(write).map(|()| count)
    }

    /// Lets queries read `batches` as `table`, in place of any that were registered so before.
    pub fn register(
        &self,
        table: &str,
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
    ) -> Result<()> {
        refuse_unusable_columns(schema.fields())?;
        let name = self.name_of(table);
        let rows = MemTable::try_new(schema, vec![batches])?;
        check_free(&self.transaction.snapshot_so_far(), &name)?;
        Arc::make_mut(&mut self.shared.registered.lock()).insert(name, Arc::new(rows));
        Ok(())
    }

    /// Undoes [`register`](Self::register).
    pub fn unregister(&self, table: &str) -> Result<()> {
        let name = self.name_of(table);
        match Arc::make_mut(&mut self.shared.registered.lock()).remove(&name) {
            Some(_) => Ok(()),
            None => plan_err!("nothing is registered as {name}"),
        }
    }

    /// The names of all tables, columns and functions, for completion. No file or view is opened.
    pub fn vocabulary(&self) -> Vec<String> {
        self.scope_so_far().vocabulary()
    }

    /// Writes all that is committed as a new database at `path`.
    pub fn back_up(&self, path: &Path) -> Result<()> {
        self.engine().catalog.back_up(path).or_fail()
    }

    fn finish(&self, write: Write<'_>) -> Result<()> {
        self.cancel.check().or_fail()?;
        write.finish()
    }

    fn name_of(&self, table: &str) -> Name {
        self.shared.context.state_ref().read().resolve(table.into())
    }

    fn scope_so_far(&self) -> Scope {
        self.scope_of(&self.transaction.snapshot_so_far(), &Arc::default())
    }

    fn scope_of(&self, snapshot: &Snapshot, quoted_names: &Arc<QuotedNames>) -> Scope {
        let registered = self.shared.registered.lock().clone();
        Scope::new(&self.shared.context, snapshot, registered, quoted_names)
    }

    /// What the names of a statement mean in `execution`, and the state that plans it.
    fn scope(
        &self,
        execution: Arc<Execution>,
        quoted_names: &Arc<QuotedNames>,
    ) -> (Scope, SessionState) {
        let mut scope = self.scope_of(&execution.snapshot, quoted_names);
        scope.finder = self.finder.clone();
        let mut state = scope.state();
        self.engine().memory.adapt(state.config_mut());
        Settings::start(&mut state, execution);
        (scope, state)
    }

    fn execution(
        &self,
        snapshot: Snapshot,
        arguments: Arc<[Argument]>,
        cancel: &Cancel,
    ) -> Arc<Execution> {
        Execution::new(Arc::downgrade(self.engine()), snapshot, arguments, cancel.clone())
    }

    fn write_context<'a>(
        &self,
        write: &'a mut Write<'_>,
        source: Option<&Source>,
        cancel: &Cancel,
    ) -> WriteContext<'a> {
        let (arguments, quoted_names) =
            source.map(|it| (it.arguments.clone(), it.quoted_names())).unwrap_or_default();
        let (scope, state) =
            self.scope(self.execution(write.snapshot.clone(), arguments, cancel), &quoted_names);
        let (engine, is_in_transaction) = (self.engine().clone(), write.is_in_transaction);
        let allowance = WriteAllowance { memory: engine.memory.clone(), cancel: cancel.clone() };
        let store = engine.catalog.store().within(Arc::new(allowance));
        let Shared { plans, context, .. } = &*self.shared;
        let kept_plan = source.and_then(|it| KeptPlan::of(it, plans, context, &scope, &engine));
        WriteContext {
            kept_plan,
            engine,
            store,
            snapshot: &mut write.snapshot,
            scope,
            state,
            is_in_transaction,
        }
    }
}

#[cfg(test)]
mod tests;
