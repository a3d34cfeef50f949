//! One pass over a CSV file, which checks its rows and finds its columns' types.

use std::collections::VecDeque;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use futures::TryStreamExt;

use super::evidence::Evidence;
use super::numbers::is_number;
use super::records::Row;
use super::spelling::{Spelling, value};
use super::table::Table;
use crate::sources::files::chunks::{Chunk, in_parallel};
use crate::sources::files::{Threads, fault_at};

/// How a spreadsheet's last row is labelled, if it sums up the others.
const SUMMARIES: [&str; 10] = [
    "total",
    "totals",
    "grand total",
    "sum",
    "average",
    "summe",
    "gesamt",
    "totale",
    "totaal",
    "total général",
];

#[derive(Debug)]
pub(super) struct Survey {
    pub columns: Vec<Evidence>,
    /// The line of the first row that is left out at the end.
    pub end_line: u64,
    pub doubts: Vec<Doubt>,
}

/// A row that may be no data. It has not counted for the types.
#[derive(Debug)]
pub(super) struct Doubt {
    line: u64,
    message: &'static str,
    /// The columns of numbers or dates in which it has words.
    pub misfits: Vec<usize>,
}

impl Doubt {
    pub fn error(&self, path: &Path) -> DataFusionError {
        fault_at(path, self.line, self.message)
    }
}

/// The evidence of some rows, less the last few, which may prove to be the file's footer.
struct Stretch {
    table: Arc<Table>,
    dates: [Spelling; 2],
    columns: Vec<Evidence>,
    held: VecDeque<Row>,
}

impl Stretch {
    fn new(table: &Arc<Table>) -> Self {
        let (dates, columns) =
            (Spelling::dates(&table.options), vec![Evidence::default(); table.width()]);
        Self { table: table.clone(), dates, columns, held: VecDeque::new() }
    }

    fn of(table: &Arc<Table>, chunk: &Chunk) -> Result<Self> {
        let (mut stretch, mut rows, mut row) =
            (Self::new(table), table.rows(chunk), Row::default());
        while rows.advance(&mut row)? {
            if row.line > table.layout.first_line {
                row = stretch.push(row)?;
            }
        }
        Ok(stretch)
    }

    /// Gives back a row to fill again.
    fn push(&mut self, row: Row) -> Result<Row> {
        self.held.push_back(row);
        let is_full = self.held.len() > self.table.options.footer_rows.unwrap_or(1);
        let row = self.held.pop_front_if(|_| is_full);
        row.map_or(Ok(Row::default()), |row| self.observe(&row).map(|()| row))
    }

    fn observe(&mut self, row: &Row) -> Result<()> {
        if self.table.admits(row)? {
            for (position, column) in self.columns.iter_mut().enumerate() {
                let cell = self.table.cell(row, position).unwrap_or_default();
                column.observe(cell, row.line, &self.dates);
            }
        }
        Ok(())
    }

    fn append(&mut self, later: Self) -> Result<()> {
        later.held.into_iter().try_for_each(|row| self.push(row).map(drop))?;
        self.merge(later.columns);
        Ok(())
    }

    fn merge(&mut self, later: Vec<Evidence>) {
        self.columns.iter_mut().zip(later).for_each(|(column, later)| column.merge(later));
    }

    /// The evidence of `row` by itself.
    fn alone(&self, row: &Row) -> Result<Self> {
        let mut stretch = Self::new(&self.table);
        stretch.observe(row).map(|()| stretch)
    }

    /// The columns of numbers or dates, and for each whether `row` has a word there.
    fn measured<'a>(&'a self, row: &'a Self) -> impl Iterator<Item = (usize, bool)> + 'a {
        let columns = self.columns.iter().zip(&row.columns).enumerate();
        let columns = columns.filter(|(_, (others, _))| others.is_measured());
        columns.map(|(at, (_, own))| (at, own.values > 0 && !own.is_measured()))
    }

    fn misfits(&self, row: &Self) -> Vec<usize> {
        self.measured(row).filter_map(|(at, is_word)| is_word.then_some(at)).collect()
    }

    /// Takes in the last row, unless it looks like a sum or a note below the table.
    fn end_with(&mut self, row: &Row) -> Result<Option<Doubt>> {
        let own = self.alone(row)?;
        let label = row.cells().find_map(|cell| value(Some(cell))).unwrap_or_default();
        let label = label.trim_end_matches(':').to_lowercase();
        let misfits = self.misfits(&own);
        let has_gap = own.columns.iter().any(|column| column.values == 0);
        let is_summary = SUMMARIES.contains(&&*label) && row.cells().any(is_number);
        if is_summary || has_gap && !misfits.is_empty() {
            let message = "this last row looks like a total or a note; \
                read_csv(…, footer = 1) leaves it out, and footer = 0 keeps it";
            return Ok(Some(Doubt { line: row.line, message, misfits }));
        }
        self.merge(own.columns);
        Ok(None)
    }

    /// Takes in the first row, unless it has no number or date wherever the others have them.
    fn start_with(&mut self, row: &Row, may_doubt: bool) -> Result<Option<Doubt>> {
        let mut own = self.alone(row)?;
        let misfits = self.misfits(&own);
        let has_no_measure = self.measured(&own).all(|(at, _)| !own.columns[at].is_measured());
        if may_doubt && has_no_measure && misfits.iter().any(|&at| self.columns[at].values > 1) {
            let message = "this row looks like units or a second header; \
                read_csv(…, header_rows = 2) leaves it out, and header_rows = 1 keeps it";
            return Ok(Some(Doubt { line: row.line, message, misfits }));
        }
        own.merge(std::mem::take(&mut self.columns));
        self.columns = own.columns;
        Ok(None)
    }
}

impl Survey {
    /// `first` is the first row of data.
    pub async fn of(table: &Arc<Table>, first: Option<&Row>, threads: &Threads) -> Result<Self> {
        let mut whole = Stretch::new(table);
        let Some(first) = first else {
            return Ok(Self { columns: whole.columns, end_line: u64::MAX, doubts: Vec::new() });
        };
        table.admits(first)?;
        let shared = table.clone();
        let examine = move |chunk| Stretch::of(&shared, &chunk);
        let mut stretches = pin!(in_parallel(table.chunks()?, threads.count, examine));
        while let Some(stretch) = stretches.try_next().await? {
            threads.check_cancelled()?;
            whole.append(stretch)?;
        }

        let (options, is_table) = (&table.options, !table.dialect.is_edge_list);
        let (last, mut end_line, mut doubts) = (whole.held.pop_front(), u64::MAX, Vec::new());
        match (options.footer_rows, last) {
            (None, Some(last)) if is_table => doubts.extend(whole.end_with(&last)?),
            (None, Some(last)) => whole.observe(&last)?,
            (Some(rows), Some(last)) if whole.held.len() + 1 == rows => end_line = last.line,
            (Some(1..), _) => end_line = first.line,
            _ => {}
        }
        let may_doubt = is_table && table.layout.has_header && options.header_rows.is_none();
        doubts.extend(whole.start_with(first, may_doubt)?);
        doubts.reverse();
        Ok(Self { columns: whole.columns, end_line, doubts })
    }
}
