//! Finds rows by their keys. A segment is indexed when it is first asked, so opening reads nothing.

mod filter;
mod index;

use std::sync::{Arc, Weak};

use core_db::{Chunk, ChunkId, Segment, Snapshot, Table, ZONE_ROWS};
use datafusion::arrow::array::{Array, ArrayRef, make_comparator};
use datafusion::common::{HashMap, Result};
use parking_lot::Mutex;

pub(super) use self::filter::wanted_by;
pub(crate) use self::index::Keys;
use self::index::{KeyIndex, canonical};
use crate::runtime::{Derived, Engine};
use crate::types::OrFail;

/// The indexes of all segments are one entry of the cache. Each lasts as long as its chunks.
#[derive(Default)]
struct KeyIndexes(Mutex<HashMap<Vec<ChunkId>, SegmentIndex>>);

type SegmentIndex = (Vec<Weak<Chunk>>, Arc<KeyIndex>);

impl Derived for KeyIndexes {
    fn bytes(&self) -> usize {
        self.0.lock().values().map(|(_, index)| index.memory.size()).sum()
    }

    fn is_current(&self, _: &Snapshot) -> bool {
        let mut all = self.0.lock();
        all.retain(|_, (chunks, _)| chunks.iter().all(|chunk| chunk.strong_count() > 0));
        !all.is_empty()
    }
}

/// The rows of `table` that have one of `keys` in `columns`: for each, a row of `keys` and its own position.
///
/// Where `keys` repeat, the first of them is among those that are given.
pub(crate) fn find(
    engine: &Engine,
    table: &Table,
    columns: &[usize],
    keys: &Keys,
) -> Result<Vec<(usize, usize)>> {
    let Some(extremes) = extremes(keys)? else { return Ok(Vec::new()) };
    let (mut found, mut index_of_keys) = (Vec::new(), None);
    let segments = table.segments().iter().zip(table.starts());
    for ((segment, start), known) in segments.zip(known_indexes(engine, table, columns)) {
        if known.as_ref().is_some_and(|index| !index.may_match(keys)) {
            continue;
        }
        let chunks = Vec::from_iter(columns.iter().map(|&column| &segment.chunks()[column]));
        if known.is_none()
            && segment.rows() > ZONE_ROWS
            && !may_hold(chunks[0], &keys.columns[0], extremes)?
        {
            continue;
        }
        let own = chunks.iter().map(|chunk| chunk.values().cloned().or_fail());
        let own = own.collect::<Result<Vec<_>>>()?;
        // The smaller side probes the larger.
        if segment.rows() < keys.len() {
            let index = match &index_of_keys {
                Some(index) => index,
                None => index_of_keys.insert(KeyIndex::new(keys, &engine.memory)?),
            };
            let pairs =
                index.matches(&keys.columns, &Keys::new(&own)?, |row, _| is_live(segment, row))?;
            found.extend(pairs.into_iter().map(|(row, key)| (key, start + row)));
        } else {
            let index = known.map_or_else(|| new_index(engine, &chunks, &own), Ok)?;
            let pairs = index.matches(&canonical(&own)?, keys, |_, row| is_live(segment, row))?;
            found.extend(pairs.into_iter().map(|(key, row)| (key, start + row)));
        }
    }
    Ok(found)
}

fn is_live(segment: &Segment, row: usize) -> bool {
    segment.deletions().is_none_or(|deleted| !deleted.contains(row))
}

/// The index of each segment that has one. The entry is let go, so that it can give way to new ones.
fn known_indexes(engine: &Engine, table: &Table, columns: &[usize]) -> Vec<Option<Arc<KeyIndex>>> {
    let (all, mut ids) = (entry(engine), Vec::new());
    let all = all.0.lock();
    let known = |segment: &Arc<Segment>| {
        ids.splice(.., columns.iter().map(|&column| segment.chunks()[column].id()));
        Some(all.get(&ids)?.1.clone())
    };
    table.segments().iter().map(known).collect()
}

fn entry(engine: &Engine) -> Arc<KeyIndexes> {
    engine.cache.find(|_: &KeyIndexes| true).pop().unwrap_or_default()
}

fn new_index(
    engine: &Engine,
    chunks: &[&Arc<Chunk>],
    values: &[ArrayRef],
) -> Result<Arc<KeyIndex>> {
    let index = Arc::new(KeyIndex::new(&Keys::new(values)?, &engine.memory)?);
    let (all, ids) = (entry(engine), chunks.iter().map(|chunk| chunk.id()).collect());
    all.0.lock().insert(ids, (chunks.iter().copied().map(Arc::downgrade).collect(), index.clone()));
    engine.cache.insert(all, |_| true);
    Ok(index)
}

/// The rows with the least and the greatest value in the first column. `None` if no key can match.
fn extremes(keys: &Keys) -> Result<Option<[usize; 2]>> {
    let order = make_comparator(&keys.columns[0], &keys.columns[0], Default::default())?;
    let least = keys.rows_without_nulls().min_by(|&a, &b| order(a, b));
    let greatest = keys.rows_without_nulls().max_by(|&a, &b| order(a, b));
    Ok(least.zip(greatest).map(Into::into))
}

/// Whether the bounds of `chunk` leave room for a value between those two rows of `values`.
fn may_hold(chunk: &Chunk, values: &ArrayRef, [least, greatest]: [usize; 2]) -> Result<bool> {
    // Bounds tell the two zeros apart.
    let bounds = chunk.bounds().or_fail()?.filter(|_| !values.data_type().is_floating());
    let Some((lows, highs)) = bounds.map(|it| (it.least(), it.greatest())) else { return Ok(true) };
    let to_low = make_comparator(values, &lows, Default::default())?;
    let to_high = make_comparator(values, &highs, Default::default())?;
    Ok((0..lows.len()).any(|zone| {
        (lows.is_null(zone) || to_low(greatest, zone).is_ge())
            && (highs.is_null(zone) || to_high(least, zone).is_le())
    }))
}
