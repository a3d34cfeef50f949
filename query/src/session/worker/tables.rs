//! The tables that a worker has opened. While it keeps them, it keeps what it has derived from their chunks.

use std::sync::Arc;

use bytes::Bytes;
use core_db::{Entry, Name, Snapshot, Table};
use parking_lot::Mutex;

use super::allowed::Allowed;
use crate::cluster::{Refusal, TableVersion};
use crate::runtime::Engine;
use crate::types::OrFail;

/// A result that keeps its order has a view for each of its pieces.
const MOST_VIEWS: usize = 128;

/// Least recently used first.
#[derive(Debug, Default)]
pub(super) struct Tables(Mutex<Vec<View>>);

/// The tables of one request.
#[derive(Debug)]
struct View {
    tables: Vec<Opened>,
    /// The engine watches it.
    snapshot: Arc<Mutex<Snapshot>>,
}

#[derive(Debug, Clone)]
struct Opened {
    /// Without its manifest.
    version: TableVersion,
    whole: Arc<Table>,
    shard: Arc<Table>,
}

impl Opened {
    fn replaces(&self, other: &Self) -> bool {
        let table = |it: &Self| Name::new(&it.version.name).parent();
        self.version.digest != other.version.digest
            && table(self) == table(other)
            && self.whole.folder() == other.whole.folder()
    }
}

impl Tables {
    pub fn snapshot(
        &self,
        wanted: &[TableVersion],
        engine: &Engine,
        allowed: &Allowed,
    ) -> Result<Snapshot, Refusal> {
        let bare = |it: &TableVersion| {
            let mut bare = it.clone();
            bare.manifest = Bytes::new();
            bare
        };
        let (mut views, versions) = (self.0.lock(), Vec::from_iter(wanted.iter().map(bare)));
        if let Some(at) =
            views.iter().position(|it| it.tables.iter().map(|it| &it.version).eq(&versions))
        {
            views[at..].rotate_left(1);
            return Ok(views[views.len() - 1].snapshot.lock().clone());
        }
        let (mut tables, mut snapshot) = (Vec::<Opened>::new(), Snapshot::default());
        for (version, TableVersion { manifest, .. }) in versions.into_iter().zip(wanted) {
            let known = || views.iter().flat_map(|view| &view.tables).chain(&tables);
            let whole = match known().find(|it| it.version.digest == version.digest) {
                Some(known) => known.whole.clone(),
                None if manifest.is_empty() => return Err(Refusal::LacksTables),
                None => {
                    let others = known().map(|it| &*it.whole);
                    Arc::new(
                        Table::from_manifest(manifest, others, |path| allowed.admit(path))
                            .or_fail()?,
                    )
                }
            };
            let shard = match (known().find(|it| it.version == version), version.shard()) {
                (Some(known), _) => known.shard.clone(),
                (None, ranges) if ranges.is_empty() => whole.clone(),
                (None, ranges) => Arc::new(whole.with_only_ranges(&ranges)),
            };
            snapshot.put(Name::new(&version.name), Entry::Table(shard.clone()));
            tables.push(Opened { version, whole, shard });
        }
        // An old version would keep the files that compaction has removed.
        views.retain(|view| {
            !view.tables.iter().any(|old| tables.iter().any(|new| new.replaces(old)))
        });
        let view = View { tables, snapshot: Arc::new(snapshot.clone().into()) };
        engine.watch(&view.snapshot);
        views.push(view);
        let excess = views.len().saturating_sub(MOST_VIEWS);
        views.drain(..excess);
        engine.release_stale();
        Ok(snapshot)
    }
}
