//! Numbered records in sled, which no other file names. The guards against its faults are here.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use super::folder::names_in;
use super::{Folder, Step};
use crate::{Error, Result};

/// sled moves large pages to files that it never syncs. Sixteen such parts stay well below that.
const PART_BYTES: usize = 2048;
const CACHE_BYTES: u64 = 4 << 20;
const LOG_FILE: &str = "db";
/// sled's threads can hold its own lock for a moment after its handle is dropped.
const LINGERING_LOCK: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct SledLog {
    folder: Arc<Folder>,
    path: PathBuf,
    /// `None` only while it is dropped.
    tree: Option<sled::Db>,
}

impl SledLog {
    /// Opens the log, if `accept` takes its records.
    ///
    /// sled erases a log from its first fault on, so the files of a damaged one are copied aside.
    pub fn open<T>(
        folder: &Arc<Folder>,
        id: u64,
        accept: impl FnOnce(&BTreeMap<u64, Vec<u8>>) -> Result<T>,
    ) -> Result<(Self, T)> {
        let path = folder.catalog(id);
        if !path.join(LOG_FILE).is_file() {
            return Err(Error::damaged(&path.join(LOG_FILE), "the file is missing"));
        }
        // A kill during an open leaves one of these, which sled would take for corruption.
        for name in names_in(&path)?.iter().filter(|name| name.ends_with(".generating")) {
            folder.discard(&path.join(name));
        }
        let read = |name: String| Some((fs::read(path.join(&name)).ok()?, name));
        let before: Vec<_> = names_in(&path)?.into_iter().filter_map(read).collect();
        let opened =
            Self::start(folder, path.clone()).and_then(|log| Ok((accept(&log.read_all()?)?, log)));
        let aside = path.with_extension("damaged");
        if matches!(opened, Err(Error::Damaged { .. })) && fs::create_dir(&aside).is_ok() {
            let _ = before.iter().try_for_each(|(bytes, name)| fs::write(aside.join(name), bytes));
        }
        opened.map(|(accepted, log)| (log, accepted))
    }

    pub fn create(folder: &Arc<Folder>, id: u64) -> Result<Self> {
        let log = Self::start(folder, folder.catalog(id))?;
        // sled syncs neither its settings nor its own name.
        folder.sync_file(&log.path.join("conf"))?;
        folder.sync_names(folder.path())?;
        Ok(log)
    }

    fn start(folder: &Arc<Folder>, path: PathBuf) -> Result<Self> {
        let started = Instant::now();
        let open = || loop {
            let config = sled::Config::new().cache_capacity(CACHE_BYTES).flush_every_ms(None);
            match config.path(&path).open() {
                Err(sled::Error::Io(cause))
                    if cause.to_string().contains("could not acquire lock")
                        && started.elapsed() < LINGERING_LOCK =>
                {
                    std::thread::sleep(Duration::from_millis(1));
                }
                outcome => break outcome,
            }
        };
        let tree = folder.take(Step::Write(&path), || guarded(open)).map_err(as_damage)?;
        let log = Self { folder: folder.clone(), path, tree: Some(tree) };
        folder.sync_names(&log.path)?;
        Ok(log)
    }

    fn read_all(&self) -> Result<BTreeMap<u64, Vec<u8>>> {
        let mut records = BTreeMap::<_, Vec<u8>>::new();
        let read = self.with_tree(|tree| {
            for part in tree.iter() {
                let (key, bytes) = part?;
                let id = key.first_chunk().map_or(u64::MAX, |id| u64::from_be_bytes(*id));
                records.entry(id).or_default().extend_from_slice(&bytes);
            }
            Ok(())
        });
        read.map_err(Error::io("read", &self.path)).map_err(as_damage).map(|()| records)
    }

    /// Removes some records and writes others, atomically and durably.
    pub fn apply(&self, removed: &[u64], written: &[(u64, Vec<u8>)]) -> Result<()> {
        let apply = |tree: &sled::Db| {
            let mut batch = sled::Batch::default();
            for id in removed {
                for key in tree.scan_prefix(id.to_be_bytes()).keys() {
                    batch.remove(key?);
                }
            }
            for (id, record) in written {
                for (part, bytes) in (0u32..).zip(record.chunks(PART_BYTES)) {
                    batch.insert([&id.to_be_bytes()[..], &part.to_be_bytes()].concat(), bytes);
                }
            }
            tree.apply_batch(batch)?;
            tree.flush().map(drop)
        };
        self.folder.take(Step::Write(&self.path.join(LOG_FILE)), || self.with_tree(apply))?;
        self.sync()
    }

    /// On Linux sled's flush is `sync_file_range`, which does not survive a loss of power.
    pub fn sync(&self) -> Result<()> {
        self.folder.sync_file(&self.path.join(LOG_FILE))
    }

    pub fn bytes(&self) -> u64 {
        fs::metadata(self.path.join(LOG_FILE)).map_or(0, |log| log.len())
    }

    fn with_tree(&self, work: impl FnOnce(&sled::Db) -> sled::Result<()>) -> io::Result<()> {
        guarded(|| self.tree.as_ref().map_or(Ok(()), work))
    }
}

impl Drop for SledLog {
    fn drop(&mut self) {
        // sled syncs as it closes, and unwraps the result.
        let _ = catch_unwind(AssertUnwindSafe(|| self.tree.take().map(drop)));
    }
}

fn guarded<T>(work: impl FnOnce() -> sled::Result<T>) -> io::Result<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(cause))) => Err(cause),
        Ok(Err(_)) | Err(_) => Err(io::ErrorKind::InvalidData.into()),
    }
}

fn as_damage(error: Error) -> Error {
    use io::ErrorKind::{InvalidData, UnexpectedEof};
    match error {
        Error::Io { path, cause, .. } if matches!(cause.kind(), InvalidData | UnexpectedEof) => {
            Error::damaged(&path, "its log cannot be read")
        }
        other => other,
    }
}
