//! The rows of a CSV file that are not blank, with the lines on which they start.

use std::ops::Range;
use std::path::Path;

use datafusion::common::Result;

use super::dialect::{Dialect, Separator, Written, is_dictionary};
use super::edge_list::weight_in;
use crate::sources::files::chunks::{Chunk, count_lines};
use crate::sources::files::fault_at;
use crate::sources::files::text::NOT_UTF8;
use crate::sources::files::text_table::MOST_COLUMNS;

#[derive(Debug, Clone, Default)]
pub(super) struct Row {
    /// The cells, each with one byte after it.
    text: String,
    /// Where each cell lies in the text, and whether it was quoted.
    cells: Vec<(Range<usize>, bool)>,
    pub line: u64,
}

impl Row {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// Past the last cell, empty.
    pub fn cell(&self, position: usize) -> &str {
        self.cells.get(position).map_or("", |(span, _)| &self.text[span.clone()])
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|position| self.cell(position))
    }

    /// The number of cells without the empty ones at the end.
    pub fn filled_len(&self) -> usize {
        (0..self.len())
            .rposition(|position| !self.cell(position).trim().is_empty())
            .map_or(0, |last| last + 1)
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn is_quoted(&self, position: usize) -> bool {
        self.cells.get(position).is_some_and(|cell| cell.1)
    }

    /// Whether a cell is `""`, unless the row is `"",,`, which is how COPY writes one of NULLs.
    pub fn has_empty_text(&self, position: usize) -> bool {
        let is_written = |(span, is_quoted): &(Range<usize>, bool)| *is_quoted || !span.is_empty();
        self.is_quoted(position) && self.cells[1..].iter().any(is_written)
    }

    /// A program that quotes a plain word quotes a missing value too.
    pub fn has_needless_quotes(&self, dialect: Dialect) -> bool {
        let separator = match dialect.separator {
            Separator::Byte(byte) => byte,
            Separator::Blanks => b' ',
        };
        let is_plain = |cell: &str| {
            !cell.trim().is_empty() && !cell.contains([separator.into(), '"', '\r', '\n'])
        };
        self.cells().zip(&self.cells).any(|(cell, (_, is_quoted))| *is_quoted && is_plain(cell))
    }
}

pub(super) struct Rows<'a> {
    path: &'a Path,
    dialect: Dialect,
    rest: &'a [u8],
    line: u64,
}

impl<'a> Rows<'a> {
    pub fn new(path: &'a Path, dialect: Dialect, chunk: &'a Chunk) -> Self {
        Self { path, dialect, rest: &chunk.bytes, line: chunk.first_line }
    }

    /// Reads the next row into `row`, or says that there is none.
    pub fn advance(&mut self, row: &mut Row) -> Result<bool> {
        while !self.rest.is_empty() {
            if let Some(len) = self.dialect.comment_in(self.rest) {
                (self.rest, self.line) = (&self.rest[len..], self.line + 1);
                continue;
            }
            self.read(row).map_err(|cause| fault_at(self.path, row.line, cause))?;
            // Spreadsheets never quote the cells of an empty row, but COPY does for one of NULLs.
            if row.filled_len() > 0 || row.cells.iter().any(|&(_, is_quoted)| is_quoted) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read(&mut self, row: &mut Row) -> Result<(), &'static str> {
        let (dialect, mut text) = (self.dialect, std::mem::take(&mut row.text).into_bytes());
        text.clear();
        row.cells.clear();
        row.line = self.line;
        let mut problem = None;
        let len = dialect.split(self.rest, |Written { quoted, bare }| {
            if row.cells.len() == MOST_COLUMNS {
                problem = Some("a row may have 16384 fields");
                return;
            }
            let start = text.len();
            if let Some(inside) = quoted {
                let lines = count_lines(inside, dialect.line_end);
                if lines > 0 && !bare.trim_ascii().is_empty() {
                    problem = Some("a quote opens here, and closes within a field of a later line");
                }
                self.line += lines;
                unescape(inside, dialect, &mut text);
            }
            let has_attributes = dialect.is_edge_list && quoted.is_none() && is_dictionary(bare);
            if has_attributes && row.cells.len() > 2 {
                problem = Some("more than two names stand before the attributes; names with spaces need another separator");
            }
            text.extend_from_slice(if has_attributes { weight_in(bare) } else { bare });
            row.cells.push((start..text.len(), quoted.is_some()));
            text.push(b',');
        });
        let len = len.ok_or("a quote is never closed")?;
        (self.rest, self.line) = (&self.rest[len..], self.line + 1);
        row.text = String::from_utf8(text).map_err(|_| NOT_UTF8)?;
        problem.map_or(Ok(()), Err)
    }
}

fn unescape(mut quoted: &[u8], Dialect { quote, escape, .. }: Dialect, text: &mut Vec<u8>) {
    let quote = quote.unwrap_or_default();
    while let Some(at) = memchr::memchr2(quote, escape.unwrap_or(quote), quoted) {
        let next = quoted.get(at + 1);
        let is_escaped = next.is_some_and(|&it| it == quote || Some(it) == escape);
        text.extend_from_slice(&quoted[..at + usize::from(!is_escaped)]);
        text.extend(next);
        quoted = quoted.get(at + 2..).unwrap_or_default();
    }
    text.extend_from_slice(quoted);
}
