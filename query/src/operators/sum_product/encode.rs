//! Turns the rows of the tables into relations. The result is what the cache keeps.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::measures::{Measures, Readout};
use super::relation::{Axis, Indices, Relation};
use super::results::GridKeys;
use super::{SumProductSpec, Table, Total, Variable};
use crate::exprs::{BoundExpr, RowSelection};
use crate::operators::keys::{KeyColumns, values_at};

pub(super) struct Encoded {
    /// One for each table.
    pub relations: Vec<Arc<Relation>>,
    /// The number of codes of each variable.
    pub domains: Vec<usize>,
    /// For each variable of the result, the key that each code stands for.
    pub keys: Vec<Option<ArrayRef>>,
    /// One for each total.
    pub readouts: Vec<Readout>,
    pub grid_keys: Mutex<Option<GridKeys>>,
}

/// One variable.
struct Domain {
    len: usize,
    /// The code of each row, for each table that has the variable.
    codes: Vec<(usize, Indices)>,
    keys: Option<ArrayRef>,
}

impl Encoded {
    /// What lasts is added to `memory`, and what does not to `scratch`. Runs on the current rayon pool.
    pub fn new(
        spec: &SumProductSpec,
        rows: Vec<Vec<RowSelection>>,
        memory: &MemoryReservation,
        scratch: &MemoryReservation,
    ) -> Result<Self> {
        let filtered = |(pieces, table): (Vec<RowSelection>, &Table<BoundExpr>)| {
            let filter = |piece| table.filters.iter().try_fold(piece, |rows, it| it.filter(rows));
            pieces.into_par_iter().map(filter).collect()
        };
        let rows: Vec<Vec<_>> =
            rows.into_par_iter().zip(&spec.tables).map(filtered).collect::<Result<_>>()?;
        let lens =
            Vec::from_iter(rows.iter().map(|it| it.iter().map(RowSelection::len).sum::<usize>()));
        for (at, len) in lens.iter().enumerate() {
            // One total at a time holds the product of a table's factors, and the next of them.
            let factors =
                |total: &Total<_>| total.factors.iter().filter(|it| it.table == at).count();
            let held = spec.totals.iter().map(factors).max().unwrap_or(0).min(3);
            scratch.try_grow(len * held * size_of::<f64>())?;
        }

        let keys = spec.tables.iter().flat_map(|table| &table.keys);
        let variables = keys.map(|(variable, _)| variable + 1).max().unwrap_or(0);
        let domain = |variable| Domain::new(spec, variable, &rows, &lens, memory);
        let mut measures = Measures::new(&rows, &lens, memory);
        let (domains, readouts) = rayon::join(
            || (0..variables).into_par_iter().map(domain).collect::<Result<Vec<_>>>(),
            || spec.totals.iter().map(|total| measures.add_total(total)).collect::<Result<_>>(),
        );
        let (domains, readouts) = (domains?, readouts?);

        let relation = |(table, &len): (usize, &usize)| {
            let codes = domains.iter().enumerate().filter_map(|(variable, domain)| {
                let (_, codes) = domain.codes.iter().find(|(own, _)| *own == table)?;
                Some((variable, codes.clone()))
            });
            let axes = [Axis { len, codes: codes.collect(), is_domain: false }, Axis::UNIT];
            let operands = Some(Mutex::default());
            Arc::new(Relation { axes, weights: measures.of_table(table), operands })
        };
        let relations = lens.iter().enumerate().map(relation).collect();
        let (domains, keys): (_, Vec<_>) = domains.into_iter().map(|it| (it.len, it.keys)).unzip();
        memory.try_grow(keys.iter().flatten().map(|it| it.get_buffer_memory_size()).sum())?;
        Ok(Self { relations, domains, keys, readouts, grid_keys: Mutex::default() })
    }
}

impl Domain {
    fn new(
        spec: &SumProductSpec,
        variable: Variable,
        rows: &[Vec<RowSelection>],
        lens: &[usize],
        memory: &MemoryReservation,
    ) -> Result<Self> {
        let holders = Vec::from_iter(spec.tables.iter().enumerate().filter_map(|(table, own)| {
            own.keys.iter().find(|(it, _)| *it == variable).map(|(_, key)| (table, key))
        }));
        let parts_of = |&(table, key): &(usize, &BoundExpr)| {
            rows[table].par_iter().map(|it| Ok(vec![key.on(it)?])).collect()
        };
        let columns: Vec<Vec<Vec<ArrayRef>>> =
            holders.iter().map(parts_of).collect::<Result<_>>()?;
        // A table that is joined with itself is numbered once.
        let is_same = |a: &[Vec<ArrayRef>], b: &[Vec<ArrayRef>]| {
            a.len() == b.len()
                && a.iter().zip(b).all(|(a, b)| a[0].to_data().ptr_eq(&b[0].to_data()))
        };
        let (mut parts, mut starts, mut end) = (Vec::new(), Vec::new(), 0);
        for (own, &(table, _)) in columns.iter().zip(&holders) {
            let twin = columns
                .iter()
                .zip(&starts)
                .find(|(other, _)| is_same(own, other))
                .map(|(_, &start)| start);
            starts.push(twin.unwrap_or(end));
            if twin.is_none() {
                parts.extend_from_slice(own);
                end += lens[table];
            }
        }
        memory.try_grow(end * size_of::<u32>())?;
        let numbered = KeyColumns::joined(&parts)?.codes(true, memory)?;

        let is_output = spec.group_keys.contains(&variable);
        let keys = is_output.then(|| values_at(&parts, &numbered.first_rows)).transpose()?;
        let keys = keys.and_then(|mut columns| columns.pop());
        let of_row = Indices::from(numbered.of_row);
        let codes = holders
            .iter()
            .zip(starts)
            .map(|(&(table, _), start)| (table, of_row.slice(start, lens[table])));
        Ok(Self { len: numbered.first_rows.len(), codes: codes.collect(), keys })
    }
}
