use std::path::Path;
use std::sync::Arc;

use compute_bridge::Cancel;
use core_db::{Name, Snapshot, Store};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::MemTable;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{self, LogicalPlan, ResetVariable, SetVariable};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use parking_lot::Mutex;

use crate::engine::OrFail;
use crate::files::{self, FileSettings};
use crate::kernels::CancelOnDrop;
use crate::memory::WriteAllowance;
use crate::settings::{Settings, default_of};
use crate::sql::bind;
use crate::statements::{
    Bindings, Command, Parsed, PreparedStatements, WriteContext, analyze, attach_diagnostic,
    describe, is_write, refuse_unusable_columns, with_own_tables_only,
};
use crate::tables::{Names, Registered, Scope, check_free};
use crate::transaction::{Transaction, Write};
use crate::{Argument, Engine, Outcome, Script, extend};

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
            let Some(mut parsed) = script.next_statement(&self.shared.context)? else {
                return Outcome::nothing();
            };
            let interest = CancelOnDrop(self.cancel.child());
            parsed.bindings.cancel = interest.0.clone();
            let outcome = self.run(parsed).await?;
            let statement = script.latest();
            let schema = outcome.rows.schema();
            let rows = stack
                .read(outcome.rows)
                .map_err(move |cause| attach_diagnostic(cause, &statement, None));
            Ok(Outcome {
                interest,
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
        let (store, bindings) = (self.store(&self.cancel), Bindings::default());
        let count = self.draft(&mut write, &store, &bindings)?.append(table, batches).await?;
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

    async fn run(&self, Parsed { command, source, bindings }: Parsed) -> Result<Outcome> {
        let statement = match command {
            Command::Backup(path) => return self.back_up(Path::new(&path)).and(Outcome::nothing()),
            Command::Sql(statement) if is_write(&statement) => {
                let mut write = self.transaction.write().await?;
                let store = self.store(&bindings.cancel);
                let count =
                    self.draft(&mut write, &store, &bindings)?.run(statement, &source).await?;
                self.finish(write)?;
                return count.map_or_else(Outcome::nothing, Outcome::written);
            }
            Command::Sql(Statement::Statement(statement)) => *statement,
            Command::Sql(other) => return self.read(other, &bindings).await,
        };
        let Shared { context, prepared, .. } = &*self.shared;
        match statement {
            ast::Statement::StartTransaction { modes, .. } => {
                // Any level of isolation that is asked for is met by the one that we have.
                let read_only =
                    ast::TransactionMode::AccessMode(ast::TransactionAccessMode::ReadOnly);
                self.transaction.begin(modes.contains(&read_only)).await?
            }
            ast::Statement::Commit { .. } => self.transaction.end(true).await?,
            ast::Statement::Rollback { .. } => self.transaction.end(false).await?,
            ast::Statement::Prepare { name, data_types, statement } => prepared.prepare(
                context.state().identifier(&name),
                data_types,
                &statement,
                &source,
            )?,
            ast::Statement::Deallocate { name, .. } => {
                prepared.deallocate(&context.state().identifier(&name))?
            }
            ast::Statement::Execute { name: Some(name), parameters, .. } => {
                // The arguments read no table, so a transaction does not take its snapshot yet.
                let (_, state) = self.scope(&Snapshot::default(), &bindings)?;
                let mut bound = prepared.bind(state, &name, parameters).await?;
                bound.bindings.cancel = bindings.cancel;
                return Box::pin(self.run(bound)).await;
            }
            other => return self.read(Statement::Statement(Box::new(other)), &bindings).await,
        }
        Outcome::nothing()
    }

    /// Runs a statement that changes no table.
    async fn read(&self, statement: Statement, bindings: &Bindings) -> Result<Outcome> {
        let snapshot = self.transaction.snapshot()?;
        let (_, state) = self.scope(&snapshot, bindings)?;
        let (described, lists_tables) = match &statement {
            Statement::Explain(explain) if is_write(&explain.statement) => {
                return plan_err!("EXPLAIN takes a query, not a write");
            }
            Statement::CopyTo(copy) => return files::copy(state, copy.clone()).await,
            Statement::Statement(statement) => match &**statement {
                ast::Statement::ExplainTable { table_name, .. } => {
                    (Some(table_name.clone()), false)
                }
                other => (None, matches!(other, ast::Statement::ShowTables { .. })),
            },
            _ => (None, false),
        };
        Outcome::of(match bind::plan(&state, statement).await? {
            LogicalPlan::Ddl(ddl) => return plan_err!("{} is not supported here", ddl.name()),
            LogicalPlan::DescribeTable(plan) => {
                return Outcome::query(describe(
                    &state,
                    &snapshot,
                    described.as_ref(),
                    &plan.schema,
                )?);
            }
            LogicalPlan::Statement(statement) => {
                let first = &self.shared.first_settings;
                let plan =
                    LogicalPlan::Statement(with_set_for_reset(with_our_limit(statement), first));
                self.shared.context.execute_logical_plan(plan).await?
            }
            plan @ LogicalPlan::Analyze(_) => return Outcome::query(analyze(state, plan).await?),
            plan if lists_tables => with_own_tables_only(state, plan)?,
            plan => DataFrame::new(state, plan),
        })
        .await
    }

    fn finish(&self, write: Write<'_>) -> Result<()> {
        self.cancel.check().or_fail()?;
        write.finish()
    }

    fn name_of(&self, table: &str) -> Name {
        self.shared.context.state_ref().read().resolve(table.into())
    }

    fn scope_so_far(&self) -> Scope {
        self.scope_of(&self.transaction.snapshot_so_far(), &Bindings::default())
    }

    fn scope_of(&self, snapshot: &Snapshot, bindings: &Bindings) -> Scope {
        let registered = self.shared.registered.lock().clone();
        Scope::new(&self.shared.context, snapshot, registered, &bindings.quoted_names)
    }

    fn scope(&self, snapshot: &Snapshot, bindings: &Bindings) -> Result<(Scope, SessionState)> {
        let scope = self.scope_of(snapshot, bindings);
        let mut state = scope.state();
        self.engine().memory.adapt(state.config_mut());
        Settings::change_kernels(&mut state, |kernels| kernels.cancel = bindings.cancel.clone());
        for parameter in bindings.parameters.iter() {
            state.register_udf(parameter.clone())?;
        }
        Ok((scope, state))
    }

    fn store(&self, cancel: &Cancel) -> Store {
        let Engine { catalog, memory, .. } = &**self.engine();
        (catalog.store())
            .within(Arc::new(WriteAllowance { memory: memory.clone(), cancel: cancel.clone() }))
    }

    fn draft<'a>(
        &self,
        write: &'a mut Write<'_>,
        store: &'a Store,
        bindings: &Bindings,
    ) -> Result<WriteContext<'a>> {
        let (scope, state) = self.scope(&write.snapshot, bindings)?;
        let is_in_transaction = write.is_in_transaction();
        Ok(WriteContext { store, snapshot: &mut write.snapshot, scope, state, is_in_transaction })
    }
}

/// Setting DataFusion's own memory limit would give its operators a pool apart from ours.
fn with_our_limit(mut statement: logical_expr::Statement) -> logical_expr::Statement {
    if let logical_expr::Statement::SetVariable(SetVariable { variable, .. })
    | logical_expr::Statement::ResetVariable(ResetVariable { variable }) = &mut statement
        && variable == "datafusion.runtime.memory_limit"
    {
        *variable = "compute.memory_limit".into();
    }
    statement
}

/// DataFusion can RESET only its own settings, and only to its own defaults.
fn with_set_for_reset(
    statement: logical_expr::Statement,
    first: &ConfigOptions,
) -> logical_expr::Statement {
    let first_value = |name: &str| first.entries().into_iter().find(|it| it.key == name)?.value;
    if let logical_expr::Statement::ResetVariable(reset) = &statement
        && let Some(value) = default_of(&reset.variable).or_else(|| first_value(&reset.variable))
    {
        return logical_expr::Statement::SetVariable(SetVariable {
            variable: reset.variable.clone(),
            value,
        });
    }
    statement
}
