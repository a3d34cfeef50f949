//! The rows of a CSV file that are not blank, with the lines on which they start.

use std::io::{Chain, Read};
use std::path::{Path, PathBuf};

use csv::{Reader, ReaderBuilder, StringRecord, Terminator};
use csv_nose::Sniffer;
use datafusion::common::{DataFusionError, Result};

use crate::sources::files::text::{self, NOT_UTF8, Text};
use crate::sources::files::{fault, fault_at};

const SNIFFED_BYTES: u64 = 256 << 10;
const SEPARATORS: &[u8] = b",;\t|";
/// Follows the file as a last row. The parser does not report an unclosed quote, but then eats this.
const END_MARK: &str = "\0end\0";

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
    record: StringRecord,
    pub line: u64,
}

impl Row {
    pub fn len(&self) -> usize {
        self.record.len()
    }

    /// Past the last cell, empty.
    pub fn cell(&self, position: usize) -> &str {
        let cell = self.record.get(position).unwrap_or_default();
        // Rows are cut at LF alone, which keeps the parser's count of lines right.
        if position + 1 == self.len() { cell.strip_suffix('\r').unwrap_or(cell) } else { cell }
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
        self.record.as_slice().len() + self.len()
    }
}

pub(super) struct Rows {
    path: PathBuf,
    reader: Reader<Chain<Text, std::io::Cursor<Vec<u8>>>>,
    line_end: u8,
}

impl Rows {
    pub fn open(path: &Path, Dialect { separator, line_end }: Dialect) -> Result<Self> {
        let end = [&[line_end], END_MARK.as_bytes(), &[line_end]].concat();
        let reader = ReaderBuilder::new()
            .delimiter(separator)
            .terminator(Terminator::Any(line_end))
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(64 << 10)
            .from_reader(text::open(path)?.chain(std::io::Cursor::new(end)));
        Ok(Self { path: path.into(), reader, line_end })
    }

    /// Reads the next row into `row`, or says that there is none.
    pub fn advance(&mut self, row: &mut Row) -> Result<bool> {
        loop {
            let before = self.reader.position().clone();
            let read = self.reader.read_record(&mut row.record);
            let position = self.reader.position();
            let text = row.record.as_slice();
            let inner_breaks = text.bytes().filter(|&byte| byte == b'\n').count() as u64;
            // Besides its cells, its separators and line breaks, a row can only have had quotes.
            let breaks = position.line() - before.line() - inner_breaks;
            let has_quotes = position.byte() - before.byte() - breaks >= row.bytes() as u64;
            row.line = match self.line_end {
                b'\n' => position.line() - 1 - inner_breaks,
                _ => position.record(),
            };
            match read {
                Err(cause) if cause.is_io_error() => return Err(fault(&self.path, cause)),
                Err(_) => return Err(self.fault(row, NOT_UTF8)),
                Ok(more) if !more || text == END_MARK => return Ok(false),
                Ok(_)
                    if text
                        .strip_suffix(self.line_end as char)
                        .is_some_and(|text| text.ends_with(END_MARK)) =>
                {
                    let line = row.line + u64::from(self.line_end == b'\n');
                    return Err(fault_at(&self.path, line, "a quote is never closed"));
                }
                // Spreadsheets never quote the cells of an empty row, but COPY does for one of NULLs.
                Ok(_) if row.filled_len() == 0 && !(has_quotes && self.line_end == b'\n') => {}
                Ok(_) => return Ok(true),
            }
        }
    }

    pub fn fault(&self, row: &Row, cause: impl std::fmt::Display) -> DataFusionError {
        fault_at(&self.path, row.line, cause)
    }
}
