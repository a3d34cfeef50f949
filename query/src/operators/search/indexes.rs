//! Keeps stored vector columns ready for searching, with their norms and their copies on the GPU.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use compute_bridge::{FlatIndex, Part, RowList};
use core_db::{Chunk, ChunkId, Name, Snapshot};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::AllPairsSpec;
use super::items::{Items, Piece};
use crate::operators::Task;
use crate::runtime::{Derived, Engine};
use crate::types::tensor::Real;
use crate::types::{OrFail, Packed, Tensors};

/// A little under the most that a shader can be given at once.
const MOST_BYTES: usize = 2000 << 20;
/// Later writes merge such chunks away, so they share no index with the ones that last.
const SMALL_CHUNK_BYTES: usize = 8 << 20;
/// Each index costs a search one trip to the GPU. When it meets more small ones than this, it joins them.
const MOST_SMALL_INDEXES: usize = 8;
const SMALL_INDEX_BYTES: usize = 256 << 20;

/// Making codes costs about this many scans, so it waits until they have been spent.
const SCANS_BEFORE_CODES: usize = 2;

/// The index that holds a chunk, and the row of it at which the chunk starts.
type Location<T> = (Arc<FlatIndex<T>>, usize);

struct KeptIndex<T> {
    index: Arc<FlatIndex<T>>,
    table: Name,
    width: usize,
    /// The first row of each chunk.
    starts: BTreeMap<ChunkId, usize>,
    chunk_bytes: usize,
    /// How many rows scans have read, which codes would have sped up.
    scanned_rows: AtomicUsize,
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

/// An index, and the rows of it that are items, unless all are.
pub(super) type Selected<T> = (Arc<FlatIndex<T>>, Option<Arc<RowList>>);

/// The items' vectors of one length.
pub(super) struct Vectors<T> {
    pub width: usize,
    pub indexes: Vec<Selected<T>>,
    /// The positions and lengths of other vectors. The indexes have NULLs for them.
    pub misfits: Vec<(usize, usize)>,
    _memory: MemoryReservation,
}

/// For each run of pieces, the index that it lay in when it was last searched, and its rows there.
#[derive(Default)]
pub(super) struct RowLists(Mutex<BTreeMap<[usize; 2], KnownRows>>);

type KnownRows = (Weak<dyn Any + Send + Sync>, Arc<RowList>);

impl Items {
    /// Stored vectors are searched where they lie, if all are `width` long. Others are indexed now.
    pub fn vectors<T: Real>(
        &self,
        spec: &AllPairsSpec,
        task: &Task,
        width: usize,
        is_scan: bool,
    ) -> Result<Vectors<T>> {
        let stored = &self.pieces[..self.pieces.iter().take_while(|it| it.chunk.is_some()).count()];
        let (mut indexes, rest) = match self.in_kept_indexes(&task.engine, stored, width)? {
            Some(indexes) => (indexes, &self.pieces[stored.len()..]),
            None => (Vec::new(), &self.pieces[..]),
        };
        if is_scan {
            count_scan(&task.engine, &indexes)?;
        }
        let (memory, mut parts, mut misfits) =
            (task.engine.memory.open_account(), Vec::new(), Vec::new());
        if !rest.is_empty() {
            let evaluate = || rest.par_iter().map(|piece| piece.on(&spec.items.vector)).collect();
            for (piece, vectors) in rest.iter().zip::<Vec<_>>(task.engine.in_parallel(evaluate)?) {
                let packed =
                    Tensors::<T>::new(spec.function.name, &vectors)?.packed(width, &memory)?;
                misfits
                    .extend(packed.misfits.iter().map(|&(index, len)| (piece.start + index, len)));
                parts.push(part(packed));
            }
            indexes.push((Arc::new(flat_index(&task.engine, width, parts, &memory)?), None));
        }
        Ok(Vectors { width, indexes, misfits, _memory: memory })
    }

