//! Copies between host and device, through a few mapped buffers that are kept between jobs.
//!
//! wgpu's plain calls allocate staging memory each time and fill it with one thread, which is 8 to
//! 25 times slower. Here all threads fill or drain one buffer while the bus carries another.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use rayon::ThreadPool;
use wgpu::{BufferUsages, MapMode, SubmissionIndex, WriteOnly};

use super::buffers::Allocator;
use super::exchange::on_pool;
use super::ledger::Allocation;
use super::limits::STAGING_BUFFERS;
use super::queue::{Commands, unmapped};
use super::receipts::RING_BYTES;
use super::{DeviceBuffer, Queue, Region};
use crate::tensor::{Result, Scalar, steps, vectorised};

/// One thread copies this much sooner than it could share the work.
const SERIAL_BYTES: usize = 256 << 10;
/// Up to this size, a submission costs more than wgpu's plain call does.
const SMALL_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(super) struct Staging {
    /// Each is mapped again as soon as the submission beside it is done. Oldest first.
    uploads: VecDeque<(Arc<Allocation>, SubmissionIndex)>,
    /// Oldest first.
    downloads: VecDeque<Download>,
    /// All unmapped.
    idle_downloads: Vec<Arc<Allocation>>,
}

/// Bytes on their way to the host. The receipts for all `steps` so far lie before them.
struct Fetch {
    buffer: Arc<Allocation>,
    submission: SubmissionIndex,
    bytes: u64,
    steps: usize,
}

/// A chunk of a result.
struct Download {
    fetch: Fetch,
    region: Region,
    chunk: Range<usize>,
}

impl Staging {
    /// Starts copying `region` of `values` to `target`, from its `start`th value. Later submissions see all of it.
    pub fn upload<T: Pod + Sync>(
        &mut self,
        allocator: &mut Allocator<'_>,
        pool: &ThreadPool,
        values: &[T],
        region: Region,
        (target, start): (&DeviceBuffer, usize),
    ) -> Result<()> {
        let queue = &allocator.gpu.queue;
        let chunk_bytes = allocator.gpu.limits().staging_bytes();
        if (1..=SMALL_BYTES.min(chunk_bytes)).contains(&(region.len() * size_of::<T>())) {
            let runs = Vec::from_iter(region.runs(0..region.len()).map(|run| &values[run]));
            let offset = (start * size_of::<T>()) as u64;
            return queue.write((&target.raw, offset), bytemuck::cast_slice(&runs.concat()));
        }
        for chunk in steps(region.len(), chunk_bytes / size_of::<T>()) {
            let (offset, bytes) = byte_span::<T>(&chunk);
            let buffer = self.writable_buffer(allocator, chunk_bytes)?;
            let mut view = buffer.get_mapped_range_mut(..bytes).map_err(unmapped)?;
            let staged = view.slice(..);
            share_out(pool, bytes, |grain| fill(staged, values, region, chunk, grain));
            drop(view);
            buffer.unmap();
            let offset = (start * size_of::<T>()) as u64 + offset;
            let submission =
                queue.submit(|it| it.copy((&buffer, 0), (&target.raw, offset), bytes))?;
            buffer.map_async(MapMode::Write, .., drop);
            self.uploads.push_back((buffer, submission));
        }
        Ok(())
    }

    /// Starts copying `source` over `region` of `out`. The last chunks are left on their way, so
    /// that the host can drain them while the device computes the next block.
    pub fn download<T: Scalar>(
        &mut self,
        allocator: &mut Allocator<'_>,
        pool: &ThreadPool,
        source: &DeviceBuffer,
        out: &mut [T],
        region: Region,
    ) -> Result<()> {
        let queue = &allocator.gpu.queue;
        let chunk_bytes = allocator.gpu.limits().staging_bytes();
        for chunk in steps(region.len(), chunk_bytes / size_of::<T>()) {
            self.receive(queue, pool, out, STAGING_BUFFERS - 1)?;
            let fetch = self.fetch(allocator, queue.commands(), source, byte_span::<T>(&chunk))?;
            self.downloads.push_back(Download { fetch, region, chunk });
        }
        Ok(())
    }

