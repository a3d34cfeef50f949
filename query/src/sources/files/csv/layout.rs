//! Where the table starts in a CSV file, and what its columns are called.

use super::dialect::ROWS_LOOKED_AT;
use super::numbers::{is_number, whole_number};
use super::records::Row;
use super::spelling::value;
use super::vectors;
use crate::sources::files::Options;

#[derive(Debug, Default)]
pub(super) struct Layout {
    /// The line on which the data starts.
    pub first_line: u64,
    pub has_header: bool,
    /// Empty for a column without one.
    pub headings: Vec<String>,
}

impl Layout {
    /// `rows` are the first of the file, and not none.
    pub fn of(rows: &[Row], options: &Options) -> Self {
        let start = &rows[..rows.len().min(ROWS_LOOKED_AT)];
        let is_told =
            options.header_rows.is_some() || options.skipped_lines > 0 || options.pads_rows;
        let titles = if is_told { 0 } else { count_titles(start) };
        let (first, rest) = (&rows[titles], &start[titles + 1..]);
        let has_header = || !is_data(first, rest) && !is_like(first, rest);
        let header_rows = options
            .header_rows
            .unwrap_or_else(|| options.settings.header.unwrap_or_else(has_header).into());
        // Spreadsheets pad rows with empty cells, as far as any cell was ever used.
        let filled = rows[titles..].iter().map(Row::filled_len).max().unwrap_or(0);
        let width = if options.pads_rows { filled } else { filled.min(first.len()) };
        let heading =
            |at| if header_rows > 0 { first.cell(at).trim().into() } else { String::new() };
        Self {
            first_line: rows.get(titles + header_rows).map_or(u64::MAX, |row| row.line),
            has_header: header_rows > 0,
            headings: (0..width.max(options.names.len().min(first.len())).max(1))
                .map(heading)
                .collect(),
        }
    }
}

/// Titles are narrower than the table. One of several cells is told from a header by the true one.
fn count_titles(rows: &[Row]) -> usize {
    let mut widths: Vec<_> = rows.iter().map(Row::filled_len).filter(|&width| width > 1).collect();
    widths.sort_unstable();
    let usual = widths
        .chunk_by(PartialEq::eq)
        .rev()
        .max_by_key(|same| same.len())
        .map_or(0, |same| same[0]);
    let first_wide = rows.iter().position(|row| row.filled_len() >= usual).unwrap_or(0);
    let (narrow, table) = rows.split_at(first_wide);
    let has_number = |row: &Row| row.cells().any(is_number);
    let header_follows = !has_number(&table[0]) && table[1..].iter().any(has_number);
    let stands_apart = narrow.last().is_some_and(|last| last.line + 1 < table[0].line);
    let is_title = |row: &Row| {
        let is_one_phrase = row.filled_len() == 1 && !has_number(row);
        let is_padded = row.len() >= usual;
        // One bare word above the rest is as likely the header of the only column.
        let reads_as_title = is_padded || stands_apart || row.cell(0).trim().contains(' ');
        match header_follows {
            true => is_one_phrase || stands_apart || !is_padded,
            // Else a bad row in a file of one column would make titles of all the rows before it.
            false => is_one_phrase && reads_as_title && narrow.len() <= table.len(),
        }
    };
    if narrow.iter().all(is_title) { first_wide } else { 0 }
}

/// A row of numbers is no header, unless it is as pandas writes one: counting from 0, or starting
/// with an empty cell for the index. Above a list of ids or of edges, `0,1` is one of those.
fn is_data(row: &Row, rest: &[Row]) -> bool {
    let cells = || {
        row.cells()
            .filter_map(|cell| value(Some(cell)))
            .filter(|cell| !cell.eq_ignore_ascii_case("nan"))
    };
    let counts_from_zero = cells().zip(0..).all(|(cell, number)| cell == number.to_string());
    let has_ids = |row: &Row| row.cells().take(2).all(|cell| whole_number(cell.trim()).is_some());
    let lists_ids = row.filled_len() <= 3 && rest.iter().all(has_ids);
    let is_vector = |cell| vectors::type_of(cell).is_ok_and(|it| it.is_nested());
    cells().all(|cell| is_number(cell) || is_vector(cell))
        && (!counts_from_zero || lists_ids)
        && !row.cell(0).is_empty()
}

/// Whether `first` has a number in just those columns in which `rest` have numbers. Years, and a count from 0 after a name, are headings.
fn is_like(first: &Row, rest: &[Row]) -> bool {
    let has_numbers = |at: usize| rest.iter().any(|row| is_number(row.cell(at)));
    let numbers = || first.cells().filter(|cell| is_number(cell)).map(str::trim);
    let are_years =
        numbers().all(|cell| cell.parse().is_ok_and(|year: u16| (1900..2100).contains(&year)));
    let is_count = !is_number(first.cell(0))
        && numbers().zip(0..).all(|(cell, number)| cell == number.to_string());
    let agrees = |(at, cell)| value(Some(cell)).is_none() || is_number(cell) == has_numbers(at);
    !are_years
        && !is_count
        && !first.cells().all(is_number)
        && first.cells().enumerate().all(agrees)
}
