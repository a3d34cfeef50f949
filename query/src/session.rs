use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, ScalarValue, SchemaReference};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{self, DdlStatement, LogicalPlan, SetVariable};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use crate::settings::Settings;
use crate::statements::{
    append, create_table, create_table_with_rows, define, insert, insert_target,
    refuse_unsupported, store_schema, stored_table,
};
use crate::{Engine, Outcome, Script, extend};

/// Runs SQL over an engine's tables, and over files.
pub struct Session {
    context: SessionContext,
    engine: Arc<Engine>,
}

impl Session {
    /// A session with default settings.
    pub fn new(engine: Arc<Engine>) -> Result<Self> {
        let context =
            SessionContext::new_with_config(SessionConfig::new().with_information_schema(true));
        extend(&context, &engine)?;
        let default_schema =
            context.copied_config().options().catalog.default_schema.as_str().into();
        store_schema(&engine, &context, &SchemaReference::Bare { schema: default_schema })?;
        Ok(Self { context, engine })
    }

    /// The engine that it runs on.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// Splits `text` into statements, in which `$1`, `$2` and so on stand for `parameters`.
    pub fn script(&self, text: &str, parameters: Vec<ScalarValue>) -> Result<Script> {
        Script::new(text, parameters, &self.context.copied_config().options().sql_parser)
    }

    /// Runs the next statement of `script`. If there is none, it gives nothing.
    pub async fn run_next(&self, script: &mut Script) -> Result<Outcome> {
        let mut state = self.context.state();
        let Some(statement) = script.next_statement(&state.config_options().sql_parser)? else {
            return Outcome::nothing();
        };
        for parameter in &script.parameters {
            state.register_udf(parameter.clone())?;
        }
        let Statement::Statement(statement) = statement else {
            return self.run_planned(state, statement).await;
        };
        refuse_unsupported(&statement)?;
        match *statement {
            ast::Statement::Insert(statement) => {
                match insert_target(&self.engine, &state, &statement) {
                    Some(table) => {
                        Outcome::written(insert(&self.engine, state, table, statement).await?)
                    }
                    None => {
                        self.run_planned(state, Statement::Statement(Box::new(statement.into())))
                            .await
                    }
                }
            }
            ast::Statement::CreateTable(statement) if !statement.columns.is_empty() => {
                create_table_with_rows(&self.engine, state, statement)
                    .await
                    .and_then(|()| Outcome::nothing())
            }
            other => self.run_planned(state, Statement::Statement(Box::new(other))).await,
        }
    }

    /// Adds `batches` to a stored table as one write, matching columns by name. Returns the row count.
    pub fn append(
        &self,
        table: &str,
        batches: impl IntoIterator<Item = RecordBatch>,
    ) -> Result<usize> {
        append(
            &self.engine,
            stored_table(&self.engine, &self.context.state(), table.into())?,
            batches,
        )
    }

    async fn run_planned(&self, state: SessionState, statement: Statement) -> Result<Outcome> {
        match state.statement_to_plan(statement).await? {
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(command)) => {
                create_table(&self.engine, state, command).await.and_then(|()| Outcome::nothing())
            }
            LogicalPlan::Ddl(ddl) => {
                Outcome::of(define(&self.engine, &self.context, ddl).await?).await
            }
            LogicalPlan::Statement(statement) => {
                let plan = LogicalPlan::Statement(with_set_for_reset(statement));
                Outcome::of(self.context.execute_logical_plan(plan).await?).await
            }
            plan => Outcome::of(DataFrame::new(state, plan)).await,
        }
    }
}

/// DataFusion can RESET only its own settings.
fn with_set_for_reset(statement: logical_expr::Statement) -> logical_expr::Statement {
    if let logical_expr::Statement::ResetVariable(reset) = &statement
        && let Some(value) = Settings::default_of(&reset.variable)
    {
        return logical_expr::Statement::SetVariable(SetVariable {
            variable: reset.variable.clone(),
            value,
        });
    }
    statement
}
