//! `COPY … TO`, for the formats and the columns that DataFusion cannot write.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, TableReference, internal_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::{CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::Value;
use futures::TryStreamExt;

use super::{fault, json_lines, text};
use crate::Outcome;

pub(crate) async fn copy(state: SessionState, mut statement: CopyToStatement) -> Result<Outcome> {
    let extension = text::extension_of(Path::new(&statement.target));
    match statement
        .stored_as
        .as_ref()
        .map_or(extension.clone(), |format| format.to_lowercase())
        .as_str()
    {
        "tsv" => {
            statement.stored_as = Some("csv".into());
            statement
                .options
                .push(("format.delimiter".into(), Value::SingleQuotedString("\t".into())));
        }
        "jsonl" | "ndjson" => statement.stored_as = Some("json".into()),
        _ => {}
    }
    let LogicalPlan::Copy(mut copy) = state.statement_to_plan(Statement::CopyTo(statement)).await?
    else {
        return internal_err!("COPY was planned as something else");
    };
    let is_one_plain_file = !extension.is_empty()
        && !copy.output_url.ends_with('/')
        && !copy.output_url.contains("://")
        && copy.options.is_empty()
        && copy.partition_by.is_empty();
    match copy.file_type.get_ext().as_str() {
        "json" if is_one_plain_file => {
            let rows = DataFrame::new(state, Arc::unwrap_or_clone(copy.input));
            return Outcome::written(write_json_lines(rows, Path::new(&copy.output_url)).await?);
        }
        "csv" => copy.input = Arc::new(with_lists_as_text(Arc::unwrap_or_clone(copy.input))?),
        _ => {}
    }
    Outcome::of(DataFrame::new(state, LogicalPlan::Copy(copy))).await
}

fn with_lists_as_text(plan: LogicalPlan) -> Result<LogicalPlan> {
    let column = |(table, field): (Option<&TableReference>, &FieldRef)| {
        let column = Expr::Column((table, field).into());
        match field.data_type().is_list() {
            true => cast(column, DataType::Utf8).alias_qualified(table.cloned(), field.name()),
            false => column,
        }
    };
    let columns: Vec<_> = plan.schema().iter().map(column).collect();
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}

/// DataFusion's writer would turn NaN and the infinities into null.
async fn write_json_lines(rows: DataFrame, path: &Path) -> Result<usize> {
    let failure = |cause: std::io::Error| fault(path, cause);
    // The query may fail, or be reading the very file.
    let folder = path.parent().unwrap_or(Path::new(""));
    std::fs::create_dir_all(folder).map_err(failure)?;
    let draft = tempfile::Builder::new().make_in(folder, |draft| std::fs::File::create_new(draft));
    let (mut draft, mut batches, mut count) =
        (draft.map_err(failure)?, rows.execute_stream().await?, 0);
    while let Some(batch) = batches.try_next().await? {
        draft.write_all(&json_lines(&batch)?).map_err(failure)?;
        count += batch.num_rows();
    }
    draft.persist(path).map_err(|cause| failure(cause.error))?;
    Ok(count)
}
