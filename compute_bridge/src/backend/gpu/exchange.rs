//! For kernels that take turns with the host, instead of leaving one result to download.

use std::time::Instant;

use bytemuck::Pod;
use rayon::ThreadPool;

use super::buffers::Allocator;
use super::queue::Commands;
use super::{DeviceBuffer, Dispatch, Job, Workspace};
use crate::backend::device::Phases;
use crate::backend::throttle::Throttle;
use crate::tensor::{Error, Result};

const COUNTER_BYTES: u64 = size_of::<u32>() as u64;

impl<'a> Job<'a> {
    pub(crate) fn throttle(&self) -> &'a Throttle<'a> {
        self.throttle
    }

    /// Runs `work` with threads for the host's turns, whose time counts as the kernel's.
    pub(crate) fn with_host_threads(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<()> + Send,
    ) -> Result<()> {
        self.with_host_turns(|job, pool| on_pool(pool, || work(job)))
    }

    /// The same on this thread, which gives `work` the pool.
    pub(crate) fn with_host_turns(
        &mut self,
        work: impl FnOnce(&mut Self, &ThreadPool) -> Result<()>,
    ) -> Result<()> {
        let (pool, before) = (self.pool, self.stage.phases.total());
        let rested = self.throttle.rested();
        let started = Instant::now();
        work(self, pool)?;
        let accounted = self.stage.phases.total() - before + (self.throttle.rested() - rested);
        self.stage.phases.kernel += started.elapsed().saturating_sub(accounted);
        Ok(())
    }

    /// Runs one turn of the device. Its small copies are no operands, and count as the kernel too.
    pub(crate) fn as_kernel<R>(&mut self, turn: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        let Phases { upload, bytes_uploaded, .. } = self.stage.phases;
        let outcome = turn(self);
        self.stage.phases = Phases { upload, bytes_uploaded, ..self.stage.phases };
        outcome
    }

    /// Runs `dispatches`, whose first output starts with a counter, from 0. Makes `items` the start of
    /// that output, up to `len`. Unless they are long, it is all one submission.
    pub(crate) fn compute_list<I: Pod>(
        &mut self,
        mut dispatches: Vec<Dispatch>,
        len: usize,
        items: &mut Vec<I>,
    ) -> Result<()> {
        let mut pipelines = self.pipelines(&dispatches)?;
        let (output, throttle, queue) =
            (dispatches[0].buffers[0].clone(), self.throttle, &self.gpu.queue);
        items.clear();
        let clear = |commands: &mut Commands<'_>| commands.clear(&output.raw, COUNTER_BYTES);
        let is_long = self.workspace.speeds.portion(&dispatches).is_some();
        if is_long {
            queue.submit(clear)?;
            self.shorten(&mut dispatches, &mut pipelines)?;
        }
        let run = || {
            let mut commands = queue.commands();
            if !is_long {
                clear(&mut commands);
            }
            self.record(&mut commands, &dispatches, &pipelines);
            let len = len.min(self.limits().staging_bytes() / size_of::<I>());
            self.read_after(commands, &output, len, items)
        };
        throttle.chunk(run).unwrap_or(Err(Error::Cancelled))
    }

    /// Fills `out` from the start of `buffer`, bit for bit.
    pub(crate) fn read_into<I: Pod>(&mut self, buffer: &DeviceBuffer, out: &mut [I]) -> Result<()> {
        let mut items = Vec::new();
        self.read_more(buffer, out.len(), &mut items).map(|()| out.copy_from_slice(&items))
    }

    /// Extends `items`, which is the start of `buffer`, to `len`.
    pub(crate) fn read_more<I: Pod>(
        &mut self,
        buffer: &DeviceBuffer,
        len: usize,
        items: &mut Vec<I>,
    ) -> Result<()> {
        items.reserve(len.saturating_sub(items.len()));
        while items.len() < len {
            let end = len.min(items.len() + self.limits().staging_bytes() / size_of::<I>());
            self.read_after(self.gpu.queue.commands(), buffer, end, items)?;
        }
        Ok(())
    }

    fn read_after<I: Pod>(
        &mut self,
        commands: Commands<'_>,
        buffer: &DeviceBuffer,
        len: usize,
        items: &mut Vec<I>,
    ) -> Result<()> {
        self.stage.phases.bytes_downloaded += (len - items.len()) * size_of::<I>();
        let Workspace { scratch, staging, .. } = &mut *self.workspace;
        staging.read(&mut Allocator { gpu: self.gpu, scratch }, commands, buffer, len, items)
    }
}

/// Runs `work` on `pool`, for a thread that holds the GPU.
pub(super) fn on_pool<R: Send>(pool: &ThreadPool, work: impl FnOnce() -> R + Send) -> R {
    if rayon::current_thread_index().is_none() || pool.current_thread_index().is_some() {
        return pool.install(work);
    }
    // A worker of another pool would pick up other tasks meanwhile, which may wait for the GPU.
    std::thread::scope(|scope| scope.spawn(|| pool.install(work)).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
