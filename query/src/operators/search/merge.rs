//! Ranks what the kernel found within each partition, which may hold several queries or shares.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::common::{Result, exec_err};
use rayon::prelude::*;

use super::sides::encode;
use super::{Counting, Numbering};
use crate::exprs::{BoundExpr, RowSelection};
use crate::runtime::Engine;
use crate::types::take_rows;

/// Fewer rows are sorted sooner than other threads could wake.
const FEWEST_SORTED_IN_PARALLEL: usize = 1 << 14;

impl Numbering<BoundExpr> {
    /// The first `k` of each partition among `found`, in order, and their numbers.
    pub(super) fn merge(
        &self,
        engine: &Engine,
        found: RecordBatch,
        k: usize,
    ) -> Result<(RecordBatch, ArrayRef)> {
        let found = RowSelection::all(found);
        let Ok(count) = u32::try_from(found.len()) else {
            return exec_err!("a search cannot give {} rows", found.len());
        };
        let evaluate = |key: &BoundExpr| key.on(&found);
        let partitions =
            (!self.partition.is_empty()).then(|| encode(&self.partition, evaluate)).transpose()?;
        let partition = |row: u32| partitions.as_ref().map(|keys| keys.row(row as usize));
        let keys = encode(&self.ranking, evaluate)?;
        let key = |row: u32| keys.row(row as usize);
        let mut order = Vec::from_iter(0..count);
        if order.len() < FEWEST_SORTED_IN_PARALLEL {
            order.sort_by_key(|&row| (partition(row), key(row)));
        } else {
            engine.in_parallel(|| {
                order.par_sort_by_key(|&row| (partition(row), key(row)));
                Ok(())
            })?;
        }

        let (mut rows, mut numbers) = (Vec::new(), Vec::new());
        for members in order.chunk_by(|&a, &b| partition(a) == partition(b)) {
            let mut before = 0;
            for peers in members.chunk_by(|&a, &b| self.counting.has_peers() && key(a) == key(b)) {
                if before >= k {
                    break;
                }
                rows.extend_from_slice(peers);
                numbers.resize(rows.len(), before as u64 + 1);
                before += if self.counting == Counting::DenseRank { 1 } else { peers.len() };
            }
        }
        Ok((take_rows(&found.batch, &rows.into())?, Arc::new(UInt64Array::from(numbers))))
    }
}
