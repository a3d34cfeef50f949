//! Evaluates expressions on some pairs, and fetches only the columns that they read.

use std::sync::Arc;

use compute_bridge::Neighbour;
use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array};
use datafusion::common::{Result, internal_err};

use super::AllPairsSpec;
use super::items::Items;
use super::lookups::LookupTable;
use crate::exprs::{BoundExpr, CHUNK_ROWS, RowSelection};

/// Where the pair columns come from.
#[derive(Clone, Copy)]
pub(super) struct PairColumns<'a> {
    pub spec: &'a AllPairsSpec,
    /// `None` after the last share, when only queries are left to give.
    pub items: Option<&'a Items>,
    pub queries: &'a RowSelection,
    pub lookups: &'a [LookupTable],
}

impl PairColumns<'_> {
    pub fn column(&self, column: usize, pairs: &[Neighbour]) -> Result<ArrayRef> {
        let AllPairsSpec { items, queries, .. } = self.spec;
        let Some(column) = column.checked_sub(items.outputs.len()) else {
            let Some(rows) = self.items else { return internal_err!("a pair has no item") };
            return rows.fetch(&items.outputs[column], pairs.iter().map(|pair| pair.position));
        };
        match column.checked_sub(queries.outputs.len()) {
            None => {
                queries.outputs[column].on(&self.queries.only(pairs.iter().map(|pair| pair.query)))
            }
            Some(0) => {
                Ok(Arc::new(Float64Array::from_iter(pairs.iter().map(|pair| pair.distance))))
            }
            Some(mark) => self.marks(mark - 1, pairs),
        }
    }

    pub fn evaluate(&self, expr: &BoundExpr, pairs: &[Neighbour]) -> Result<ArrayRef> {
        expr.evaluate(pairs.len(), |column| self.column(column, pairs))
    }

    /// The indices of the `pairs` that pass all `conditions`.
    pub fn passing(&self, conditions: &[BoundExpr], pairs: &[Neighbour]) -> Result<Vec<usize>> {
        let mut passing = Vec::from_iter(0..pairs.len());
        for condition in conditions {
            if !passing.is_empty() {
                let left = Vec::from_iter(passing.iter().map(|&at| pairs[at]));
                passing =
                    true_rows(&self.evaluate(condition, &left)?).map(|at| passing[at]).collect();
            }
        }
        Ok(passing)
    }

    /// Whether each pair has a match in a lookup.
    fn marks(&self, number: usize, pairs: &[Neighbour]) -> Result<ArrayRef> {
        let (lookup, table) = (&self.spec.lookups[number], &self.lookups[number]);
        let keys =
            lookup.keys.iter().map(|key| self.evaluate(key, pairs)).collect::<Result<_>>()?;
        let mut marks = vec![false; pairs.len()];
        for matches in table.matches(keys, lookup.null_equals_null)?.chunks(CHUNK_ROWS) {
            let Some(filter) = &lookup.filter else {
                matches.iter().for_each(|&(at, _)| marks[at] = true);
                continue;
            };
            let own = table.rows.only(matches.iter().map(|&(_, row)| row));
            let pairs = Vec::from_iter(matches.iter().map(|&(at, _)| pairs[at]));
            let verdicts = filter.evaluate(matches.len(), |column| {
                match column.checked_sub(lookup.first_column) {
                    Some(column) => own.column(column),
                    None => self.column(column, &pairs),
                }
            });
            true_rows(&verdicts?).for_each(|row| marks[matches[row].0] = true);
        }
        Ok(Arc::new(BooleanArray::from(marks)))
    }
}

fn true_rows(verdicts: &ArrayRef) -> impl Iterator<Item = usize> {
    let verdicts = verdicts.as_boolean_opt().into_iter().flatten();
    verdicts.enumerate().filter(|(_, verdict)| *verdict == Some(true)).map(|(row, _)| row)
}
