//! Runs shaders for a job.

use std::time::Instant;

use wgpu::{BindGroup, ComputePipeline};

use super::queue::Commands;
use super::{DeviceBuffer, Job, Shader, shader};
use crate::tensor::{Error, Result, steps};

const FIRST_DISPATCHES: usize = 6;
/// An iteration has no more dispatches. Those of the next have the same bindings.
const LONGEST_PERIOD: usize = 6;

/// One run of a shader over a one-dimensional grid of any length.
#[derive(Clone)]
pub(crate) struct Dispatch {
    pub shader: Shader,
    first_group: usize,
    pub workgroups: usize,
    /// The fields of the shader's `Params` after `first_group`.
    pub params: Vec<usize>,
    /// The outputs, then the inputs.
    pub buffers: Vec<DeviceBuffer>,
    /// Its multiplications, or 0 if it only passes over its buffers once and so cannot take long.
    pub(super) cost: usize,
}

impl Dispatch {
    pub fn new(
        shader: Shader,
        workgroups: usize,
        params: Vec<usize>,
        buffers: Vec<DeviceBuffer>,
    ) -> Self {
        Self { shader, first_group: 0, workgroups, params, buffers, cost: 0 }
    }

    pub fn costing(self, cost: usize) -> Self {
        Self { cost, ..self }
    }

    /// Covers its grid in calls of at `most` workgroups.
    fn launch(&self, pass: &mut wgpu::ComputePass<'_>, most: usize) {
        for groups in steps(self.workgroups, most) {
            // Every parameter is a count or a position within one binding or one CSR, so it fits.
            let first_group = [self.first_group + groups.start];
            let params = first_group.iter().chain(&self.params);
            let params: Vec<u32> = params.map(|&value| value as u32).collect();
            pass.set_immediates(0, bytemuck::cast_slice(&params));
            pass.dispatch_workgroups(groups.len() as u32, 1, 1);
        }
    }

    /// Takes its first `workgroups` away.
    fn split_off(&mut self, workgroups: usize) -> Self {
        let cost =
            (self.cost as u128 * workgroups as u128 / self.workgroups.max(1) as u128) as usize;
        let front = Self { workgroups, cost, ..self.clone() };
        self.first_group += workgroups;
        self.workgroups -= workgroups;
        self.cost -= cost;
        front
    }
}

impl Job<'_> {
    /// Runs `dispatches` in order. This is the chunk between which a job is paced or cancelled.
    pub(crate) fn compute(&mut self, mut dispatches: Vec<Dispatch>) -> Result<()> {
        if let Some(recording) = &mut self.recording {
            recording.extend_from_slice(&dispatches);
        }
        let mut pipelines = self.pipelines(&dispatches)?;
        let queue = &self.gpu.queue;
        let is_queued = self.queues_stages && self.stage.keeps_result;
        let overlaps = (self.stage.streams || is_queued) && !self.throttle.is_governed();
        let waiting = Instant::now();
        if !overlaps && !self.queues_stages {
            queue.wait(None)?;
            self.stage.phases.upload += waiting.elapsed();
        }
        let (shortening, rested) = (Instant::now(), self.throttle.rested());
        self.shorten(&mut dispatches, &mut pipelines)?;
        self.stage.phases.kernel +=
            shortening.elapsed().saturating_sub(self.throttle.rested() - rested);

        let run = || {
            let started = Instant::now();
            let submit = |from: usize, to: usize| {
                queue.submit(|it| self.record(it, &dispatches[from..to], &pipelines[from..to]))
            };
            // The device starts on a long list while the rest of it is recorded.
            let mut sent = 0;
            while dispatches.len() > 2 * (4 * sent).max(FIRST_DISPATCHES) {
                let end = (4 * sent).max(FIRST_DISPATCHES);
                submit(std::mem::replace(&mut sent, end), end)?;
            }
            let submission = submit(sent, dispatches.len())?;
            // When streaming, one block is queued behind the one that runs, and no more.
            if let Some(awaited) =
                if overlaps { self.stage.computing.as_ref() } else { Some(&submission) }
            {
                queue.wait(Some(awaited.clone()))?;
            }
            Ok((submission, started.elapsed()))
        };
        let (submission, elapsed) = self.throttle.chunk(run).unwrap_or(Err(Error::Cancelled))?;
        self.stage.computing = Some(submission);
        self.stage.phases.kernel += elapsed;
        Ok(())
    }

    /// Runs and times the front of `dispatches`, a portion at a time, until the rest is short enough
    /// for one submission.
    pub(super) fn shorten(
        &mut self,
        dispatches: &mut Vec<Dispatch>,
        pipelines: &mut Vec<ComputePipeline>,
    ) -> Result<()> {
        let queue = &self.gpu.queue;
        while let Some(workgroups) = self.workspace.speeds.portion(dispatches) {
            queue.wait(None)?;
            let portion = [dispatches[0].split_off(workgroups)];
            let run = || {
                let started = Instant::now();
                let submission = queue.submit(|it| self.record(it, &portion, pipelines))?;
                queue.wait(Some(submission)).map(|()| started.elapsed())
            };
            let time = self.throttle.chunk(run).unwrap_or(Err(Error::Cancelled))?;
            self.workspace.speeds.learn(&portion[0], time);
            if dispatches[0].workgroups == 0 {
                dispatches.remove(0);
                pipelines.remove(0);
            }
        }
        Ok(())
    }

    pub(super) fn pipelines(&mut self, dispatches: &[Dispatch]) -> Result<Vec<ComputePipeline>> {
        let started = Instant::now();
        let pipeline = |Dispatch { shader, params, buffers, .. }: &Dispatch| {
            let param_bytes = (1 + params.len()) * size_of::<u32>();
            self.workspace.pipelines.get(&self.gpu.queue, shader, buffers.len(), param_bytes)
        };
        let pipelines = dispatches.iter().map(pipeline).collect();
        self.stage.phases.compile += started.elapsed();
        pipelines
    }

    pub(super) fn bind_group(
        &self,
        pipeline: &ComputePipeline,
        buffers: &[DeviceBuffer],
    ) -> BindGroup {
        shader::bind_group(
            &self.gpu.queue.device,
            pipeline,
            buffers.iter().map(DeviceBuffer::binding),
        )
    }

    pub(super) fn record(
        &self,
        commands: &mut Commands<'_>,
        dispatches: &[Dispatch],
        pipelines: &[ComputePipeline],
    ) {
        let most = self.limits().workgroups;
        commands.compute(|pass| {
            let mut bound = Vec::<BindGroup>::new();
            for (at, (dispatch, pipeline)) in dispatches.iter().zip(pipelines).enumerate() {
                let is_alike = |&other: &usize| {
                    pipelines[other] == *pipeline && dispatches[other].buffers == dispatch.buffers
                };
                bound.push(match (at.saturating_sub(LONGEST_PERIOD)..at).find(is_alike) {
                    Some(other) => bound[other].clone(),
                    None => self.bind_group(pipeline, &dispatch.buffers),
                });
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, &bound[at], &[]);
                match &self.gpu.timeline {
                    Some(timeline) => timeline.time(pass, dispatch, |it| dispatch.launch(it, most)),
                    None => dispatch.launch(pass, most),
                }
            }
        });
    }
}
