//! CSV as people save it. The start of a file shows its layout and its columns' types.

mod dates;
mod layout;
mod numbers;
mod records;
mod spelling;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{StringArray, StringBuilder};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;

use self::layout::Layout;
use self::records::{Dialect, Row, Rows};
use self::spelling::Conventions;
pub(super) use self::spelling::Spelling;
use super::stream::{BATCH_BYTES, Batches, until_empty};
use super::text_table::{Conversion, TextFile, raw_batch};
use super::{FileSettings, fault, fault_at};

const SAMPLE_BYTES: usize = 8 << 20;
const MOST_COLUMNS: usize = 16_384;
/// No batch of text may pass 2 GiB.
const LONGEST_ROW_BYTES: usize = 1 << 30;

#[derive(Debug)]
pub(super) struct CsvFile {
    path: PathBuf,
    dialect: Dialect,
    layout: Layout,
    /// The first cells of each column, and the lines of their rows.
    sample: Vec<StringArray>,
    sample_lines: Vec<u64>,
    conventions: Conventions,
    /// Whether `""` is empty text, and not NULL.
    has_empty_text: bool,
}

impl CsvFile {
    pub fn open(path: &Path, separator: Option<u8>, settings: FileSettings) -> Result<Self> {
        let dialect = Dialect::of(path, settings.separator.or(separator))?;
        let mut reader = Rows::open(path, dialect)?;
        let mut row = Row::default();
        let mut rows = Vec::new();
        let mut bytes = 0;
        while bytes < SAMPLE_BYTES && reader.advance(&mut row)? {
            check_size(&reader, &row)?;
            bytes += row.bytes() + size_of::<Row>();
            rows.push(std::mem::take(&mut row));
        }
        if rows.is_empty() {
            return Err(fault(path, "the file is empty, so it has no columns"));
        }
        let layout = Layout::of(&rows, settings.header);
        if rows[0].len() == 1
            && layout.headings.len() == 1
            && settings.separator.or(separator).is_none()
            && dialect.separator != b','
        {
            // What looked like a separator is part of the only column's text.
            return Self::open(path, Some(b','), settings);
        }
        let data = &rows[layout.rows_before_data..];
        data.iter()
            .try_for_each(|row| check_width(&reader, row, layout.headings.len(), dialect))?;
        let column = |position| data.iter().map(|row| Some(row.cell(position))).collect();
        let sample: Vec<_> = (0..layout.headings.len()).map(column).collect();
        let conventions = Conventions::of(&sample, dialect.separator, &settings);
        let sample_lines = data.iter().map(|row| row.line).collect();
        let has_empty_text = !rows.iter().any(|row| row.has_needless_quotes(dialect.separator));
        Ok(Self {
            path: path.into(),
            dialect,
            layout,
            sample,
            sample_lines,
            conventions,
            has_empty_text,
        })
    }
}

impl TextFile for CsvFile {
    fn columns(&self) -> Vec<(String, DataType)> {
        let types = self.sample.iter().map(|cells| self.conventions.type_of(cells));
        self.layout.headings.iter().cloned().zip(types).collect()
    }

    fn raw_batches(&self, columns: &[usize], _: &Schema, rows: usize) -> Result<Batches> {
        let mut reader = Rows::open(&self.path, self.dialect)?;
        let mut row = Row::default();
        for _ in 0..self.layout.rows_before_data {
            reader.advance(&mut row)?;
        }
        let mut builders: Vec<_> =
            columns.iter().map(|&column| (column, StringBuilder::new())).collect();
        let (width, &Self { dialect, has_empty_text, .. }) = (self.layout.headings.len(), self);
        Ok(until_empty(move || {
            let (mut lines, mut bytes) = (Vec::new(), 0);
            while lines.len() < rows && bytes < BATCH_BYTES && reader.advance(&mut row)? {
                check_size(&reader, &row)?;
                check_width(&reader, &row, width, dialect)?;
                for (column, builder) in &mut builders {
                    let cell = row.cell(*column);
                    let is_value =
                        !cell.is_empty() || has_empty_text && row.has_empty_text(*column);
                    builder.append_option(is_value.then_some(cell));
                }
                lines.push(row.line);
                bytes += row.bytes();
            }
            raw_batch(
                builders.iter_mut().map(|(_, cells)| Arc::new(cells.finish()) as _).collect(),
                lines,
            )
        }))
    }

    fn conversion(&self, column: usize, target: &DataType) -> Result<Conversion> {
        let spelling = self.conventions.spelling_of(&self.sample[column], target);
        let spelling =
            spelling.map_err(|(row, doubt)| fault_at(&self.path, self.sample_lines[row], doubt))?;
        let target = target.clone();
        Ok(Box::new(move |cells| spelling.convert(cells, &target)))
    }
}

fn check_size(reader: &Rows, row: &Row) -> Result<()> {
    if row.len() > MOST_COLUMNS || row.bytes() > LONGEST_ROW_BYTES {
        return Err(
            reader.fault(row, format_args!("a row may have {MOST_COLUMNS} fields and 1 GiB"))
        );
    }
    Ok(())
}

fn check_width(reader: &Rows, row: &Row, width: usize, dialect: Dialect) -> Result<()> {
    if row.len() < width || (row.len() > width && row.filled_len() > width) {
        let found = row.len();
        let separator = dialect.separator as char;
        return Err(reader.fault(
            row,
            format_args!("expected {width} fields separated by {separator:?}, but found {found}"),
        ));
    }
    Ok(())
}
