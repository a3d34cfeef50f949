//! Where the table starts in a CSV file, and what its columns are called.

use std::collections::HashSet;

use super::dialect::ROWS_LOOKED_AT;
use super::evidence::Witness;
use super::numbers::{is_number, whole_number};
use super::records::Row;
use super::spelling::value;
use super::{edge_list, vectors};
use crate::sources::files::Options;

#[derive(Debug, Default)]
pub(super) struct Layout {
    /// The line on which the data starts.
    pub first_line: u64,
    pub header_line: Option<u64>,
    /// How many fields a row must have.
    pub width: usize,
    /// One for each field that a row may fill. Empty for a column without one.
    pub headings: Vec<String>,
}

impl Layout {
    /// `rows` are the first of the file, and not none.
    pub fn of(rows: &[Row], options: &Options) -> Result<Self, Witness> {
        let start = &rows[..rows.len().min(ROWS_LOOKED_AT)];
        let is_told =
            options.header_rows.is_some() || options.skipped_lines > 0 || options.pads_rows;
        let looks_like_data = |at: usize| {
            is_data(&start[at], &start[at + 1..]) || is_like(&start[at], &start[at + 1..])
        };
        let mut titles = if is_told { 0 } else { count_titles(start) };
        let is_headless = options.settings.header == Some(false) || looks_like_data(titles);
        if is_headless && are_sparse_rows(&start[..titles], &start[titles]) {
            titles = 0;
        }
        let header_rows = match (options.header_rows, options.settings.header) {
            (Some(count), _) => count,
            (_, Some(has_header)) => has_header.into(),
            _ if !is_headless && is_edge(&start[titles], &rows[titles + 1..]) => {
                let doubt = "this row may be a header or an edge; write read_edgelist(…), or read_csv(…, header = true)";
                return Err((start[titles].line, doubt.into()));
            }
            _ => (!is_headless).into(),
        };
        // Spreadsheets pad rows with empty cells, as far as any cell was ever used.
        let first = &rows[titles];
        let filled = rows[titles..].iter().map(Row::filled_len).max().unwrap_or(0);
        let (width, most) = match options.settings.header {
            _ if options.pads_rows => (filled, filled.max(first.len())),
            Some(false) => (first.len(), first.len()),
            _ => (filled.max(options.names.len()).clamp(1, first.len()), first.len()),
        };
        let heading =
            |at| if header_rows > 0 { first.cell(at).trim().into() } else { String::new() };
        Ok(Self {
            first_line: rows.get(titles + header_rows).map_or(u64::MAX, |row| row.line),
            header_line: (header_rows > 0).then_some(first.line),
            width,
            headings: (0..most).map(heading).collect(),
        })
    }
}

/// Whether what looks like `titles` fits right on top of the `first` row of data.
fn are_sparse_rows(titles: &[Row], first: &Row) -> bool {
    let fits = |row: &Row| {
        let fits_cell = |(at, cell)| {
            value(Some(cell)).is_none() || is_number(cell) == is_number(first.cell(at))
        };
        row.len() == first.len() && row.cells().enumerate().all(fits_cell)
    };
    titles.iter().all(fits) && titles.last().is_some_and(|last| last.line + 1 == first.line)
}

/// Whether two columns draw on the same names, and `first` has one of those.
fn is_edge(first: &Row, rest: &[Row]) -> bool {
    let names = |at| {
        HashSet::<_>::from_iter(rest.iter().map(|row| row.cell(at)).filter(|it| !it.is_empty()))
    };
    first.len() == 2 && edge_list::ends_in(first).is_none() && {
        let (sources, targets) = (names(0), names(1));
        let is_known = |name| sources.contains(name) || targets.contains(name);
        !sources.is_disjoint(&targets) && first.cells().any(is_known)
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
    let lists_ids = match row.filled_len() {
        1 => rest.first().is_some_and(|next| next.cell(0) == "1"),
        len => len <= 3 && rest.iter().all(has_ids),
    };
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
