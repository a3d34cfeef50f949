//! `COPY … TO`, for the formats and the columns that DataFusion cannot write.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, TableReference, internal_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::{CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::Value;

use super::outcome::Outcome;
use super::upload::Upload;
use crate::compat::files::{partitioned_copy, url_of};
use crate::planner::bind;
use crate::runtime::is_remote;
use crate::sources::files::{fault, text};

pub(crate) async fn copy(state: SessionState, mut statement: CopyToStatement) -> Result<Outcome> {
    let path = PathBuf::from(&statement.target);
    name_the_format(&mut statement, &path);
    let LogicalPlan::Copy(mut copy) = bind::plan(&state, Statement::CopyTo(statement)).await?
    else {
        return internal_err!("COPY was planned as something else");
    };
    if copy.file_type.get_ext() == "csv" {
        copy.input = Arc::new(with_lists_as_text(Arc::unwrap_or_clone(copy.input))?);
    }
    let is_one_file = path.extension().is_some()
        && (path.is_file() || !path.exists())
        && !copy.output_url.ends_with('/')
        && copy.partition_by.is_empty();
    if is_remote(&copy.output_url) {
        return upload(state, copy, &path, is_one_file).await;
    }
    let is_one_file = is_one_file && !copy.output_url.contains("://");
    let Some(name) = path.file_name().filter(|_| is_one_file) else {
        partitioned_copy::guard(&mut copy)?;
        copy.output_url = url_of(&copy.output_url)?;
        return Outcome::of(DataFrame::new(state, LogicalPlan::Copy(copy))).await;
    };

    // The query may fail, or be reading the very file, which is therefore replaced last.
    let folder = path.parent().unwrap_or(&path);
    let failure = |cause: std::io::Error| fault(&path, cause);
    std::fs::create_dir_all(folder).map_err(failure)?;
    let drafts = tempfile::tempdir_in(folder).map_err(failure)?;
    let draft = drafts.path().join(name);
    copy.output_url = url_of(&draft.to_string_lossy())?;
    let outcome = Outcome::of(DataFrame::new(state, LogicalPlan::Copy(copy))).await?;
    std::fs::rename(&draft, &path).map_err(failure).map(|()| outcome)
}

async fn upload(
    state: SessionState,
    mut copy: CopyTo,
    path: &Path,
    is_one_file: bool,
) -> Result<Outcome> {
    let (upload, drafts) =
        (Upload::to(&state, &copy.output_url, is_one_file).await?, tempfile::tempdir()?);
    let draft = drafts.path().join(path.file_name().filter(|_| is_one_file).unwrap_or_default());
    copy.output_url = draft.to_string_lossy().into();
    partitioned_copy::guard(&mut copy)?;
    copy.output_url = url_of(&copy.output_url)?;
    let outcome = Outcome::of(DataFrame::new(state, LogicalPlan::Copy(copy))).await?;
    upload.send(&draft).await.map_err(|cause| fault(path, cause.message())).map(|()| outcome)
}

/// Spells out what DataFusion does not infer from the path.
fn name_the_format(statement: &mut CopyToStatement, path: &Path) {
    let extension = text::extension_of(path);
    let inner = text::format_of(path);
    let mut add_option = |name: &str, value: &str| {
        if !statement.options.iter().any(|(given, _)| name.ends_with(&given.to_lowercase())) {
            statement.options.push((name.into(), Value::SingleQuotedString(value.into())));
        }
    };
    let format = statement.stored_as.as_ref().map_or(inner.clone(), |format| format.to_lowercase());
    let known = match format.as_str() {
        "csv" | "tsv" => "csv",
        "json" | "jsonl" | "ndjson" => "json",
        _ => return,
    };
    if format == "tsv" {
        add_option("format.delimiter", "\t");
    }
    if extension != inner {
        add_option("format.compression", &extension);
    }
    statement.stored_as = Some(known.into());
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
