use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use rayon::ThreadPool;

use super::buffers::Allocator;
use super::residents::ResidentKey;
use super::{DeviceBuffer, Dispatch, Gpu, Limits, Region, Shader, Workspace};
use crate::backend::device::Phases;
use crate::backend::throttle::Throttle;
use crate::tensor::{Dtype, Matrix, Owner, Result, Scalar, tiles};

pub(crate) const POISON_WGSL: &str = include_str!("poison.wgsl");
const POISON_THREADS: usize = 256;

/// The sole use of the GPU for one operation, or for a program, with an account of the cost.
pub struct Job<'a> {
    pub(super) gpu: &'a Gpu,
    pub(super) workspace: &'a mut Workspace,
    pub(super) pool: &'a ThreadPool,
    pub(super) throttle: &'a Throttle<'a>,
    pub(super) stage: StageState,
    /// Otherwise a kernel that skips an element may find the right value left over there.
    pub(crate) poisons_scratch: bool,
    /// Whether only a stage that downloads waits for the device, and is charged with those before it.
    pub(crate) queues_stages: bool,
    /// The results of earlier stages, by the address of the host memory that was spared their copy.
    carried: HashMap<usize, DeviceBuffer>,
    /// While it is `Some`, what is dispatched is also kept there, with its buffers, to be run again.
    pub(crate) recording: Option<Vec<Dispatch>>,
}

#[derive(Default)]
pub(super) struct StageState {
    pub phases: Phases,
    /// Whether it has several blocks, whose copies then overlap the computing of others.
    pub streams: bool,
    pub keeps_result: bool,
    kept: Option<DeviceBuffer>,
    pub computing: Option<wgpu::SubmissionIndex>,
}

impl<'a> Job<'a> {
    pub(super) fn new(
        gpu: &'a Gpu,
        workspace: &'a mut Workspace,
        pool: &'a ThreadPool,
        throttle: &'a Throttle<'a>,
    ) -> Self {
        Self {
            gpu,
            workspace,
            pool,
            throttle,
            stage: StageState::default(),
            poisons_scratch: false,
            queues_stages: false,
            carried: HashMap::new(),
            recording: None,
        }
    }

    /// Runs one operation. With `keeps_result`, `out` stays unwritten, and later operations find
    /// its values on the device; all of them must then be of one block.
    pub(crate) fn stage<T: Scalar>(
        &mut self,
        is_one_block: bool,
        keeps_result: bool,
        out: &mut [T],
        work: impl FnOnce(&mut Self, &mut [T]) -> Result<()>,
    ) -> Result<Phases> {
        self.stage = StageState { streams: !is_one_block, keeps_result, ..StageState::default() };
        let started = Instant::now();
        let rested = self.throttle.rested();
        work(self, out)?;
        self.receive(out)?;
        self.gpu.queue.layer.downloaded(T::DTYPE, bytemuck::cast_slice_mut(out));
        self.carried.extend(self.stage.kept.take().map(|buffer| (out.as_ptr().addr(), buffer)));
        let phases = Phases { paced: self.throttle.rested() - rested, ..self.stage.phases };
        // What is left went into readying operands and buffers, such as a new CSR's schedule.
        let readying = if phases.bytes_uploaded > 0 {
            started.elapsed().saturating_sub(phases.total())
        } else {
            Duration::ZERO
        };
        Ok(Phases { upload: phases.upload + readying, ..phases })
    }

    /// Frees the device's values of `result`, which no later stage reads.
    pub(crate) fn release(&mut self, result: &[u8]) {
        self.carried.remove(&result.as_ptr().addr());
    }

    /// Lets later stages find `buffer` in place of `values`.
    pub(crate) fn carry(&mut self, values: &[u8], buffer: DeviceBuffer) {
        self.carried.insert(values.as_ptr().addr(), buffer);
    }

    /// The device's values of a `result` that was kept there.
    pub(crate) fn carried(&self, result: &[u8]) -> Option<DeviceBuffer> {
        self.carried.get(&result.as_ptr().addr()).cloned()
    }