    fn in_kept_indexes<T: Real>(
        &self,
        engine: &Engine,
        pieces: &[Piece],
        width: usize,
    ) -> Result<Option<Vec<Selected<T>>>> {
        let Some(table) = self.table.as_ref().filter(|_| !pieces.is_empty()) else {
            return Ok(None);
        };
        let origins = Vec::from_iter(pieces.iter().flat_map(|piece| &piece.chunk));
        let by_chunk = || origins.chunk_by(|a, b| a.0.id() == b.0.id());
        let chunks = Vec::from_iter(by_chunk().map(|same| &same[0].0));
        let Some(locations) = locate_chunks::<T>(engine, table, &chunks, width)? else {
            return Ok(None);
        };
        let starts = by_chunk().zip(&locations).flat_map(|(same, (index, start))| {
            same.iter().map(move |(_, first_row)| (index, start + first_row))
        });
        let located =
            Vec::from_iter(starts.zip(pieces).map(|((index, start), piece)| (index, start, piece)));
        let runs = located.chunk_by(|(a, a_start, a_piece), (b, b_start, b_piece)| {
            let last = a_start + a_piece.vector_rows().row(a_piece.len() - 1);
            Arc::ptr_eq(a, b) && last <= b_start + b_piece.vector_rows().row(0)
        });
        runs.map(|run| Ok((run[0].0.clone(), self.row_list(run)?))).collect::<Result<_>>().map(Some)
    }

    /// `run` has pieces in one index, each with the row of that at which its batch starts.
    fn row_list<T: Real>(
        &self,
        run: &[(&Arc<FlatIndex<T>>, usize, &Piece)],
    ) -> Result<Option<Arc<RowList>>> {
        let (index, _, first) = run[0];
        let count: usize = run.iter().map(|(.., piece)| piece.len()).sum();
        // Only a join can repeat a row.
        if count == index.rows() && first.fetched.is_none() {
            return Ok(None);
        }
        let mut known = self.row_lists.0.lock();
        let is_current =
            |(own, _): &&KnownRows| std::ptr::addr_eq(own.as_ptr(), Arc::as_ptr(index));
        if let Some((_, list)) = known.get(&[first.start, count]).filter(is_current) {
            return Ok(Some(list.clone()));
        }
        let mut rows = Vec::with_capacity(count);
        for &(_, start, piece) in run {
            match &piece.vector_rows().rows {
                Some(own) => rows.extend(own.values().iter().map(|row| start as u32 + row)),
                None => rows.extend(start as u32..(start + piece.len()) as u32),
            }
        }
        let list = RowList::new(rows).or_fail()?;
        let list = Arc::new(if self.owner.is_some() { list.lasting() } else { list });
        known.insert([first.start, count], (Arc::<FlatIndex<T>>::downgrade(index), list.clone()));
        Ok(Some(list))
    }
}

/// Gives 8-bit codes to those of `indexes` that are large and often scanned, if there is room.
fn count_scan<T: Real>(engine: &Engine, indexes: &[Selected<T>]) -> Result<()> {
    for (index, rows) in indexes {
        let Some(bytes) = index.code_bytes() else { continue };
        let is_own = |kept: &KeptIndex<T>| {
            Arc::ptr_eq(&kept.index, index) && kept.chunk_bytes >= SMALL_CHUNK_BYTES
        };
        let Some(kept) = engine.cache.find(is_own).pop() else { continue };
        let rows = rows.as_ref().map_or(index.rows(), |it| it.len());
        let (before, due) = (
            kept.scanned_rows.fetch_add(rows, Ordering::Relaxed),
            SCANS_BEFORE_CODES * index.rows(),
        );
        if (before..before + rows).contains(&due)
            && bytes <= engine.memory.limit() / 4
            && kept.memory.try_grow(bytes).is_ok()
        {
            engine.bridge.in_parallel(|| index.add_codes()).or_fail()?;
        }
    }
    Ok(())
}

/// Where each of the `chunks` of `table` lies, or `None` if one has a vector that is not `width` long.
fn locate_chunks<T: Real>(
    engine: &Engine,
    table: &Name,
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
        let Some(kept) = build(engine, table.clone(), &group, width)? else { return Ok(None) };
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
    Ok(Some(Arc::new(KeptIndex {
        index,
        table,
        width,
        starts,
        chunk_bytes,
        scanned_rows: 0.into(),
        memory,
    })))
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
