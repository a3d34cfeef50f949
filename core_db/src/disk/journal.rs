//! The order of writes that makes a commit atomic and durable, and recovery from any point in it.
//!
//! Segment files are synced, then the catalog, then the head. A catalog that has failed once is
//! never written again, since a failed sync leaves its bytes unknown: a new one is built beside it
//! from memory, and the head switches to that.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::folder::{HEAD, HEAD_OF_BACKUP, HEAD_OF_NEW_DATABASE};
use super::head::Head;
use super::records::{Contents, ROOT_ID, Record};
use super::sled_log::SledLog;
use super::{Disk, Folder, SegmentFile, Step};
use crate::{Entry, Error, Name, Result, Segment, Snapshot, Store};

/// An open replays sled's log, so the log is started afresh after this many commits.
const COMMITS_PER_CATALOG: u64 = 1024;

#[derive(Debug)]
pub(crate) struct Journal {
    folder: Arc<Folder>,
    store: Store,
    head_path: PathBuf,
    /// The number of the last commit that was tried.
    commit: u64,
    /// `None` after a failure.
    catalog: Option<OpenCatalog>,
    /// The files of failed commits, to which a catalog on disk may still refer.
    in_doubt: Vec<Arc<SegmentFile>>,
}

#[derive(Debug)]
struct OpenCatalog {
    id: u64,
    log: SledLog,
    entry_ids: HashMap<Name, u64>,
}

impl Journal {
    pub fn open_or_create(folder: Arc<Folder>) -> Result<(Self, Snapshot)> {
        let mut journal = Self::new(folder.clone());
        let snapshot = if Folder::holds_a_database(folder.path())? {
            folder.drawing_on_reserve(|| journal.recover())?
        } else {
            journal.create(HEAD_OF_NEW_DATABASE, &Snapshot::default())?;
            Snapshot::default()
        };
        journal.refill_reserve();
        Ok((journal, snapshot))
    }

    /// Writes `snapshot` as a new database. A failure leaves nothing at `path`.
    pub fn back_up(snapshot: &Snapshot, disk: Arc<dyn Disk>, path: &Path) -> Result<()> {
        fs::create_dir(path).map_err(Error::io("create the backup", path))?;
        let written = Folder::lock(disk, path)
            .and_then(|folder| Self::new(folder).create(HEAD_OF_BACKUP, snapshot));
        if written.is_err() {
            let _ = fs::remove_dir_all(path);
        }
        written
    }

