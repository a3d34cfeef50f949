//! Semi, anti and mark joins of the pairs, such as NOT EXISTS. Only the pairs that screening leaves are looked up.

use std::hash::{BuildHasher, RandomState};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;
use serde::Serialize;

use crate::exprs::{BoundExpr, RowSelection};
use crate::operators::keys::{KeyBytes, KeyColumns};

/// Marks each pair that has a match among the rows of an input.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Lookup<E> {
    /// Over the pair columns. There is at least one.
    pub keys: Vec<E>,
    /// What each must equal, over the input.
    pub own_keys: Vec<E>,
    pub null_equals_null: bool,
    /// What else a match must pass, over the pair columns.
    pub filter: Option<E>,
    /// Where the input's columns start among those.
    pub first_column: usize,
}

/// The rows of a lookup's input, by their keys.
pub(super) struct LookupTable {
    pub rows: RowSelection,
    keys: KeyBytes,
    /// The hash of each row's key, and that row, in order.
    hashes: Vec<(u64, usize)>,
    hasher: RandomState,
}

impl LookupTable {
    /// Runs on the current rayon pool.
    pub fn new(
        lookup: &Lookup<BoundExpr>,
        rows: RecordBatch,
        memory: &MemoryReservation,
    ) -> Result<Self> {
        let rows = RowSelection::all(rows);
        let columns =
            lookup.own_keys.iter().map(|key| key.on(&rows)).collect::<Result<Vec<_>>>()?;
        let key_bytes: usize =
            columns.iter().map(|it| it.to_data().get_slice_memory_size().unwrap_or(0)).sum();
        memory.try_grow(2 * key_bytes + rows.len() * size_of::<[usize; 3]>())?;
        let (keys, hasher) = (KeyColumns::joined(&[columns])?.bytes()?, RandomState::new());
        let mut hashes: Vec<_> = (0..rows.len())
            .into_par_iter()
            .map(|row| (hasher.hash_one(keys.at(row)), row))
            .collect();
        hashes.par_sort_unstable();
        Ok(Self { rows, keys, hashes, hasher })
    }

    /// Each row of `keys`, with each row of its own that has those keys. Runs on the current rayon pool.
    pub fn matches(
        &self,
        keys: Vec<ArrayRef>,
        null_equals_null: bool,
    ) -> Result<Vec<(usize, usize)>> {
        let keys = KeyColumns::joined(&[keys])?;
        let (bytes, mut matches) = (keys.bytes()?, Vec::new());
        for at in (0..keys.len).filter(|&at| null_equals_null || bytes.unless_null(at).is_some()) {
            let hash = self.hasher.hash_one(bytes.at(at));
            let from = &self.hashes[self.hashes.partition_point(|&(own, _)| own < hash)..];
            let alike = from.iter().take_while(|(own, _)| *own == hash).map(|&(_, row)| row);
            matches.extend(
                alike.filter(|&row| self.keys.at(row) == bytes.at(at)).map(|row| (at, row)),
            );
        }
        Ok(matches)
    }
}
