//! `COPY table FROM 'file'`, which is an INSERT of all the file's columns.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::execution::SessionState;

use crate::exprs::syntax;
use crate::planner::Names;
use crate::sources::files::{self, Format, Options, QuotedNames, fault};
use crate::sql::CopyFrom;
use crate::statements::stage::show;
use crate::statements::{Outcome, WriteContext};
use crate::types::convert;

impl WriteContext<'_> {
    pub async fn copy_from(&mut self, copy: CopyFrom) -> Result<Outcome> {
        let mut target = self.target(self.state.table_name(&copy.table)?)?;
        let listed = Vec::from_iter(copy.columns.iter().map(|name| self.state.identifier(name)));
        let candidates = target.given_columns(&listed)?;
        let declared: HashSet<_> =
            HashSet::from_iter(target.table.schema().fields().iter().map(|it| it.name().clone()));
        let mut state = self.state.clone();
        // The file's columns keep the letter case of the table's.
        state.config_mut().set_extension(Arc::new(QuotedNames(declared.clone())));
        let (format, options) = how_to_read(&state, &copy)?;
        let open = async |options: &Options| {
            let file =
                files::read(&state, std::slice::from_ref(&copy.path), format, options).await?;
            file.ok_or_else(|| fault(Path::new(&copy.path), "there is no such file"))
        };
        let mut file = open(&options).await?;
        let format = format.or(Format::of(Path::new(&copy.path)));
        let may_lack_header = format.is_none_or(Format::is_delimited) && !options.says_header();
        if may_lack_header && !names_of(&*file).iter().any(|name| declared.contains(name)) {
            let types = candidates.iter().map(|&at| target.table.schema().field(at).data_type());
            let headings = files::headings(&*file);
            if headings.iter().any(|it| !it.is_empty()) && is_data(headings, types, &copy.path)? {
                file = open(&options.without_header()).await?;
            }
        }
        let given =
            target.columns_for(&names_of(&*file), candidates, format != Some(Format::Json))?;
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
        // A file has more spellings of numbers and dates than a CAST does.
        let digits = cell.bytes().filter(u8::is_ascii_digit).count();
        2 * digits >= cell.len()
            || convert(&(Arc::new(StringArray::from(vec![cell])) as _), wanted).is_ok()
    };
    let telling = cells
        .into_iter()
        .zip(types)
        .filter(|(cell, wanted)| !wanted.is_string() && !files::is_null_word(cell));
    let advice = "its first row may be a header or data; add (HEADER true) or (HEADER false)";
    telling.map(fits).reduce(|a, b| a || b).ok_or_else(|| fault(Path::new(path), advice))
}

fn how_to_read(state: &SessionState, copy: &CopyFrom) -> Result<(Option<Format>, Options)> {
    let (own, given) = (Format::of(Path::new(&copy.path)), &copy.options);
    let format = match &given.format {
        Some(name) => Some(
            Format::named(name).ok_or_else(|| plan_datafusion_err!("there is no format {name}"))?,
        ),
        // An option for CSV says what it is.
        None if own.is_none() && !given.others.is_empty() => Some(Format::Csv),
        None => None,
    };
    let mut options = Options::of(state);
    for (name, value) in &given.others {
        options.set(state, format.or(own).unwrap_or(Format::Csv), name, &value.as_str().into())?;
    }
    Ok((format, options))
}
