//! Finds the rows of the node table that have a key.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use rayon::prelude::*;

use super::{Key, Keys, NO_NODE};

/// Integer keys index a table if it needs no more than this many slots for each node.
const MOST_SLOTS_PER_NODE: u64 = 8;

pub(super) struct NodeIndex<K> {
    /// The rows that have a key, in the order of keys.
    rows: Vec<u32>,
    lookup: Lookup<K>,
}

/// From a key to its run in `rows`.
enum Lookup<K> {
    Table { lowest: i64, starts: Vec<u32> },
    Hashed { sharder: RandomState, shards: Vec<HashMap<K, (u32, u32)>> },
}

impl<K: Key> NodeIndex<K> {
    pub fn new(nodes: &Keys<impl Fn(usize) -> Option<K> + Sync>) -> Self {
        let mut sorted: Vec<(K, u32)> = (0..nodes.len)
            .into_par_iter()
            .filter_map(|row| Some(((nodes.at)(row)?, row as u32)))
            .collect();
        sorted.par_sort_unstable();
        let lookup = Lookup::table(&sorted).unwrap_or_else(|| Lookup::hashed(&sorted));
        Self { rows: sorted.into_iter().map(|(_, row)| row).collect(), lookup }
    }

    #[inline]
    pub fn rows_with(&self, key: K) -> &[u32] {
        let run = match &self.lookup {
            Lookup::Table { lowest, starts } => key
                .as_integer()
                .and_then(|key| usize::try_from(key.checked_sub(*lowest)?).ok())
                .and_then(|slot| starts.get(slot..)?.first_chunk())
                .map(|&[start, end]| (start, end)),
            Lookup::Hashed { sharder, shards } => {
                shards[sharder.hash_one(key) as usize % shards.len()].get(&key).copied()
            }
        };
        run.map_or(&[], |(start, end)| &self.rows[start as usize..end as usize])
    }

    /// The place of each of `len` rows in the order of keys.
    pub fn ranks(&self, len: usize) -> Vec<u32> {
        let mut ranks = vec![NO_NODE; len];
        for (rank, &row) in (0..).zip(&self.rows) {
            ranks[row as usize] = rank;
        }
        ranks
    }
}

impl<K: Key> Lookup<K> {
    fn table(sorted: &[(K, u32)]) -> Option<Self> {
        let lowest = sorted.first()?.0.as_integer()?;
        let span = sorted.last()?.0.as_integer()?.abs_diff(lowest);
        if span / MOST_SLOTS_PER_NODE > sorted.len() as u64 {
            return None;
        }
        let mut starts = Vec::with_capacity(span as usize + 2);
        for (start, (key, _)) in (0..).zip(sorted) {
            starts.resize(key.as_integer()?.abs_diff(lowest) as usize + 1, start);
        }
        starts.push(sorted.len() as u32);
        Some(Self::Table { lowest, starts })
    }

    /// Each thread builds the map of the keys that hash to it.
    fn hashed(sorted: &[(K, u32)]) -> Self {
        let sharder = RandomState::default();
        let count = rayon::current_num_threads();
        let homes: Vec<u16> = sorted
            .par_iter()
            .map(|(key, _)| (sharder.hash_one(key) as usize % count) as u16)
            .collect();
        let build = |shard: usize| {
            let mut runs = HashMap::with_capacity(sorted.len() / count);
            for (position, _) in
                (0u32..).zip(&homes).filter(|&(_, &home)| usize::from(home) == shard)
            {
                runs.entry(sorted[position as usize].0).or_insert((position, 0)).1 = position + 1;
            }
            runs
        };
        Self::Hashed { shards: (0..count).into_par_iter().map(build).collect(), sharder }
    }
}
