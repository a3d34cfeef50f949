//! Views, external tables and schemas, which DataFusion keeps. The catalog is kept in step.

use std::sync::Arc;

use datafusion::common::{Result, SchemaReference, TableReference, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};

use super::stored_table;
use crate::Engine;
use crate::tables::{StoredSchema, namespace};

pub(crate) async fn define(
    engine: &Arc<Engine>,
    context: &SessionContext,
    ddl: DdlStatement,
) -> Result<DataFrame> {
    let state = context.state();
    let run = context.execute_logical_plan(LogicalPlan::Ddl(ddl.clone()));
    let keep_table = |name: &TableReference| match stored_table(engine, &state, name.clone()) {
        Ok(_) => plan_err!("table '{name}' already exists; drop it first"),
        Err(_) => Ok(()),
    };
    match &ddl {
        DdlStatement::CreateView(view) => keep_table(&view.name)?,
        DdlStatement::CreateExternalTable(table) if !table.if_not_exists => {
            keep_table(&table.name)?
        }
        DdlStatement::CreateCatalogSchema(command) => {
            let schema = match command.schema_name.split_once('.') {
                Some((catalog, schema)) => {
                    SchemaReference::Full { catalog: catalog.into(), schema: schema.into() }
                }
                None => SchemaReference::Bare { schema: command.schema_name.as_str().into() },
            };
            let is_new = state
                .schema_for_ref(TableReference::full(
                    catalog_of(&state, &schema),
                    schema.schema_name(),
                    "",
                ))
                .is_err();
            let result = run.await?;
            return if is_new {
                store_schema(engine, context, &schema).map(|()| result)
            } else {
                Ok(result)
            };
        }
        DdlStatement::DropCatalogSchema(command) => {
            let result = run.await?;
            let dropped = namespace(catalog_of(&state, &command.name), command.name.schema_name());
            engine.catalog.drop_tables(|name| name.namespace == dropped);
            engine.release_stale();
            return Ok(result);
        }
        _ => {}
    }
    run.await
}

/// Makes `schema` show the engine's tables.
pub(crate) fn store_schema(
    engine: &Arc<Engine>,
    context: &SessionContext,
    schema: &SchemaReference,
) -> Result<()> {
    let state = context.state();
    let catalog_name = catalog_of(&state, schema);
    if let Some(catalog) = state.catalog_list().catalog(catalog_name) {
        let stored = StoredSchema::new(
            engine.clone(),
            context,
            namespace(catalog_name, schema.schema_name()),
        );
        catalog.register_schema(schema.schema_name(), Arc::new(stored))?;
    }
    Ok(())
}

fn catalog_of<'a>(state: &'a SessionState, schema: &'a SchemaReference) -> &'a str {
    match schema {
        SchemaReference::Bare { .. } => &state.config_options().catalog.default_catalog,
        SchemaReference::Full { catalog, .. } => catalog,
    }
}
