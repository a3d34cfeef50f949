//! Files as tables: by their paths, through table functions, and as the targets of COPY.

mod csv;
mod edge_list;
mod function;
mod json_reader;
mod json_writer;
mod lines;
mod load;
mod matrix_market;
mod npy;
mod paged_parquet;
mod parquet_files;
mod settings;
mod source;
mod stream;
pub(crate) mod text;
mod text_sink;
mod text_table;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, plan_datafusion_err};
use datafusion::datasource::listing::{ListingTable, ListingTableConfig, ListingTableConfigExt};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, TableScan};
use object_store::ObjectStoreExt;

pub(crate) use self::function::{FORMATS, MANUAL};
use self::function::{FileTable, Reader};
pub use self::json_writer::json_lines;
pub(crate) use self::load::prepare_load;
pub(crate) use self::parquet_files::ParquetFiles;
pub(crate) use self::settings::FileSettings;
pub(crate) use self::text_sink::UseTextSinks;
use self::text_table::{TextFile, TextTable};

use crate::compat::files::{
    csv_column_order, guarded_opening, locate, locations_for, refuse_damage, sources,
};
use crate::runtime::is_remote;

/// The table for `FROM 'name'`, if that names files. DataFusion reads patterns and binary formats.
pub(crate) async fn open(
    state: &SessionState,
    name: &str,
    quoted_names: &HashSet<String>,
) -> Result<Option<Arc<dyn TableProvider>>> {
    open_as(state, name, &text::format_of(Path::new(name)), quoted_names).await
}

/// Like [`open`], for a text file in `format` whatever its name.
pub(crate) async fn open_as(
    state: &SessionState,
    name: &str,
    format: &str,
    quoted_names: &HashSet<String>,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let path = Path::new(name);
    let settings = FileSettings::of(state);
    let file: Arc<dyn TextFile> = match format {
        _ if !is_one_file(name) => return listing(state, name).await,
        "csv" => Arc::new(csv::CsvFile::open(path, None, settings)?),
        "tsv" => Arc::new(csv::CsvFile::open(path, Some(b'\t'), settings)?),
        "json" | "jsonl" | "ndjson" => Arc::new(json_reader::JsonLinesFile::open(path)?),
        _ => return listing(state, name).await,
    };
    let folds_case = state.config_options().sql_parser.enable_ident_normalization;
    let keeps_case = |name: &str| !folds_case || quoted_names.contains(name);
    Ok(Some(Arc::new(TextTable::new(path, file, keeps_case))))
}

/// Whether `name` is neither a folder nor a pattern. A file on a disk must also exist.
pub(crate) fn is_one_file(name: &str) -> bool {
    match is_remote(name) {
        true => {
            Path::new(name).extension().is_some()
                && locate(name).is_ok_and(|it| !it.is_collection())
        }
        false => Path::new(name).is_file(),
    }
}

async fn listing(state: &SessionState, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
    // An object store has no folders to look at, so a name without an extension is taken for one.
    let is_folder = name.starts_with("s3://")
        && !name.ends_with(['/', '*'])
        && Path::new(name).extension().is_none();
    let url = match locate(&if is_folder { format!("{name}/") } else { name.into() }) {
        Err(_) if !is_remote(name) => return Ok(None),
        other => other?,
    };
    let urls = sources(state, url).await;
    let urls = urls.map_err(|cause| fault(Path::new(name), message_of(&cause)))?;
    let config =
        match ListingTableConfig::new_with_multi_paths(urls.clone()).infer_options(state).await {
            Ok(config) => config,
            Err(cause)
                if is_remote(name)
                    && matches!(cause.find_root(), DataFusionError::ObjectStore(_)) =>
            {
                return Err(fault(Path::new(name), message_of(&cause)));
            }
            Err(_) if !is_one_file(name) => return Ok(None),
            Err(_) => {
                for url in urls.iter().filter(|_| is_remote(name)) {
                    let object = state.runtime_env().object_store(url)?.head(url.prefix()).await;
                    object.map_err(|cause| fault(Path::new(name), message_of(&cause.into())))?;
                }
                let known = "a file must end in .parquet, .arrow, .csv, .tsv or .jsonl, \
                or be read with read_mtx, read_edgelist or read_npy";
                return Err(fault(Path::new(name), known));
            }
        };
    let table = async {
        if let Some(options) = &config.options {
            for url in &urls {
                refuse_damage(state, url, &options.format.get_ext()).await?;
            }
        }
        let config = config.infer_partitions_from_path(state).await?.infer_schema(state).await?;
        let table = ListingTable::try_new(config)?;
        csv_column_order::check(state, &table).await.map(|()| table)
    };
    let table = guarded_opening("it", table).await;
    let table = table.map_err(|cause| fault(Path::new(name), message_of(&cause)))?;
    Ok(Some(Arc::new(table)))
}

/// The table that `command` defines.
pub(crate) async fn open_external(
    state: &SessionState,
    mut command: CreateExternalTable,
) -> Result<Arc<dyn TableProvider>> {
    let format = command.file_type.to_uppercase();
    let factory = state.table_factories().get(&format);
    let factory = factory.ok_or_else(|| plan_datafusion_err!("there is no format {format}"))?;
    let locations = command.locations.join(" or ");
    let table = async {
        // A stream is opened by its plain path.
        if !command.unbounded {
            for location in std::mem::take(&mut command.locations) {
                refuse_damage(state, &locate(&location)?, &format.to_lowercase()).await?;
                command.locations.extend(locations_for(state, &location).await?);
            }
        }
        let table = factory.create(state, &command).await?;
        if let Some(files) = table.downcast_ref::<ListingTable>() {
            csv_column_order::check(state, files).await?;
        }
        Ok(table)
    };
    guarded_opening(&locations, table).await
}

/// Whether the numbers of `scan` come from text, and so have no precision of their own.
pub(crate) fn is_text_file(scan: &TableScan) -> bool {
    let Ok(provider) = source_as_provider(&scan.source) else { return false };
    let is_listed_text =
        |files: &ListingTable| ["csv", "json"].contains(&files.options().format.get_ext().as_str());
    provider.is::<TextTable>()
        || provider.downcast_ref().is_some_and(is_listed_text)
        || provider.downcast_ref().is_some_and(|file: &FileTable| file.format.is_text)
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
