//! Sends each statement to what runs it.

use std::path::Path;
use std::sync::Arc;

use compute_bridge::Cancel;
use core_db::Snapshot;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::set::for_datafusion;
use super::{Session, Shared};
use crate::planner::{Command, Names, PlanKey, PlanSettings, bind, is_reusable, plan_query};
use crate::runtime::{Execution, Recording, Settings};
use crate::sql::Source;
use crate::statements::{
    Aim, Outcome, analyze, copy, describe, is_write, show_create, summarize, with_own_tables_only,
};
use crate::types::OrFail;

impl Session {
    pub(super) async fn run(&self, source: Source, cancel: &Cancel) -> Result<Outcome> {
        let Shared { context, prepared, plans, .. } = &*self.shared;
        let (key, settings) =
            (PlanKey::of(&source, false), PlanSettings::of(context, self.engine()));
        let execution =
            || Ok(self.execution(self.transaction.snapshot()?, source.arguments.clone(), cancel));
        if let Some(rows) = plans.run(&key, &settings, execution)? {
            return Ok(Outcome::streaming(rows));
        }
        let placement = Settings::kernels(context.state_ref().read().config_options()).placement;
        self.engine().anticipate_gpu(placement);
        let read =
            async |statement| self.read(statement, &source, execution()?, key, settings).await;
        let statement = match source.parse(context)? {
            Command::Backup(path) => return self.back_up(Path::new(&path)).and(Outcome::nothing()),
            Command::Nothing => return Outcome::nothing(),
            Command::Summarize(query) => {
                let (_, state) = self.scope(execution()?, &source.quoted_names());
                let plan = bind::plan(&state, query).await?;
                return Outcome::query(Box::pin(summarize(state, plan)).await?);
            }
            Command::Checkpoint => {
                let mut write = self.transaction.write(Aim::default()).await?;
                self.write_context(&mut write, None, cancel).compact()?;
                self.finish(write)?;
                return self.engine().catalog.checkpoint().or_fail().and(Outcome::nothing());
            }
            Command::CopyFrom(copy) => {
                let aim = Aim::tables([&copy.table], &context.state_ref().read());
                let mut write = self.transaction.write(aim).await?;
                let outcome =
                    Box::pin(self.write_context(&mut write, Some(&source), cancel).copy_from(copy))
                        .await?;
                return self.finish(write).map(|()| outcome);
            }
            Command::Train(train) => {
                let aim =
                    Aim::tables(train.columns.iter().map(|it| &it.0), &context.state_ref().read());
                let mut write = self.transaction.write(aim).await?;
                let outcome =
                    Box::pin(self.write_context(&mut write, Some(&source), cancel).train(train))
                        .await?;
                return self.finish(write).map(|()| outcome);
            }
            Command::Sql(statement) if is_write(&statement) => {
                let aim = Aim::of(&statement, &context.state_ref().read());
                let mut write = self.transaction.write(aim).await?;
                let outcome = self
                    .write_context(&mut write, Some(&source), cancel)
                    .run(statement, &source.text)
                    .await?;
                return self.finish(write).map(|()| outcome);
            }
            Command::Sql(Statement::Statement(statement)) => *statement,
            Command::Sql(other) => return read(other).await,
        };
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
                source.text_after_as(),
            )?,
            ast::Statement::Deallocate { name, .. } => {
                prepared.deallocate(&context.state().identifier(&name))?
            }
            ast::Statement::Execute { name: Some(name), parameters, .. } => {
                // The arguments read no table, so a transaction does not take its snapshot yet.
                let (_, state) = self.scope(
                    self.execution(Snapshot::default(), source.arguments.clone(), cancel),
                    &source.quoted_names(),
                );
                let bound = prepared.bind(state, &name, parameters).await?;
                return Box::pin(self.run(bound, cancel)).await;
            }
            other => return read(Statement::Statement(Box::new(other))).await,
        }
        Outcome::nothing()
    }

    /// Runs a statement that changes no table.
    async fn read(
        &self,
        statement: Statement,
        source: &Source,
        execution: Arc<Execution>,
        key: Arc<PlanKey>,
        settings: PlanSettings,
    ) -> Result<Outcome> {
        let (scope, mut state) = self.scope(execution.clone(), &source.quoted_names());
        Settings::allow_workers(&mut state, true);
        let is_query = matches!(&statement, Statement::Statement(it) if matches!(**it, ast::Statement::Query(_)));
        let (described, lists_tables) = match &statement {
            Statement::Explain(explain) if is_write(&explain.statement) => {
                return plan_err!("EXPLAIN takes a query, not a write");
            }
            Statement::CopyTo(it) => return copy(state, it.clone()).await,
            Statement::Statement(statement) => match &**statement {
                ast::Statement::ExplainTable { table_name, .. } => {
                    (Some(table_name.clone()), false)
                }
                ast::Statement::ShowCreate { obj_name, .. }
                    if let name = state.table_name(obj_name)?
                        && let Some(table) = execution.snapshot.table(&name) =>
                {
                    return Outcome::query(show_create(&name, table)?);
                }
                other => (None, matches!(other, ast::Statement::ShowTables { .. })),
            },
            _ => (None, false),
        };
        let recording = is_query.then(|| Recording::start(&execution));
        let plan = bind::plan(&state, statement).await?;
        if is_reusable(&plan) {
            // EXPLAIN too, so that it shows the plan that would run.
            execution.make_generic();
        }
        Outcome::of(match plan {
            LogicalPlan::Ddl(ddl) => return plan_err!("{} is not supported here", ddl.name()),
            LogicalPlan::DescribeTable(plan) => {
                return Outcome::query(describe(
                    &state,
                    &execution.snapshot,
                    described.as_ref(),
                    &plan.schema,
                )?);
            }
            LogicalPlan::Statement(statement) => {
                let first = &self.shared.first_settings;
                let plan = LogicalPlan::Statement(for_datafusion(statement, first));
                self.shared.context.execute_logical_plan(plan).await?
            }
            plan @ LogicalPlan::Analyze(_) => return Outcome::query(analyze(state, plan).await?),
            plan if lists_tables => with_own_tables_only(state, plan)?,
            plan if execution.is_generic() && is_query => {
                scope.assumptions().into_iter().for_each(|it| execution.assume(|| it));
                let plan = plan_query(&mut state, &plan).await?;
                let kept = recording.and_then(Recording::finish).map(|it| (key, settings, it));
                return self.shared.plans.run_new(plan, &state, kept).map(Outcome::streaming);
            }
            plan => DataFrame::new(state, plan),
        })
        .await
    }
}