    /// Runs what was recorded, behind at most one earlier replay.
    pub(crate) fn replay(&mut self, dispatches: Vec<Dispatch>) -> Result<()> {
        (self.queues_stages, self.stage.keeps_result) = (true, true);
        self.compute(dispatches)
    }

    pub(crate) fn limits(&self) -> Limits {
        self.gpu.limits()
    }

    /// The time of a submission that does nothing.
    pub(crate) fn time_launch(&self) -> Result<Duration> {
        let queue = &self.gpu.queue;
        let started = Instant::now();
        queue.wait(Some(queue.submit(|_| {})?)).map(|()| started.elapsed())
    }

    /// Room for `len` values, with any contents.
    pub(crate) fn scratch<T>(&mut self, len: usize) -> Result<DeviceBuffer> {
        let buffer = self.allocator().scratch(len * size_of::<T>())?;
        if self.poisons_scratch {
            self.compute(vec![Dispatch::new(
                Shader::new(Dtype::U32, &[POISON_WGSL]).number("THREADS", POISON_THREADS),
                (len * size_of::<T>()).div_ceil(size_of::<u32>() * POISON_THREADS),
                Vec::new(),
                vec![buffer.clone()],
            )])?;
        }
        Ok(buffer)
    }

    /// Fills `buffer` with zeros, after the work so far.
    pub(crate) fn clear(&mut self, buffer: &DeviceBuffer) -> Result<()> {
        self.gpu.queue.submit(|it| it.clear(&buffer.raw, buffer.raw.size() / 4 * 4)).map(drop)
    }

