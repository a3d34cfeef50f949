//! The rows of a CSV file as a table, whose cells are still text.

use std::path::{Path, PathBuf};

use datafusion::common::Result;

use super::dialect::{Dialect, ROWS_LOOKED_AT};
use super::layout::Layout;
use super::records::{Row, Rows};
use crate::sources::files::chunks::{self, Chunk, Chunks};
use crate::sources::files::{Options, fault_at, text};

/// The first rows are looked at up to this size.
const SAMPLE_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub(super) struct Table {
    pub path: PathBuf,
    pub options: Options,
    pub dialect: Dialect,
    pub layout: Layout,
    /// Whether `""` is empty text, and not NULL.
    pub has_empty_text: bool,
}

impl Table {
    /// One without columns so far, and its first rows.
    pub fn start(path: &Path, options: &Options, dialect: Dialect) -> Result<(Self, Vec<Row>)> {
        let (path, options, layout) = (path.into(), options.clone(), Layout::default());
        let mut table = Self { path, options, dialect, layout, has_empty_text: false };
        let (mut sample, mut bytes, mut chunks) = (Vec::new(), 0, table.chunks()?);
        while sample.len() < ROWS_LOOKED_AT
            && bytes < SAMPLE_BYTES
            && let Some(chunk) = chunks.next().transpose()?
        {
            let (mut rows, mut row) = (table.rows(&chunk), Row::default());
            while bytes < SAMPLE_BYTES && rows.advance(&mut row)? {
                bytes += row.bytes() + size_of::<Row>();
                sample.push(std::mem::take(&mut row));
            }
        }
        table.has_empty_text = !sample.iter().any(|row| row.has_needless_quotes(dialect));
        Ok((table, sample))
    }

    pub fn chunks(&self) -> Result<Chunks> {
        let (dialect, text) = (self.dialect, text::open(&self.path, &self.options)?);
        Ok(chunks::cut(
            &self.path,
            text,
            (self.options.skipped_lines, dialect.line_end),
            move |bytes| dialect.whole_rows(bytes),
        ))
    }

    pub fn rows<'a>(&'a self, chunk: &'a Chunk) -> Rows<'a> {
        Rows::new(&self.path, self.dialect, chunk)
    }

    /// Whether `row` has the table's width. If not, that is an error unless bad rows are skipped.
    pub fn admits(&self, row: &Row) -> Result<bool> {
        let (width, found) = (self.layout.width, row.len());
        let most = self.layout.headings.len();
        let fits = (found >= width || self.options.pads_rows)
            && (found <= most || row.filled_len() <= most);
        if fits || self.options.skips_bad_rows {
            return Ok(fits);
        }
        let separator = self.dialect.separator;
        let cause = format!("expected {width} fields separated by {separator}, but found {found}");
        Err(fault_at(&self.path, row.line, cause))
    }

    pub fn cell<'a>(&self, row: &'a Row, position: usize) -> Option<&'a str> {
        let cell = row.cell(position);
        let is_value = !cell.is_empty() || self.has_empty_text && row.has_empty_text(position);
        let is_null =
            self.options.null_words.iter().any(|word| word == cell) && !row.is_quoted(position);
        (is_value && !is_null).then_some(cell)
    }
}
