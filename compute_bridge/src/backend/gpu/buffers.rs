//! Makes device buffers within the budget, and hands scratch buffers on from job to job.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use bytesize::ByteSize;
use wgpu::BufferUsages as Usage;

use super::Gpu;
use super::ledger::Allocation;
use crate::tensor::{Error, Result};

const MOST_IDLE_SCRATCH_BYTES: u64 = 2 << 30;
const MOST_SCRATCH_BUFFERS: usize = 64;
/// The driver finds room for a smaller buffer at once, and a larger one is better given back.
const RECYCLED_BYTES: Range<u64> = 1 << 20..256 << 20;

/// The first `bytes` bytes of a storage buffer.
#[derive(Clone)]
pub(crate) struct DeviceBuffer {
    pub(super) raw: Arc<Allocation>,
    bytes: usize,
}

impl DeviceBuffer {
    pub(super) fn binding(&self) -> wgpu::BindingResource<'_> {
        let size = NonZeroU64::new(self.bytes as u64);
        wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: &self.raw, offset: 0, size })
    }

    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.raw) > 1
    }
}

impl PartialEq for DeviceBuffer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.raw, &other.raw) && self.bytes == other.bytes
    }
}

/// Buffers for one job's use, the least recently used first. One is idle when only the pool holds it.
///
/// An idle buffer may still be read by queued work, but whatever writes it next is queued later.
#[derive(Default)]
pub(super) struct ScratchPool(Vec<DeviceBuffer>);

impl ScratchPool {
    pub fn trim(&mut self) {
        let is_too_large = |buffers: &[DeviceBuffer]| {
            buffers.len() > MOST_SCRATCH_BUFFERS
                || buffers.iter().map(|buffer| buffer.raw.size()).sum::<u64>()
                    > MOST_IDLE_SCRATCH_BYTES
        };
        while is_too_large(&self.0) && self.evict_one() {}
    }

    /// Takes in the buffers of operands that are gone, for those that replace them.
    pub fn recycle(&mut self, buffers: Vec<DeviceBuffer>) {
        self.0.extend(
            buffers.into_iter().filter(|buffer| RECYCLED_BYTES.contains(&buffer.raw.size())),
        );
        self.trim();
    }

    fn take(&mut self, bytes: usize) -> Option<DeviceBuffer> {
        let fitting = bytes as u64..=(bytes + bytes / 4) as u64;
        let suits =
            |buffer: &DeviceBuffer| !buffer.is_shared() && fitting.contains(&buffer.raw.size());
        let position = self.0.iter().rposition(suits)?;
        Some(DeviceBuffer { bytes, ..self.0.remove(position) })
    }

    fn evict_one(&mut self) -> bool {
        let idle = self.0.iter().position(|buffer| !buffer.is_shared());
        idle.map(|position| self.0.remove(position)).is_some()
    }
}

pub(super) struct Allocator<'a> {
    pub gpu: &'a Gpu,
    pub scratch: &'a mut ScratchPool,
}

impl Allocator<'_> {
    /// Makes room by freeing idle scratch buffers, and then operands that are not in use.
    pub fn allocate(&mut self, bytes: usize, usage: Usage) -> Result<Arc<Allocation>> {
        let Gpu { ledger, queue, residents, .. } = self.gpu;
        if !ledger.has_room_for(bytes) {
            while !ledger.has_room_for(bytes) {
                if !self.scratch.evict_one() && !residents.lock().evict_one() {
                    let wanted = ByteSize(bytes as u64);
                    let budget = ByteSize(ledger.budget() as u64);
                    return Err(Error::Gpu(format!(
                        "{wanted} more do not fit in a vram_budget of {budget}"
                    )));
                }
            }
            // The driver frees a buffer only when the work that uses it is done.
            queue.wait(None)?;
        }
        queue.layer.allocating().map_err(Error::Gpu)?;
        let descriptor = wgpu::BufferDescriptor {
            label: None,
            size: bytes as u64,
            usage,
            mapped_at_creation: false,
        };
        let buffer = queue.device.create_buffer(&descriptor);
        queue.check().map(|()| ledger.enter(buffer))
    }

    pub fn storage(&mut self, bytes: usize) -> Result<DeviceBuffer> {
        // An empty buffer cannot be bound.
        let bytes = bytes.max(16);
        if let Some(idle) = self.scratch.take(bytes) {
            return Ok(idle);
        }
        self.scratch.trim();
        Ok(DeviceBuffer {
            raw: self.allocate(bytes, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST)?,
            bytes,
        })
    }

    /// Storage with any contents, that a later job may use again.
    pub fn scratch(&mut self, bytes: usize) -> Result<DeviceBuffer> {
        let buffer = self.storage(bytes)?;
        self.scratch.0.push(buffer.clone());
        Ok(buffer)
    }
}
