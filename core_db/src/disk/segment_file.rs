//! A file of chunks, which is written once and then only mapped.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use arrow_array::{ArrayRef, UInt32Array};
use arrow_buffer::Buffer;
use arrow_schema::ArrowError;
use memmap2::Mmap;
use serde::{Deserialize, Serialize};

use super::blocks::{self, BLOCK_BYTES, Blocks};
use super::{Folder, Step, ipc};
use crate::chunk::Place;
use crate::{Bounds, Error, Result};

/// Large buffers are hashed and written in pieces that stay in the cache between the two.
const PIECE_BYTES: usize = 256 << 10;

/// The bytes of one Arrow stream, with its padding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub start: usize,
    pub bytes: usize,
    pub crc32: u32,
}

/// Unless a commit may refer to it, the file is removed when its last reader lets go.
#[derive(Debug)]
pub(crate) struct SegmentFile {
    folder: Arc<Folder>,
    id: u64,
    bytes: usize,
    is_kept: AtomicBool,
    mapped: OnceLock<Buffer>,
}

impl SegmentFile {
    fn new(folder: Arc<Folder>, id: u64, bytes: usize, is_kept: bool) -> Arc<Self> {
        let file =
            Arc::new(Self { folder, id, bytes, is_kept: is_kept.into(), mapped: OnceLock::new() });
        file.folder.files.lock().insert(id, Arc::downgrade(&file));
        file
    }

    /// The file that a commit names. All its chunks share one map.
    pub(super) fn committed(folder: &Arc<Folder>, id: u64, bytes: usize) -> Arc<Self> {
        let known = folder.files.lock().get(&id).and_then(Weak::upgrade);
        known.unwrap_or_else(|| Self::new(folder.clone(), id, bytes, true))
    }

    /// Whether it could be mapped. It can then be read even after a writer has removed it.
    pub(super) fn hold(&self) -> bool {
        self.mapped().is_ok()
    }

    /// Maps the files of `folder` that are still referred to. Whoever opens it next may remove them.
    pub fn hold_open(folder: &Folder) {
        let files = Vec::from_iter(folder.files.lock().values().filter_map(Weak::upgrade));
        // A file that cannot be mapped is reported to whoever reads it.
        files.iter().for_each(|file| _ = file.hold());
    }

