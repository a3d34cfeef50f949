//! Turns the rows of the tables into relations. The result is what the cache keeps.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::interleave;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::measures::{Measures, Readout};
use super::relation::{Axis, Indices, Relation};
use super::{SumProductSpec, Table, Variable};
use crate::exprs::{BoundExpr, RowSelection};
use crate::operators::keys::KeyColumns;

/// A row's keys while they are sorted, and its factors while they are weighed.
const SCRATCH_BYTES_PER_ROW: usize = 40;

pub(super) struct Encoded {
    /// One for each table.
    pub relations: Vec<Arc<Relation>>,
    /// The number of codes of each variable.
    pub domains: Vec<usize>,
    /// For each variable of the result, the key that each code stands for.
    pub keys: Vec<Option<ArrayRef>>,
    /// One for each total.
    pub readouts: Vec<Readout>,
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
        for (len, table) in lens.iter().zip(&spec.tables) {
            scratch.try_grow(len * SCRATCH_BYTES_PER_ROW)?;
            memory.try_grow(len * table.keys.len() * size_of::<u32>())?;
        }

        let keys = spec.tables.iter().flat_map(|table| &table.keys);
        let variables = keys.map(|(variable, _)| variable + 1).max().unwrap_or(0);
        let domain = |variable| Domain::new(spec, variable, &rows, &lens);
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
        Ok(Self { relations, domains, keys, readouts })
    }
}

impl Domain {
    fn new(
        spec: &SumProductSpec,
        variable: Variable,
        rows: &[Vec<RowSelection>],
        lens: &[usize],
    ) -> Result<Self> {
        let holders = Vec::from_iter(spec.tables.iter().enumerate().filter_map(|(table, own)| {
            own.keys.iter().find(|(it, _)| *it == variable).map(|(_, key)| (table, key))
        }));
        let pieces =
            holders.iter().flat_map(|&(table, key)| rows[table].iter().map(move |it| (key, it)));
        let parts = Vec::from_iter(pieces).into_par_iter().map(|(key, it)| Ok(vec![key.on(it)?]));
        let parts: Vec<_> = parts.collect::<Result<_>>()?;
        let numbered = KeyColumns::joined(&parts)?.codes(true)?;

        let is_output = spec.group_keys.contains(&variable);
        let keys = is_output.then(|| values_at(&parts, &numbered.first_rows)).transpose()?;
        let (of_row, mut end) = (Indices::from(numbered.of_row), 0);
        let codes = holders.iter().map(|&(table, _)| {
            end += lens[table];
            (table, of_row.slice(end - lens[table], lens[table]))
        });
        Ok(Self { len: numbered.first_rows.len(), codes: codes.collect(), keys })
    }
}

/// The `rows` of `parts`, which lie end to end and have one column.
fn values_at(parts: &[Vec<ArrayRef>], rows: &[u32]) -> Result<ArrayRef> {
    let arrays = Vec::from_iter(parts.iter().map(|part| &*part[0]));
    let starts = arrays.iter().scan(0, |next, it| Some(std::mem::replace(next, *next + it.len())));
    let starts = Vec::from_iter(starts);
    let place = |&row: &u32| {
        let part = starts.partition_point(|&start| start <= row as usize) - 1;
        (part, row as usize - starts[part])
    };
    Ok(interleave(&arrays, &Vec::from_iter(rows.iter().map(place)))?)
}
