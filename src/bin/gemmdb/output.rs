//! Results as text.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use gemmdb::arrow::array::{ArrayRef, RecordBatch, StringArray};
use gemmdb::arrow::csv;
use gemmdb::arrow::datatypes::{DataType, Field, Schema};
use gemmdb::arrow::util::display::{ArrayFormatter, FormatOptions};
use gemmdb::arrow::util::pretty::pretty_format_batches;
use gemmdb::{Database, Rows};

use crate::Result;
use crate::arguments::Format;

pub fn print(rows: Rows, format: Format, out: &mut impl Write) -> Result<()> {
    if rows.schema().fields().is_empty() || (format != Format::Table && !rows.is_query()) {
        return Ok(());
    }
    // An empty batch comes last, so that even a result without rows has its header.
    let no_rows = RecordBatch::new_empty(rows.schema());
    let batches = rows.into_iter().chain([Ok(no_rows)]);
    match format {
        Format::Table => {
            let batches = batches
                .map(|batch| as_text(&batch?, Some("NULL"), printable))
                .collect::<Result<Vec<_>>>()?;
            writeln!(out, "{}", pretty_format_batches(&batches)?)?;
        }
        Format::Csv => {
            let escape = if io::stdout().is_terminal() { printable } else { str::to_owned };
            for (position, batch) in batches.enumerate() {
                // Through memory, because Arrow's writers hide what kind of I/O error they met.
                let mut writer =
                    csv::WriterBuilder::new().with_header(position == 0).build(Vec::new());
                writer.write(&as_text(&batch?, None, escape)?)?;
                out.write_all(&writer.into_inner())?;
            }
        }
        Format::Jsonl => {
            for batch in batches {
                out.write_all(&query::json_lines(&batch?)?)?;
            }
        }
    }
    Ok(())
}

pub fn print_warnings(database: &Database) -> io::Result<()> {
    let print = |warning: &String| writeln!(io::stderr(), "warning: {}", printable(warning));
    database.take_warnings().iter().try_for_each(print)
}

/// `text` with its control characters spelled out, so that it cannot command a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders_text || (character.is_control() && character != '\n') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

fn as_text(
    batch: &RecordBatch,
    null: Option<&str>,
    escape: fn(&str) -> String,
) -> Result<RecordBatch> {
    let options = FormatOptions::new().with_null("NULL");
    let column = |values: &ArrayRef| -> Result<ArrayRef> {
        let (formatter, nulls) =
            (ArrayFormatter::try_new(values, &options)?, values.logical_nulls());
        let cell = |row| match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            true => Ok(null.map(String::from)),
            false => formatter.value(row).try_to_string().map(|text| Some(escape(&text))),
        };
        Ok(Arc::new((0..values.len()).map(cell).collect::<std::result::Result<StringArray, _>>()?))
    };
    let fields: Vec<_> = batch
        .schema_ref()
        .fields()
        .iter()
        .map(|field| Field::new(escape(field.name()), DataType::Utf8, true))
        .collect();
    let columns = batch.columns().iter().map(column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}
