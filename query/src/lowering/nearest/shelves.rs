//! Keeps stored vector columns ready for searching, with their norms and their copies on the device.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use compute_bridge::{FlatIndex, Part};
use core_db::Chunk;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;

use crate::engine::{Engine, OrFail};
use crate::tensor::{Packed, Real, Tensors};

/// A little under the most that a shader can be given at once.
const MOST_BYTES: usize = 2000 << 20;
/// Later writes merge such chunks away, so they share no shelf with the ones that last.
const SMALL_CHUNK_BYTES: usize = 8 << 20;
/// Each shelf costs a search one trip to the device. When it meets more small ones than this, it joins them.
const MOST_SMALL_SHELVES: usize = 8;
const SMALL_SHELF_BYTES: usize = 256 << 20;

/// The shelf of a chunk, and the row of it at which the chunk starts.
pub(super) type Location<T> = (Arc<FlatIndex<T>>, usize);

struct Kept {
    shelf: Arc<dyn Any + Send + Sync>,
    width: usize,
    /// With their sizes. They also keep their addresses from being given to other chunks.
    chunks: Vec<(Weak<Chunk>, usize)>,
    _memory: MemoryReservation,
}

impl Kept {
    fn bytes(&self, counts: impl Fn(&Weak<Chunk>) -> bool) -> usize {
        self.chunks.iter().filter(|(chunk, _)| counts(chunk)).map(|(_, bytes)| bytes).sum()
    }
}

/// By the address of a chunk.
#[derive(Default)]
pub(crate) struct ShelfCache(Mutex<HashMap<usize, (Arc<Kept>, usize)>>);

impl ShelfCache {
    /// Where each of `chunks` lies, or `None` if one has a vector that is not `width` long.
    pub(super) fn locate<T: Real>(
        &self,
        engine: &Engine,
        chunks: &[&Arc<Chunk>],
        width: usize,
    ) -> Result<Option<Vec<Location<T>>>> {
        let address = |chunk: &Arc<Chunk>| Arc::as_ptr(chunk).addr();
        let mut found: Vec<_> = {
            let kept = self.0.lock();
            chunks
                .iter()
                .map(|chunk| {
                    kept.get(&address(chunk)).filter(|(kept, _)| kept.width == width).cloned()
                })
                .collect()
        };
        let mut small: Vec<_> = found.iter().flatten().map(|(kept, _)| kept.clone()).collect();
        small.dedup_by(|a, b| Arc::ptr_eq(a, b));
        small.retain(|kept| kept.bytes(|_| true) < SMALL_SHELF_BYTES);
        if small.len() > MOST_SMALL_SHELVES {
            found.iter_mut().for_each(|slot| {
                drop(slot.take_if(|(kept, _)| kept.bytes(|_| true) < SMALL_SHELF_BYTES))
            });
        }

        while let Some(first) = found.iter().position(Option::is_none) {
            let (is_small, mut bytes) = (|at: usize| chunks[at].bytes() < SMALL_CHUNK_BYTES, 0);
            let belongs = |&at: &usize| {
                bytes += chunks[at].bytes();
                at == first || bytes <= MOST_BYTES
            };
            let missing = (first..chunks.len())
                .filter(|&at| found[at].is_none() && is_small(at) == is_small(first));
            let group: Vec<usize> = missing.take_while(belongs).collect();
            let Some((kept, starts)) =
                shelve::<T>(engine, group.iter().map(|&at| chunks[at]), width)?
            else {
                return Ok(None);
            };
            for (at, start) in group.into_iter().zip(starts) {
                found[at] = Some((kept.clone(), start));
                self.0.lock().insert(address(chunks[at]), (kept.clone(), start));
            }
        }
        Ok(found
            .into_iter()
            .flatten()
            .map(|(kept, start)| Some((kept.shelf.clone().downcast().ok()?, start)))
            .collect())
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// Drops the shelves that are mostly rows which no table has any more.
    pub fn release_stale(&self) {
        let mut verdicts = HashMap::new();
        self.0.lock().retain(|_, (kept, _)| {
            let is_mostly_alive =
                || 2 * kept.bytes(|chunk| chunk.strong_count() > 0) > kept.bytes(|_| true);
            *verdicts.entry(Arc::as_ptr(kept)).or_insert_with(is_mostly_alive)
        });
    }
}

/// With the first row of each chunk.
fn shelve<'a, T: Real>(
    engine: &Engine,
    chunks: impl Iterator<Item = &'a Arc<Chunk>> + Clone,
    width: usize,
) -> Result<Option<(Arc<Kept>, Vec<usize>)>> {
    let memory = engine.memory.open_account();
    let mut parts = Vec::new();
    let mut starts = vec![0];
    for chunk in chunks.clone() {
        let packed =
            Tensors::<T>::new("a search", chunk.values().or_fail()?)?.packed(width, &memory)?;
        if !packed.misfits.is_empty() {
            return Ok(None);
        }
        starts.push(starts[parts.len()] + packed.rows);
        parts.push(part(packed));
    }
    let shelf = shelf_of(engine, width, parts, &memory)?.lasting();
    let chunks = chunks.map(|chunk| (Arc::downgrade(chunk), chunk.bytes())).collect();
    Ok(Some((Arc::new(Kept { shelf: Arc::new(shelf), width, chunks, _memory: memory }), starts)))
}

pub(super) fn part<T: Real>(Packed { values, rows, nulls, .. }: Packed<T>) -> Part<T> {
    Part { values: Box::new(values), rows, nulls }
}

pub(super) fn shelf_of<T: Real>(
    engine: &Engine,
    width: usize,
    parts: Vec<Part<T>>,
    memory: &MemoryReservation,
) -> Result<FlatIndex<T>> {
    memory.try_grow(parts.iter().map(|part| part.rows * size_of::<T>()).sum())?;
    engine.bridge.build_index(width, parts).or_fail()
}

impl std::fmt::Debug for ShelfCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ShelfCache").finish_non_exhaustive()
    }
}
