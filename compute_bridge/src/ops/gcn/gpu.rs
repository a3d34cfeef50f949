//! The steps of an epoch on the GPU. They are queued, and go out together when the loss is read.

use super::Training;
use super::epoch::{Backend, Constants, Dropout, Factor, Step};
use crate::backend::{DeviceBuffer, Dispatch, Job, Shader};
use crate::ops::op::Op;
use crate::ops::{gemm, spmm};
use crate::tensor::{Csr, Element, Matrix, Result};

/// Two graphs, the features twice, five buffers of activations, and the partial sums of products.
pub(super) const BUFFERS: usize = 24;
/// Of the loops in the cross-entropy, most of which compute a power.
pub(super) const TURNS_PER_CLASS: usize = 32;
// The steps of steps.wgsl.
const COPY: usize = 0;
const ACTIVATE: usize = 1;
const CROSS_ENTROPY: usize = 2;
const DEACTIVATE: usize = 3;
const SGD: usize = 4;
const ADAM: usize = 5;

const THREADS: usize = 256;

pub(super) struct GpuBackend<'a, 'job> {
    job: &'a mut Job<'job>,
    labels: DeviceBuffer,
    /// For a binding that a step does not use.
    unused: DeviceBuffer,
    /// Of the epoch that is queued.
    constants: Option<DeviceBuffer>,
    queued: Vec<Dispatch>,
}

impl<'a, 'job> GpuBackend<'a, 'job> {
    pub fn new(job: &'a mut Job<'job>, labels: &[u32]) -> Result<Self> {
        let (labels, unused) = (job.upload_all(labels, None)?, job.scratch::<u32>(1)?);
        Ok(Self { job, labels, unused, constants: None, queued: Vec::new() })
    }
}

impl<T: Element> Backend<'_, T> for GpuBackend<'_, '_> {
    type Buffer = DeviceBuffer;

    fn load(&mut self, Matrix { values, owner, .. }: Matrix<'_, T>) -> Result<DeviceBuffer> {
        self.job.upload_all(values, owner)
    }

    fn copy(&mut self, values: &[T]) -> Result<DeviceBuffer> {
        self.job.upload_all(values, None)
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
            job.upload_all(&[boost, one_over_labels, weight_decay, rate, epsilon], None)
        };
        let constants = self.constants.take().map_or_else(|| self.job.as_kernel(upload), Ok)?;
        let none = Dropout { seed: 0, threshold: 0 };
        let (number, Dropout { seed, threshold }, side, decays) = match step {
            Step::Copy(dropout) => (COPY, dropout, None, false),
            Step::Activate(dropout) => (ACTIVATE, dropout, None, false),
            Step::CrossEntropy { losses } => (CROSS_ENTROPY, none, Some(losses), false),
            Step::Deactivate => (DEACTIVATE, none, None, false),
            Step::Descend { moments, decays } => {
                (if moments.is_some() { ADAM } else { SGD }, none, moments, decays)
            }
        };
        let count = if number == CROSS_ENTROPY { rows } else { rows * width };
        self.queued.push(Dispatch::new(
            Shader::new(T::DTYPE, Training::<T>::SHADERS)
                .number("THREADS", THREADS)
                .number("STEP", number)
                .outputs(2),
            count.div_ceil(THREADS),
            vec![count, width, seed as usize, threshold as usize, decays.into()],
            [&*target, side.as_deref().unwrap_or(&self.unused), other, &self.labels, &constants]
                .map(Clone::clone)
                .into(),
        ));
        self.constants = Some(constants);
        Ok(())
    }

    fn read(&mut self, buffer: &DeviceBuffer, out: &mut [T]) -> Result<()> {
        if self.constants.take().is_some() {
            self.job.compute(std::mem::take(&mut self.queued))?;
        }
        self.job.read_into(buffer, out)
    }
}
