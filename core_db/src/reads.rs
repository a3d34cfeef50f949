//! What a transaction has looked at, by which it is told whether other commits concern it.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Name, Snapshot};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Read {
    /// What the name stands for, or that it stands for nothing.
    Entry(Name),
    /// The names within this namespace.
    Listing(Name),
}

/// The lookups of the snapshots that are [`noting`](Snapshot::noting) them here. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct Reads(pub(crate) Arc<Mutex<BTreeSet<Read>>>);

impl Reads {
    /// Adds those of `other`.
    pub fn extend(&self, other: &Self) {
        let others = other.0.lock().clone();
        self.0.lock().extend(others);
    }

    /// The first name for which the two snapshots would answer differently. Neither may be noting its reads here.
    pub fn first_changed(&self, then: &Snapshot, now: &Snapshot) -> Option<Name> {
        let changed = |read: &Read| match read {
            Read::Entry(name) => (!then.has_same(now, name)).then(|| name.clone()),
            Read::Listing(name) => then.children(name).ne(now.children(name)).then(|| name.clone()),
        };
        self.0.lock().iter().find_map(changed)
    }
}
