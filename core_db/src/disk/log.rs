//! The commits since the last checkpoint. Each is one frame at the end of a file, and costs one sync.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use arrow_buffer::Buffer;

use super::{Folder, Step};
use crate::{Error, Result};

/// Four little-endian u64: the CRC-32 of all that follows it, the commit, and the lengths of the two parts.
const HEADER_BYTES: usize = 32;
const WORD_BYTES: usize = size_of::<u64>();

pub(super) struct Frame {
    pub commit: u64,
    /// A JSON array of numbered records.
    pub records: Buffer,
    /// The Arrow streams of the chunks that have no file yet.
    pub values: Buffer,
}

impl Frame {
    /// Its length in the log.
    pub fn bytes(&self) -> u64 {
        (HEADER_BYTES + self.records.len() + self.values.len()) as u64
    }

    fn encode(&self) -> Vec<u8> {
        let words = [0, self.commit, self.records.len() as u64, self.values.len() as u64];
        let header = words.map(u64::to_le_bytes);
        let mut bytes = [header.as_flattened(), &self.records, &self.values].concat();
        let crc32 = u64::from(crc32fast::hash(&bytes[WORD_BYTES..]));
        bytes[..WORD_BYTES].copy_from_slice(&crc32.to_le_bytes());
        bytes
    }

    /// `None` unless `bytes` start with a whole frame.
    fn decode(bytes: &Buffer) -> Option<Self> {
        let (words, _) = bytes.get(..HEADER_BYTES)?.as_chunks::<WORD_BYTES>();
        let [crc32, commit, records, values] = [0, 1, 2, 3].map(|at| u64::from_le_bytes(words[at]));
        let middle = HEADER_BYTES.checked_add(records.try_into().ok()?)?;
        let end = middle.checked_add(values.try_into().ok()?)?;
        (u64::from(crc32fast::hash(bytes.get(WORD_BYTES..end)?)) == crc32).then(|| Self {
            commit,
            records: bytes.slice_with_length(HEADER_BYTES, middle - HEADER_BYTES),
            values: bytes.slice_with_length(middle, end - middle),
        })
    }
}

/// The frames from byte `start` on, for as long as they are whole and count on from `commit`.
pub(super) fn read(path: &Path, start: u64, commit: u64) -> Result<Vec<Frame>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(start))?;
        file.read_to_end(&mut bytes)
    });
    read.map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Error::damaged(path, "the file is missing"),
        _ => Error::io("read", path)(cause),
    })?;
    let mut rest = Buffer::from_vec(bytes);
    let next = |wanted: u64| {
        let frame = Frame::decode(&rest).filter(|frame| frame.commit == wanted)?;
        rest = rest.slice(frame.bytes() as usize);
        Some(frame)
    };
    Ok((commit + 1..).map_while(next).collect())
}

/// The writer's end of a log.
#[derive(Debug)]
pub(super) struct Log {
    pub catalog: u64,
    path: PathBuf,
    file: File,
    /// The length of its frames, and their number.
    pub bytes: u64,
    pub frames: usize,
}

impl Log {
    /// Makes the log of `catalog` durable as its first `frames`, which take `bytes`. It creates one that is missing.
    pub fn open(folder: &Folder, catalog: u64, (bytes, frames): (u64, usize)) -> Result<Self> {
        let path = folder.log(catalog);
        let open = || File::options().write(true).create(true).truncate(false).open(&path);
        let file = folder.take(Step::Write(&path), open)?;
        let log = Self { catalog, path, file, bytes, frames };
        log.cut_back(folder).map(|()| log)
    }

    /// After a failure, the file may hold any part of the frame until it is [cut back](Self::cut_back).
    pub fn append(&mut self, folder: &Folder, frame: &Frame) -> Result<()> {
        let (bytes, mut file) = (frame.encode(), &self.file);
        folder.take(Step::Write(&self.path), || {
            file.seek(SeekFrom::Start(self.bytes))?;
            file.write_all(&bytes)
        })?;
        folder.sync_written(&self.path, file)?;
        (self.bytes, self.frames) = (self.bytes + frame.bytes(), self.frames + 1);
        Ok(())
    }

    /// Durably removes whatever follows its frames.
    pub fn cut_back(&self, folder: &Folder) -> Result<()> {
        folder.take(Step::Write(&self.path), || self.file.set_len(self.bytes))?;
        folder.sync_written(&self.path, &self.file)
    }
}
