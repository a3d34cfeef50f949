//! A hash index of some rows' keys. It holds row numbers alone, and compares the keys where they lie.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, make_comparator};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{Result, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;

use crate::compat::values::canonical_array;
use crate::runtime::HostMemory;

const END: u32 = u32::MAX;

/// The keys of some rows. One with a NULL in it equals no other.
pub(crate) struct Keys {
    pub(super) columns: Vec<ArrayRef>,
    hashes: Vec<u64>,
    nulls: Option<NullBuffer>,
}

impl Keys {
    pub fn new(columns: &[ArrayRef]) -> Result<Self> {
        let columns = canonical(columns)?;
        let mut hashes = vec![0; columns.first().map_or(0, |column| column.len())];
        create_hashes(&columns, &RandomState::default(), &mut hashes)?;
        let nulls = columns.iter().fold(None, |nulls, column| {
            NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref())
        });
        Ok(Self { columns, hashes, nulls })
    }

    pub fn len(&self) -> usize {
        self.hashes.len()
    }

    pub(super) fn rows_without_nulls(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.len()).filter(|&row| self.nulls.as_ref().is_none_or(|it| it.is_valid(row)))
    }

    /// Each row whose key an earlier row has, with the first of those.
    pub fn repeats(&self, memory: &Arc<HostMemory>) -> Result<Vec<(usize, usize)>> {
        if self.len() < 2 {
            return Ok(Vec::new());
        }
        KeyIndex::new(self, memory)?.matches(&self.columns, self, |row, other| other < row)
    }
}

pub(super) fn canonical(columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    columns.iter().map(canonical_array).collect()
}

/// Four of the bits of a word, which a key with `hash` sets in a Bloom filter.
fn marks(hash: u64) -> u64 {
    [40, 46, 52, 58].into_iter().fold(0, |marks, shift| marks | 1 << (hash >> shift & 63))
}

const KEYS_PER_WORD: usize = 4;

/// Each bucket is a chain of rows, in their order.
pub(super) struct KeyIndex {
    heads: Vec<u32>,
    next: Vec<u32>,
    /// A Bloom filter, which fits a cache. Every segment is asked for every key, and few have it.
    filter: Vec<u64>,
    pub memory: MemoryReservation,
}

impl KeyIndex {
    pub fn new(keys: &Keys, memory: &Arc<HostMemory>) -> Result<Self> {
        let (rows, buckets) = (keys.len(), keys.len().next_power_of_two());
        if rows >= END as usize {
            return exec_err!("{rows} keys are too many to index at once");
        }
        let memory = memory.reserve(
            "an index of keys",
            (rows + buckets) * size_of::<u32>()
                + buckets.div_ceil(KEYS_PER_WORD) * size_of::<u64>(),
        )?;
        let (mut heads, mut next) = (vec![END; buckets], vec![END; rows]);
        let (words, mut filter) =
            (buckets.div_ceil(KEYS_PER_WORD), vec![0; buckets.div_ceil(KEYS_PER_WORD)]);
        for row in keys.rows_without_nulls().rev() {
            filter[keys.hashes[row] as usize & (words - 1)] |= marks(keys.hashes[row]);
            let head = &mut heads[keys.hashes[row] as usize & (buckets - 1)];
            next[row] = std::mem::replace(head, row as u32);
        }
        Ok(Self { heads, next, filter, memory })
    }

    /// The rows that may have the key with `hash`.
    fn candidates(&self, hash: u64) -> impl Iterator<Item = usize> {
        let link = |row: u32| (row != END).then_some(row as usize);
        let first = link(self.heads[hash as usize & (self.heads.len() - 1)]);
        std::iter::successors(first, move |&row| link(self.next[row]))
    }

    fn may_hold(&self, hash: u64) -> bool {
        marks(hash) & !self.filter[hash as usize & (self.filter.len() - 1)] == 0
    }

    pub fn may_match(&self, probes: &Keys) -> bool {
        probes.hashes.iter().any(|&hash| self.may_hold(hash))
    }

    /// For each of `probes` that has one, the first row with its key that `counts`. `own` are the indexed keys.
    pub fn matches(
        &self,
        own: &[ArrayRef],
        probes: &Keys,
        counts: impl Fn(usize, usize) -> bool,
    ) -> Result<Vec<(usize, usize)>> {
        let compare = |(a, b): (&ArrayRef, &ArrayRef)| make_comparator(a, b, Default::default());
        let orders = probes.columns.iter().zip(own).map(compare).collect::<Result<Vec<_>, _>>()?;
        let first_match = |probe: usize| {
            let is_equal = |row| orders.iter().all(|order| order(probe, row).is_eq());
            let mut rows = self.candidates(probes.hashes[probe]);
            rows.find(|&row| counts(probe, row) && is_equal(row)).map(|row| (probe, row))
        };
        Ok(probes
            .rows_without_nulls()
            .filter(|&it| self.may_hold(probes.hashes[it]))
            .filter_map(first_match)
            .collect())
    }
}
