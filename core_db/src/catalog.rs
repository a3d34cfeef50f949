use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::{Folder, Follower, Journal, RealDisk, SegmentFile};
use crate::{Disk, Error, Result, Snapshot, Store};

/// The current snapshot of a database. By default it is empty, and in memory.
#[derive(Debug, Default)]
pub struct Catalog {
    store: Store,
    current: Mutex<Snapshot>,
    /// Held for the whole of a commit, while readers go on with `current`.
    journal: Mutex<Option<Journal>>,
    /// In place of a journal, if it is read-only.
    follower: Option<Mutex<Follower>>,
}

impl Catalog {
    /// Opens the database in the folder `path`, or creates it there.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_on(Arc::new(RealDisk), path)
    }

    /// [`open`](Self::open), with every change to a file passing through `disk`.
    pub fn open_on(disk: Arc<dyn Disk>, path: &Path) -> Result<Self> {
        let (journal, snapshot) = Journal::open_or_create(Folder::lock(disk, path)?)?;
        let store = journal.store().clone();
        Ok(Self { store, current: snapshot.into(), journal: Some(journal).into(), follower: None })
    }

    /// Opens the database in the folder `path` for reading, beside any writer. Nothing there is changed.
    pub fn open_read_only(path: &Path) -> Result<Self> {
        let folder = Folder::read_only(path)?;
        let follower = Some(Follower::new(folder.clone()).into());
        let catalog = Self { store: Store::in_folder(folder), follower, ..Self::default() };
        catalog.refresh().map(|_| catalog)
    }

    /// Whether it was opened by [`open_read_only`](Self::open_read_only).
    pub fn is_read_only(&self) -> bool {
        self.follower.is_some()
    }

    /// Whether it is what has the folder `path` open for writing.
    pub fn is_writing_to(&self, path: &Path) -> bool {
        self.store.folder().is_some_and(|folder| folder.is_at(path))
    }

    /// Takes in what another process has committed, and says whether there was anything.
    pub fn refresh(&self) -> Result<bool> {
        let Some(mut follower) = self.follower.as_ref().map(Mutex::lock) else { return Ok(false) };
        let Some(latest) = follower.catch_up(&self.snapshot())? else { return Ok(false) };
        *self.current.lock() = latest;
        Ok(true)
    }

    /// Never keeps the memory of the rows that it is given, which their owner may change later.
    pub fn copying_rows(mut self) -> Self {
        self.store.copies_rows = true;
        self
    }

    /// Where new segments go.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The database as it is now.
    pub fn snapshot(&self) -> Snapshot {
        self.current.lock().clone()
    }

    /// Replaces `base`, which must be the current snapshot, with `next`: wholly and durably, or
    /// not at all.
    pub fn commit(&self, base: &Snapshot, next: Snapshot) -> Result<()> {
        if next.is_same_version(base) {
            return Ok(());
        }
        let mut journal = self.journal.lock();
        if !self.snapshot().is_same_version(base) {
            return Err(Error::Conflict);
        }
        let next = match journal.as_mut() {
            Some(journal) => journal.commit(base, next)?,
            None if self.store.is_in_memory() => next,
            None if self.is_read_only() => return Err(Error::ReadOnly),
            None => return Err(Error::Closed),
        };
        *self.current.lock() = next;
        Ok(())
    }

    /// Moves all that the log holds into the catalog and into segment files.
    pub fn checkpoint(&self) -> Result<()> {
        let mut journal = self.journal.lock();
        journal.as_mut().map_or(Ok(()), |journal| journal.checkpoint(&self.snapshot()))
    }

    /// Writes the current snapshot as a new database at `path`, while writes go on.
    pub fn back_up(&self, path: &Path) -> Result<()> {
        let real = |path: &Path| path.canonicalize().ok();
        let place = std::path::absolute(path).ok().and_then(|path| real(path.parent()?));
        if place
            .zip(self.store.path().and_then(real))
            .is_some_and(|(place, own)| place.starts_with(own))
        {
            return Err(Error::io("create the backup", path)(std::io::Error::other(
                "it is inside the database",
            )));
        }
        self.refresh()?;
        Journal::back_up(&self.snapshot(), Arc::new(RealDisk), path)
    }

    /// Lets others open the folder now, without waiting for the last reader to drop its rows.
    pub fn close(&self) {
        let journal = self.journal.lock().take();
        if let Some(folder) = self.store.folder().filter(|_| journal.is_some()) {
            // Then only results that are yet to be read refer to files.
            *self.current.lock() = Snapshot::default();
            SegmentFile::hold_open(folder);
        }
    }
}
