//! Results on standard output.

use std::io::{self, IsTerminal, Write};
use std::ops::RangeFrom;

use console::Term;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::csv;
use datafusion::arrow::util::display::ArrayFormatter;
use datafusion::arrow::util::pretty::pretty_format_batches;
use futures::TryStreamExt;
use indicatif::ProgressBar;
use unicode_width::UnicodeWidthStr;

use super::Result;
use super::arguments::Format;
use crate::preview::{OPTIONS, Preview, text_batch};
use crate::printable::{printable, printable_json};
use crate::{Database, Rows};

/// How results are printed.
#[derive(Clone, Copy)]
pub struct Style {
    pub format: Format,
    /// In a table on a terminal.
    pub most_rows: usize,
}

impl Style {
    pub fn whole(format: Format) -> Self {
        Self { format, most_rows: usize::MAX }
    }

    /// `bar` makes way for whatever is printed.
    pub async fn print(self, mut rows: Rows, bar: &ProgressBar) -> Result<()> {
        let is_for_people = matches!(self.format, Format::Table | Format::Vertical);
        if rows.schema().fields().is_empty() || (!is_for_people && !rows.is_query()) {
            return Ok(());
        }
        let write = |bytes: &[u8]| bar.suspend(|| io::stdout().write_all(bytes));
        let no_rows = RecordBatch::new_empty(rows.schema());
        let is_terminal = io::stdout().is_terminal();
        match self.format {
            Format::Table if is_terminal => {
                let mut preview = Preview::new(rows.schema(), self.most_rows);
                while let Some(batch) = rows.try_next().await? {
                    preview.push(&batch);
                }
                let width = Term::stdout().size_checked().map(|(_, columns)| columns.into());
                let (table, columns) = preview.fitted(width.unwrap_or(u16::MAX.into()))?;
                let rows = preview.left_out().map(|it| format!("{it}; .rows changes that\n"));
                let columns = columns.map(|it| format!("{it}; .format vertical shows all\n"));
                let remarks = String::from_iter(rows.into_iter().chain(columns));
                write(format!("{table}\n{remarks}").as_bytes())?;
            }
            Format::Vertical => {
                let mut numbers = 1..;
                while let Some(batch) = rows.try_next().await? {
                    write(
                        vertical(&as_text(&batch, Some("NULL"), printable)?, &mut numbers)
                            .as_bytes(),
                    )?;
                }
            }
            Format::Table => {
                let mut texts = vec![as_text(&no_rows, None, printable)?];
                while let Some(batch) = rows.try_next().await? {
                    texts.push(as_text(&batch, Some("NULL"), printable)?);
                }
                write(format!("{}\n", pretty_format_batches(&texts)?).as_bytes())?;
            }
            Format::Csv => {
                let escape = if is_terminal { printable } else { str::to_owned };
                // Even a result without rows has its header.
                let mut next = Some(rows.try_next().await?.unwrap_or(no_rows));
                let mut is_first = true;
                while let Some(batch) = next {
                    // Through memory, because Arrow's writers hide what kind of I/O error they met.
                    let mut writer =
                        csv::WriterBuilder::new().with_header(is_first).build(Vec::new());
                    writer.write(&as_text(&batch, None, escape)?)?;
                    write(&writer.into_inner())?;
                    (next, is_first) = (rows.try_next().await?, false);
                }
            }
            Format::Jsonl => {
                while let Some(batch) = rows.try_next().await? {
                    let lines = query::json_lines(&batch)?;
                    match is_terminal {
                        true => write(printable_json(&String::from_utf8(lines)?).as_bytes())?,
                        false => write(&lines)?,
                    }
                }
            }
        }
        Ok(())
    }
}

/// Each row of `texts` under its number, with a line for each column.
fn vertical(texts: &RecordBatch, numbers: &mut RangeFrom<usize>) -> String {
    let names = Vec::from_iter(texts.schema_ref().fields().iter().map(|field| field.name()));
    let width = names.iter().map(|name| name.width()).max().unwrap_or(0);
    let next_line = format!("\n{:width$} | ", "");
    let mut lines = String::new();
    for (row, number) in (0..texts.num_rows()).zip(numbers) {
        lines += &format!("-- row {number}\n");
        for (name, cells) in names.iter().zip(texts.columns()) {
            let (padding, cell) =
                (" ".repeat(width - name.width()), cells.as_string::<i32>().value(row));
            lines += &format!("{name}{padding} | {}\n", cell.replace('\n', &next_line));
        }
    }
    lines
}

pub fn print_warnings(database: &Database) -> io::Result<()> {
    let print = |warning: &String| writeln!(io::stderr(), "warning: {}", printable(warning));
    database.take_warnings().iter().try_for_each(print)
}

/// Every value of `batch` in full, with `null` for a NULL.
fn as_text(
    batch: &RecordBatch,
    null: Option<&str>,
    escape: fn(&str) -> String,
) -> Result<RecordBatch> {
    let column = |values: &ArrayRef| -> Result<StringArray> {
        let formatter = ArrayFormatter::try_new(values, &OPTIONS)?;
        let nulls = values.logical_nulls();
        let cell = |row| match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            true => Ok(null.map(String::from)),
            false => formatter.value(row).try_to_string().map(|text| Some(escape(&text))),
        };
        Ok((0..values.len()).map(cell).collect::<std::result::Result<_, _>>()?)
    };
    let headings = batch.schema_ref().fields().iter().map(|field| escape(field.name()));
    Ok(text_batch(headings, batch.columns().iter().map(column).collect::<Result<Vec<_>>>()?)?)
}
