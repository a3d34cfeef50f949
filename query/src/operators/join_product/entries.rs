//! Turns the rows of both sides into the entries of two matrices.

use compute_bridge::graph::{Codes, NO_CODE};
use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::exprs::{BoundExpr, RowSelection};
use crate::operators::keys::KeyColumns;
use crate::types::take;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SideSpec {
    pub join_keys: Vec<BoundExpr>,
    pub group_keys: Vec<BoundExpr>,
    pub factors: Vec<BoundExpr>,
}

/// The rows of one side that join. No other row has anything but its join keys evaluated.
pub(super) struct Entries {
    pub outer: Vec<u32>,
    pub inner: Vec<u32>,
    pub outer_len: usize,
    /// The group keys of each outer index.
    pub keys: Vec<ArrayRef>,
    pub factors: Vec<Float64Array>,
}

pub(super) struct Operands {
    pub sides: [Entries; 2],
    pub inner_len: usize,
    /// The number of rows of the join.
    pub pairs: f64,
}

impl Operands {
    /// `None` if the join is empty. Runs on the current rayon pool.
    pub fn new(specs: &[SideSpec; 2], [a, b]: [RecordBatch; 2]) -> Result<Option<Self>> {
        if a.num_rows() == 0 || b.num_rows() == 0 {
            return Ok(None);
        }
        let (a, b) = (RowSelection::all(a), RowSelection::all(b));
        let keys = [evaluate(&specs[0].join_keys, &a)?, evaluate(&specs[1].join_keys, &b)?];
        let Codes { of_row, first_rows } = KeyColumns::joined(&keys)?.codes(false)?;
        let (of_a, of_b) = of_row.split_at(a.len());
        let count = |codes: &[u32]| {
            let mut counts = vec![0u32; first_rows.len()];
            codes
                .iter()
                .filter(|&&code| code != NO_CODE)
                .for_each(|&code| counts[code as usize] += 1);
            counts
        };
        let (in_a, in_b) = rayon::join(|| count(of_a), || count(of_b));

        // Only a key that both sides have gets an inner index.
        let mut indices = vec![NO_CODE; first_rows.len()];
        let mut inner_len = 0;
        let mut pairs = 0.0;
        for (code, (&in_a, &in_b)) in
            in_a.iter().zip(&in_b).enumerate().filter(|(_, (in_a, in_b))| **in_a > 0 && **in_b > 0)
        {
            indices[code] = inner_len;
            inner_len += 1;
            pairs += f64::from(in_a) * f64::from(in_b);
        }
        if inner_len == 0 {
            return Ok(None);
        }
        let (a, b) = rayon::join(
            || specs[0].entries(a, of_a, &indices),
            || specs[1].entries(b, of_b, &indices),
        );
        Ok(Some(Self { sides: [a?, b?], inner_len: inner_len as usize, pairs }))
    }
}

fn evaluate(formulas: &[BoundExpr], rows: &RowSelection) -> Result<Vec<ArrayRef>> {
    formulas.iter().map(|bound| bound.on(rows)).collect()
}

impl SideSpec {
    fn entries(&self, mut rows: RowSelection, codes: &[u32], indices: &[u32]) -> Result<Entries> {
        let index = |&code: &u32| indices.get(code as usize).copied().unwrap_or(NO_CODE);
        let mut inner: Vec<u32> = codes.par_iter().with_min_len(1 << 15).map(index).collect();
        if inner.contains(&NO_CODE) {
            rows = rows.only((0..inner.len()).filter(|&row| inner[row] != NO_CODE));
            inner.retain(|&index| index != NO_CODE);
        }
        let keys = evaluate(&self.group_keys, &rows)?;
        let Codes { of_row, first_rows } = match keys.is_empty() {
            true => Codes { of_row: vec![0; inner.len()], first_rows: vec![0] },
            false => KeyColumns::joined(std::slice::from_ref(&keys))?.codes(true)?,
        };
        let first_rows = UInt32Array::from(first_rows);
        let widened =
            |factor: &ArrayRef| Ok(cast(factor, &DataType::Float64)?.as_primitive().clone());
        Ok(Entries {
            outer: of_row,
            inner,
            outer_len: first_rows.len(),
            keys: keys.iter().map(|key| take(key, &first_rows)).collect::<Result<_>>()?,
            factors: evaluate(&self.factors, &rows)?.iter().map(widened).collect::<Result<_>>()?,
        })
    }
}
