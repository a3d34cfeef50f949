//! Files as tables: by their paths, through table functions, and as the targets of COPY.

mod array_table;
mod chunks;
mod columnar;
mod csv;
mod external;
mod format;
mod function;
mod json;
mod lines;
mod listing;
mod load;
mod matrix_market;
mod numpy;
mod options;
mod paged_parquet;
mod parquet_files;
mod settings;
mod source;
mod stream;
pub(crate) mod text;
mod text_scan;
mod text_sink;
mod text_table;
mod widen;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use compute_bridge::Cancel;
use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableScan;

use self::array_table::{ArrayTable, Reader};
use self::csv::CsvFile;
pub(crate) use self::csv::is_null_word;
pub(crate) use self::external::open_external;
pub(crate) use self::format::Format;
pub(crate) use self::function::{MANUAL, READERS};
use self::json::JsonFile;
use self::listing::{Listed, is_one_file, list};
pub(crate) use self::load::prepare_load;
pub(crate) use self::options::Options;
pub(crate) use self::parquet_files::ParquetFiles;
pub(crate) use self::settings::FileSettings;
pub(crate) use self::text_sink::UseTextSinks;
use self::text_table::{TextFile, TextTable};
use crate::runtime::Execution;
use crate::types::OrFail;

/// The words that a statement has in double quotes, which keep their case in a file's header.
#[derive(Default)]
pub(crate) struct QuotedNames(pub HashSet<String>);

/// The table of the files that `names` mean, or `None` if one name means none. Without a `format`,
/// their extensions say it.
pub(crate) async fn read(
    state: &SessionState,
    names: &[String],
    format: Option<Format>,
    options: &Options,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let mut files = Vec::new();
    for name in names {
        match list(state, name, format).await? {
            found if !found.is_empty() => files.extend(found),
            _ if Path::new(name).exists() && !Path::new(name).is_dir() => {
                return Err(fault(
                    Path::new(name),
                    "a pipe cannot be read twice; save it as a file first",
                ));
            }
            _ if names.len() == 1 => return Ok(None),
            _ => return Err(fault(Path::new(name), "there is no such file")),
        }
    }
    let Some(first) = files.first() else { return Ok(None) };
    let format_of = |file: &Listed| format.or_else(|| Format::of(&file.path));
    let Some(own) = format_of(first) else {
        return if is_one_file(&names[0]) {
            Err(fault(&first.path, Format::ADVICE))
        } else {
            Ok(None)
        };
    };
    let is_alike = |it: Format| it == own || it.has_text_rows() && own.has_text_rows();
    if let Some(other) = files.iter().find(|file| !format_of(file).is_some_and(is_alike)) {
        let cause = format!("it cannot be read together with {}", first.path.display());
        return Err(fault(&other.path, cause));
    }
    Ok(Some(match own {
        Format::Parquet | Format::Arrow => {
            columnar::open(state, names, &files, own, options).await?
        }
        Format::MatrixMarket | Format::NumPy if files.len() > 1 || options.adds_filename => {
            return Err(fault(
                &first.path,
                "arrays are read one by one; put them together with UNION ALL",
            ));
        }
        Format::MatrixMarket | Format::NumPy => Arc::new(ArrayTable::open(&first.path, own)?),
        _ => {
            let folds_case = state.config_options().sql_parser.enable_ident_normalization;
            let quoted = state.config().get_extension::<QuotedNames>().unwrap_or_default();
            let keeps_case = |name: &str| !folds_case || quoted.0.contains(name);
            Arc::new(open_text(state, files, format, options, keeps_case).await?)
        }
    }))
}

/// What the pass that finds a file's types may use.
struct Threads {
    count: usize,
    cancel: Cancel,
}

impl Threads {
    fn check_cancelled(&self) -> Result<()> {
        self.cancel.check().or_fail()
    }
}

async fn open_text(
    state: &SessionState,
    files: Vec<Listed>,
    format: Option<Format>,
    options: &Options,
    keeps_case: impl Fn(&str) -> bool,
) -> Result<TextTable> {
    let cancel = Execution::of(state.config_options()).cancel.clone();
    let threads = Threads { count: state.config().target_partitions(), cancel };
    let (mut delimited, mut opened, mut empty) = (Vec::new(), Vec::new(), None);
    for listed in files {
        let (path, mut options) = (listed.path.clone(), options.clone());
        let own = Format::of(&path);
        options.is_tsv = [own, format].contains(&Some(Format::Tsv));
        let added = match format.or(own) {
            Some(Format::Json) => {
                let file = JsonFile::open(&path, &options, &threads).await?;
                file.map(|it| opened.push((listed, Arc::new(it) as Arc<dyn TextFile>)))
            }
            Some(Format::EdgeList) => {
                let file = CsvFile::open_edges(&path, &options, &threads).await?;
                delimited.push((listed, file));
                continue;
            }
            _ => CsvFile::open(&path, &options, &threads)
                .await?
                .map(|it| delimited.push((listed, it))),
        };
        empty = empty.or(added.is_none().then_some(path));
    }
    CsvFile::share_conventions(&mut delimited);
    opened.extend(delimited.into_iter().map(|(listed, file)| (listed, Arc::new(file) as _)));
    match empty.filter(|_| opened.is_empty() && !options.names_all) {
        Some(path) => Err(fault(&path, "the file is empty, so it has no columns")),
        None => TextTable::new(opened, options, keeps_case),
    }
}

/// The headings of a text file as they are written, where its table has made names of them.
pub(crate) fn headings(table: &dyn TableProvider) -> Vec<String> {
    let first = table.downcast_ref::<TextTable>().and_then(|it| it.parts.first());
    first.into_iter().flat_map(|it| it.file.columns()).map(|it| it.name().clone()).collect()
}

/// Whether the numbers of `scan` come from text, and so have no precision of their own.
pub(crate) fn is_text_file(scan: &TableScan) -> bool {
    let Ok(provider) = source_as_provider(&scan.source) else { return false };
    provider.is::<TextTable>()
        || provider.downcast_ref().is_some_and(|it: &ArrayTable| it.format == Format::MatrixMarket)
}

pub(crate) fn fault(path: &Path, cause: impl std::fmt::Display) -> DataFusionError {
    exec_datafusion_err!("{}: {cause}", path.display())
}

/// A store's own error for a missing object holds the whole of the server's answer.
fn message_of(failure: &DataFusionError) -> String {
    match failure.find_root() {
        DataFusionError::ObjectStore(cause)
            if matches!(**cause, object_store::Error::NotFound { .. }) =>
        {
            "there is no such file".into()
        }
        other => other.message().into(),
    }
}

fn fault_at(path: &Path, line: u64, cause: impl std::fmt::Display) -> DataFusionError {
    fault(path, format_args!("line {line}: {cause}"))
}
