use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow_array::ArrayRef;

use crate::disk::{Blocks, Extent, SegmentFile};
use crate::layout::{addresses, float_addresses, value_bytes};
use crate::{Bounds, Result};

/// Names a chunk's values. No two chunks of a process share one, and segments that share a chunk see the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChunkId(u64);

/// One column of one segment. In a file, it is mapped and verified when first read.
#[derive(Debug)]
pub struct Chunk {
    id: ChunkId,
    bytes: usize,
    source: Source,
    /// The values, and where their floats lie.
    loaded: OnceLock<(ArrayRef, Option<Range<usize>>)>,
    bounds: OnceLock<Option<Bounds>>,
    blocks: OnceLock<Option<Blocks>>,
}

#[derive(Debug)]
enum Source {
    /// With its place, once a checkpoint has given it one.
    Memory(ArrayRef, OnceLock<Place>),
    File(Place),
}

/// Where a chunk lies on disk.
#[derive(Debug)]
pub(crate) struct Place {
    pub file: Arc<SegmentFile>,
    pub values: Extent,
    pub bounds: Option<Extent>,
    pub blocks: Option<Extent>,
}

impl Chunk {
    pub(crate) fn in_memory(values: ArrayRef) -> Arc<Self> {
        Self::new(value_bytes(&values), Source::Memory(values, OnceLock::new()))
    }

    pub(crate) fn in_file(place: Place) -> Arc<Self> {
        Self::new(place.values.bytes, Source::File(place))
    }

    fn new(bytes: usize, source: Source) -> Arc<Self> {
        static CHUNKS: AtomicU64 = AtomicU64::new(0);
        let id = ChunkId(CHUNKS.fetch_add(1, Ordering::Relaxed));
        Arc::new(Self {
            id,
            bytes,
            source,
            loaded: OnceLock::new(),
            bounds: OnceLock::new(),
            blocks: OnceLock::new(),
        })
    }

    /// The name of these values.
    pub fn id(&self) -> ChunkId {
        self.id
    }

    /// The size of the values.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether [`values`](Self::values) has a checksum to verify first.
    pub fn is_unverified(&self) -> bool {
        matches!(self.source, Source::File(_)) && self.loaded.get().is_none()
    }

    /// The values, which are not copied.
    pub fn values(&self) -> Result<&ArrayRef> {
        if let Some((values, _)) = self.loaded.get() {
            return Ok(values);
        }
        let values = match &self.source {
            Source::Memory(values, _) => values.clone(),
            Source::File(place) => place.file.read(place.values)?,
        };
        let floats = float_addresses(&values);
        Ok(&self.loaded.get_or_init(|| (values, floats)).0)
    }

    /// Some of the values. If they are few, the others may stay unverified.
    pub fn rows(&self, rows: Range<usize>) -> Result<ArrayRef> {
        let by_blocks = |place: &Place| {
            let read = || place.file.read_by_blocks(place.values, place.blocks?);
            self.blocks.get_or_init(read).as_ref()?.rows(rows.clone())
        };
        match self.place().filter(|_| self.is_unverified()).and_then(by_blocks) {
            Some(values) => Ok(values),
            None => Ok(self.values()?.slice(rows.start, rows.len())),
        }
    }

    /// The bounds, if the type has them. From a file, they come without the values being read.
    pub fn bounds(&self) -> Result<Option<&Bounds>> {
        if let Some(bounds) = self.bounds.get() {
            return Ok(bounds.as_ref());
        }
        let bounds = match &self.source {
            Source::Memory(values, _) => Bounds::of(values)?,
            Source::File(place) => {
                place.bounds.map(|extent| place.file.read(extent).map(Bounds)).transpose()?
            }
        };
        Ok(self.bounds.get_or_init(|| bounds).as_ref())
    }

    pub(crate) fn place(&self) -> Option<&Place> {
        match &self.source {
            Source::Memory(_, place) => place.get(),
            Source::File(place) => Some(place),
        }
    }

    /// Notes that its values are now also at `place`. It stays the same chunk to whatever was derived from it.
    pub(crate) fn settle(&self, place: Place) {
        if let Source::Memory(_, own) = &self.source {
            own.get_or_init(|| place);
        }
    }

    /// Whether `floats` is this chunk's own memory, and not a copy.
    pub fn holds(&self, floats: &[u8]) -> bool {
        let wanted = addresses(floats);
        matches!(self.loaded.get(), Some((_, Some(own))) if own.start <= wanted.start && wanted.end <= own.end)
    }
}
