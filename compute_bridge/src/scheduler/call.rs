//! Runs the stages of one call on one device.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::capabilities::{KEPT, Subject};
use super::executor::Executor;
use crate::backend::{Cancel, Device, Gpu, Limits, OutsideShader, Phases, RawBuffer, Throttle};
use crate::ops::{Outline, Stage};
use crate::program::{Stages, with_stage};
use crate::tensor::{Error, Owner, Result};

/// Each output starts on a cache line of its own.
const OUTPUT_ALIGNMENT: usize = 64;
/// A kept shader cannot be cut into short submissions, so longer work goes to the built-in kernels.
const LONGEST_KEPT_SECONDS: f64 = 0.2;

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
    /// How often it will run, if each run takes the results of the last. They then stay on the GPU, if all fits.
    pub steps: Option<usize>,
    pub(super) executor: &'a Executor,
    pub(super) stages: &'a dyn Stages,
    pub(super) cancel: &'a Cancel,
    /// For each stage, those that read its result.
    readers: Vec<Vec<usize>>,
    /// They stand for the results that are read, while the call is planned.
    pub(super) placeholders: Vec<RawBuffer>,
}

/// Where the result of a stage is.
#[derive(Default)]
enum Slot<'o> {
    #[default]
    Nowhere,
    Output(&'o mut [u8]),
    Own(RawBuffer),
}

impl Slot<'_> {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Nowhere => &[],
            Self::Output(bytes) => bytes,
            Self::Own(bytes) => bytes,
        }
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        match self {
            Self::Nowhere => None,
            Self::Output(bytes) => Some(bytes),
            Self::Own(bytes) => Some(bytes),
        }
    }
}

impl<'a> Call<'a> {
    pub fn new(executor: &'a Executor, stages: &'a dyn Stages, cancel: &'a Cancel) -> Result<Self> {
        let mut readers = vec![Vec::new(); stages.len()];
        for reader in 0..stages.len() {
            stages.reads(reader).into_iter().for_each(|read| readers[read].push(reader));
        }
        let (mut outlines, mut placeholders, mut shapes) =
            (Vec::new(), Vec::new(), DefaultHasher::new());
        for (index, readers) in readers.iter().enumerate() {
            let outline = with_stage(stages, index, &slices(&placeholders), |stage| {
                let outline = stage.outline();
                (outline.dtype, &outline.shape, outline.work.family).hash(&mut shapes);
                for input in stage.operands() {
                    (input.owner.is_some(), input.addresses.len()).hash(&mut shapes);
                }
                Ok(outline)
            })?;
            let bytes = if readers.is_empty() { 0 } else { outline.output_bytes() };
            placeholders.push(executor.cpu.memory.placeholder(bytes)?);
            outlines.push(outline);
        }
        let summary = Summary { outlines, shapes: shapes.finish() };
        Ok(Self {
            summary,
            named_kernel: None,
            steps: None,
            executor,
            stages,
            cancel,
            readers,
            placeholders,
        })
    }

    /// The number of values in the result of the last stage.
    pub fn output_len(&self) -> usize {
        self.summary.outlines.last().map_or(0, |outline| outline.output_len)
    }

    /// The bytes of the call's result that each stage writes. They are empty unless it is an output.
    pub fn output_spans(&self) -> Vec<Range<usize>> {
        let mut end = 0usize;
        let span = |(index, outline): (usize, &Outline)| {
            let start = end.checked_next_multiple_of(OUTPUT_ALIGNMENT).unwrap_or(end);
            let is_output = self.stages.is_output(index);
            end = start.saturating_add(if is_output { outline.output_bytes() } else { 0 });
            start..end
        };
        self.summary.outlines.iter().enumerate().map(span).collect()
    }

    /// Room for the result.
    pub fn allocate(&self) -> Result<RawBuffer> {
        self.executor.cpu.memory.take_raw(self.output_spans().pop().map_or(0, |last| last.end))
    }

