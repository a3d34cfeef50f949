//! The steps of an epoch on the GPU. They are queued, and go out together when the loss is read.

use super::Training;
use super::epoch::{Backend, Constants, Dropout, Factor, Step};
use crate::gpu::{DeviceBuffer, Dispatch, Job, Region, Shader};
use crate::{Csr, Element, Matrix, Op, Result, gemm, spmm};

/// Two graphs, the features twice, five buffers of activations, and the partial sums of products.
pub(super) const BUFFERS: usize = 24;
const THREADS: usize = 256;

pub(super) struct Card<'a, 'job> {
    job: &'a mut Job<'job>,
    labels: DeviceBuffer,
    /// For a binding that a step does not use.
    unused: DeviceBuffer,
    /// Of the epoch that is queued.
    constants: Option<DeviceBuffer>,
    queued: Vec<Dispatch>,
}

impl<'a, 'job> Card<'a, 'job> {
    pub fn new(job: &'a mut Job<'job>, labels: &[u32]) -> Result<Self> {
        let (labels, unused) =
            (job.upload(labels, Region::span(0..labels.len()), None)?, job.scratch::<u32>(1)?);
        Ok(Self { job, labels, unused, constants: None, queued: Vec::new() })
    }
}

impl<T: Element> Backend<'_, T> for Card<'_, '_> {
    type Buffer = DeviceBuffer;

    fn load(&mut self, Matrix { values, owner, .. }: Matrix<'_, T>) -> Result<DeviceBuffer> {
        self.job.upload(values, Region::span(0..values.len()), owner)
    }

    fn copy(&mut self, values: &[T]) -> Result<DeviceBuffer> {
        self.job.upload(values, Region::span(0..values.len()), None)
    }

    fn room(&mut self, len: usize) -> Result<DeviceBuffer> {
        self.job.scratch::<T>(len)
    }

    fn multiply(
        &mut self,
        a: Factor<'_, DeviceBuffer>,
        b: Factor<'_, DeviceBuffer>,
        out: &mut DeviceBuffer,
    ) -> Result<()> {
        let operands =
            [a, b].map(|Factor { values, shape, is_transposed }| (values, shape, is_transposed));
        let room = self.job.limits().buffer_bytes(BUFFERS) / size_of::<T>();
        gemm::dispatches::<T>(self.job, operands, out, room)
            .map(|dispatches| self.queued.extend(dispatches))
    }

    fn aggregate(
        &mut self,
        graph: &Csr<T>,
        x: &DeviceBuffer,
        width: usize,
        out: &mut DeviceBuffer,
    ) -> Result<()> {
        spmm::dispatches(self.job, graph, x, width, out)
            .map(|dispatches| self.queued.extend(dispatches))
    }

    fn apply(
        &mut self,
        step: Step<'_, DeviceBuffer>,
        target: &mut DeviceBuffer,
        (rows, width): (usize, usize),
        other: &DeviceBuffer,
        constants: &Constants<T>,
    ) -> Result<()> {
        let Constants { boost, one_over_labels, weight_decay, rate, epsilon } = *constants;
        let upload = |job: &mut Job<'_>| {
            job.upload(
                &[boost, one_over_labels, weight_decay, rate, epsilon],
                Region::span(0..5),
                None,
            )
        };
        let constants = self.constants.take().map_or_else(|| self.job.as_kernel(upload), Ok)?;
        let none = Dropout { seed: 0, threshold: 0 };
        // The numbers are those of steps.wgsl.
        let (number, Dropout { seed, threshold }, side, decays) = match step {
            Step::Copy(dropout) => (0, dropout, None, false),
            Step::Activate(dropout) => (1, dropout, None, false),
            Step::CrossEntropy { losses } => (2, none, Some(losses), false),
            Step::Deactivate => (3, none, None, false),
            Step::Descend { moments, decays } => {
                (4 + usize::from(moments.is_some()), none, moments, decays)
            }
        };
        let count = if number == 2 { rows } else { rows * width };
        self.queued.push(Dispatch {
            shader: Shader::new(T::DTYPE, Training::<T>::SHADERS)
                .number("THREADS", THREADS)
                .number("STEP", number)
                .outputs(2),
            workgroups: count.div_ceil(THREADS),
            params: vec![count, width, seed as usize, threshold as usize, decays.into()],
            buffers: [
                &*target,
                side.as_deref().unwrap_or(&self.unused),
                other,
                &self.labels,
                &constants,
            ]
            .map(Clone::clone)
            .into(),
        });
        self.constants = Some(constants);
        Ok(())
    }

    fn read(&mut self, buffer: &DeviceBuffer, out: &mut [T]) -> Result<()> {
        if self.constants.take().is_some() {
            self.job.compute(&std::mem::take(&mut self.queued))?;
        }
        self.job.read_into(buffer, out)
    }
}
