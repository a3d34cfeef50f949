//! One batch of the streamed side of a join, on its way through the table.

use datafusion::arrow::array::{Array, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};

use super::table::{END, Table};
use crate::exprs::RowSelection;

pub(super) struct Probe {
    rows: RecordBatch,
    keys: Int64Array,
    /// The row that it has come to, and the next match of that if it has had some.
    at: usize,
    resumed: Option<u32>,
}

impl Probe {
    pub fn new(rows: RecordBatch, keys: Int64Array) -> Self {
        Self { rows, keys, at: 0, resumed: None }
    }

    pub fn is_done(&self) -> bool {
        self.at == self.keys.len()
    }

    /// The two sides of its next pairs, of which there are at most `most`: its own, and the table's.
    /// If its rows `are_kept`, one that has no match is paired with a NULL.
    pub fn advance(&mut self, table: &Table, are_kept: bool, most: usize) -> [RowSelection; 2] {
        let [own, held] = match table.is_unique() {
            true => self.look_up(table, are_kept, most),
            false => self.follow_chains(table, are_kept, most),
        };
        held.iter().take_while(|_| !table.is_matched.is_empty()).for_each(|&row| table.mark(row));
        let nulls = (are_kept && held.contains(&END)).then(|| {
            NullBuffer::new(BooleanBuffer::collect_bool(held.len(), |at| held[at] != END))
        });
        [selected(&self.rows, own, None), selected(&table.rows, held, nulls)]
    }

    fn look_up(&mut self, table: &Table, are_kept: bool, most: usize) -> [Vec<u32>; 2] {
        let keys = self.keys.slice(self.at, most.min(self.keys.len() - self.at));
        let mut own = Vec::from_iter(self.at as u32..(self.at + keys.len()) as u32);
        let mut held = match keys.null_count() {
            0 => Vec::from_iter(keys.values().iter().map(|&key| table.first(key))),
            _ => Vec::from_iter(keys.iter().map(|key| key.map_or(END, |key| table.first(key)))),
        };
        if !are_kept && held.contains(&END) {
            own.retain(|&row| held[row as usize - self.at] != END);
            held.retain(|&row| row != END);
        }
        self.at += keys.len();
        [own, held]
    }

    fn follow_chains(&mut self, table: &Table, are_kept: bool, most: usize) -> [Vec<u32>; 2] {
        let [mut own, mut held] = [(); 2].map(|()| Vec::with_capacity(most.min(self.keys.len())));
        while !self.is_done() && own.len() < most {
            let key = self.keys.value(self.at);
            let first = || if self.keys.is_valid(self.at) { table.first(key) } else { END };
            let mut row = self.resumed.take().unwrap_or_else(first);
            if row == END && are_kept {
                own.push(self.at as u32);
                held.push(END);
            }
            while row != END && own.len() < most {
                own.push(self.at as u32);
                held.push(row);

                row = table.next(row, key);
            }
            match row {
                END => self.at += 1,
                _ => self.resumed = Some(row),
            }
        }
        [own, held]
    }
}

/// A run of rows is a slice, and needs no copy.
fn selected(batch: &RecordBatch, rows: Vec<u32>, nulls: Option<NullBuffer>) -> RowSelection {
    match rows.first() {
        Some(&first) if nulls.is_none() && is_run(&rows, first) => {
            RowSelection::all(batch.slice(first as usize, rows.len()))
        }
        _ => {
            RowSelection { batch: batch.clone(), rows: Some(UInt32Array::new(rows.into(), nulls)) }
        }
    }
}

/// The last row settles most cases, and the loop has no branch, so that it is vectorised.
fn is_run(rows: &[u32], first: u32) -> bool {
    let is_at = |at: usize, row: u32| row.wrapping_sub(first) == at as u32;
    is_at(rows.len() - 1, rows[rows.len() - 1])
        && rows.iter().enumerate().fold(true, |all, (at, &row)| all & is_at(at, row))
}