    /// How the call would run on `gpu`, or on a typical one, or what stands in the way.
    pub fn route(&self, gpu: Option<&Gpu>) -> Result<Vec<StagePlan>, String> {
        let (limits, results) =
            (gpu.map_or(Limits::TYPICAL, Gpu::limits), slices(&self.placeholders));
        let mut plans = Vec::new();
        for (index, outline) in self.summary.outlines.iter().enumerate() {
            let plan = |stage: &dyn Stage| {
                let kernel =
                    self.named_kernel.unwrap_or_else(|| self.best_kernel(stage, outline, &limits));
                stage.check(kernel, &limits).map_err(Error::Invalid)?;
                let is_kept = self.named_kernel.is_none()
                    && gpu.and_then(|gpu| self.kept_shader(gpu, stage, outline)).is_some();
                Ok(StagePlan {
                    kernel: if is_kept { KEPT } else { kernel },
                    is_one_block: stage.fits_one_block(&limits),
                    ..StagePlan::default()
                })
            };
            plans
                .push(with_stage(self.stages, index, &results, plan).map_err(|it| it.to_string())?);
        }

        // A stage has room for the result just before it, as for any operand. Older ones share what is left.
        let mut spare = limits.budget_bytes / 8;
        let mut uploaded = Vec::new();
        for (index, outline) in self.summary.outlines.iter().enumerate() {
            let readers = &self.readers[index];
            let held =
                if readers.iter().all(|&it| it == index + 1) { 0 } else { outline.output_bytes() };
            let keeps_result = !self.stages.is_output(index)
                && held <= spare
                && readers.iter().chain([&index]).all(|&it| plans[it].is_one_block);
            spare -= if keeps_result { held } else { 0 };
            let is_kept = |it: usize| plans[it].keeps_result;
            let kept = Vec::from_iter(
                (0..index).filter(|&it| is_kept(it)).map(|it| results[it].as_ptr().addr()),
            );
            let plan = &mut plans[index];
            (plan.keeps_result, plan.downloaded) =
                (keeps_result, if keeps_result { 0 } else { outline.output_bytes() });
            let count_uploads = |stage: &dyn Stage| {
                for input in
                    stage.operands().iter().filter(|it| !kept.contains(&it.addresses.start))
                {
                    let missing = gpu.map_or(input.addresses.len(), |gpu| gpu.bytes_missing(input));
                    let Some(owner) =
                        input.owner.filter(|_| limits.can_keep(input.addresses.len()))
                    else {
                        plan.uploaded_each_run += input.addresses.len();
                        continue;
                    };
                    let identity = (Arc::as_ptr(owner).addr(), input.addresses.clone());
                    if missing > 0 && !uploaded.contains(&identity) {
                        uploaded.push(identity);
                        plan.uploaded_once += missing;
                        plan.missing.get_or_insert_with(|| owner.clone());
                    }
                }
                Ok(())
            };
            with_stage(self.stages, index, &results, count_uploads).map_err(|it| it.to_string())?;
        }
        if self.steps.is_some() && self.fits_resident(&plans, &limits) {
            for plan in &mut plans {
                (plan.keeps_result, plan.uploaded_each_run, plan.downloaded) = (true, 0, 0);
            }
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

    /// The kept shader of the operation, if it was judged the fastest for such a call.
    fn kept_shader(
        &self,
        gpu: &Gpu,
        stage: &dyn Stage,
        outline: &Outline,
    ) -> Option<Arc<OutsideShader>> {
        let (costs, size) = (self.executor.costs(), outline.work.size());
        let (source, judgement) = costs.kept(outline.op)?;
        let (source, winners, limits) = (source.clone(), judgement.winners.clone(), gpu.limits());
        let seconds = costs.capabilities.seconds(Device::Gpu, Subject::of(outline, KEPT), size);
        drop(costs);
        winners
            .near(Subject::of(outline, stage.usual_kernel(&limits)), size)
            .filter(|&winner| winner == KEPT)?;
        let operands = stage.template_bindings().filter(|_| stage.fits_one_block(&limits))?;
        let is_short = seconds? / operands.steps as f64 <= LONGEST_KEPT_SECONDS;
        gpu.compile_kept(&source, 1 + operands.inputs.len())
            .filter(|it| is_short && it.fits(&operands, &limits))
    }

    pub fn on_cpu(&self, out: &mut [u8]) -> Result<Vec<Phases>> {
        let (pool, memory) = (self.executor.cpu.pool()?, &self.executor.cpu.memory);
        let (mut slots, mut phases) = (self.slots(out), Vec::new());
        while phases.len() < slots.len() {
            let stages =
                phases.len()..self.stages.pipeline_end(phases.len(), pool.current_num_threads());
            for index in stages
                .clone()
                .filter(|&it| !self.stages.is_output(it) && self.is_read_from(it, stages.end))
            {
                slots[index] =
                    Slot::Own(memory.take_raw(self.summary.outlines[index].output_bytes())?);
            }
            let (before, own) = slots[..stages.end].split_at_mut(stages.start);
            let results = Vec::from_iter(before.iter().map(Slot::bytes));
            let (throttle, started) =
                (Throttle::new(self.cancel, self.executor.cpu.monitor()), Instant::now());
            let shares = match own {
                [only] => with_stage(self.stages, stages.start, &results, |stage| {
                    let out = only.bytes_mut().unwrap_or_default();
                    pool.install(|| stage.on_cpu(&throttle, out));

                    Ok(vec![Duration::from_secs(1)])
                }),
                _ => {
                    let outs = own.iter_mut().map(Slot::bytes_mut).collect();
                    pool.install(|| {
                        self.stages.run_pipeline(stages.clone(), &results, outs, &throttle)
                    })
                }
            }?;
            self.cancel.check()?;
            let paced = throttle.rested() / pool.current_num_threads() as u32;
            let kernel = started.elapsed().saturating_sub(paced);
            let total = shares.iter().sum::<Duration>().max(Duration::from_nanos(1));
            phases.extend(shares.iter().map(|share| share.div_duration_f64(total)).map(|share| {
                Phases {
                    kernel: kernel.mul_f64(share),
                    paced: paced.mul_f64(share),
                    ..Phases::default()
                }
            }));
            self.release_spent(&mut slots[..stages.end], |_| {});
        }
        Ok(phases)
    }

    pub fn on_gpu(&self, gpu: &Gpu, out: &mut [u8]) -> Result<Vec<Phases>> {
        let pool = self.executor.cpu.copying_pool()?;
        let mut slots = self.slots(out);
        let is_queued = self.executor.costs().knows_stages(&self.summary);
        gpu.run(&pool, self.cancel, |job| {
            job.queues_stages = is_queued;
            // Only now can the budget no longer change.
            let plans = self.route(Some(gpu)).map_err(Error::Gpu)?;
            let run = |(index, &StagePlan { kernel, keeps_result, .. }): (usize, &StagePlan)| {
                let bytes = self.summary.outlines[index].output_bytes();
                if keeps_result {
                    slots[index] = Slot::Own(self.executor.cpu.memory.placeholder(bytes)?);
                } else if !self.stages.is_output(index) {
                    slots[index] = Slot::Own(self.executor.cpu.memory.take_raw(bytes)?);
                }
                let (before, own) = slots.split_at_mut(index);
                let results = Vec::from_iter(before.iter().map(Slot::bytes));
                let out = own[0].bytes_mut().unwrap_or_default();
                let phases = with_stage(self.stages, index, &results, |stage| {
                    let kept = (kernel == KEPT)
                        .then(|| self.kept_shader(gpu, stage, &self.summary.outlines[index]));
                    match kept.flatten() {
                        Some(shader) => stage.through(&shader, job, keeps_result, out),
                        None if kernel == KEPT => {
                            stage.on_gpu(stage.usual_kernel(&job.limits()), job, keeps_result, out)
                        }
                        None => stage.on_gpu(kernel, job, keeps_result, out),
                    }
                });
                self.release_spent(&mut slots[..=index], |result| job.release(result));
                phases
            };
            plans.iter().enumerate().map(run).collect()
        })
    }

    /// A slot for each stage, with the outputs' places in `out`.
    fn slots<'o>(&self, mut out: &'o mut [u8]) -> Vec<Slot<'o>> {
        let mut taken = 0;
        let slot = |(index, span): (usize, Range<usize>)| {
            let _padding =
                out.split_off_mut(..span.start - std::mem::replace(&mut taken, span.end));
            let own = out.split_off_mut(..span.len()).filter(|_| self.stages.is_output(index));
            own.map_or(Slot::Nowhere, Slot::Output)
        };
        self.output_spans().into_iter().enumerate().map(slot).collect()
    }

    pub(super) fn is_read_from(&self, index: usize, first_reader: usize) -> bool {
        self.readers[index].iter().any(|&reader| reader >= first_reader)
    }

    /// Frees the results of the stages that are `done`, unless a later one reads them.
    fn release_spent(&self, done: &mut [Slot<'_>], mut release: impl FnMut(&[u8])) {
        let next = done.len();
        for index in
            (0..next).filter(|&it| !self.stages.is_output(it) && !self.is_read_from(it, next))
        {
            release(std::mem::take(&mut done[index]).bytes());
        }
    }
}

pub(super) fn slices(buffers: &[RawBuffer]) -> Vec<&[u8]> {
    buffers.iter().map(|buffer| &**buffer).collect()
}
