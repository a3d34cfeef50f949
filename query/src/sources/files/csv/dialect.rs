//! What separates a file's fields and rows, and how that is told from its start.

use std::io::Read;
use std::path::Path;

use csv::ReaderBuilder;
use csv_nose::Sniffer;
use datafusion::common::Result;
use memchr::{memchr, memchr2, memchr3, memrchr};

use super::numbers::is_number;
use super::records::{Row, Rows};
use super::spelling::value;
use crate::sources::files::chunks::Chunk;
use crate::sources::files::text::{self, NOT_UTF8};
use crate::sources::files::{Options, fault};

const SNIFFED_BYTES: u64 = 256 << 10;
/// This many rows show what a file's rows are like.
pub(super) const ROWS_LOOKED_AT: usize = 200;
const SEPARATORS: &[u8] = b",;\t|";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Separator {
    Byte(u8),
    /// Any run of spaces and tabs.
    Blanks,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub separator: Separator,
    pub line_end: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub comment: Option<u8>,
    /// Whether blanks around a cell are only there for the eye.
    pub is_padded: bool,
    /// Comments then start in three ways, and `{…}` holds an edge's attributes.
    pub is_edge_list: bool,
    /// Whether `#db` is a name in an edge list, and no comment.
    pub has_hashtags: bool,
}

/// One field as it is written.
pub(super) struct Written<'a> {
    /// What stands between its quotes, if it starts with one.
    pub quoted: Option<&'a [u8]>,
    pub bare: &'a [u8],
}

impl Dialect {
    /// All but the separator, which is the one given or else the format's; and the start of the file.
    pub fn start_of(path: &Path, options: &Options) -> Result<(Self, Chunk)> {
        let mut bytes = Vec::new();
        let read = text::open(path, options)?.take(SNIFFED_BYTES).read_to_end(&mut bytes);
        read.map_err(|cause| fault(path, cause))?;
        if bytes.iter().take(4).any(|&byte| byte == 0) {
            return Err(fault(path, NOT_UTF8));
        }
        let has_only_returns = bytes.contains(&b'\r') && !bytes.contains(&b'\n');
        let line_end = options.line_end.unwrap_or(if has_only_returns { b'\r' } else { b'\n' });
        if bytes.len() as u64 == SNIFFED_BYTES {
            bytes.truncate(memrchr(line_end, &bytes).unwrap_or(bytes.len()));
        }
        bytes.push(line_end);
        let lines = bytes.split_inclusive(|&byte| byte == line_end);
        let is_comment = |line: &&[u8]| line.first().copied() == options.comment;
        let lines = lines.skip(options.skipped_lines as usize).filter(|line| !is_comment(line));
        let quote = options.quote.unwrap_or(Some(b'"'));
        let usual = if options.is_tsv { b'\t' } else { b',' };
        let dialect = Self {
            separator: Separator::Byte(options.settings.separator.unwrap_or(usual)),
            line_end,
            quote,
            escape: options.escape.filter(|&escape| Some(escape) != quote),
            comment: options.comment,
            is_padded: false,
            is_edge_list: false,
            has_hashtags: false,
        };
        Ok((dialect, Chunk { bytes: lines.flatten().copied().collect(), first_line: 1 }))
    }

    /// The first rows of `start` that can be read.
    pub fn first_rows(self, start: &Chunk) -> Vec<Row> {
        let mut rows = Rows::new(Path::new(""), self, start);
        let next = || {
            let mut row = Row::default();
            rows.advance(&mut row).ok()?.then_some(row)
        };
        std::iter::from_fn(next).take(ROWS_LOOKED_AT).collect()
    }

    /// This dialect with the separator that suits `start`.
    pub fn sniffed(self, start: &Chunk) -> Self {
        if self.separator == Separator::Byte(b'\t') {
            return self.instead_of_tabs(start).unwrap_or(self);
        }
        let blanks = Self { separator: Separator::Blanks, ..self };
        match !start.bytes.contains(&b'\t') && is_table_of_numbers(&blanks.first_rows(start)) {
            true => blanks,
            false => Self { separator: Separator::Byte(likely_separator(&start.bytes)), ..self },
        }
    }

    /// For a TSV file without a tab. It may be one column of prose or of lists, whose commas a space follows.
    fn instead_of_tabs(self, start: &Chunk) -> Option<Self> {
        let other = Self { separator: Separator::Byte(likely_separator(&start.bytes)), ..self };
        let rows = other.first_rows(start);
        let first = rows.first().filter(|_| !start.bytes.contains(&b'\t'))?;
        let is_table = rows.iter().all(|row| row.len() == first.len());
        (is_table && !first.cells().any(|cell| cell.starts_with(' '))).then_some(other)
    }

    /// This dialect, which is padded if a space follows each separator of the header.
    pub fn with_padding_of(self, start: &Chunk) -> Self {
        let rows = self.first_rows(start);
        let is_padded = |row: &Row, at| row.cell(at).starts_with(' ') && !row.is_quoted(at);
        let header = rows.iter().find(|row| row.len() > 1);
        // A title with a comma looks the same, so a later row must agree.
        let is_padded = header.is_some_and(|row| (1..row.len()).all(|at| is_padded(row, at)))
            && rows.iter().filter(|row| is_padded(row, 1)).count() > 1;
        Self { is_padded, ..self }
    }

