//! Keeps stored vector columns ready for searching, with their norms and their copies on the GPU.

use std::collections::BTreeMap;
use std::sync::Arc;

use compute_bridge::{FlatIndex, Part};
use core_db::{Chunk, ChunkId, Name, Snapshot};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use crate::runtime::{Derived, Engine};
use crate::sources::SegmentScanExec;
use crate::types::tensor::Real;
use crate::types::{OrFail, Packed, Tensors};

/// A little under the most that a shader can be given at once.
const MOST_BYTES: usize = 2000 << 20;
/// Later writes merge such chunks away, so they share no index with the ones that last.
const SMALL_CHUNK_BYTES: usize = 8 << 20;
/// Each index costs a search one trip to the GPU. When it meets more small ones than this, it joins them.
const MOST_SMALL_INDEXES: usize = 8;
const SMALL_INDEX_BYTES: usize = 256 << 20;

/// The index that holds a chunk, and the row of it at which the chunk starts.
pub(super) type Location<T> = (Arc<FlatIndex<T>>, usize);

struct KeptIndex<T> {
    index: Arc<FlatIndex<T>>,
    table: Name,
    width: usize,
    /// The first row of each chunk.
    starts: BTreeMap<ChunkId, usize>,
    chunk_bytes: usize,
    memory: MemoryReservation,
}

impl<T: Real> Derived for KeptIndex<T> {
    fn bytes(&self) -> usize {
        self.memory.size()
    }

    /// It stays while the table has most of its rows, so that a small change uploads little.
    fn is_current(&self, tables: &Snapshot) -> bool {
        let segments = tables.table(&self.table).into_iter().flat_map(|table| table.segments());
        let live =
            segments.flat_map(|it| it.chunks()).filter(|it| self.starts.contains_key(&it.id()));
        2 * live.map(|chunk| chunk.bytes()).sum::<usize>() > self.chunk_bytes
    }
}

/// Where each of the `chunks` of `scan` lies, or `None` if one has a vector that is not `width` long.
pub(super) fn locate_chunks<T: Real>(
    engine: &Engine,
    scan: &SegmentScanExec,
    chunks: &[&Arc<Chunk>],
    width: usize,
) -> Result<Option<Vec<Location<T>>>> {
    let holds = |kept: &KeptIndex<T>, chunk: &Chunk| kept.starts.contains_key(&chunk.id());
    let mut indexes = engine
        .cache
        .find(|kept: &KeptIndex<T>| kept.width == width && chunks.iter().any(|it| holds(kept, it)));
    if indexes.iter().filter(|kept| kept.chunk_bytes < SMALL_INDEX_BYTES).count()
        > MOST_SMALL_INDEXES
    {
        indexes.retain(|kept| kept.chunk_bytes >= SMALL_INDEX_BYTES);
    }
    let mut missing = chunks.to_vec();
    missing.retain(|chunk| !indexes.iter().any(|kept| holds(kept, chunk)));
    while let Some(first) = missing.first() {
        let (is_small, mut bytes) = (first.bytes() < SMALL_CHUNK_BYTES, 0);
        let belongs = |chunk: &mut &Arc<Chunk>| {
            let fits = bytes == 0 || bytes + chunk.bytes() <= MOST_BYTES;
            let belongs = fits && (chunk.bytes() < SMALL_CHUNK_BYTES) == is_small;
            bytes += if belongs { chunk.bytes() } else { 0 };
            belongs
        };
        let group = Vec::from_iter(missing.extract_if(.., belongs));
        let Some(kept) = build(engine, scan.table(), &group, width)? else { return Ok(None) };
        engine.cache.insert(kept.clone(), |other| group.iter().any(|chunk| holds(other, chunk)));
        indexes.push(kept);
    }
    let locate = |chunk: &&Arc<Chunk>| {
        indexes.iter().find_map(|kept| Some((kept.index.clone(), *kept.starts.get(&chunk.id())?)))
    };
    Ok(chunks.iter().map(locate).collect())
}

fn build<T: Real>(
    engine: &Engine,
    table: Name,
    chunks: &[&Arc<Chunk>],
    width: usize,
) -> Result<Option<Arc<KeptIndex<T>>>> {
    let memory = engine.memory.open_account();
    let (mut parts, mut starts, mut rows) = (Vec::new(), BTreeMap::new(), 0);
    for chunk in chunks {
        let packed =
            Tensors::<T>::new("a search", chunk.values().or_fail()?)?.packed(width, &memory)?;
        if !packed.misfits.is_empty() {
            return Ok(None);
        }
        starts.insert(chunk.id(), rows);
        rows += packed.rows;
        parts.push(part(packed));
    }
    let index = Arc::new(flat_index(engine, width, parts, &memory)?.lasting());
    let chunk_bytes = chunks.iter().map(|chunk| chunk.bytes()).sum();
    Ok(Some(Arc::new(KeptIndex { index, table, width, starts, chunk_bytes, memory })))
}

pub(super) fn part<T: Real>(Packed { values, rows, nulls, .. }: Packed<T>) -> Part<T> {
    Part { values: Box::new(values), rows, nulls }
}

pub(super) fn flat_index<T: Real>(
    engine: &Engine,
    width: usize,
    parts: Vec<Part<T>>,
    memory: &MemoryReservation,
) -> Result<FlatIndex<T>> {
    memory.try_grow(parts.iter().map(|part| part.rows * size_of::<T>()).sum())?;
    engine.bridge.build_index(width, parts).or_fail()
}