    /// Runs `commands`, and then extends `items` to `len` from `source`, by at most one chunk.
    pub fn read<I: Pod>(
        &mut self,
        allocator: &mut Allocator<'_>,
        commands: Commands<'_>,
        source: &DeviceBuffer,
        len: usize,
        items: &mut Vec<I>,
    ) -> Result<()> {
        let fetch = self.fetch(allocator, commands, source, byte_span::<I>(&(items.len()..len)))?;
        self.collect(&allocator.gpu.queue, fetch, |staged| {
            items.extend_from_slice(bytemuck::cast_slice(staged))
        })
    }

    fn fetch(
        &mut self,
        allocator: &mut Allocator<'_>,
        mut commands: Commands<'_>,
        source: &DeviceBuffer,
        (offset, bytes): (u64, u64),
    ) -> Result<Fetch> {
        let queue = &allocator.gpu.queue;
        let room = RING_BYTES + allocator.gpu.limits().staging_bytes();
        let new = || allocator.allocate(room, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let buffer = self.idle_downloads.pop().map_or_else(new, Ok)?;
        commands.copy((&source.raw, offset), (&buffer, RING_BYTES as u64), bytes);
        let steps = commands.copy_receipts(&buffer, 0);
        let submission = queue.send(commands)?;
        buffer.map_async(MapMode::Read, ..RING_BYTES as u64 + bytes, drop);
        Ok(Fetch { buffer, submission, bytes, steps })
    }

    /// Waits for the bytes, and hands them to `take` if all that led to them has run.
    fn collect(&mut self, queue: &Queue, fetch: Fetch, take: impl FnOnce(&[u8])) -> Result<()> {
        let Fetch { buffer, submission, bytes, steps } = fetch;
        queue.wait(Some(submission))?;
        let view = buffer.get_mapped_range(..RING_BYTES as u64 + bytes).map_err(unmapped)?;
        let (ring, staged) = view.split_at(RING_BYTES);
        queue.receipts.verify(ring, steps)?;
        take(staged);
        drop(view);
        buffer.unmap();
        self.idle_downloads.push(buffer);
        Ok(())
    }

    /// Drains all but the `latest` chunks into `out`, making NaNs and zeros canonical on the way.
    pub fn receive<T: Scalar>(
        &mut self,
        queue: &Queue,
        pool: &ThreadPool,
        out: &mut [T],
        latest: usize,
    ) -> Result<()> {
        while self.downloads.len() > latest
            && let Some(Download { fetch, region, chunk }) = self.downloads.pop_front()
        {
            let (bytes, target) = (fetch.bytes, &mut out[region.position(chunk.start)..]);
            self.collect(queue, fetch, |staged| {
                let staged: &[T] = bytemuck::cast_slice(staged);
                share_out(pool, bytes, |grain| drain(staged, target, region, chunk, grain));
            })?;
        }
        Ok(())
    }

    fn writable_buffer(
        &mut self,
        allocator: &mut Allocator<'_>,
        bytes: usize,
    ) -> Result<Arc<Allocation>> {
        let queue = &allocator.gpu.queue;
        if self.uploads.len() == STAGING_BUFFERS
            && let Some((buffer, submission)) = self.uploads.pop_front()
        {
            queue.wait(Some(submission))?;
            return Ok(buffer);
        }
        let buffer = allocator.allocate(bytes, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC)?;
        buffer.map_async(MapMode::Write, .., drop);
        queue.wait(None)?;
        Ok(buffer)
    }
}

fn byte_span<T>(chunk: &Range<usize>) -> (u64, u64) {
    ((chunk.start * size_of::<T>()) as u64, (chunk.len() * size_of::<T>()) as u64)
}

/// Calls `copy` with the most bytes that one thread should take.
fn share_out(pool: &ThreadPool, bytes: u64, copy: impl FnOnce(usize) + Send) {
    if bytes > SERIAL_BYTES as u64 {
        on_pool(pool, || copy(SERIAL_BYTES));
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
fn drain<T: Scalar>(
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
    vectorised(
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
