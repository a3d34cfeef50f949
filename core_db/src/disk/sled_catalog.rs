//! A checkpoint's numbered records in sled, which no other file names. The guards against its faults are here.
//!
//! sled writes to what it opens, and erases a log from its first fault on. So a catalog is written
//! once, and then only copies of it are opened.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::{fs, io};

use super::folder::names_in;
use super::{Folder, Step};
use crate::{Error, Result};

/// sled moves large pages to files that it never syncs. Sixteen such parts stay well below that.
const PART_BYTES: usize = 2048;
const CACHE_BYTES: u64 = 4 << 20;
const LOG_FILE: &str = "db";

pub(super) type Encoded = BTreeMap<u64, Vec<u8>>;

/// Makes the catalog `id` durable, but for its own name.
pub(super) fn write(folder: &Folder, id: u64, records: &Encoded) -> Result<()> {
    let path = folder.catalog(id);
    let fill = |tree: &sled::Db| {
        let mut batch = sled::Batch::default();
        for (id, record) in records {
            for (part, bytes) in (0u32..).zip(record.chunks(PART_BYTES)) {
                batch.insert([&id.to_be_bytes()[..], &part.to_be_bytes()].concat(), bytes);
            }
        }
        tree.apply_batch(batch)?;
        tree.flush().map(drop)
    };
    folder.take(Step::Write(&path), || with_tree(&path, fill))?;
    // On Linux sled's flush is `sync_file_range`, which does not survive a loss of power.
    files_of(&path)?.iter().try_for_each(|name| folder.sync_file(&path.join(name)))?;
    folder.sync_names(&path)
}

/// For a catalog of format 1, whose last commit may not have been synced.
pub(super) fn sync(folder: &Folder, id: u64) -> Result<()> {
    folder.sync_file(&folder.catalog(id).join(LOG_FILE))
}

pub(super) fn bytes(folder: &Folder, id: u64) -> u64 {
    fs::metadata(folder.catalog(id).join(LOG_FILE)).map_or(0, |log| log.len())
}

/// Reads the catalog `id` through a copy in the folder `scratch`, which the caller removes.
pub(super) fn read(folder: &Folder, id: u64, scratch: &Path) -> Result<Encoded> {
    let path = folder.catalog(id);
    if !path.join(LOG_FILE).is_file() {
        return Err(Error::damaged(&path.join(LOG_FILE), "the file is missing"));
    }
    for name in files_of(&path)? {
        // `fs::copy` would also copy the permissions of a database that is read-only.
        let bytes = fs::read(path.join(&name)).map_err(Error::io("read", &path))?;
        fs::write(scratch.join(name), bytes).map_err(Error::io("write", scratch))?;
    }
    let read_all = |tree: &sled::Db| {
        let mut records = Encoded::new();
        for part in tree.iter() {
            let (key, bytes) = part?;
            let id = key.first_chunk().map_or(u64::MAX, |id| u64::from_be_bytes(*id));
            records.entry(id).or_default().extend_from_slice(&bytes);
        }
        Ok(records)
    };
    with_tree(scratch, read_all).map_err(|cause| match cause.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => {
            Error::damaged(&path, "its log cannot be read")
        }
        _ => Error::io("write", scratch)(cause),
    })
}

/// A kill leaves a `.generating` file behind, which sled would take for corruption.
fn files_of(catalog: &Path) -> Result<Vec<String>> {
    let is_whole = |name: &String| catalog.join(name).is_file() && !name.ends_with(".generating");
    Ok(names_in(catalog)?.into_iter().filter(is_whole).collect())
}

/// sled panics on some damage. It also syncs as it closes, and unwraps the result.
fn with_tree<T>(path: &Path, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> io::Result<T> {
    let config = sled::Config::new().cache_capacity(CACHE_BYTES).flush_every_ms(None).path(path);
    match catch_unwind(AssertUnwindSafe(|| work(&config.open()?))) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(cause))) => Err(cause),
        Ok(Err(_)) | Err(_) => Err(io::ErrorKind::InvalidData.into()),
    }
}
