//! Runs the stages of one call on one device.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use crate::capabilities::Subject;
use crate::chain::{Outline, Stage, Stages};
use crate::gpu::{Gpu, Limits};
use crate::host_memory::HostPool;
use crate::machine::Machine;
use crate::{Cancel, Dtype, Element, Error, HostBuffer, Owner, Pace, Phases, Result};

/// All that placement needs to know of a call, whatever its precision.
pub(crate) struct Summary {
    pub dtype: Dtype,
    pub outlines: Vec<Outline>,
    /// Equal for calls with the same shapes, whose operands are equally lasting.
    pub shapes: u64,
}

/// How one stage would run on the GPU.
#[derive(Debug, Clone, Default)]
pub(crate) struct Leg {
    pub kernel: &'static str,
    pub is_one_block: bool,
    pub keeps_result: bool,
    pub uploaded_each_run: usize,
    pub uploaded_once: usize,
    /// The owner of an operand that would be uploaded once.
    pub missing: Option<Owner>,
    pub downloaded: usize,
}

pub(crate) struct Call<'a, T> {
    pub summary: Summary,
    /// The GPU kernel to use, if not the best.
    pub named_kernel: Option<&'static str>,
    machine: &'a Machine,
    stages: &'a dyn Stages<T>,
    cancel: &'a Cancel,
    /// They stand for the result of each stage but the last, while the call is planned.
    placeholders: Vec<HostBuffer<T>>,
}

impl<'a, T: Element> Call<'a, T> {
    pub fn new(
        machine: &'a Machine,
        stages: &'a dyn Stages<T>,
        cancel: &'a Cancel,
    ) -> Result<Self> {
        let mut outlines = Vec::new();
        let mut placeholders = Vec::new();
        let mut shapes = DefaultHasher::new();
        for index in 0..stages.len() {
            let stage = stages.stage(index, last_of(&placeholders))?;
            let (outline, inputs) = (stage.outline(), stage.inputs());
            (T::DTYPE, &outline.shape, outline.work.family).hash(&mut shapes);
            inputs
                .iter()
                .for_each(|input| (input.owner.is_some(), input.addresses.len()).hash(&mut shapes));
            drop(inputs);
            drop(stage);
            if index + 1 < stages.len() {
                placeholders.push(HostPool::placeholder(outline.output_len)?);
            }
            outlines.push(outline);
        }
        let summary = Summary { dtype: T::DTYPE, outlines, shapes: shapes.finish() };
        Ok(Self { summary, named_kernel: None, machine, stages, cancel, placeholders })
    }

    pub fn output_len(&self) -> usize {
        self.summary.outlines.last().map_or(0, |outline| outline.output_len)
    }

    /// How the call would run on `gpu`, or on a typical one, or what stands in the way.
    pub fn route(&self, gpu: Option<&Gpu>) -> Result<Vec<Leg>, String> {
        let limits = gpu.map_or(Limits::TYPICAL, Gpu::limits);
        let mut legs = Vec::<Leg>::new();
        for (index, outline) in self.summary.outlines.iter().enumerate() {
            let previous = last_of(&self.placeholders[..index]);
            let stage = self.stages.stage(index, previous).map_err(|cause| cause.to_string())?;
            let kernel =
                self.named_kernel.unwrap_or_else(|| self.best_kernel(&*stage, outline, &limits));
            stage.check(kernel, &limits)?;
            let is_one_block = stage.is_one_block(&limits);
            let mut leg = Leg {
                kernel,
                is_one_block,
                downloaded: outline.output_len * size_of::<T>(),
                ..Leg::default()
            };
            let mut inputs = stage.inputs();
            if let Some(before) = legs.last_mut()
                && before.is_one_block
                && is_one_block
                && !self.summary.outlines[index - 1].finishes_on_host
            {
                (before.keeps_result, before.downloaded) = (true, 0);
                inputs.retain(|input| input.addresses.start != previous.as_ptr().addr());
            }

            for input in &inputs {
                let missing = gpu.map_or(input.addresses.len(), |gpu| gpu.bytes_missing(input));
                match input.owner.filter(|_| limits.can_keep(input.addresses.len())) {
                    None => leg.uploaded_each_run += input.addresses.len(),
                    Some(owner) if missing > 0 => {
                        leg.uploaded_once += missing;
                        leg.missing.get_or_insert_with(|| owner.clone());
                    }
                    Some(_) => {}
                }
            }
            legs.push(leg);
        }
        Ok(legs)
    }

