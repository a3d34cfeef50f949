//! Copies of operands that stay on the device between jobs.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Weak};

use hashlink::LinkedHashMap;

use super::{DeviceBuffer, Region};
use crate::tensor::Owner;

/// Names host values by where they lie, which is enough while their owner keeps them unchanged.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ResidentKey {
    owner: usize,
    address: usize,
    value_bytes: usize,
    region: Region,
}

impl ResidentKey {
    pub fn new<T>(owner: &Owner, values: &[T], region: Region) -> Self {
        Self {
            owner: address_of(owner),
            address: values[region.start..].as_ptr().addr(),
            value_bytes: size_of::<T>(),
            region: Region { start: 0, ..region },
        }
    }

    /// For `region` of an [`Input::joined`](crate::tensor::Input::joined).
    pub fn joined<T>(owner: &Owner, region: Region) -> Self {
        let value_bytes = size_of::<T>();
        Self {
            owner: address_of(owner),
            address: region.start * value_bytes,
            value_bytes,
            region: Region { start: 0, ..region },
        }
    }
}

fn address_of(owner: &Owner) -> usize {
    Arc::as_ptr(owner).addr()
}

struct Resident {
    buffer: DeviceBuffer,
    /// Also keeps the owner's address from being given to another.
    owner: Weak<dyn Any + Send + Sync>,
}

/// A copy is pinned for as long as a job holds a clone of its buffer.
#[derive(Default)]
pub(super) struct Residents {
    /// Least recently used first.
    entries: LinkedHashMap<ResidentKey, Resident>,
}

impl Residents {
    pub fn get(&mut self, key: ResidentKey) -> Option<DeviceBuffer> {
        Some(self.entries.to_back(&key)?.buffer.clone())
    }

    /// Frees the least recently used copy that no job is using, if there is one.
    pub fn evict_one(&mut self) -> bool {
        let unpinned = self.entries.iter().find(|(_, resident)| !resident.buffer.is_shared());
        unpinned.map(|(&key, _)| key).and_then(|key| self.entries.remove(&key)).is_some()
    }

    pub fn insert(&mut self, key: ResidentKey, owner: &Owner, buffer: DeviceBuffer) {
        self.entries.insert(key, Resident { buffer, owner: Arc::downgrade(owner) });
    }

    pub fn bytes_within(&self, owner: &Owner, addresses: &Range<usize>) -> usize {
        let within =
            |key: &&ResidentKey| key.owner == address_of(owner) && addresses.contains(&key.address);
        self.entries.keys().filter(within).map(|key| key.region.len() * key.value_bytes).sum()
    }

    /// Removes the copies of values that no longer exist.
    pub fn take_orphans(&mut self) -> Vec<DeviceBuffer> {
        let is_orphan = |resident: &&Resident| resident.owner.strong_count() == 0;
        let orphans = self.entries.values().filter(is_orphan).map(|it| it.buffer.clone()).collect();
        self.entries.retain(|_, resident| !is_orphan(&&*resident));
        orphans
    }
}
