//! `COPY table FROM 'file'`, which is an INSERT of all the file's columns.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;

use crate::exprs::syntax;
use crate::planner::Names;
use crate::runtime::is_remote;
use crate::sources::files::{self, fault, text};
use crate::sql::CopyFrom;
use crate::statements::stage::show;
use crate::statements::{Outcome, WriteContext};
use crate::types::convert;

const TEXT_FORMATS: [&str; 5] = ["csv", "tsv", "json", "jsonl", "ndjson"];

impl WriteContext<'_> {
    pub async fn copy_from(&mut self, copy: CopyFrom) -> Result<Outcome> {
        let mut target = self.target(self.state.table_name(&copy.table)?)?;
        let listed = Vec::from_iter(copy.columns.iter().map(|name| self.state.identifier(name)));
        let candidates = target.given_columns(&listed)?;
        let declared =
            HashSet::from_iter(target.table.schema().fields().iter().map(|it| it.name().clone()));
        let mut file = open(self.state.clone(), &copy, &declared).await?;
        let format = copy.format.clone().unwrap_or_else(|| text::format_of(Path::new(&copy.path)));
        let says_header = copy.settings.iter().any(|(name, _)| *name == "header");
        if !says_header && !names_of(&*file).iter().any(|name| declared.contains(name)) {
            let mut state = self.state.clone();
            state.config_mut().options_mut().set("files.header", "false")?;
            let bare = open(state, &copy, &declared).await?;
            let types = candidates.iter().map(|&at| target.table.schema().field(at).data_type());
            if bare.schema() != file.schema() && is_data(names_of(&*file), types, &copy.path)? {
                file = bare;
            }
        }
        let given = target.columns_for(&names_of(&*file), candidates, !format.contains("json"))?;
        let query = syntax::select_all(show(
            &mut target.state,
            "file to copy",
            file,
            syntax::quoted("file"),
        )?)?;
        target.insert(target.rows_of(given, Some(query), None).await?)?;
        self.conclude(target, None).await
    }
}

fn names_of(file: &dyn TableProvider) -> Vec<String> {
    file.schema().fields().iter().map(|field| field.name().clone()).collect()
}

/// Whether what the reader took for a header is a row. Only columns of other `types` than text can tell.
fn is_data<'a>(
    cells: Vec<String>,
    types: impl Iterator<Item = &'a DataType>,
    path: &str,
) -> Result<bool> {
    let fits = |(cell, wanted): (String, &DataType)| {
        convert(&(Arc::new(StringArray::from(vec![cell])) as _), wanted).is_ok()
    };
    let telling = cells.into_iter().zip(types).filter(|(_, wanted)| !wanted.is_string());
    let advice = "its first row may be a header or data; add (HEADER true) or (HEADER false)";
    telling.map(fits).reduce(|a, b| a || b).ok_or_else(|| fault(Path::new(path), advice))
}

/// The file's columns keep the letter case of the names in `declared`.
async fn open(
    mut state: SessionState,
    copy: &CopyFrom,
    declared: &HashSet<String>,
) -> Result<Arc<dyn TableProvider>> {
    let (path, options) = (Path::new(&copy.path), state.config_mut().options_mut());
    for (name, value) in &copy.settings {
        options.set(&format!("files.{name}"), value)?;
    }
    let own = text::format_of(path);
    let format = match &copy.format {
        Some(format)
            if *format == own
                || TEXT_FORMATS.contains(&&**format) && files::is_one_file(&copy.path) =>
        {
            format
        }
        Some(format) if path.exists() || is_remote(&copy.path) => {
            return plan_err!(
                "{} cannot be read with FORMAT {format}; leave that out, or rename the file",
                copy.path
            );
        }
        // An option for CSV says what it is.
        None if !copy.settings.is_empty() && own != "tsv" => "csv",
        _ => &own,
    };
    files::open_as(&state, &copy.path, format, declared)
        .await?
        .ok_or_else(|| fault(path, "there is no such file"))
}
