//! Runs the steps of a training on the GPU, where their states stay.
//!
//! One step runs stage by stage, and is recorded. The others replay its dispatches, with the buffers
//! of each state and of its successor changing places.

use super::call::{Call, StagePlan, slices};
use super::capabilities::KEPT;
use crate::backend::{DeviceBuffer, Dispatch, Gpu, Job, Limits, Phases};
use crate::ops::Stage;
use crate::program::with_stage;
use crate::tensor::{Error, Result};

/// A state of a training.
pub(crate) struct Resident<'a> {
    /// What the stages take for its values. They are stale once it has a `buffer`.
    pub host: &'a [u8],
    pub buffer: Option<DeviceBuffer>,
    /// The stage that computes its successor.
    pub next: usize,
}

/// The dispatches of the stages that change from step to step.
pub(crate) struct Replay {
    dispatches: Vec<Dispatch>,
    /// The buffer that they read for each state, and the one that they write.
    pairs: Vec<[DeviceBuffer; 2]>,
}

impl Replay {
    /// Takes the next step. It may still be running afterwards.
    pub fn advance(&mut self, job: &mut Job<'_>) -> Result<()> {
        for buffer in self.dispatches.iter_mut().flat_map(|it| &mut it.buffers) {
            let other = |[a, b]: &[DeviceBuffer; 2]| {
                [(a, b), (b, a)].into_iter().find(|it| it.0 == buffer).map(|it| it.1.clone())
            };
            if let Some(other) = self.pairs.iter().find_map(other) {
                *buffer = other;
            }
        }
        self.pairs.iter_mut().for_each(|pair| pair.swap(0, 1));
        job.replay(self.dispatches.clone())
    }

    /// The latest value of each state.
    pub fn states(&self) -> impl Iterator<Item = &DeviceBuffer> {
        self.pairs.iter().map(|[_, written]| written)
    }
}

impl Call<'_> {
    /// Whether the device can hold every operand and every result at once.
    pub(super) fn fits_resident(&self, plans: &[StagePlan], limits: &Limits) -> bool {
        let (results, mut operands) = (slices(&self.placeholders), Vec::new());
        for index in 0..plans.len() {
            let note = |stage: &dyn Stage| {
                Ok(Vec::from_iter(stage.operands().into_iter().map(|it| it.addresses)))
            };
            operands.extend(with_stage(self.stages, index, &results, note).into_iter().flatten());
        }
        operands.sort_unstable_by_key(|it| (it.start, it.end));
        operands.dedup();
        let successors = (0..plans.len()).filter(|&it| self.stages.is_output(it));
        let bytes = successors.map(|it| self.summary.outlines[it].output_bytes()).sum::<usize>()
            + operands.iter().map(ExactSizeIterator::len).sum::<usize>();
        // The rest is for staging, partial sums and the slack of reused buffers.
        plans.iter().all(|it| it.is_one_block) && bytes < limits.budget_bytes / 2
    }

    /// Takes one step, and gives the time of each stage. It records those that `are_replayed`.
    pub fn step_on_gpu(
        &self,
        (gpu, plans): (&Gpu, &[StagePlan]),
        states: &[Resident<'_>],
        are_replayed: &[bool],
        is_timed: bool,
    ) -> Result<(Replay, Vec<Phases>)> {
        let memory = &self.executor.cpu.memory;
        gpu.run(&*self.executor.cpu.copying_pool()?, self.cancel, |job| {
            job.queues_stages = !is_timed;
            let mut before = Vec::new();
            for Resident { host, buffer, .. } in states {
                let upload = || job.upload_all::<u32>(bytemuck::cast_slice(host), None);
                before.push(buffer.clone().map_or_else(upload, Ok)?);
                job.carry(host, before[before.len() - 1].clone());
            }
            let (mut results, mut dispatches, mut phases) = (Vec::new(), Vec::new(), Vec::new());
            for (index, plan) in plans.iter().enumerate() {
                let mut out = memory.placeholder(self.summary.outlines[index].output_bytes())?;
                job.recording = are_replayed[index].then(Vec::new);
                phases.push(with_stage(self.stages, index, &slices(&results), |stage| {
                    let kernel = if plan.kernel == KEPT {
                        stage.usual_kernel(&job.limits())
                    } else {
                        plan.kernel
                    };
                    stage.on_gpu(kernel, job, true, &mut out)
                })?);
                dispatches.extend(job.recording.take().into_iter().flatten());
                results.push(out);
                for spent in self.stages.reads(index) {
                    if !self.stages.is_output(spent) && !self.is_read_from(spent, index + 1) {
                        job.release(&results[spent]);
                    }
                }
            }
            let pair = |(read, state): (_, &Resident<'_>)| {
                Some([read, job.carried(&results[state.next])?])
            };
            let pairs = before.into_iter().zip(states).map(pair).collect::<Option<_>>();
            // Only a budget that has shrunk since the plans were made could cut a stage into blocks.
            let is_whole =
                self.route(Some(gpu)).is_ok_and(|plans| plans.iter().all(|it| it.keeps_result));
            let pairs = pairs
                .filter(|_| is_whole)
                .ok_or_else(|| Error::Gpu("a training no longer fits the vram_budget".into()))?;
            Ok((Replay { dispatches, pairs }, phases))
        })
    }
}
