use std::time::Instant;

use bytemuck::Pod;
use rayon::ThreadPool;

use super::buffers::ResidentKey;
use super::{DeviceBuffer, Gpu, Limits, Region, Shader, Workspace};
use crate::{Element, Owner, Phases, Result};

/// One run of a shader over a one-dimensional grid of any length.
pub(crate) struct Dispatch {
    pub shader: Shader,
    pub workgroups: usize,
    /// The fields of the shader's `Params` after `first_group`, which the job fills in.
    pub params: Vec<usize>,
    /// The output, then the inputs.
    pub buffers: Vec<DeviceBuffer>,
}

/// An operation's sole use of the GPU, with an account of what it cost.
pub struct Job<'a> {
    gpu: &'a Gpu,
    workspace: &'a mut Workspace,
    pool: &'a ThreadPool,
    pub(super) phases: Phases,
}

impl<'a> Job<'a> {
    pub(super) fn new(gpu: &'a Gpu, workspace: &'a mut Workspace, pool: &'a ThreadPool) -> Self {
        Self { gpu, workspace, pool, phases: Phases::default() }
    }

    pub(crate) fn limits(&self) -> Limits {
        self.gpu.limits
    }

    /// Room for `len` values, with any contents.
    pub(crate) fn scratch<T>(&mut self, len: usize) -> DeviceBuffer {
        self.workspace.scratch.take(&self.gpu.link, len * size_of::<T>())
    }

    /// `region` of `values` on the device. With an owner, it is copied only the first time.
    pub(crate) fn upload<T: Pod + Sync>(
        &mut self,
        values: &[T],
        region: Region,
        owner: Option<&Owner>,
    ) -> Result<DeviceBuffer> {
        let bytes = region.len() * size_of::<T>();
        let Some(owner) = owner else {
            let buffer = self.scratch::<T>(region.len());
            return self.copy_in(values, region, buffer);
        };
        let key = ResidentKey::new(owner, values, region);
        if let Some(buffer) = self.gpu.residents.lock().get(key) {
            return Ok(buffer);
        }
        self.gpu.residents.lock().make_room(bytes);
        let buffer = self.copy_in(values, region, DeviceBuffer::new(&self.gpu.link, bytes))?;
        self.gpu.residents.lock().insert(key, owner, buffer.clone());
        Ok(buffer)
    }

    fn copy_in<T: Pod + Sync>(
        &mut self,
        values: &[T],
        region: Region,
        buffer: DeviceBuffer,
    ) -> Result<DeviceBuffer> {
        let started = Instant::now();
        self.workspace.staging.upload(&self.gpu.link, self.pool, values, region, &buffer)?;
        self.phases.upload += started.elapsed();
        self.phases.bytes_uploaded += region.len() * size_of::<T>();
        Ok(buffer)
    }

    /// Runs `dispatches` in order, and waits for them.
    pub(crate) fn compute(&mut self, dispatches: &[Dispatch]) -> Result<()> {
        let link = &self.gpu.link;
        let pipelines = dispatches.iter().map(|dispatch| {
            let param_bytes = (1 + dispatch.params.len()) * size_of::<u32>();
            self.workspace.pipelines.get(
                link,
                &dispatch.shader,
                dispatch.buffers.len(),
                param_bytes,
            )
        });
        let pipelines = pipelines.collect::<Result<Vec<_>>>()?;

        let waiting = Instant::now();
        link.wait(None)?;
        self.phases.upload += waiting.elapsed();

        let started = Instant::now();
        let submission = link.submit(|commands| {
            let mut pass = commands.begin_compute_pass(&Default::default());
            for (dispatch, pipeline) in dispatches.iter().zip(&pipelines) {
                self.record(&mut pass, dispatch, pipeline);
            }
        })?;
        link.wait(Some(submission))?;
        self.phases.kernel += started.elapsed();
        Ok(())
    }

    fn record(
        &self,
        pass: &mut wgpu::ComputePass<'_>,
        dispatch: &Dispatch,
        pipeline: &wgpu::ComputePipeline,
    ) {
        let entries: Vec<_> = (0..)
            .zip(&dispatch.buffers)
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.binding() })
            .collect();
        let bindings = self.gpu.link.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &entries,
        });
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &bindings, &[]);

        let most = self.gpu.limits.workgroups;
        for first_group in (0..dispatch.workgroups).step_by(most) {
            // Every parameter is a count or a position within one binding or one CSR, so it fits.
            let params: Vec<u32> =
                [first_group].iter().chain(&dispatch.params).map(|&value| value as u32).collect();
            pass.set_immediates(0, bytemuck::cast_slice(&params));
            pass.dispatch_workgroups((dispatch.workgroups - first_group).min(most) as u32, 1, 1);
        }
    }

    /// Copies `buffer` over `region` of `out`.
    pub(crate) fn download<T: Element>(
        &mut self,
        buffer: &DeviceBuffer,
        out: &mut [T],
        region: Region,
    ) -> Result<()> {
        let started = Instant::now();
        self.workspace.staging.download(&self.gpu.link, self.pool, buffer, out, region)?;
        self.phases.download += started.elapsed();
        self.phases.bytes_downloaded += region.len() * size_of::<T>();
        Ok(())
    }
}
