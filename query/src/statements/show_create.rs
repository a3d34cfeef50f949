//! SHOW CREATE TABLE, for a stored table. DataFusion answers it for a view.

use std::sync::Arc;

use core_db::{Column, Constraint, IndexDefinition, Method, Name, Rule, Table};
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::common::Result;

use super::describe::{IDENTITY, type_of};
use crate::exprs::syntax::identifier_text;
use crate::planner::as_written;
use crate::types::tensor::exact_sql_name;

/// The columns are those that a view has.
pub(crate) fn show_create(name: &Name, table: &Table) -> Result<RecordBatch> {
    let column_at = |at: usize| identifier_text(table.columns()[at].field.name());
    let constraint = |Constraint { name, rule, columns }: &Constraint| {
        let columns = Vec::from_iter(columns.iter().map(|&at| column_at(at))).join(", ");
        let rule = match rule {
            Rule::PrimaryKey => format!("PRIMARY KEY ({columns})"),
            Rule::Unique => format!("UNIQUE ({columns})"),
            Rule::Check(condition) => format!("CHECK ({condition})"),
        };
        format!("CONSTRAINT {} {rule}", identifier_text(name))
    };
    let parts = table.columns().iter().map(column).chain(table.constraints.iter().map(constraint));
    let (kind, written) =
        (if table.is_temporary { "TEMPORARY TABLE" } else { "TABLE" }, as_written(name));
    let mut definition =
        format!("CREATE {kind} {written} (\n  {}\n)", Vec::from_iter(parts).join(",\n  "));
    for index in &table.indexes {
        let IndexDefinition { name, column, method, .. } = &index.definition;
        let (method, options) = match method {
            Method::Ivf { metric, lists: None } => ("ivf", format!("metric = '{metric}'")),
            Method::Ivf { metric, lists: Some(lists) } => {
                ("ivf", format!("metric = '{metric}', lists = {lists}"))
            }
            Method::Text { language } => ("text", format!("language = '{language}'")),
        };
        let (name, column) = (identifier_text(name), column_at(*column));
        definition += &format!(
            ";\nCREATE INDEX {name} ON {written} USING {method} ({column}) WITH ({options})"
        );
    }
    let cells = name.parts().iter().chain([&definition]);
    let cells = cells.map(|text| Arc::new(StringArray::from(vec![text.as_str()])) as ArrayRef);
    Ok(RecordBatch::try_from_iter(
        ["table_catalog", "table_schema", "table_name", "definition"].into_iter().zip(cells),
    )?)
}

fn column(column: &Column) -> String {
    let mut text =
        format!("{} {}", identifier_text(column.field.name()), type_of(column, exact_sql_name));
    if !column.field.is_nullable() {
        text += " NOT NULL";
    }
    match (column.identity, &column.default) {
        (Some(it), _) => {
            format!("{text} {IDENTITY} (INCREMENT BY {} START WITH {})", it.step, it.next)
        }
        (_, Some(default)) => format!("{text} DEFAULT {default}"),
        _ => text,
    }
}
