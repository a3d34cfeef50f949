//! The tables as one transaction has them, and what it has read of them.

use core_db::{Entry, Error, Reads, Snapshot};
use datafusion::common::Result;

use crate::types::OrFail;

#[derive(Debug, Clone)]
pub(super) struct Workspace {
    /// The commit that it builds on.
    pub base: Snapshot,
    /// `base`, with its writes.
    pub stored: Snapshot,
    /// The handle's own tables and views, which hide stored ones of the same names.
    pub temporary: Snapshot,
    reads: Reads,
}

impl Workspace {
    pub fn new(base: Snapshot, temporary: Snapshot) -> Self {
        Self { stored: base.clone(), base, temporary, reads: Reads::default() }
    }

    pub fn has_written(&self) -> bool {
        !self.stored.is_same_version(&self.base)
    }

    /// The tables, for a look that no result depends on.
    pub fn glance(&self) -> Snapshot {
        self.stored.behind(&self.temporary)
    }

    /// What a statement sees. Whatever it looks up there counts as read.
    pub fn view(&self) -> Snapshot {
        self.glance().noting(&self.reads)
    }

    /// Builds on `latest` from now on, as if it had started there. That fails if it would have read something else.
    pub fn rebase(&mut self, latest: Snapshot) -> Result<()> {
        if latest.is_same_version(&self.base) {
            return Ok(());
        }
        if self.reads.first_changed(&self.base, &latest).is_some() {
            return Err(Error::Conflict).or_fail();
        }
        let mut stored = latest.clone();
        self.base
            .differences(&self.stored)
            .iter()
            .for_each(|name| stored.adopt(name, &self.stored));
        (self.base, self.stored) = (latest, stored);
        Ok(())
    }

    /// Takes in what a statement has made of the view `before`.
    pub fn apply(&mut self, before: &Snapshot, after: &Snapshot) {
        for name in before.differences(after) {
            let was_temporary = self.temporary.get(&name).is_some();
            match after.get(&name).map(Entry::is_temporary) {
                Some(true) => self.temporary.adopt(&name, after),
                Some(false) => {
                    self.stored.adopt(&name, after);
                    if was_temporary {
                        self.temporary.remove(&name);
                    }
                }
                None if was_temporary => self.temporary.remove(&name),
                None => self.stored.remove(&name),
            }
        }
    }
}
