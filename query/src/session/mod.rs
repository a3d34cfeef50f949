//! The composition root, and the handles that users hold.

mod dispatch;
mod extend;
mod plan_cache;
mod set;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use compute_bridge::Cancel;
use core_db::{Name, Snapshot, Store};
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
use self::plan_cache::PlanCache;
use crate::planner::bind::{self};
use crate::planner::{Names, Registered, Scope, check_free};
use crate::runtime::{Argument, CancelOnDrop, Engine, Execution, Settings, WriteAllowance};
use crate::sources::files::FileSettings;
use crate::sql::{Script, Source};
use crate::statements::{
    Outcome, PreparedStatements, Transaction, Write, WriteContext, attach_diagnostic,
    refuse_unusable_columns,
};
use crate::types::OrFail;

/// Runs SQL over an engine's tables, and over files.
///
/// A clone shares the settings and prepared statements, but has transactions of its own.
pub struct Session {
    shared: Arc<Shared>,
    transaction: Arc<Transaction>,
    cancel: Cancel,
}

struct Shared {
    context: SessionContext,
    first_settings: Arc<ConfigOptions>,
    engine: Arc<Engine>,
    plans: Arc<PlanCache>,
    prepared: PreparedStatements,
    registered: Mutex<Registered>,
}

/// Results and cached plans keep the engine alive, but must not keep its folder locked.
impl Drop for Shared {
    fn drop(&mut self) {
        self.engine.catalog.close();
        self.engine.bridge.close();
    }
}

impl Clone for Session {
    fn clone(&self) -> Self {
        Self::sharing(self.shared.clone())
    }
}

impl Session {
    /// A session with default settings. When its last clone is dropped, the database is closed.
    pub fn new(engine: Arc<Engine>) -> Result<Self> {
        let runtime = engine.memory.runtime()?;
        let mut config = SessionConfig::new().with_information_schema(true);
        config.options_mut().sql_parser = bind::parser_defaults();
        let context = SessionContext::new_with_config_rt(
            config.with_option_extension(FileSettings::default()),
            runtime,
        );
        extend(&context, &engine)?;
        let (prepared, registered) = Default::default();
        let first_settings = context.copied_config().options().clone();
        Ok(Self::sharing(Arc::new(Shared {
            context,
            first_settings,
            plans: Arc::new(PlanCache::new(engine.cache.capacity())),
            engine,
            prepared,
            registered,
        })))
    }

    fn sharing(shared: Arc<Shared>) -> Self {
        let transaction = Arc::new(Transaction::new(shared.engine.clone()));
        Self { shared, transaction, cancel: Cancel::default() }
    }

    /// This session, in the same transaction, whose kernels stop and whose writes fail once `cancel` is set.
    pub fn until(&self, cancel: Cancel) -> Self {
        Self { shared: self.shared.clone(), transaction: self.transaction.clone(), cancel }
    }

    /// What stops its work.
    pub fn cancel(&self) -> &Cancel {
        &self.cancel
    }

    /// The engine that it runs on.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.shared.engine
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
            let outcome = self.run(source, &on_drop.0).await?;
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
        let mut write = self.transaction.write().await?;
        let mut source = batches.into_iter();
        let batches =
            std::iter::from_fn(move || self.engine().writers.ask_caller(|| source.next()));
        let batches = batches.map(|batch| self.cancel.check().or_fail().and(batch));
        let store = self.store(&self.cancel);
        let count = self
            .write_context(&mut write, &store, None, &self.cancel)
            .append(table, batches)
            .await?;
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

    fn scope_of(&self, snapshot: &Snapshot, quoted_names: &Arc<HashSet<String>>) -> Scope {
        let registered = self.shared.registered.lock().clone();
        Scope::new(&self.shared.context, snapshot, registered, quoted_names)
    }

    /// What the names of a statement mean in `execution`, and the state that plans it.
    fn scope(
        &self,
        execution: Arc<Execution>,
        quoted_names: &Arc<HashSet<String>>,
    ) -> (Scope, SessionState) {
        let scope = self.scope_of(&execution.snapshot, quoted_names);
        let mut state = scope.state();
        self.engine().memory.adapt(state.config_mut());
        Settings::start(&mut state, execution);
        (scope, state)
    }

    fn store(&self, cancel: &Cancel) -> Store {
        let Engine { catalog, memory, .. } = &**self.engine();
        (catalog.store())
            .within(Arc::new(WriteAllowance { memory: memory.clone(), cancel: cancel.clone() }))
    }

    fn write_context<'a>(
        &self,
        write: &'a mut Write<'_>,
        store: &'a Store,
        source: Option<&Source>,
        cancel: &Cancel,
    ) -> WriteContext<'a> {
        let (arguments, quoted_names) =
            source.map(|it| (it.arguments.clone(), it.quoted_names())).unwrap_or_default();
        let execution = Execution::new(write.snapshot.clone(), arguments, cancel.clone());
        let (scope, state) = self.scope(execution, &quoted_names);
        let is_in_transaction = write.is_in_transaction();
        WriteContext { store, snapshot: &mut write.snapshot, scope, state, is_in_transaction }
    }
}

#[cfg(test)]
mod tests;
