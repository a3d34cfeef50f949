//! The order of writes that makes a commit atomic and durable, and recovery from any point in it.
//!
//! Segment files are synced, and then the commit's frame in the log. The head follows without a
//! sync: it tells readers of the commit, and tells a later open that the log must reach that far.
//! A checkpoint builds a new catalog and an empty log beside the old, and the head switches to them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_buffer::Buffer;

use super::changes::Changes;
use super::folder::{HEAD, HEAD_OF_BACKUP, HEAD_OF_NEW_DATABASE};
use super::head::Head;
use super::log::{self, Frame, Log};
use super::records::{Record, Records, segments_of_changes, to_json};
use super::{Disk, FORMAT_VERSION, Folder, SegmentFile, Step, sled_catalog};
use crate::{Entry, Error, Result, Snapshot, Store};

/// An open reads the whole log, so a checkpoint follows once it is this long.
const MOST_FRAMES: usize = 1024;
const MOST_LOG_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub(crate) struct Journal {
    folder: Arc<Folder>,
    store: Store,
    head_path: PathBuf,
    commit: u64,
    /// `None` in format 1, and after a failure that could not be undone. The next commit then starts with a checkpoint.
    log: Option<Log>,
    catalog_bytes: u64,
    is_head_synced: bool,
    /// The files of failed commits, to which a log may still refer.
    in_doubt: Vec<Arc<SegmentFile>>,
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
        folder.start_writing()?;
        folder.refill_reserve(journal.catalog_bytes);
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
        Self {
            store: Store::in_folder(folder.clone()),
            head_path: folder.path().join(HEAD),
            folder,
            commit: 0,
            log: None,
            catalog_bytes: 0,
            is_head_synced: true,
            in_doubt: Vec::new(),
        }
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
        self.keep(&files_only_in(&copy, &Snapshot::default()))?;
        let head = std::mem::replace(&mut self.head_path, draft.clone());
        self.checkpoint(&copy)?;
        folder.take(Step::Rename(&draft, &head), || fs::rename(&draft, &head))?;
        self.head_path = head;
        folder.sync_names(folder.path())?;
        folder.sync_names(&folder.path().join(".."))
    }

    fn recover(&mut self) -> Result<Snapshot> {
        let (folder, head) = (self.folder.clone(), Head::read(&self.head_path)?);
        // Some ways of copying a folder leave out one that is empty.
        if !folder.segments().exists() {
            folder.take(Step::Write(&folder.segments()), || fs::create_dir(folder.segments()))?;
        }
        let present = folder.segment_ids()?;
        present.iter().chain(&folder.catalog_ids()?).for_each(|&id| self.store.never_give(id));
        let mut changes = self.read_catalog(head.catalog)?;
        let (path, mut frames) = (folder.log(head.catalog), Vec::new());
        if head.has_log() {
            frames = log::read(&path, 0, changes.commit)?;
        }
        changes.add_frames(&path, &frames)?;
        changes.check_against(&folder, head)?;
        self.store.never_give(changes.last_id);
        self.commit = changes.commit;
        let snapshot = changes.applied(&folder, &Snapshot::default(), &Snapshot::default())?;

        // The last process may have died before it synced what we now show, and clean up by.
        folder.sync_names(folder.path())?;
        if self.commit == 0 {
            folder.sync_names(&folder.path().join(".."))?;
        }
        if head.has_log() {
            let extent = (frames.iter().map(Frame::bytes).sum(), frames.len());
            self.log = Some(Log::open(&folder, head.catalog, extent)?);
        } else {
            sled_catalog::sync(&folder, head.catalog)?;
        }
        self.switch_head(Head { commit: self.commit, ..head })?;
        let used = files_only_in(&snapshot, &Snapshot::default());
        let used = HashSet::<_>::from_iter(used.iter().map(|file| file.id()));
        for id in present.into_iter().filter(|id| !used.contains(id)) {
            folder.discard(&folder.segment(id));
        }
        Ok(snapshot)
    }

    /// Its copy looks like an unused catalog, so that any open removes one that is left behind.
    fn read_catalog(&self, id: u64) -> Result<Changes> {
        let (folder, scratch) = (&self.folder, self.folder.catalog(self.store.next_id()));
        let created = folder.take(Step::Write(&scratch), || fs::create_dir(&scratch));
        let encoded = created.and_then(|()| sled_catalog::read(folder, id, &scratch));
        folder.discard(&scratch);
        Changes::of_catalog(&folder.catalog(id), &encoded?)
    }

    /// Moves the disk from `before` to `after`, and returns `after` as it is stored.
    pub fn commit(&mut self, before: &Snapshot, after: Snapshot) -> Result<Snapshot> {
        let folder = self.folder.clone();
        let committed = self.settle(before, after).and_then(|after| {
            if self.log.is_none() {
                folder.drawing_on_reserve(|| self.checkpoint(before))?;
            }
            self.record(before, &after).map(|()| after)
        });
        let is_long = |log: &Log| log.frames >= MOST_FRAMES || log.bytes >= MOST_LOG_BYTES;
        if let Some(after) =
            committed.as_ref().ok().filter(|_| self.log.as_ref().is_some_and(is_long))
        {
            // The commit stands without it, and the next one tries again.
            let _ = self.checkpoint(after);
        }
        folder.refill_reserve(self.catalog_bytes);
        committed
    }

    fn settle(&self, before: &Snapshot, after: Snapshot) -> Result<Snapshot> {
        let mut settled = after.clone();
        let (old, changed) =
            (segments_of_changes(before, &after), segments_of_changes(&after, before));
        let is_new = |id| changed.contains_key(&id) && !old.contains_key(&id);
        for (name, entry) in after.not_in(before) {
            let Entry::Table(table) = entry else { continue };
            let table = table.map_segments(|segment| match is_new(segment.id) {
                true => self.store.settle(segment),
                false => Ok(segment.clone()),
            })?;
            settled.put_table(name.clone(), table);
        }
        Ok(settled)
    }

    fn record(&mut self, before: &Snapshot, after: &Snapshot) -> Result<()> {
        let (folder, commit) = (self.folder.clone(), self.commit + 1);
        let Records { numbered, values } = Records::between(before, after, commit, &self.store)?;
        let adds =
            !values.is_empty() || after.not_in(before).any(|(name, _)| before.get(name).is_none());
        if adds {
            folder.keep_reserve()?;
        }
        let (records, values) = (Buffer::from_vec(to_json(&numbered)?), Buffer::from_vec(values));
        let (frame, new_files) = (Frame { commit, records, values }, files_only_in(after, before));
        self.keep(&new_files)?;
        let log = self.log.as_mut().ok_or(Error::Closed)?;
        let mut append = || log.append(&folder, &frame);
        if let Err(cause) = if adds { append() } else { folder.drawing_on_reserve(append) } {
            if log.cut_back(&folder).is_err() {
                self.log = None;
                self.in_doubt.extend(new_files);
                return Err(Error::InDoubt(Box::new(cause)));
            }
            new_files.iter().for_each(|file| file.set_kept(false));
            return Err(cause);
        }
        (self.commit, self.is_head_synced) = (commit, false);
        // The commit stands without it. Readers then learn of this one with the next.
        let head = Head { format: FORMAT_VERSION, catalog: log.catalog, commit };
        let _ = head.write(&folder, &self.head_path);
        files_only_in(before, after).iter().for_each(|file| file.set_kept(false));
        Ok(())
    }

    /// Makes the names of `files` durable. They then stay until a commit lets go of them.
    fn keep(&self, files: &[Arc<SegmentFile>]) -> Result<()> {
        if !files.is_empty() {
            self.folder.sync_names(&self.folder.segments())?;
        }
        files.iter().for_each(|file| file.set_kept(true));
        Ok(())
    }

    /// Stores `snapshot`, which is the last commit, with an empty log. It also migrates format 1.
    pub fn checkpoint(&mut self, snapshot: &Snapshot) -> Result<()> {
        if self.log.as_ref().is_some_and(|log| log.frames == 0) {
            return Ok(());
        }
        self.write_logged_chunks(snapshot)?;
        let (folder, catalog) = (self.folder.clone(), self.store.next_id());
        let records = Records::between(&Snapshot::default(), snapshot, self.commit, &self.store)?;
        let encode = |(id, record): &(u64, Record)| Ok((*id, to_json(record)?));
        let encoded = records.numbered.iter().map(encode).collect::<Result<_>>()?;
        let log = sled_catalog::write(&folder, catalog, &encoded)
            .and_then(|()| Log::open(&folder, catalog, (0, 0)))
            .and_then(|log| folder.sync_names(folder.path()).map(|()| log))
            .inspect_err(|_| self.discard_catalog(catalog))?;
        // If the switch fails, the head may name either log, so neither can take a commit.
        self.log = None;
        self.switch_head(Head { format: FORMAT_VERSION, catalog, commit: self.commit })?;
        self.log = Some(log);
        self.in_doubt.drain(..).for_each(|file| file.set_kept(false));
        Ok(())
    }

    /// Gives a file to each chunk that only the log holds.
    fn write_logged_chunks(&self, snapshot: &Snapshot) -> Result<()> {
        let mut placed = Vec::new();
        for segment in snapshot.tables().flat_map(|(_, table)| table.stored()) {
            let logged = Vec::from_iter(segment.chunks().iter().filter(|it| it.place().is_none()));
            let columns: Vec<_> =
                logged.iter().map(|it| it.values().cloned()).collect::<Result<_>>()?;
            if !columns.is_empty() {
                let places = SegmentFile::write(&self.folder, self.store.next_id(), &columns)?;
                placed.extend(logged.into_iter().zip(places));
            }
        }
        self.keep(&Vec::from_iter(placed.iter().map(|(_, place)| place.file.clone())))?;
        placed.into_iter().for_each(|(chunk, place)| chunk.settle(place));
        Ok(())
    }

    /// Makes `head` durable, and removes the catalogs and logs that it does not name.
    fn switch_head(&mut self, head: Head) -> Result<()> {
        self.folder.sync_written(&self.head_path, &head.write(&self.folder, &self.head_path)?)?;
        self.is_head_synced = true;
        self.catalog_bytes = sled_catalog::bytes(&self.folder, head.catalog);
        let others =
            self.folder.catalog_ids().into_iter().flatten().filter(|&id| id != head.catalog);
        HashSet::<_>::from_iter(others).into_iter().for_each(|id| self.discard_catalog(id));
        Ok(())
    }

    fn discard_catalog(&self, id: u64) {
        self.folder.discard(&self.folder.catalog(id));
        self.folder.discard(&self.folder.log(id));
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        if !self.is_head_synced {
            // It only lets damage to the last frames be told from a commit that never finished.
            let _ = self.folder.sync_file(&self.head_path);
        }
        self.folder.close();
    }
}

/// No two tables share a file, so only the tables that differ need a look.
fn files_only_in(snapshot: &Snapshot, other: &Snapshot) -> Vec<Arc<SegmentFile>> {
    let changed = segments_of_changes(snapshot, other).into_values();
    let mut files =
        HashMap::<_, _>::from_iter(changed.flat_map(|it| it.files()).map(|it| (it.id(), it)));
    let tables = other.not_in(snapshot).filter_map(|(_, entry)| entry.as_table());
    let mut theirs = tables.flat_map(|table| table.stored()).flat_map(|it| it.files());
    while !files.is_empty()
        && let Some(file) = theirs.next()
    {
        files.remove(&file.id());
    }
    files.into_values().cloned().collect()
}
