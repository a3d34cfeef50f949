//! `CREATE EXTERNAL TABLE`.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;

use super::listing::list;
use super::text_table::TextTable;
use super::{Format, Options, open_text};
use crate::compat::files::{guarded_opening, locate, locations_for, refuse_damage, url_of};

/// DataFusion's options for reading text, with our names for them.
const OPTIONS: [(&str, &str); 9] = [
    ("format.has_header", "header"),
    ("format.delimiter", "delim"),
    ("format.quote", "quote"),
    ("format.escape", "escape"),
    ("format.comment", "comment"),
    ("format.terminator", "new_line"),
    ("format.null_value", "nullstr"),
    ("format.truncated_rows", "null_padding"),
    ("format.compression", "compression"),
];

/// The table that `command` defines.
pub(crate) async fn open_external(
    state: &SessionState,
    mut command: CreateExternalTable,
) -> Result<Arc<dyn TableProvider>> {
    let name = command.file_type.to_uppercase();
    let factory = state.table_factories().get(&name);
    let factory = factory.ok_or_else(|| plan_datafusion_err!("there is no format {name}"))?;
    let locations = command.locations.join(" or ");
    let table = async {
        match Format::named(&name) {
            // A stream is opened by its plain path.
            _ if command.unbounded => factory.create(state, &command).await,
            Some(format @ (Format::Csv | Format::Json)) => {
                let mut table = text(state, &command, format).await?;
                if command.schema.fields().is_empty() {
                    command.schema = Arc::new(DFSchema::try_from(table.schema.clone())?);
                    command.table_partition_cols = partition_columns(state, &command).await?;
                }
                // DataFusion writes the files of an INSERT.
                command.locations = vec![url_of(&command.locations[0])?];
                let writer = factory.create(state, &command).await?;
                (table.schema, table.writer) = (writer.schema(), Some(writer));
                Ok(Arc::new(table) as _)
            }
            _ => {
                for location in std::mem::take(&mut command.locations) {
                    refuse_damage(state, &locate(&location)?, &name.to_lowercase()).await?;
                    command.locations.extend(locations_for(state, &location).await?);
                }
                factory.create(state, &command).await
            }
        }
    };
    guarded_opening(&locations, table).await
}

async fn partition_columns(
    state: &SessionState,
    command: &CreateExternalTable,
) -> Result<Vec<String>> {
    let first = list(state, &command.locations[0], None).await?.into_iter().next();
    Ok(first.into_iter().flat_map(|file| file.partitions).map(|(name, _)| name).collect())
}

async fn text(
    state: &SessionState,
    command: &CreateExternalTable,
    format: Format,
) -> Result<TextTable> {
    // A definition means the same whatever a later session has set.
    let mut options = Options::default();
    for (key, name) in OPTIONS {
        if let Some(value) = command.options.get(key) {
            options.set(state, format, name, &ScalarValue::from(value.as_str()))?;
        }
    }
    if command.options.contains_key("format.null_regex") {
        return plan_err!("an external table cannot have null_regex; give null_value");
    }
    let partitions = &command.table_partition_cols;
    let declared = command.schema.fields().iter().map(|field| field.name());
    options.names = declared.filter(|name| !partitions.contains(name)).cloned().collect();
    options.names_all = !options.names.is_empty();
    // A table with declared columns has no way to answer a doubt, and an INSERT could cause one.
    options.footer_rows = options.names_all.then_some(0);

    let mut files = Vec::new();
    for location in &command.locations {
        files.extend(list(state, location, Some(format)).await?);
    }
    if options.names_all {
        for file in &mut files {
            let value =
                |name: &String| file.partitions.iter().find(|(own, _)| own == name).cloned();
            file.partitions =
                partitions.iter().map(value).collect::<Option<_>>().ok_or_else(|| {
                    plan_datafusion_err!(
                        "{} lies outside the partition folders",
                        file.path.display()
                    )
                })?;
        }
    } else if files.is_empty() {
        return plan_err!("there are no files at {}", command.locations.join(" or "));
    }
    open_text(state, files, Some(format), &options, |_| true).await
}
