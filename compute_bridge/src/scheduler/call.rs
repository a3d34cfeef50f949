//! Runs the stages of one call on one device.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use super::capabilities::Subject;
use super::executor::Executor;
use crate::backend::{Cancel, Gpu, HostPool, Limits, Phases, RawBuffer, Throttle};
use crate::ops::{Outline, Stage};
use crate::program::Program;
use crate::tensor::{Error, Owner, Result};

/// All that placement needs to know of a call.
pub(crate) struct Summary {
    pub outlines: Vec<Outline>,
    /// Equal for calls with the same shapes, whose operands are equally lasting.
    pub shapes: u64,
}

/// How one stage would run on the GPU.
#[derive(Debug, Clone, Default)]
pub(crate) struct StagePlan {
    pub kernel: &'static str,
    pub is_one_block: bool,
    pub keeps_result: bool,
    pub uploaded_each_run: usize,
    pub uploaded_once: usize,
    /// The owner of an operand that would be uploaded once.
    pub missing: Option<Owner>,
    pub downloaded: usize,
}

pub(crate) struct Call<'a> {
    pub summary: Summary,
    /// The GPU kernel to use, if not the best.
    pub named_kernel: Option<&'static str>,
    executor: &'a Executor,
    program: &'a dyn Program,
    cancel: &'a Cancel,
    /// They stand for the result of each stage but the last, while the call is planned.
    placeholders: Vec<RawBuffer>,
}

impl<'a> Call<'a> {
    pub fn new(
        executor: &'a Executor,
        program: &'a dyn Program,
        cancel: &'a Cancel,
    ) -> Result<Self> {
        let mut outlines = Vec::new();
        let mut placeholders = Vec::new();
        let mut shapes = DefaultHasher::new();
        for index in 0..program.len() {
            let stage = program.stage(index, last_of(&placeholders))?;
            let (outline, inputs) = (stage.outline(), stage.operands());
            (outline.dtype, &outline.shape, outline.work.family).hash(&mut shapes);
            inputs
                .iter()
                .for_each(|input| (input.owner.is_some(), input.addresses.len()).hash(&mut shapes));
            drop(inputs);
            drop(stage);
            if index + 1 < program.len() {
                placeholders.push(HostPool::placeholder(outline.output_bytes())?);
            }
            outlines.push(outline);
        }
        let summary = Summary { outlines, shapes: shapes.finish() };
        Ok(Self { summary, named_kernel: None, executor, program, cancel, placeholders })
    }

    /// The number of values in the result.
    pub fn output_len(&self) -> usize {
        self.summary.outlines.last().map_or(0, |outline| outline.output_len)
    }

    /// Room for the result.
    pub fn allocate(&self) -> Result<RawBuffer> {
        self.executor
            .cpu
            .memory
            .take_raw(self.summary.outlines.last().map_or(0, Outline::output_bytes))
    }

    /// How the call would run on `gpu`, or on a typical one, or what stands in the way.
    pub fn route(&self, gpu: Option<&Gpu>) -> Result<Vec<StagePlan>, String> {
        let limits = gpu.map_or(Limits::TYPICAL, Gpu::limits);
        let mut plans = Vec::<StagePlan>::new();
        for (index, outline) in self.summary.outlines.iter().enumerate() {
            let previous = last_of(&self.placeholders[..index]);
            let stage = self.program.stage(index, previous).map_err(|cause| cause.to_string())?;
            let kernel =
                self.named_kernel.unwrap_or_else(|| self.best_kernel(&*stage, outline, &limits));
            stage.check(kernel, &limits)?;
            let is_one_block = stage.fits_one_block(&limits);
            let mut plan = StagePlan {
                kernel,
                is_one_block,
                downloaded: outline.output_bytes(),
                ..StagePlan::default()
            };
            let mut inputs = stage.operands();
            if let Some(before) = plans.last_mut()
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
                    None => plan.uploaded_each_run += input.addresses.len(),
                    Some(owner) if missing > 0 => {
                        plan.uploaded_once += missing;
                        plan.missing.get_or_insert_with(|| owner.clone());
                    }
                    Some(_) => {}
                }
            }
            plans.push(plan);
        }
        Ok(plans)
    }

    fn best_kernel(&self, stage: &dyn Stage, outline: &Outline, limits: &Limits) -> &'static str {
        let usual = stage.usual_kernel(limits);
        let costs = self.executor.costs();
        let class = Subject::of(outline, usual);
        let tuned = costs.capabilities.winners.near(class, outline.work.size());
        let tuned =
            tuned.and_then(|tuned| stage.gpu_kernels().into_iter().find(|name| *name == tuned));
        tuned.filter(|tuned| stage.check(tuned, limits).is_ok()).unwrap_or(usual)
    }

    pub fn on_cpu(&self, out: &mut [u8]) -> Result<Vec<Phases>> {
        let pool = self.executor.cpu.pool()?;
        let cancel = self.cancel;
        let monitor = self.executor.cpu.monitor();
        self.each_stage(out, &[], |_, stage, out| {
            let throttle = Throttle::new(cancel, monitor);
            let started = Instant::now();
            pool.install(|| stage.on_cpu(&throttle, out));
            let paced = throttle.rested() / pool.current_num_threads() as u32;
            let kernel = started.elapsed().saturating_sub(paced);
            cancel.check()?;
            stage.finish_on(&pool, out);
            Ok(Phases { kernel, paced, ..Phases::default() })
        })
    }

    pub fn on_gpu(&self, gpu: &Gpu, out: &mut [u8]) -> Result<Vec<Phases>> {
        let (pool, last) = (self.executor.cpu.copying_pool()?, self.program.len() - 1);
        let phases = gpu.run(&pool, self.cancel, |job| {
            // Only now can the budget no longer change.
            let plans = self.route(Some(gpu)).map_err(Error::Gpu)?;
            self.each_stage(out, &plans, |index, stage, out| {
                let StagePlan { kernel, keeps_result, .. } = plans[index];
                let phases = stage.on_gpu(kernel, job, keeps_result, out)?;
                if index < last {
                    stage.finish_on(&pool, out);
                }
                Ok(phases)
            })
        })?;
        self.program
            .stage(last, last_of(&self.placeholders))?
            .finish_on(&*self.executor.cpu.pool()?, out);
        Ok(phases)
    }

    /// At most two results are in memory at a time, and none that `plans` keep on the GPU.
    fn each_stage(
        &self,
        out: &mut [u8],
        plans: &[StagePlan],
        mut run: impl FnMut(usize, &dyn Stage, &mut [u8]) -> Result<Phases>,
    ) -> Result<Vec<Phases>> {
        let mut previous = None::<RawBuffer>;
        let run_stage = |(index, outline): (usize, &Outline)| {
            let mut own = match plans.get(index) {
                _ if index + 1 == self.program.len() => None,
                Some(plan) if plan.keeps_result => {
                    Some(HostPool::placeholder(outline.output_bytes())?)
                }
                _ => Some(self.executor.cpu.memory.take_raw(outline.output_bytes())?),
            };
            let stage = self.program.stage(index, previous.as_deref().unwrap_or_default())?;
            let phases = run(index, &*stage, own.as_deref_mut().unwrap_or(&mut *out));
            drop(stage);
            previous = own;
            phases
        };
        self.summary.outlines.iter().enumerate().map(run_stage).collect()
    }
}

fn last_of(results: &[RawBuffer]) -> &[u8] {
    results.last().map_or(&[], |last| last)
}
