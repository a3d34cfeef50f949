//! CREATE TABLE. The table appears, or replaces the old one, only once all its rows exist.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{Result, internal_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateMemoryTable, DdlStatement, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::insert::table_name;
use super::writer::Writer;
use crate::engine::{Engine, OrFail};

/// A table with declared columns and no rows, or with the columns and rows of a query.
pub(crate) async fn create_table(
    engine: &Engine,
    state: SessionState,
    command: CreateMemoryTable,
) -> Result<()> {
    create(engine, state, command, None).await
}

/// `CREATE TABLE t (columns) AS query`, whose rows are fitted to the columns as by INSERT.
pub(crate) async fn create_table_with_rows(
    engine: &Engine,
    state: SessionState,
    mut statement: ast::CreateTable,
) -> Result<()> {
    let query = statement.query.take();
    match state.statement_to_plan(Statement::Statement(Box::new(statement.into()))).await? {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(command)) => {
            create(engine, state, command, query).await
        }
        other => internal_err!("CREATE TABLE was planned as {other}"),
    }
}

async fn create(
    engine: &Engine,
    state: SessionState,
    command: CreateMemoryTable,
    rows: Option<Box<ast::Query>>,
) -> Result<()> {
    let CreateMemoryTable { name: reference, input, if_not_exists, or_replace, .. } = command;
    let name = table_name(&state, reference.clone());
    let schema = state.schema_for_ref(reference)?;
    let is_stored = engine.catalog.snapshot().table(&name).is_ok();
    match schema.table_exist(&name.table) {
        true if if_not_exists => return Ok(()),
        true if !is_stored => {
            return plan_err!("a view or an external table is already called {name}");
        }
        true if !or_replace => return Err(core_db::Error::TableExists(name)).or_fail(),
        _ if !is_stored_namespace(&name.namespace) => {
            return plan_err!("tables cannot be created among the system's");
        }
        _ => {}
    }

    let plan = Arc::unwrap_or_clone(input);
    let mut writer = Writer::new(columns_of(&state, &plan)?);
    match rows {
        Some(query) => writer.write_query(state, query).await?,
        None => writer.write_plan(state, plan).await?,
    }
    engine.catalog.create(&name, writer.rows, or_replace).or_fail()?;
    engine.release_stale();
    Ok(())
}

fn is_stored_namespace(namespace: &str) -> bool {
    !namespace.ends_with(".system") && !namespace.ends_with(".information_schema")
}

fn columns_of(state: &SessionState, plan: &LogicalPlan) -> Result<SchemaRef> {
    // Type coercion can still change the columns of a UNION.
    let analysed =
        state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| {})?;
    let fields = analysed.schema().fields();
    if fields.is_empty() {
        return plan_err!("a table needs at least one column");
    }
    let mut names = std::collections::HashSet::new();
    if let Some(repeated) = fields.iter().find(|field| !names.insert(field.name())) {
        return plan_err!(
            "the table would have two columns called {:?}; give one an alias",
            repeated.name()
        );
    }
    // Only a declaration makes a column NOT NULL, not the rows that a query happened to give.
    let is_declared = matches!(plan, LogicalPlan::EmptyRelation(_));
    let fields = fields
        .iter()
        .map(|field| field.as_ref().clone().with_nullable(field.is_nullable() || !is_declared));
    Ok(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
}
