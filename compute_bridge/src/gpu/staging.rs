//! Copies between host and device, through a few mapped buffers that are kept for good.
//!
//! wgpu's plain calls allocate staging memory each time and fill it with one thread, which is 8 to
//! 25 times slower. Here all threads fill or drain one buffer while the bus carries another.

use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::Pod;
use rayon::ThreadPool;
use wgpu::{BufferUsages, MapMode, SubmissionIndex, WriteOnly};

use super::{DeviceBuffer, Link, Region};
use crate::{Element, Error, Result, steps};

const CHUNK_BYTES: usize = 16 << 20;
const CHUNKS_IN_FLIGHT: usize = 3;
/// One thread copies this much sooner than it could share the work.
const SERIAL_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Staging {
    /// Each is mapped again as soon as the submission beside it is done. Oldest first.
    uploads: VecDeque<(wgpu::Buffer, SubmissionIndex)>,
    /// All unmapped.
    downloads: Vec<wgpu::Buffer>,
}

impl Staging {
    /// Starts copying `region` of `values` to `target`. Later submissions see all of it.
    pub fn upload<T: Pod + Sync>(
        &mut self,
        link: &Link,
        pool: &ThreadPool,
        values: &[T],
        region: Region,
        target: &DeviceBuffer,
    ) -> Result<()> {
        for chunk in chunks::<T>(region) {
            let (offset, bytes) = byte_span::<T>(&chunk);
            let buffer = self.writable_buffer(link)?;
            let mut view = buffer.get_mapped_range_mut(..bytes).map_err(unmapped)?;
            let staged = view.slice(..);
            share_out(pool, bytes, |grain| fill(staged, values, region, chunk, grain));
            drop(view);
            buffer.unmap();
            let submission = link.submit(|commands| {
                commands.copy_buffer_to_buffer(&buffer, 0, &target.raw, offset, bytes)
            })?;
            buffer.map_async(MapMode::Write, .., drop);
            self.uploads.push_back((buffer, submission));
        }
        Ok(())
    }

    /// Copies `source` over `region` of `out`, making NaNs and zeros canonical on the way.
    pub fn download<T: Element>(
        &mut self,
        link: &Link,
        pool: &ThreadPool,
        source: &DeviceBuffer,
        out: &mut [T],
        region: Region,
    ) -> Result<()> {
        let mut waiting = chunks::<T>(region);
        let mut in_flight = VecDeque::new();
        loop {
            for chunk in waiting.by_ref().take(CHUNKS_IN_FLIGHT - in_flight.len()) {
                let (offset, bytes) = byte_span::<T>(&chunk);
                let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
                let buffer =
                    self.downloads.pop().unwrap_or_else(|| link.create_buffer(CHUNK_BYTES, usage));
                let submission = link.submit(|commands| {
                    commands.copy_buffer_to_buffer(&source.raw, offset, &buffer, 0, bytes)
                })?;
                buffer.map_async(MapMode::Read, ..bytes, drop);
                in_flight.push_back((chunk, buffer, submission));
            }
            let Some((chunk, buffer, submission)) = in_flight.pop_front() else { return Ok(()) };
            link.wait(Some(submission))?;
            let (_, bytes) = byte_span::<T>(&chunk);
            let view = buffer.get_mapped_range(..bytes).map_err(unmapped)?;
            let staged: &[T] = bytemuck::cast_slice(&view);
            let target = &mut out[region.position(chunk.start)..];
            share_out(pool, bytes, |grain| drain(staged, target, region, chunk, grain));
            drop(view);
            buffer.unmap();
            self.downloads.push(buffer);
        }
    }

    fn writable_buffer(&mut self, link: &Link) -> Result<wgpu::Buffer> {
        if self.uploads.len() == CHUNKS_IN_FLIGHT
            && let Some((buffer, submission)) = self.uploads.pop_front()
        {
            link.wait(Some(submission))?;
            return Ok(buffer);
        }
        let buffer =
            link.create_buffer(CHUNK_BYTES, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC);
        buffer.map_async(MapMode::Write, .., drop);
        link.wait(None)?;
        Ok(buffer)
    }
}

/// Also how a failed `map_async` comes to light, which is why its callbacks are ignored.
fn unmapped(cause: wgpu::MapRangeError) -> Error {
    Error::Gpu(format!("a staging buffer could not be mapped: {cause}"))
}

fn chunks<T>(region: Region) -> impl Iterator<Item = Range<usize>> {
    steps(region.len(), CHUNK_BYTES / size_of::<T>())
}

fn byte_span<T>(chunk: &Range<usize>) -> (u64, u64) {
    ((chunk.start * size_of::<T>()) as u64, (chunk.len() * size_of::<T>()) as u64)
}

/// Calls `copy` with the most bytes that one thread should take.
fn share_out(pool: &ThreadPool, bytes: u64, copy: impl FnOnce(usize) + Send) {
    // A rayon worker that waits picks up other tasks, which may wait for the GPU that it holds.
    if bytes > SERIAL_BYTES as u64 && rayon::current_thread_index().is_none() {
        pool.install(|| copy(SERIAL_BYTES));
    } else {
        copy(usize::MAX);
    }
}

fn fill<T: Pod + Sync>(
    mut staged: WriteOnly<'_, [u8]>,
    values: &[T],
    region: Region,
    part: Range<usize>,
    grain: usize,
) {
    if staged.len() > grain {
        let middle = part.start + part.len() / 2;
        let (front, back) = staged.split_at((middle - part.start) * size_of::<T>());
        rayon::join(
            || fill(front, values, region, part.start..middle, grain),
            || fill(back, values, region, middle..part.end, grain),
        );
        return;
    }
    for run in region.runs(part) {
        let bytes: &[u8] = bytemuck::cast_slice(&values[run]);
        let (mut front, back) = staged.split_at(bytes.len());
        front.copy_from_slice(bytes);
        staged = back;
    }
}

/// `target` starts at the first value of `part`.
fn drain<T: Element>(
    mut staged: &[T],
    target: &mut [T],
    region: Region,
    part: Range<usize>,
    grain: usize,
) {
    let origin = region.position(part.start);
    if size_of_val(staged) > grain {
        let middle = part.start + part.len() / 2;
        let (front, back) = staged.split_at(middle - part.start);
        let (front_target, back_target) = target.split_at_mut(region.position(middle) - origin);
        rayon::join(
            || drain(front, front_target, region, part.start..middle, grain),
            || drain(back, back_target, region, middle..part.end, grain),
        );
        return;
    }
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            for run in region.runs(part) {
                let (front, back) = staged.split_at(run.len());
                for (slot, value) in target[run.start - origin..].iter_mut().zip(front) {
                    *slot = value.canonical();
                }
                staged = back;
            }
        },
    );
}
