//! The names in a database's folder, and the lock that makes it ours.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use same_file::Handle;

use super::head::Head;
use super::reserve::Reserve;
use super::{Disk, RealDisk, SegmentFile, Step};
use crate::{Error, Result};

pub(super) const HEAD: &str = "HEAD";
/// These are made first and become [`HEAD`] last, so they mark a folder as ours, and unfinished.
pub(super) const HEAD_OF_NEW_DATABASE: &str = "HEAD.new";
pub(super) const HEAD_OF_BACKUP: &str = "HEAD.backup";
const LOCK: &str = "lock";
const WRITER: &str = "writer";
const SEGMENTS: &str = "segments";
const SEGMENT_SUFFIX: &str = ".arrows";
const CATALOG_PREFIX: &str = "catalog-";
const LOG_PREFIX: &str = "log-";

#[derive(Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    disk: Arc<dyn Disk>,
    is_read_only: bool,
    /// Empty if it is read-only or closed. Nothing in the folder is then changed.
    locks: RwLock<Vec<File>>,
    reserve: Mutex<Reserve>,
    /// Each segment file that anything refers to, by its id.
    pub(super) files: Mutex<HashMap<u64, Weak<SegmentFile>>>,
}

impl Folder {
    /// Takes the folder of a database, or one in which a database can be made.
    pub fn lock(disk: Arc<dyn Disk>, path: &Path) -> Result<Arc<Self>> {
        match fs::create_dir(path) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                return Err(Error::io("create", path)(cause));
            }
            _ => Self::holds_a_database(path)?,
        };
        let lock = open_to_lock(&path.join(LOCK)).map_err(Error::io("open", path))?;
        lock.try_lock().map_err(|failure| match failure {
            TryLockError::WouldBlock => Error::InUse(path.into()),
            TryLockError::Error(cause) => Error::io("lock", path)(cause),
        })?;
        Self::new(disk, path, vec![lock])
    }

    /// The folder of a database, which someone else may be writing.
    pub fn read_only(path: &Path) -> Result<Arc<Self>> {
        path.metadata().map_err(Error::io("open", path))?;
        if !Self::holds_a_database(path)? {
            return Err(Error::NotADatabase {
                path: path.into(),
                reason: "nothing is stored in it",
            });
        }
        Self::new(Arc::new(RealDisk), path, Vec::new())
    }

    fn new(disk: Arc<dyn Disk>, path: &Path, locks: Vec<File>) -> Result<Arc<Self>> {
        // The working directory may change while the database is open.
        let path = std::path::absolute(path).map_err(Error::io("open", path))?;
        Ok(Arc::new(Self {
            reserve: Reserve::in_folder(&path).into(),
            path,
            disk,
            is_read_only: locks.is_empty(),
            locks: locks.into(),
            files: Mutex::default(),
        }))
    }

    /// Tells readers that the end of the log may from now on be a commit that can still fail.
    pub fn start_writing(&self) -> Result<()> {
        let path = self.path.join(WRITER);
        let lock = open_to_lock(&path).and_then(|lock| lock.lock().map(|()| lock));
        self.locks.write().push(lock.map_err(Error::io("lock", &path))?);
        Ok(())
    }

    /// Runs `read` if no process is writing, and keeps any from starting meanwhile.
    pub fn without_writer<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let lock = File::open(self.path.join(WRITER)).ok();
        let is_held = |it: &File| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock));
        let outcome = (!lock.as_ref().is_some_and(is_held)).then(read);
        lock.iter().for_each(release);
        outcome
    }

    /// False if a database can be made at `path`. Anything else there is an error, and is left alone.
    pub fn holds_a_database(path: &Path) -> Result<bool> {
        let refuse = |reason| Err(Error::NotADatabase { path: path.into(), reason });
        if !path.is_dir() {
            return refuse("it is a file, and a database is a folder");
        }
        let names = names_in(path)?;
        let has = |name| names.iter().any(|present| present == name);
        if has(HEAD) {
            Head::check_format(&path.join(HEAD)).map(|()| true)
        } else if has(HEAD_OF_BACKUP) {
            refuse("it is a backup that did not finish")
        } else if has(HEAD_OF_NEW_DATABASE)
            || names.iter().all(|name| name == LOCK || name == WRITER)
        {
            Ok(false)
        } else {
            refuse("it holds other files, but none called HEAD")
        }
    }

    /// Whether its lock is that of the folder which is at `path` now.
    pub fn is_at(&self, path: &Path) -> bool {
        let own =
            self.locks.read().first().and_then(|it| Handle::from_file(it.try_clone().ok()?).ok());
        own.is_some() && own == Handle::from_path(path.join(LOCK)).ok()
    }

    pub fn close(&self) {
        self.locks.write().drain(..).rev().for_each(|lock| release(&lock));
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn segments(&self) -> PathBuf {
        self.path.join(SEGMENTS)
    }

    pub fn segment(&self, id: u64) -> PathBuf {
        self.segments().join(format!("{id}{SEGMENT_SUFFIX}"))
    }

    pub fn catalog(&self, id: u64) -> PathBuf {
        self.path.join(format!("{CATALOG_PREFIX}{id}"))
    }

    pub fn log(&self, id: u64) -> PathBuf {
        self.path.join(format!("{LOG_PREFIX}{id}"))
    }

    pub fn segment_ids(&self) -> Result<Vec<u64>> {
        let names = names_in(&self.segments())?.into_iter();
        Ok(names.filter_map(|name| name.strip_suffix(SEGMENT_SUFFIX)?.parse().ok()).collect())
    }

    /// The numbers of the catalogs and logs.
    pub fn catalog_ids(&self) -> Result<Vec<u64>> {
        let id = |name: String| {
            name.strip_prefix(CATALOG_PREFIX).or(name.strip_prefix(LOG_PREFIX))?.parse().ok()
        };
        Ok(names_in(&self.path)?.into_iter().filter_map(id).collect())
    }

    pub fn take<T>(&self, step: Step<'_>, mut action: impl FnMut() -> io::Result<T>) -> Result<T> {
        let locks = self.locks.read();
        locks.first().ok_or(if self.is_read_only { Error::ReadOnly } else { Error::Closed })?;
        let (mut outcome, (verb, path)) = (None, step.verb_and_path());
        self.disk
            .take(step, &mut || action().map(|value| outcome = Some(value)))
            .and_then(|()| outcome.ok_or_else(|| io::Error::other("the step was skipped")))
            .map_err(Error::io(verb, path))
    }

    /// For a file that we wrote. NFS tells no later descriptor of an error that it met on closing `file`.
    pub fn sync_written(&self, path: &Path, file: &File) -> Result<()> {
        self.take(Step::Sync(path), || file.sync_data())
    }

    /// For a file that sled, or an earlier process, wrote.
    pub fn sync_file(&self, path: &Path) -> Result<()> {
        self.take(Step::Sync(path), || File::options().write(true).open(path)?.sync_data())
    }

    /// Windows cannot open a folder as a file, and journals its names by itself.
    pub fn sync_names(&self, folder: &Path) -> Result<()> {
        self.take(Step::Sync(folder), || {
            if cfg!(windows) { Ok(()) } else { File::open(folder)?.sync_all() }
        })
    }

    /// Removes what nothing refers to. If that fails, the next open tries again.
    pub fn discard(&self, path: &Path) {
        let _ = self.take(Step::Remove(path), || {
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
        });
    }

    /// Rows and names are added only while the reserve is whole, so they can never take its room.
    pub fn keep_reserve(&self) -> Result<()> {
        self.reserve.lock().fill(self)
    }

    /// Takes back as much of the reserve as there is room for, before another program does.
    pub fn refill_reserve(&self, catalog_bytes: u64) {
        let mut reserve = self.reserve.lock();
        reserve.allow_for_catalog(catalog_bytes);
        let _ = reserve.fill(self);
    }

    /// Tries `work` once more, with the reserve's room, if it finds the disk full.
    pub fn drawing_on_reserve<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        match work() {
            Err(cause) if cause.is_full_disk() && self.reserve.lock().release(self) => work(),
            outcome => outcome,
        }
    }
}

fn open_to_lock(path: &Path) -> io::Result<File> {
    // Windows locks no file that is open only for appending.
    File::options().write(true).create(true).truncate(false).open(path)
}

/// Closing would not do: a child process holds a copy until it has started.
fn release(lock: &File) {
    let _ = lock.unlock();
}

pub(super) fn names_in(folder: &Path) -> Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    fs::read_dir(folder)
        .and_then(|entries| entries.map(name).collect())
        .map_err(Error::io("read", folder))
}
