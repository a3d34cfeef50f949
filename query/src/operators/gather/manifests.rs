//! The manifest of each version of a table is made once, and known to the workers by its hash.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use core_db::{Snapshot, Table};
use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::MemoryReservation;

use crate::runtime::{Derived, Engine};
use crate::types::OrFail;

/// Rows that are in no file travel in the manifest, up to this much of a table.
pub(crate) const MOST_UNFILED_BYTES: usize = 64 << 20;

pub(super) struct Manifest {
    pub bytes: Bytes,
    pub digest: u64,
    table: Weak<Table>,
    memory: MemoryReservation,
}

impl Manifest {
    pub fn of(table: &Arc<Table>, engine: &Engine) -> Result<Arc<Self>> {
        let is_own = |known: &Self| known.table.as_ptr() == Arc::as_ptr(table);
        if let Some(known) = engine.cache.find(is_own).pop() {
            return Ok(known);
        } else if table.unfiled_bytes() > MOST_UNFILED_BYTES {
            return resources_err!("a table is too large to send");
        }
        let memory = engine.memory.reserve("a table for the workers", table.unfiled_bytes())?;
        let bytes = Bytes::from(table.manifest().or_fail()?);
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(&bytes);
        let manifest = Arc::new(Self { bytes, digest, table: Arc::downgrade(table), memory });
        engine.cache.insert(manifest.clone(), is_own);
        Ok(manifest)
    }
}

impl Derived for Manifest {
    fn bytes(&self) -> usize {
        self.memory.size()
    }

    fn is_current(&self, _: &Snapshot) -> bool {
        self.table.strong_count() > 0
    }
}
