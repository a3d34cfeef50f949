//! Device memory: scratch buffers that jobs hand on, and operands that stay between jobs.

use std::any::Any;
use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::{Arc, Weak};

use super::{Link, Region};
use crate::Owner;

const MOST_IDLE_SCRATCH_BYTES: u64 = 2 << 30;
const MOST_RESIDENT_BYTES: usize = 4 << 30;

/// The first `bytes` bytes of a storage buffer.
#[derive(Clone)]
pub(crate) struct DeviceBuffer {
    pub(super) raw: Arc<wgpu::Buffer>,
    bytes: usize,
}

impl DeviceBuffer {
    pub(super) fn new(link: &Link, bytes: usize) -> Self {
        use wgpu::BufferUsages as Usage;
        // An empty buffer cannot be bound.
        let bytes = bytes.max(16);
        let raw = link.create_buffer(bytes, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST);
        Self { raw: Arc::new(raw), bytes }
    }

    pub(super) fn binding(&self) -> wgpu::BindingResource<'_> {
        let size = NonZeroU64::new(self.bytes as u64);
        wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: &self.raw, offset: 0, size })
    }
}

/// Buffers for one job's use. A buffer is idle when only the pool holds it.
#[derive(Default)]
pub(super) struct ScratchPool {
    /// Least recently used first.
    buffers: Vec<Arc<wgpu::Buffer>>,
}

impl ScratchPool {
    const MOST_BUFFERS: usize = 64;

    pub fn take(&mut self, link: &Link, bytes: usize) -> DeviceBuffer {
        let bytes = bytes.max(16);
        let fitting = bytes as u64..=2 * bytes as u64;
        let suits = |buffer: &Arc<wgpu::Buffer>| {
            Arc::strong_count(buffer) == 1 && fitting.contains(&buffer.size())
        };
        let raw = match self.buffers.iter().rposition(suits) {
            Some(index) => self.buffers.remove(index),
            None => {
                self.trim();
                DeviceBuffer::new(link, bytes).raw
            }
        };
        self.buffers.push(raw.clone());
        DeviceBuffer { raw, bytes }
    }

    pub fn trim(&mut self) {
        while self.buffers.len() > Self::MOST_BUFFERS
            || self.buffers.iter().map(|buffer| buffer.size()).sum::<u64>()
                > MOST_IDLE_SCRATCH_BYTES
        {
            self.buffers.remove(0);
        }
    }
}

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
}

fn address_of(owner: &Owner) -> usize {
    Arc::as_ptr(owner).addr()
}

struct Resident {
    buffer: DeviceBuffer,
    /// Also keeps the owner's address from being given to another.
    owner: Weak<dyn Any + Send + Sync>,
    last_used: u64,
}

/// Copies of operands that outlive a job. The least recently used make room for new ones.
#[derive(Default)]
pub(super) struct Residents {
    entries: HashMap<ResidentKey, Resident>,
    clock: u64,
}

impl Residents {
    pub fn get(&mut self, key: ResidentKey) -> Option<DeviceBuffer> {
        self.clock += 1;
        let resident = self.entries.get_mut(&key)?;
        resident.last_used = self.clock;
        Some(resident.buffer.clone())
    }

    pub fn make_room(&mut self, bytes: usize) {
        while self.entries.values().map(|resident| resident.buffer.bytes).sum::<usize>() + bytes
            > MOST_RESIDENT_BYTES
            && let Some((&oldest, _)) =
                self.entries.iter().min_by_key(|(_, resident)| resident.last_used)
        {
            self.entries.remove(&oldest);
        }
    }

    pub fn insert(&mut self, key: ResidentKey, owner: &Owner, buffer: DeviceBuffer) {
        self.entries
            .insert(key, Resident { buffer, owner: Arc::downgrade(owner), last_used: self.clock });
    }

    pub fn bytes_within(&self, owner: &Owner, bytes: &[u8]) -> usize {
        let addresses = bytes.as_ptr_range().start.addr()..bytes.as_ptr_range().end.addr();
        let within =
            |key: &&ResidentKey| key.owner == address_of(owner) && addresses.contains(&key.address);
        self.entries.keys().filter(within).map(|key| key.region.len() * key.value_bytes).sum()
    }

    pub fn release_orphans(&mut self) {
        self.entries.retain(|_, resident| resident.owner.strong_count() > 0);
    }
}