    fn allocator(&mut self) -> Allocator<'_> {
        Allocator { gpu: self.gpu, scratch: &mut self.workspace.scratch }
    }

    pub(crate) fn upload_all<T: Pod + Sync>(
        &mut self,
        values: &[T],
        owner: Option<&Owner>,
    ) -> Result<DeviceBuffer> {
        self.upload(values, Region::span(0..values.len()), owner)
    }

    /// `region` of `values` on the device. With an owner, it is copied only the first time.
    pub(crate) fn upload<T: Pod + Sync>(
        &mut self,
        values: &[T],
        region: Region,
        owner: Option<&Owner>,
    ) -> Result<DeviceBuffer> {
        if let Some(buffer) = self.carried.get(&values.as_ptr().addr()) {
            return Ok(buffer.clone());
        }
        let keeper = self
            .lasting(owner, size_of_val(values))
            .map(|owner| (ResidentKey::new(owner, values, region), owner));
        self.resident_or(region.len() * size_of::<T>(), keeper, |job, buffer| {
            job.copy_in(values, region, buffer, 0)
        })
    }

    /// `slices` end to end on the device. They are `span` of an operand of `len` values.
    pub(crate) fn upload_joined<T: Pod + Sync>(
        &mut self,
        slices: &[&[T]],
        span: Range<usize>,
        len: usize,
        owner: Option<&Owner>,
    ) -> Result<DeviceBuffer> {
        let keeper = self
            .lasting(owner, len * size_of::<T>())
            .map(|owner| (ResidentKey::joined::<T>(owner, Region::span(span.clone())), owner));
        self.resident_or(span.len() * size_of::<T>(), keeper, |job, buffer| {
            let copy = |at: usize, values: &&[T]| {
                job.copy_in(values, Region::span(0..values.len()), buffer, at)
                    .map(|()| at + values.len())
            };
            slices.iter().try_fold(0, copy).map(drop)
        })
    }

    fn copy_in<T: Pod + Sync>(
        &mut self,
        values: &[T],
        region: Region,
        buffer: &DeviceBuffer,
        at: usize,
    ) -> Result<()> {
        let Workspace { scratch, staging, .. } = &mut *self.workspace;
        let started = Instant::now();
        staging.upload(
            &mut Allocator { gpu: self.gpu, scratch },
            self.pool,
            values,
            region,
            (buffer, at),
        )?;
        self.stage.phases.upload += started.elapsed();
        self.stage.phases.bytes_uploaded += region.len() * size_of::<T>();
        Ok(())
    }

    /// `rows` and `columns` of a row-major `matrix` on the device.
    pub(crate) fn upload_block<T: Scalar>(
        &mut self,
        matrix: &Matrix<'_, T>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<DeviceBuffer> {
        let region = Region::rectangle(rows.clone(), columns.clone(), matrix.columns);
        if !matrix.is_stacked() {
            return self.upload(matrix.values, region, matrix.owner);
        }
        let owner = self.lasting(matrix.owner, matrix.len() * size_of::<T>());
        let keeper = owner.map(|owner| (ResidentKey::joined::<T>(owner, region), owner));
        // Segments that stay on the device by themselves spare most of the upload after a write.
        let keeps_segments = region.len() == matrix.len()
            && self.limits().can_keep(2 * region.len() * size_of::<T>());
        self.resident_or(region.len() * size_of::<T>(), keeper, |job, block| {
            for tile in tiles(rows.clone(), usize::MAX, matrix.seams()) {
                let (values, at) =
                    (matrix.band(&tile).values, (tile.start - rows.start) * columns.len());
                let segment = matrix.segments.iter().rfind(|it| it.first_row == tile.start);
                match segment.filter(|it| keeps_segments && it.owner.is_some()) {
                    Some(segment) => {
                        let part = job.upload_all(values, segment.owner)?;
                        let (offset, bytes) =
                            ((at * size_of::<T>()) as u64, size_of_val(values) as u64);
                        job.gpu
                            .queue
                            .submit(|it| it.copy((&part.raw, 0), (&block.raw, offset), bytes))?;
                    }
                    None => {
                        let own = Region::rectangle(0..tile.len(), columns.clone(), matrix.columns);
                        job.copy_in(values, own, block, at)?;
                    }
                }
            }
            Ok(())
        })
    }

    /// The owner of an operand, if one of this size is worth keeping.
    fn lasting<'o>(&self, owner: Option<&'o Owner>, bytes: usize) -> Option<&'o Owner> {
        owner.filter(|_| self.limits().can_keep(bytes))
    }

    fn resident_or(
        &mut self,
        bytes: usize,
        keeper: Option<(ResidentKey, &Owner)>,
        fill: impl FnOnce(&mut Self, &DeviceBuffer) -> Result<()>,
    ) -> Result<DeviceBuffer> {
        let Some((key, owner)) = keeper else {
            let buffer = self.allocator().scratch(bytes)?;
            return fill(self, &buffer).map(|()| buffer);
        };
        if let Some(buffer) = self.gpu.residents.lock().get(key) {
            return Ok(buffer);
        }
        let started = Instant::now();
        let buffer = self.allocator().storage(bytes)?;
        self.stage.phases.upload += started.elapsed();
        fill(self, &buffer)?;
        self.gpu.residents.lock().insert(key, owner, buffer.clone());
        Ok(buffer)
    }

    /// Waits until the downloads so far have reached `out`.
    pub(crate) fn receive<T: Scalar>(&mut self, out: &mut [T]) -> Result<()> {
        let started = Instant::now();
        self.workspace.staging.receive(&self.gpu.queue, self.pool, out, 0)?;
        // A kernel that reads back as it goes has no download, and must teach the curve nothing.
        if !self.stage.phases.download.is_zero() {
            self.stage.phases.download += started.elapsed();
        }
        Ok(())
    }

    /// Copies `buffer` over `region` of `out`, by the end of the stage.
    pub(crate) fn download<T: Scalar>(
        &mut self,
        buffer: &DeviceBuffer,
        out: &mut [T],
        region: Region,
    ) -> Result<()> {
        if self.stage.keeps_result {
            self.stage.kept = Some(buffer.clone());
            return Ok(());
        }
        let Workspace { scratch, staging, .. } = &mut *self.workspace;
        let started = Instant::now();
        staging.download(
            &mut Allocator { gpu: self.gpu, scratch },
            self.pool,
            buffer,
            out,
            region,
        )?;
        self.stage.phases.download += started.elapsed();
        self.stage.phases.bytes_downloaded += region.len() * size_of::<T>();
        Ok(())
    }
}
