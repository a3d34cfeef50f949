//! DESCRIBE and SHOW TABLES, in the words of SQL and not of Arrow.

use std::sync::Arc;

use core_db::{Column, Snapshot};
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, col, lit};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast;

use crate::planner::{Names, SYSTEM_SCHEMA};
use crate::types::tensor::sql_name;

/// A row for each column of the stored table called `name`, or else of `schema`.
pub(crate) fn describe(
    state: &SessionState,
    snapshot: &Snapshot,
    name: Option<&ast::ObjectName>,
    schema: &Schema,
) -> Result<RecordBatch> {
    let name = name.map(|name| state.table_name(name)).transpose()?;
    let plain = |field| Column { field: Arc::clone(field), default: None, most_characters: None };
    let columns = match name.and_then(|name| snapshot.table(&name)) {
        Some(table) => table.columns().to_vec(),
        None => schema.fields().iter().map(plain).collect(),
    };
    let text = |part: fn(&Column) -> Option<String>| -> ArrayRef {
        Arc::new(columns.iter().map(part).collect::<StringArray>())
    };
    Ok(RecordBatch::try_from_iter([
        ("column_name", text(|column| Some(column.field.name().clone()))),
        ("data_type", text(|column| Some(type_of(column)))),
        (
            "is_nullable",
            text(|column| Some(if column.field.is_nullable() { "YES" } else { "NO" }.into())),
        ),
        ("column_default", text(|column| column.default.clone())),
    ])?)
}

fn type_of(column: &Column) -> String {
    let length = column.most_characters.map(|most| format!("({most})"));
    sql_name(column.field.data_type()) + &length.unwrap_or_default()
}

/// The `plan` of SHOW TABLES, in order and without the system's tables.
pub(crate) fn with_own_tables_only(state: SessionState, plan: LogicalPlan) -> Result<DataFrame> {
    let systems = vec![lit(SYSTEM_SCHEMA), lit("information_schema")];
    DataFrame::new(state, plan)
        .filter(col("table_schema").in_list(systems, true))?
        .sort_by(["table_catalog", "table_schema", "table_name"].map(col).into())
}