    fn best_kernel(
        &self,
        stage: &dyn Stage<T>,
        outline: &Outline,
        limits: &Limits,
    ) -> &'static str {
        let usual = stage.usual_kernel(limits);
        let experience = self.machine.experience();
        let class = Subject::of(outline, T::DTYPE, usual);
        let tuned = experience.capabilities.winners.near(class, outline.work.size());
        let tuned =
            tuned.and_then(|tuned| stage.gpu_kernels().into_iter().find(|name| *name == tuned));
        tuned.filter(|tuned| stage.check(tuned, limits).is_ok()).unwrap_or(usual)
    }

    pub fn on_cpu(&self, out: &mut [T]) -> Result<Vec<Phases>> {
        let pool = self.machine.pool()?;
        let cancel = self.cancel;
        let monitor = self.machine.cpu_monitor();
        self.each_stage(out, &[], |_, stage, out| {
            let pace = Pace::new(cancel, monitor);
            let started = Instant::now();
            pool.install(|| stage.run_on_cpu(&pace, out));
            let paced = pace.rested() / pool.current_num_threads() as u32;
            let kernel = started.elapsed().saturating_sub(paced);
            cancel.check()?;
            stage.finish(out, &pool);
            Ok(Phases { kernel, paced, ..Phases::default() })
        })
    }

    pub fn on_gpu(&self, gpu: &Gpu, out: &mut [T]) -> Result<Vec<Phases>> {
        let (pool, last) = (self.machine.copying_pool()?, self.stages.len() - 1);
        let phases = gpu.run(&pool, self.cancel, |job| {
            // Only now can the budget no longer change.
            let legs = self.route(Some(gpu)).map_err(Error::Gpu)?;
            self.each_stage(out, &legs, |index, stage, out| {
                let Leg { kernel, is_one_block, keeps_result, .. } = legs[index];
                let phases = job.stage(is_one_block, keeps_result, out, |job, out| {
                    stage.run_on_gpu(kernel, job, out)
                })?;
                if index < last {
                    stage.finish(out, &pool);
                }
                Ok(phases)
            })
        })?;
        self.stages.stage(last, last_of(&self.placeholders))?.finish(out, &*self.machine.pool()?);
        Ok(phases)
    }

    /// At most two results are in memory at a time, and none that `legs` keep on the GPU.
    fn each_stage(
        &self,
        out: &mut [T],
        legs: &[Leg],
        mut run: impl FnMut(usize, &dyn Stage<T>, &mut [T]) -> Result<Phases>,
    ) -> Result<Vec<Phases>> {
        let mut previous = None::<HostBuffer<T>>;
        let run_stage = |(index, outline): (usize, &Outline)| {
            let mut own = match legs.get(index) {
                _ if index + 1 == self.stages.len() => None,
                Some(leg) if leg.keeps_result => Some(HostPool::placeholder(outline.output_len)?),
                _ => Some(self.machine.host_pool.take(outline.output_len)?),
            };
            let stage = self.stages.stage(index, previous.as_deref().unwrap_or_default())?;
            let phases = run(index, &*stage, own.as_deref_mut().unwrap_or(&mut *out));
            drop(stage);
            previous = own;
            phases
        };
        self.summary.outlines.iter().enumerate().map(run_stage).collect()
    }
}

fn last_of<T: Element>(results: &[HostBuffer<T>]) -> &[T] {
    results.last().map_or(&[], |last| last)
}