    /// Writes and syncs a file of `columns`. The commit syncs its name.
    pub fn write(folder: &Arc<Folder>, id: u64, columns: &[ArrayRef]) -> Result<Vec<Place>> {
        folder.keep_reserve()?;
        let bounds = columns.iter().map(|values| Bounds::of(values)).collect::<Result<Vec<_>>>()?;
        let path = folder.segment(id);
        let written = folder.take(Step::Write(&path), || {
            let mut out = Checksummed::new(File::create_new(&path)?);
            let mut extents = Vec::new();
            for (values, bounds) in columns.iter().zip(&bounds) {
                out.blocks = blocks::suit(values).then(Vec::new);
                let values = out.column(values)?;
                let checksums =
                    out.blocks.take().map(|it| it.into_iter().map(crc32fast::Hasher::finalize));
                let checksums =
                    checksums.map(|it| Arc::new(UInt32Array::from_iter_values(it)) as _);
                let mut write =
                    |column: Option<&ArrayRef>| column.map(|it| out.column(it)).transpose();
                extents.push((
                    values,
                    write(bounds.as_ref().map(|of| &of.0))?,
                    write(checksums.as_ref())?,
                ));
            }
            Ok((extents, out.bytes, out.file.into_inner()?))
        });
        let (extents, bytes, descriptor) = written.inspect_err(|_| folder.discard(&path))?;
        let file = Self::new(folder.clone(), id, bytes, false);
        folder.sync_written(&path, &descriptor)?;
        let place = |(values, bounds, blocks)| Place { file: file.clone(), values, bounds, blocks };
        Ok(extents.into_iter().map(place).collect())
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn set_kept(&self, is_kept: bool) {
        self.is_kept.store(is_kept, Ordering::Relaxed);
    }

    /// The column at `extent`, if its checksum holds.
    pub fn read(&self, extent: Extent) -> Result<ArrayRef> {
        let file = self.mapped()?;
        let Extent { start, bytes, crc32 } = extent;
        let end = start.saturating_add(bytes);
        if file.get(start..end).is_none_or(|stream| crc32fast::hash(stream) != crc32) {
            let damage = format_args!("the checksum of bytes {start} to {end} does not match");
            return Err(Error::damaged(&self.path(), damage));
        }
        ipc::read_column(file.slice_with_length(start, bytes))
            .map_err(|cause| Error::damaged(&self.path(), cause))
    }

    /// The column at `extent`, to be verified by the checksums at `blocks` as it is read.
    pub fn read_by_blocks(&self, extent: Extent, blocks: Extent) -> Option<Blocks> {
        let file = self
            .mapped()
            .ok()
            .filter(|it| extent.start.saturating_add(extent.bytes) <= it.len())?;
        Blocks::new(file.slice_with_length(extent.start, extent.bytes), self.read(blocks).ok()?)
    }

    pub(super) fn is_mapped(&self) -> bool {
        self.mapped.get().is_some()
    }

    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn path(&self) -> PathBuf {
        self.folder.segment(self.id)
    }

    fn mapped(&self) -> Result<&Buffer> {
        if let Some(mapped) = self.mapped.get() {
            return Ok(mapped);
        }
        let path = self.path();
        // SAFETY: gemmdb never changes a segment file or reuses its name, and the folder's lock
        // keeps other writers out. Nothing else may write to the folder.
        let map = match File::open(&path).and_then(|file| unsafe { Mmap::map(&file) }) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                return Err(Error::damaged(&path, "the file is missing"));
            }
            other => other.map_err(Error::io("read", &path))?,
        };
        if map.len() != self.bytes {
            let damage = format_args!("it has {} bytes instead of {}", map.len(), self.bytes);
            return Err(Error::damaged(&path, damage));
        }
        let start = NonNull::from(&map[..]).cast();
        // SAFETY: the map has that many bytes at `start`, and stays there until the buffer drops it.
        let buffer = unsafe { Buffer::from_custom_allocation(start, self.bytes, Arc::new(map)) };
        Ok(self.mapped.get_or_init(|| buffer))
    }
}

impl Drop for SegmentFile {
    fn drop(&mut self) {
        self.folder.files.lock().remove(&self.id);
        // Windows does not remove a file that is mapped.
        self.mapped.take();
        if !*self.is_kept.get_mut() {
            self.folder.discard(&self.path());
        }
    }
}

struct Checksummed {
    file: BufWriter<File>,
    bytes: usize,
    /// Where the current column starts, its checksum, and those of its blocks if they are wanted.
    start: usize,
    crc32: crc32fast::Hasher,
    blocks: Option<Vec<crc32fast::Hasher>>,
}

impl Checksummed {
    fn new(file: File) -> Self {
        Self {
            file: BufWriter::new(file),
            bytes: 0,
            start: 0,
            crc32: crc32fast::Hasher::new(),
            blocks: None,
        }
    }

    fn column(&mut self, values: &ArrayRef) -> io::Result<Extent> {
        self.start = self.bytes;
        ipc::write_column(&mut *self, values).map_err(|cause| match cause {
            ArrowError::IoError(_, cause) => cause,
            other => io::Error::other(other),
        })?;
        let padding = self.bytes.next_multiple_of(ipc::ALIGNMENT) - self.bytes;
        self.write_all(&[0; ipc::ALIGNMENT][..padding])?;
        let crc32 = std::mem::take(&mut self.crc32).finalize();
        Ok(Extent { start: self.start, bytes: self.bytes - self.start, crc32 })
    }
}

impl Write for Checksummed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(&bytes[..bytes.len().min(PIECE_BYTES)])?;
        self.crc32.update(&bytes[..written]);
        if let Some(blocks) = &mut self.blocks {
            let (mut at, mut rest) = (self.bytes - self.start, &bytes[..written]);
            while !rest.is_empty() {
                let own;
                (own, rest) = rest.split_at(rest.len().min(BLOCK_BYTES - at % BLOCK_BYTES));
                blocks.resize_with(at / BLOCK_BYTES + 1, Default::default);
                blocks[at / BLOCK_BYTES].update(own);
                at += own.len();
            }
        }
        self.bytes += written;
        Ok(written)
    }

    /// Arrow flushes after each message, which would cost a system call for each small column.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
