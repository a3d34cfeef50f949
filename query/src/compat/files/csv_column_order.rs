//! DataFusion merges the headers of several CSV files by name, and then reads each file by position.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/datasource-csv/src/file_format.rs>

use std::slice::from_ref;

use datafusion::common::{Result, exec_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::SessionState;

use super::{files_at, name_of};

pub(crate) async fn check(state: &SessionState, table: &ListingTable) -> Result<()> {
    let format = &table.options().format;
    if format.get_ext() != "csv" {
        return Ok(());
    }
    let mut first: Option<(String, Vec<String>)> = None;
    for url in table.table_paths() {
        let store = state.runtime_env().object_store(url)?;
        for file in files_at(state, url).await?.iter().filter(|file| file.size > 0) {
            // What cannot be read is reported by the scan.
            let Ok(schema) = format.infer_schema(state, &store, from_ref(file)).await else {
                continue;
            };
            let names: Vec<_> = schema.fields().iter().map(|it| it.name().clone()).collect();
            let (other, known) = first.get_or_insert_with(|| (name_of(file).into(), names.clone()));
            if let Some((moved, _)) =
                names.iter().zip(&*known).find(|(a, b)| a != b && known.contains(a))
            {
                let file = name_of(file);
                return exec_err!(
                    "{other} and {file} have the column {moved} in different places; \
                     read them one by one, with UNION ALL BY NAME"
                );
            }
        }
    }
    Ok(())
}
