//! The rows of a CSV file that are not blank, with the lines on which they start.

use std::io::{BufRead, BufReader, Chain, Cursor, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use csv::ReaderBuilder;
use csv_core::{ReadFieldResult, Terminator};
use csv_nose::Sniffer;
use datafusion::common::{DataFusionError, Result};

use crate::sources::files::text::{self, NOT_UTF8, Text};
use crate::sources::files::{fault, fault_at};

const SNIFFED_BYTES: u64 = 256 << 10;
const SEPARATORS: &[u8] = b",;\t|";
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub separator: u8,
    line_end: u8,
}

impl Dialect {
    pub fn of(path: &Path, separator: Option<u8>) -> Result<Self> {
        let mut start = Vec::new();
        text::open(path)?
            .take(SNIFFED_BYTES)
            .read_to_end(&mut start)
            .map_err(|cause| fault(path, cause))?;
        if start.iter().take(4).any(|&byte| byte == 0) {
            return Err(fault(path, NOT_UTF8));
        }
        let line_end =
            if start.contains(&b'\r') && !start.contains(&b'\n') { b'\r' } else { b'\n' };
        if start.len() as u64 == SNIFFED_BYTES {
            start.truncate(start.iter().rposition(|&byte| byte == line_end).unwrap_or(start.len()));
        }
        Ok(Self { separator: separator.unwrap_or_else(|| likely_separator(&start)), line_end })
    }
}

/// A file that is a table by its commas is one, whatever else its cells hold.
fn likely_separator(start: &[u8]) -> u8 {
    let mut by_commas = ReaderBuilder::new().from_reader(start);
    if by_commas
        .byte_headers()
        .is_ok_and(|header| header.len() > 1 && !header.as_slice().contains(&b';'))
        && by_commas.byte_records().all(|row| row.is_ok())
    {
        return b',';
    }
    let sniffed = Sniffer::new().sniff_bytes(start).map(|found| found.dialect.delimiter);
    sniffed.ok().filter(|separator| SEPARATORS.contains(separator)).unwrap_or(b',')
}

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

    /// Whether a cell is `""`, unless the row is `"",,`, which is how COPY writes one of NULLs.
    pub fn has_empty_text(&self, position: usize) -> bool {
        let is_written = |(span, is_quoted): &(Range<usize>, bool)| *is_quoted || !span.is_empty();
        self.cells[position].1 && self.cells[1..].iter().any(is_written)
    }

    /// A program that quotes a plain word quotes a missing value too.
    pub fn has_needless_quotes(&self, separator: u8) -> bool {
        let is_plain = |cell: &str| {
            !cell.trim().is_empty() && !cell.contains([separator.into(), '"', '\r', '\n'])
        };
        self.cells().zip(&self.cells).any(|(cell, (_, is_quoted))| *is_quoted && is_plain(cell))
    }
}

pub(super) struct Rows {
    path: PathBuf,
    /// With one more line end, so that it can end within a row only if a quote is open.
    input: BufReader<Chain<Text, Cursor<[u8; 1]>>>,
    parser: csv_core::Reader,
    unquoted: Vec<u8>,
    line_end: u8,
}

impl Rows {
    pub fn open(path: &Path, Dialect { separator, line_end }: Dialect) -> Result<Self> {
        let input = text::open(path)?.chain(Cursor::new([line_end]));
        Ok(Self {
            path: path.into(),
            input: BufReader::with_capacity(BUFFER_BYTES, input),
            parser: csv_core::ReaderBuilder::new()
                .delimiter(separator)
                .terminator(Terminator::Any(line_end))
                .build(),
            unquoted: vec![0; BUFFER_BYTES],
            line_end,
        })
    }

    /// Reads the next row into `row`, or says that there is none.
    pub fn advance(&mut self, row: &mut Row) -> Result<bool> {
        while self.read(row)? {
            // Spreadsheets never quote the cells of an empty row, but COPY does for one of NULLs.
            if row.filled_len() > 0 || row.cells.iter().any(|&(_, is_quoted)| is_quoted) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read(&mut self, row: &mut Row) -> Result<bool> {
        let mut text = std::mem::take(&mut row.text).into_bytes();
        text.clear();
        row.cells.clear();
        // Where the cell that is being read starts, and whether with a quote.
        let mut open = None;
        loop {
            let input = self.input.fill_buf().map_err(|cause| fault(&self.path, cause))?;
            let is_between_rows = open.is_none() && row.cells.is_empty();
            let first = match input.first() {
                None if is_between_rows => return Ok(false),
                None => return Err(self.fault(row, "a quote is never closed")),
                Some(&byte) if is_between_rows && byte == self.line_end => {
                    self.input.consume(1);
                    self.parser.set_line(self.parser.line() + 1);
                    continue;
                }
                Some(&byte) => byte,
            };
            if is_between_rows {
                row.line = self.parser.line();
            }
            let (start, is_quoted) = *open.get_or_insert((text.len(), first == b'"'));
            let (result, read, written) = self.parser.read_field(input, &mut self.unquoted);
            self.input.consume(read);
            text.extend_from_slice(&self.unquoted[..written]);
            let ReadFieldResult::Field { record_end } = result else { continue };
            // Rows are cut at LF alone, which keeps the parser's count of lines right.
            let has_return = record_end && text[start..].ends_with(b"\r");
            row.cells.push((start..text.len() - usize::from(has_return), is_quoted));
            text.push(b',');
            open = None;
            if record_end {
                self.parser.set_line(self.parser.line() + u64::from(self.line_end != b'\n'));
                row.text = String::from_utf8(text).map_err(|_| self.fault(row, NOT_UTF8))?;
                return Ok(true);
            }
        }
    }

    pub fn fault(&self, row: &Row, cause: impl std::fmt::Display) -> DataFusionError {
        fault_at(&self.path, row.line, cause)
    }
}
