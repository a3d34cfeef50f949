//! INSERT and `append`.

use core_db::TableName;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, TableReference, not_impl_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::planner::{IdentNormalizer, object_name_to_table_reference};
use datafusion::sql::sqlparser::ast;

use super::writer::Writer;
use crate::engine::{Engine, OrFail};
use crate::tables::namespace;

/// The catalog's name for `reference`.
pub(super) fn table_name(state: &SessionState, reference: TableReference) -> TableName {
    let defaults = &state.config_options().catalog;
    let resolved = reference.resolve(&defaults.default_catalog, &defaults.default_schema);
    TableName {
        namespace: namespace(&resolved.catalog, &resolved.schema),
        table: resolved.table.to_string(),
    }
}

/// The name and columns of the stored table that `reference` means.
pub(crate) fn stored_table(
    engine: &Engine,
    state: &SessionState,
    reference: TableReference,
) -> Result<(TableName, SchemaRef)> {
    let name = table_name(state, reference);
    let schema = engine.catalog.snapshot().table(&name).or_fail()?.schema().clone();
    Ok((name, schema))
}

/// The stored table that an INSERT names. Any other target is left to DataFusion.
pub(crate) fn insert_target(
    engine: &Engine,
    state: &SessionState,
    statement: &ast::Insert,
) -> Option<(TableName, SchemaRef)> {
    let ast::TableObject::TableName(name) = &statement.table else { return None };
    let reference = object_name_to_table_reference(
        name.clone(),
        state.config_options().sql_parser.enable_ident_normalization,
    );
    stored_table(engine, state, reference.ok()?).ok()
}

/// Runs an INSERT into a stored table, and counts its rows.
pub(crate) async fn insert(
    engine: &Engine,
    state: SessionState,
    (name, schema): (TableName, SchemaRef),
    statement: ast::Insert,
) -> Result<usize> {
    let normalizer =
        IdentNormalizer::new(state.config_options().sql_parser.enable_ident_normalization);
    let names = statement.columns.iter().map(|column| match &column.0[..] {
        [ast::ObjectNamePart::Identifier(name)] => Ok(normalizer.normalize(name.clone())),
        _ => plan_err!("{column} is not the name of a column"),
    });
    let mut writer = Writer::new(schema);
    if !statement.columns.is_empty() {
        writer.expect_columns(names.collect::<Result<Vec<_>>>()?)?;
    }
    writer.write_query(state, plain_source(statement)?).await?;
    writer.append_to(engine, &name)
}

/// Adds `batches`, whose columns go by name, to a stored table as one write.
pub(crate) fn append(
    engine: &Engine,
    (name, schema): (TableName, SchemaRef),
    batches: impl IntoIterator<Item = RecordBatch>,
) -> Result<usize> {
    let mut writer = Writer::new(schema);
    batches.into_iter().try_for_each(|batch| writer.write_by_name(&batch))?;
    writer.append_to(engine, &name)
}

/// The rows of an INSERT that has no clause beyond its table and columns.
fn plain_source(statement: ast::Insert) -> Result<Box<ast::Query>> {
    let ast::Insert {
        source,
        or,
        ignore,
        overwrite,
        replace_into,
        on,
        returning,
        partitioned,
        assignments,
        ..
    } = statement;
    let unsupported = [
        (or.is_some() || ignore || on.is_some() || replace_into, "a way to resolve conflicts"),
        (overwrite, "OVERWRITE"),
        (returning.is_some(), "RETURNING"),
        (partitioned.is_some(), "PARTITION"),
        (!assignments.is_empty(), "SET"),
    ];
    match (unsupported.into_iter().find(|&(is_present, _)| is_present), source) {
        (Some((_, clause)), _) => not_impl_err!("INSERT with {clause}"),
        (None, None) => not_impl_err!("INSERT without VALUES or a query"),
        (None, Some(source)) => Ok(source),
    }
}