    /// The length of the line at the start of `bytes`, if it is a comment.
    pub fn comment_in(self, bytes: &[u8]) -> Option<usize> {
        let indent = bytes.iter().take_while(|byte| b" \t".contains(byte)).count();
        let is_comment = match &bytes[indent..] {
            _ if self.comment.is_some_and(|mark| bytes.starts_with(&[mark])) => true,
            _ if !self.is_edge_list => false,
            [b'#', next, ..] if self.has_hashtags => next.is_ascii_whitespace() || *next == b'#',
            [b'#' | b'%', ..] | [b'/', b'/', ..] => true,
            _ => false,
        };
        is_comment.then(|| memchr(self.line_end, bytes)).flatten().map(|end| end + 1)
    }

    /// Hands each field of the row at the start of `bytes` to `take`, and gives the row's length,
    /// or `None` if it does not end.
    pub fn split<'a>(self, bytes: &'a [u8], mut take: impl FnMut(Written<'a>)) -> Option<usize> {
        let Self { separator, line_end, .. } = self;
        let trims = self.is_padded || separator == Separator::Blanks;
        let is_padding = |byte: u8| b" \t".contains(&byte) && separator != Separator::Byte(byte);
        let mut at = 0;
        loop {
            while trims && is_padding(*bytes.get(at)?) {
                at += 1;
            }
            let mut quoted = None;
            if let Some(quote) = self.quote.filter(|quote| bytes.get(at) == Some(quote)) {
                let len = self.quoted_len(&bytes[at + 1..], quote)?;
                quoted = Some(&bytes[at + 1..][..len]);
                at += len + 2;
            }
            let rest = &bytes[at..];
            let len = match separator {
                _ if self.is_edge_list && is_dictionary(rest) => memchr(line_end, rest)?,
                Separator::Byte(separator) => memchr2(separator, line_end, rest)?,
                Separator::Blanks => memchr3(b' ', b'\t', line_end, rest)?,
            };
            let (bare, is_last) = (&rest[..len], rest[len] == line_end);
            let bare = match bare {
                _ if trims => bare.trim_ascii_end(),
                [start @ .., b'\r'] if is_last => start,
                _ => bare,
            };
            if separator != Separator::Blanks || quoted.is_some() || !bare.is_empty() {
                take(Written { quoted, bare });
            }
            at += len + 1;
            if is_last {
                return Some(at);
            }
        }
    }

    /// Where the closing `quote` is.
    fn quoted_len(self, bytes: &[u8], quote: u8) -> Option<usize> {
        let mut at = 0;
        loop {
            at += memchr2(quote, self.escape.unwrap_or(quote), bytes.get(at..)?)?;
            if bytes[at] == quote && *bytes.get(at + 1)? != quote {
                return Some(at);
            }
            at += 2;
        }
    }

    /// How many of `bytes` make up whole rows.
    pub fn whole_rows(self, bytes: &[u8]) -> usize {
        let after_last_line = |bytes| memrchr(self.line_end, bytes).map_or(0, |end| end + 1);
        let mut end = 0;
        // Only a row with a quote can span lines.
        while let Some(quote) = self.quote.and_then(|quote| memchr(quote, &bytes[end..])) {
            end += after_last_line(&bytes[end..end + quote]);
            match self.comment_in(&bytes[end..]).or_else(|| self.split(&bytes[end..], drop)) {
                Some(len) => end += len,
                None => return end,
            }
        }
        end + after_last_line(&bytes[end..])
    }
}

/// Whether `bytes` start as Python prints a `dict` of attributes.
pub(super) fn is_dictionary(bytes: &[u8]) -> bool {
    matches!(bytes, [b'{', b'}' | b'\'' | b'"', ..])
}

/// Whether `rows`, as blanks cut them, are a table. One column of phrases or phone numbers is none.
fn is_table_of_numbers(rows: &[Row]) -> bool {
    let is_apart =
        |pair: &[Row]| pair[0].line + 1 < pair[1].line && !pair[0].cells().any(is_number);
    let titles = rows.windows(2).take(3).rposition(is_apart).map_or(0, |last| last + 1);
    let [first, rest @ ..] = &rows[titles..] else { return false };
    let is_bare_number =
        |cell: &str| value(Some(cell)).is_none() || is_number(cell) && !cell.ends_with(',');
    let has_numbers = |at| rest.iter().all(|row| is_bare_number(row.cell(at)));
    let has_separator = |cell: &str| cell.bytes().any(|byte| SEPARATORS.contains(&byte));
    let data = if rest.is_empty() { &rows[titles..] } else { rest };
    let alike = data.iter().filter(|row| row.len() == first.len()).count();
    match data.iter().flat_map(Row::cells).all(is_bare_number) {
        // The scan then reports the rows of another width.
        true => first.len() > 1 && 2 * alike > data.len(),
        false => {
            first.len() > 2
                && alike == rest.len()
                && (0..first.len()).any(has_numbers)
                && !rows[titles..].iter().flat_map(Row::cells).any(has_separator)
        }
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

impl std::fmt::Display for Separator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Byte(byte) => write!(f, "{:?}", char::from(byte)),
            Self::Blanks => f.write_str("spaces"),
        }
    }
}
