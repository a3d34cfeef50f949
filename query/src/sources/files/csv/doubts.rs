//! Rows at the ends of a table that may be no data: units, a second header, totals and notes.

use super::evidence::Evidence;
use super::numbers;
use super::records::Row;
use super::spelling::value;

/// How a spreadsheet's row is labelled, if it sums up the others.
const SUMMARIES: &[&str] =
    &["total", "totals", "subtotal", "sum", "average", "summe", "gesamt", "totale", "totaal"];

#[derive(Debug)]
pub(super) struct Doubt {
    pub line: u64,
    pub message: String,
    /// The columns of numbers or dates in which it has words.
    pub misfits: Vec<usize>,
}

fn cell(row: &Row, position: usize) -> Option<&str> {
    value(Some(row.cell(position)))
}

fn misfits(rows: &[Row], others: &[Evidence]) -> Vec<usize> {
    let is_word = |it: &str| {
        !it.contains(|letter: char| letter.is_ascii_digit()) && it.parse::<f64>().is_err()
    };
    let has_word = |at: usize| rows.iter().any(|row| cell(row, at).is_some_and(is_word));
    (0..others.len()).filter(|&at| others[at].is_measured() && has_word(at)).collect()
}

/// How many of `rows`, from the first and less the last, have no cell that starts as a number does.
pub(super) fn count_words_only(rows: &[Row]) -> usize {
    let has_words_only = |row: &&Row| !row.cells().any(numbers::starts_as_number);
    rows.iter().take(rows.len().saturating_sub(1)).take_while(has_words_only).count()
}

/// `rows` stand between the header and the `others`.
pub(super) fn of_units(rows: &[Row], others: &[Evidence]) -> Option<Doubt> {
    let misfits = misfits(rows, others);
    let message = format!(
        "this row looks like units or a second header; \
         read_csv(…, header_rows = {}) leaves it out, and header_rows = 1 keeps it",
        1 + rows.len()
    );
    let is_outweighed = misfits.iter().any(|&at| others[at].values > rows.len() as u64);
    is_outweighed.then(|| Doubt { line: rows[0].line, message, misfits })
}

/// `row` follows the `others`, and has `rows_after` it.
pub(super) fn of_footer(row: &Row, rows_after: usize, others: &[Evidence]) -> Option<Doubt> {
    let label = row.cells().find_map(|it| value(Some(it)))?.to_lowercase();
    let mut words =
        label.trim_start_matches("grand ").split([' ', ':']).filter(|it| !it.is_empty());
    let is_labelled = SUMMARIES.contains(&words.next()?);
    let misfits = misfits(std::slice::from_ref(row), others);
    let has_gap = (0..others.len()).any(|at| others[at].values > 0 && cell(row, at).is_none());
    let has_sum = || {
        others
            .iter()
            .enumerate()
            .any(|(at, it)| cell(row, at).is_some_and(|sum| it.adds_up_to(sum)))
    };
    let is_doubtful = match (is_labelled, misfits.is_empty()) {
        (true, true) => has_gap && words.next().is_none() || has_sum(),
        (true, false) => true,
        (false, fits) => !fits && has_gap && rows_after == 0,
    };
    let message = format!(
        "this row looks like a total or a note; \
         read_csv(…, footer = {}) leaves it out, and footer = 0 keeps it",
        1 + rows_after
    );
    is_doubtful.then_some(Doubt { line: row.line, message, misfits })
}
