//! Follows the commits of another process, and changes nothing in its folder.
//!
//! The writer knows nothing of its readers. Each maps the files of a snapshot before it uses that,
//! and a map outlasts the removal of its file.

use std::sync::Arc;

use super::changes::Changes;
use super::folder::HEAD;
use super::head::Head;
use super::log::{self, Frame};
use super::records::segments_of_changes;
use super::{Folder, sled_catalog};
use crate::{Error, Result, Snapshot};

/// Each further attempt follows a commit that removed a file while it was being read.
const MOST_ATTEMPTS: usize = 1000;

#[derive(Debug)]
pub(crate) struct Follower {
    folder: Arc<Folder>,
    /// `None` until it has read anything.
    reached: Option<Position>,
}

#[derive(Debug, Clone, Copy)]
struct Position {
    catalog: u64,
    commit: u64,
    log_bytes: u64,
}

impl Follower {
    pub fn new(folder: Arc<Folder>) -> Self {
        Self { folder, reached: None }
    }

    /// The latest commit, if that is not `current`, which it gave last.
    pub fn catch_up(&mut self, current: &Snapshot) -> Result<Option<Snapshot>> {
        let path = self.folder.path().join(HEAD);
        // A read may overlap the writer's overwriting of the head.
        let read_head = || Head::read(&path).or_else(|_| Head::read(&path));
        let (mut head, mut reached, mut latest) = (read_head()?, self.reached, None);
        for attempts_left in (0..MOST_ATTEMPTS).rev() {
            // Each attempt goes on from the last, so that it is quicker than the writer's next commit.
            let outcome = self.read_up_to(head, reached, latest.as_ref().unwrap_or(current));
            let outcome = outcome.map(|read| {
                if let Some((next, position)) = read {
                    (latest, reached) = (Some(next), Some(position));
                }
            });
            let segments =
                latest.iter().flat_map(|it| segments_of_changes(it, current).into_values());
            let is_whole =
                segments.flat_map(|it| it.files()).fold(true, |all, file| file.hold() & all);
            if outcome.is_ok() && is_whole {
                break;
            }
            // If the writer has not moved on, it is damage. A missing file then fails only those who need it.
            if std::mem::replace(&mut head, read_head()?) == head || attempts_left == 0 {
                outcome?;
                break;
            }
        }
        self.reached = reached;
        Ok(latest)
    }

    /// `current` is the snapshot at `reached`.
    fn read_up_to(
        &self,
        head: Head,
        reached: Option<Position>,
        current: &Snapshot,
    ) -> Result<Option<(Snapshot, Position)>> {
        let is_same = |it: &Position| {
            it.catalog == head.catalog && (head.has_log() || it.commit >= head.commit)
        };
        let reached = reached.filter(is_same);
        let (mut changes, base, start) = match reached {
            Some(it) => (Changes::after(it.commit), current.clone(), it.log_bytes),
            None => (self.read_catalog(head.catalog)?, Snapshot::default(), 0),
        };
        let frames =
            if head.has_log() { self.frames(head, start, changes.commit)? } else { Vec::new() };
        changes.add_frames(&self.folder.log(head.catalog), &frames)?;
        changes.check_against(&self.folder, head)?;
        if reached.is_some() && frames.is_empty() {
            return Ok(None);
        }
        let log_bytes = start + frames.iter().map(Frame::bytes).sum::<u64>();
        let position = Position { catalog: head.catalog, commit: changes.commit, log_bytes };
        Ok(Some((changes.applied(&self.folder, &base, current)?, position)))
    }

    fn read_catalog(&self, id: u64) -> Result<Changes> {
        let scratch = tempfile::tempdir().map_err(Error::io("write", &std::env::temp_dir()))?;
        let encoded = sled_catalog::read(&self.folder, id, scratch.path())?;
        Changes::of_catalog(&self.folder.catalog(id), &encoded)
    }

    /// Frames past the head may yet fail while there is a writer. Without one they are what the next would recover.
    fn frames(&self, head: Head, start: u64, commit: u64) -> Result<Vec<Frame>> {
        let read = || log::read(&self.folder.log(head.catalog), start, commit);
        let mut frames = read()?;
        if frames.last().is_some_and(|last| last.commit > head.commit) {
            frames.retain(|frame| frame.commit <= head.commit);
            return self.folder.without_writer(read).unwrap_or(Ok(frames));
        }
        Ok(frames)
    }
}
