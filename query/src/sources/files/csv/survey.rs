//! One pass over a CSV file, which checks its rows and finds its columns' types.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use datafusion::common::Result;
use futures::TryStreamExt;

use super::doubts::{self, Doubt};
use super::evidence::Evidence;
use super::records::Row;
use super::spelling::Spelling;
use super::table::Table;
use crate::sources::files::Threads;
use crate::sources::files::chunks::{Chunk, in_parallel};

/// How many rows at each end of the data are suspected of being none.
const SUSPECTS: usize = 3;

#[derive(Debug)]
pub(super) struct Survey {
    pub columns: Vec<Evidence>,
    /// The line of the first row that is left out at the end.
    pub end_line: u64,
    /// Their rows have not counted for the types.
    pub doubts: Vec<Doubt>,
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
        let columns = vec![Evidence::default(); table.layout.headings.len()];
        Self {
            table: table.clone(),
            dates: Spelling::dates(&table.options),
            columns,
            held: VecDeque::new(),
        }
    }

    /// Of the rows from `first_line` on.
    fn of(table: &Arc<Table>, chunk: &Chunk, first_line: u64) -> Result<Self> {
        let (mut stretch, mut rows, mut row) =
            (Self::new(table), table.rows(chunk), Row::default());
        while rows.advance(&mut row)? {
            if row.line >= first_line {
                row = stretch.push(row)?;
            }
        }
        Ok(stretch)
    }

    /// Gives back a row to fill again.
    fn push(&mut self, row: Row) -> Result<Row> {
        self.held.push_back(row);
        let is_full = self.held.len() > self.table.options.footer_rows.unwrap_or(SUSPECTS);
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
        merge(&mut self.columns, later.columns);
        Ok(())
    }
}

fn merge(columns: &mut [Evidence], later: Vec<Evidence>) {
    columns.iter_mut().zip(later).for_each(|(column, later)| column.merge(later));
}

impl Survey {
    /// `data` are the first rows below the header.
    pub async fn of(table: &Arc<Table>, data: &[Row], threads: &Threads) -> Result<Self> {
        let (options, is_table) = (&table.options, !table.dialect.is_edge_list);
        let may_have_units =
            is_table && table.layout.header_line.is_some() && options.header_rows.is_none();
        let start = &data[..if may_have_units { data.len().min(SUSPECTS + 1) } else { 0 }];
        let (units, body) = data.split_at(doubts::count_words_only(start));
        let first_line = body.first().map_or(u64::MAX, |row| row.line);

        let (mut whole, shared) = (Stretch::new(table), table.clone());
        let examine = move |chunk| Stretch::of(&shared, &chunk, first_line);
        let mut stretches = pin!(in_parallel(table.chunks()?, threads.count, examine));
        while let Some(stretch) = stretches.try_next().await? {
            threads.check_cancelled()?;
            whole.append(stretch)?;
        }

        let (mut end_line, mut doubts) = (u64::MAX, Vec::new());
        if let Some(footer_rows @ 1..) = options.footer_rows {
            let lines = units.iter().chain(&whole.held).map(|row| row.line);
            end_line = lines.rev().take(footer_rows).min().unwrap_or(end_line);
            whole.held.clear();
        }
        while let Some(row) = whole.held.pop_front() {
            let doubt = is_table.then(|| doubts::of_footer(&row, whole.held.len(), &whole.columns));
            match doubt.flatten() {
                Some(doubt) => {
                    doubts.push(doubt);
                    break;
                }
                None => whole.observe(&row)?,
            }
        }
        let units = &units[..units.partition_point(|row| row.line < end_line)];
        let mut top = Stretch::new(table);
        match doubts::of_units(units, &whole.columns) {
            Some(doubt) => doubts.insert(0, doubt),
            None => units.iter().try_for_each(|row| top.observe(row))?,
        }
        merge(&mut top.columns, whole.columns);
        Ok(Self { columns: top.columns, end_line, doubts })
    }
}