    fn new(folder: Arc<Folder>) -> Self {
        let store = Store::in_folder(folder.clone());
        let head_path = folder.path().join(HEAD);
        Self { folder, store, head_path, commit: 0, catalog: None, in_doubt: Vec::new() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Makes the folder a database with a copy of `contents`. The last step is what makes it one.
    fn create(&mut self, draft_head: &str, contents: &Snapshot) -> Result<()> {
        let folder = self.folder.clone();
        let (draft, segments) = (folder.path().join(draft_head), folder.segments());
        folder.take(Step::Write(&draft), || fs::write(&draft, ""))?;
        folder.sync_names(folder.path())?;
        folder.take(Step::Write(&segments), || fs::create_dir_all(&segments))?;
        folder.catalog_ids()?.into_iter().for_each(|id| self.store.never_give(id));

        let mut copy = contents.clone();
        for (name, table) in contents.tables() {
            copy.put_table(name.clone(), table.map_segments(|segment| self.store.copy(segment))?);
        }
        let head = std::mem::replace(&mut self.head_path, draft.clone());
        self.commit(&Snapshot::default(), copy)?;
        folder.take(Step::Rename(&draft, &head), || fs::rename(&draft, &head))?;
        self.head_path = head;
        folder.sync_names(folder.path())?;
        folder.sync_names(&folder.path().join(".."))
    }

    fn recover(&mut self) -> Result<Snapshot> {
        let head = Head::read(&self.head_path)?;
        let path = self.folder.catalog(head.catalog);
        let (log, (contents, last_id)) = SledLog::open(&self.folder, head.catalog, |records| {
            let contents = Contents::decode(&self.folder, records)
                .map_err(|cause| Error::damaged(&path, cause))?;
            if contents.commit < head.commit {
                let damage = format_args!(
                    "it ends at commit {}, but {} were made",
                    contents.commit, head.commit
                );
                return Err(Error::damaged(&path, damage));
            }
            Ok((contents, records.keys().copied().max()))
        })?;
        let Contents { commit, snapshot, entry_ids, files } = contents;
        if commit > head.commit {
            // The commit in flight got this far. Readers are about to see it, so it must last.
            log.sync()?;
            Head { commit, ..head }.write(&self.folder, &self.head_path)?;
        } else {
            // The last process may have died before it synced the head that we now clean up by.
            self.folder.sync_file(&self.head_path)?;
        }

        let (present, catalogs) = (self.folder.segment_ids()?, self.folder.catalog_ids()?);
        let known = last_id.iter().chain(files.keys()).chain(&present).chain(&catalogs);
        known.for_each(|&id| self.store.never_give(id));
        for id in present.into_iter().filter(|id| !files.contains_key(id)) {
            self.folder.discard(&self.folder.segment(id));
        }
        self.discard_catalogs_but(head.catalog);
        self.commit = commit;
        self.catalog = Some(OpenCatalog { id: head.catalog, log, entry_ids });
        Ok(snapshot)
    }

    /// Moves the disk from `before` to `after`, and returns `after` with all its rows in files.
    pub fn commit(&mut self, before: &Snapshot, after: Snapshot) -> Result<Snapshot> {
        if after.not_in(before).any(|(name, _)| before.get(name).is_none()) {
            self.folder.keep_reserve()?;
        }
        let after = self.settle(before, after)?;
        let (old_files, new_files) = (files_only_in(before, &after), files_only_in(&after, before));
        if !new_files.is_empty() {
            self.folder.sync_names(&self.folder.segments())?;
        }
        new_files.iter().for_each(|file| file.set_kept(true));
        let folder = self.folder.clone();
        let outcome = match folder.drawing_on_reserve(|| self.record(before, &after)) {
            Ok(()) => {
                old_files.iter().for_each(|file| file.set_kept(false));
                Ok(after)
            }
            Err(cause) => {
                self.in_doubt.extend(new_files);
                Err(match folder.drawing_on_reserve(|| self.record(before, before)) {
                    Ok(()) => cause,
                    Err(_) => Error::InDoubt(Box::new(cause)),
                })
            }
        };
        self.refill_reserve();
        outcome
    }

    fn refill_reserve(&self) {
        self.folder.refill_reserve(self.catalog.as_ref().map_or(0, |catalog| catalog.log.bytes()));
    }

    fn settle(&self, before: &Snapshot, after: Snapshot) -> Result<Snapshot> {
        let mut settled = after.clone();
        let committed = segments_of_changes(before, &after);
        for (name, entry) in after.not_in(before) {
            let Entry::Table(table) = entry else { continue };
            let table = table.map_segments(|segment| match committed.get(&segment.id().0) {
                Some(&segment) => Ok(segment.clone()),
                None => self.store.settle(segment),
            })?;
            settled.put_table(name.clone(), table);
        }
        Ok(settled)
    }

    fn record(&mut self, before: &Snapshot, after: &Snapshot) -> Result<()> {
        self.commit += 1;
        let is_due = self.commit.is_multiple_of(COMMITS_PER_CATALOG);
        match self.catalog.take().filter(|_| !is_due) {
            Some(catalog) => self.record_in(catalog, before, after)?,
            None => {
                let id = self.store.next_id();
                let log = SledLog::create(&self.folder, id)
                    .inspect_err(|_| self.folder.discard(&self.folder.catalog(id)))?;
                let catalog = OpenCatalog { id, log, entry_ids: HashMap::new() };
                self.record_in(catalog, &Snapshot::default(), after)?;
                self.discard_catalogs_but(id);
            }
        }
        self.in_doubt.drain(..).for_each(|file| file.set_kept(false));
        Ok(())
    }

    fn record_in(
        &mut self,
        mut catalog: OpenCatalog,
        before: &Snapshot,
        after: &Snapshot,
    ) -> Result<()> {
        let (old, new) = (segments_of_changes(before, after), segments_of_changes(after, before));
        let mut removed: Vec<_> = old.keys().copied().filter(|id| !new.contains_key(id)).collect();
        removed.extend(before.not_in(after).filter_map(|(name, _)| catalog.entry_ids.remove(name)));

        let mut written = Vec::new();
        for (&id, segment) in new.iter().filter(|(id, _)| !old.contains_key(id)) {
            written.push((id, Record::of_segment(segment).encode()?));
        }
        for (name, entry) in after.not_in(before) {
            let id = self.store.next_id();
            catalog.entry_ids.insert(name.clone(), id);
            written.push((id, Record::of_entry(name, entry)?.encode()?));
        }
        let root = Record::Root { commit: self.commit, entries: catalog.entry_ids.len() };
        written.push((ROOT_ID, root.encode()?));

        catalog.log.apply(&removed, &written)?;
        Head { catalog: catalog.id, commit: self.commit }.write(&self.folder, &self.head_path)?;
        self.catalog = Some(catalog);
        Ok(())
    }

    fn discard_catalogs_but(&self, kept: u64) {
        let others = self.folder.catalog_ids().into_iter().flatten().filter(|&id| id != kept);
        others.for_each(|id| self.folder.discard(&self.folder.catalog(id)));
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.catalog = None;
        self.folder.close();
    }
}

/// The segments, by id, of the tables in which `snapshot` differs from `other`.
fn segments_of_changes<'a>(
    snapshot: &'a Snapshot,
    other: &'a Snapshot,
) -> HashMap<u64, &'a Arc<Segment>> {
    let tables = snapshot.not_in(other).filter_map(|(_, entry)| entry.as_table());
    tables.flat_map(|table| table.segments()).map(|segment| (segment.id().0, segment)).collect()
}

/// No two tables share a file, so only the tables that differ need a look.
fn files_only_in(snapshot: &Snapshot, other: &Snapshot) -> Vec<Arc<SegmentFile>> {
    let files = |snapshot, other| -> HashMap<u64, &Arc<SegmentFile>> {
        let segments = segments_of_changes(snapshot, other).into_values();
        segments.flat_map(|segment| segment.files()).map(|file| (file.id(), file)).collect()
    };
    let (ours, theirs) = (files(snapshot, other), files(other, snapshot));
    ours.into_iter()
        .filter(|(id, _)| !theirs.contains_key(id))
        .map(|(_, file)| file.clone())
        .collect()
}
