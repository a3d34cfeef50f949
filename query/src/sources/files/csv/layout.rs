//! Where the table starts in a CSV file, and what its columns are called.

use super::numbers;
use super::records::Row;
use super::spelling::value;

/// This many rows show the table's usual width.
const ROWS_LOOKED_AT: usize = 200;

#[derive(Debug)]
pub(super) struct Layout {
    /// The number of title and header rows.
    pub rows_before_data: usize,
    /// Empty for a column without one.
    pub headings: Vec<String>,
}

impl Layout {
    /// `rows` are the first of the file, and not none.
    pub fn of(rows: &[Row], has_header: Option<bool>) -> Self {
        let titles = count_titles(&rows[..rows.len().min(ROWS_LOOKED_AT)]);
        let first = &rows[titles];
        let has_header =
            has_header.unwrap_or_else(|| !is_data(first) && !is_like(first, &rows[titles + 1..]));
        // Spreadsheets pad rows with empty cells, as far as any cell was ever used.
        let filled = rows[titles..].iter().map(Row::filled_len).max().unwrap_or(0);
        let heading =
            |position| if has_header { first.cell(position).trim().into() } else { String::new() };
        Self {
            rows_before_data: titles + usize::from(has_header),
            headings: (0..filled.clamp(1, first.len())).map(heading).collect(),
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
/// with an empty cell for the index.
fn is_data(row: &Row) -> bool {
    let cells = || {
        row.cells()
            .filter_map(|cell| value(Some(cell)))
            .filter(|cell| !cell.eq_ignore_ascii_case("nan"))
    };
    let counts_from_zero = cells().zip(0..).all(|(cell, number)| cell == number.to_string());
    cells().all(|cell| is_number(cell) || is_vector(cell))
        && !counts_from_zero
        && !row.cell(0).is_empty()
}

/// Whether `first` has a number in just those columns in which `rest` have numbers. Years, and a count from 0 after a name, are headings.
fn is_like(first: &Row, rest: &[Row]) -> bool {
    let rest = &rest[..rest.len().min(ROWS_LOOKED_AT)];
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

fn is_number(cell: &str) -> bool {
    cell.contains(|letter: char| letter.is_ascii_digit())
        && ['.', ','].into_iter().any(|mark| numbers::plain(cell.trim(), mark).is_some())
}

fn is_vector(cell: &str) -> bool {
    let inside = cell.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    inside.is_some_and(|inside| inside.split(',').all(is_number))
}
