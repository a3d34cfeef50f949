//! Finds the adapters, and opens the best one that passes its self-test.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::executor::Executor;
use super::log::Log;
use super::self_test::SelfTest;
use crate::backend::GpuOptions;
use crate::backend::adapters::{self, Candidate};
use crate::backend::{Gpu, LEAST_BUDGET_BYTES, Targets};
use crate::tensor::{Error, Result};

pub(crate) struct GpuSelector {
    executor: Arc<Executor>,
    log: Arc<Log>,
    options: GpuOptions,
    /// Held while the GPU opens, so that no setting passes it by.
    opening: Mutex<()>,
    settings: Mutex<GpuSettings>,
    /// `None` until an opening has been tried.
    gpu: Mutex<Option<Result<Arc<Gpu>>>>,
    /// With the seconds that finding them took, which is most of the cost of opening one.
    candidates: OnceLock<(Vec<Candidate>, f64)>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct GpuSettings {
    pub vram_budget: Option<usize>,
    pub targets: Targets,
    /// The whole name of one of the candidates.
    pub adapter: Option<String>,
}

impl GpuSelector {
    pub fn new(executor: Arc<Executor>, log: Arc<Log>, options: GpuOptions) -> Self {
        let (opening, settings, gpu, candidates) = Default::default();
        Self { executor, log, options, opening, settings, gpu, candidates }
    }

    pub fn settings(&self) -> GpuSettings {
        self.settings.lock().clone()
    }

    pub fn set_vram_budget(&self, bytes: Option<usize>) {
        let _opening = self.opening.lock();
        self.settings.lock().vram_budget = bytes;
        if let Some(gpu) = self.if_open() {
            gpu.set_budget(bytes);
            self.executor.costs().repeats = Default::default();
        }
    }

    pub fn set_targets(&self, change: impl FnOnce(&mut Targets)) {
        let _opening = self.opening.lock();
        change(&mut self.settings.lock().targets);
        let targets = self.settings().targets;
        self.executor.cpu.monitor().aim_at(targets);
        self.if_open().inspect(|gpu| gpu.monitor.aim_at(targets));
    }

    /// Closes the GPU. The next opening takes the candidate called `name`, or else the best.
    pub fn set_adapter(&self, name: Option<String>) {
        let _opening = self.opening.lock();
        self.settings.lock().adapter = name;
        self.executor.costs().repeats = Default::default();
        let closed = self.gpu.lock().take();
        // This waits for the running job, so that two devices never hold memory at once.
        closed.into_iter().flatten().for_each(|gpu| gpu.set_budget(Some(0)));
    }

    pub fn candidates(&self) -> &[Candidate] {
        let list = || {
            let started = Instant::now();
            (adapters::list(), started.elapsed().as_secs_f64())
        };
        &self.candidates.get_or_init(list).0
    }

    /// The GPU, if it is open.
    pub fn if_open(&self) -> Option<Arc<Gpu>> {
        self.gpu.lock().clone()?.ok()
    }

    /// The GPU, which is opened unless that was already tried.
    pub fn get(&self) -> Result<Arc<Gpu>> {
        if let Some(tried) = self.gpu.lock().clone() {
            return tried;
        }
        let _opening = self.opening.lock();
        let tried = self.gpu.lock().clone();
        let outcome = tried.unwrap_or_else(|| self.open_best());
        self.gpu.lock().insert(outcome).clone()
    }

    /// The open GPU that `auto` may use, `None` if it is still closed, or why there is none.
    pub fn for_auto(&self) -> Result<Option<Arc<Gpu>>, String> {
        let tried = self.gpu.lock().clone().transpose().map_err(|cause| cause.to_string())?;
        let adapter = match (&tried, self.candidates.get()) {
            (Some(gpu), _) => gpu.check().map(|()| gpu.adapter.clone()),
            (None, Some(_)) => self.eligible().map(|eligible| eligible[0].adapter.clone()),
            (None, None) => return Ok(None),
        };
        match self.executor.trusts(&adapter.map_err(|cause| cause.to_string())?) {
            true => Ok(tried),
            false => Err("the adapter is a software one".into()),
        }
    }

    /// The adapter that was named, or else all GPUs, or else all emulations. Never none.
    fn eligible(&self) -> Result<Vec<&Candidate>> {
        let (named, all) = (self.settings.lock().adapter.clone(), self.candidates());
        let first = all
            .first()
            .ok_or_else(|| Error::NoGpu("no Vulkan, Metal or DX12 adapter was found".into()))?;
        let is_eligible = |candidate: &&Candidate| match &named {
            Some(name) => candidate.adapter.name == *name,
            None => candidate.adapter.is_software == first.adapter.is_software,
        };
        Ok(all.iter().filter(is_eligible).collect())
    }

    fn open_best(&self) -> Result<Arc<Gpu>> {
        let mut outcome = Err(Error::NoGpu("no adapter has that name".into()));
        for candidate in self.fastest_first(self.eligible()?) {
            let started = Instant::now();
            outcome = self.open(candidate);
            match &outcome {
                Ok(gpu) => {
                    let listing = self.candidates.get().map_or(0.0, |(_, seconds)| *seconds);
                    self.executor
                        .costs()
                        .note_opening(&gpu.adapter, listing + started.elapsed().as_secs_f64());
                    break;
                }
                Err(cause) => self.log.warn(cause.to_string()),
            }
        }
        outcome
    }

    /// The adapters are timed at each opening until all have finished once. One that fails comes last.
    fn fastest_first<'a>(&self, mut eligible: Vec<&'a Candidate>) -> Vec<&'a Candidate> {
        let mut ranking = self.executor.costs().capabilities.ranking.clone();
        if eligible.len() > 1
            && !eligible.iter().all(|candidate| ranking.contains(&candidate.adapter))
        {
            let time = |candidate| {
                self.open(candidate).and_then(|gpu| self.test(&gpu).time_a_typical_product()).ok()
            };
            let mut all_finished = true;
            eligible.sort_by_cached_key(|candidate| {
                let time = time(candidate);
                all_finished &= time.is_some();
                time.unwrap_or(Duration::MAX)
            });
            ranking = eligible.iter().map(|candidate| candidate.adapter.clone()).collect();
            if all_finished {
                self.executor.costs().edit().ranking.clone_from(&ranking);
            }
        }
        eligible.sort_by_key(|candidate| {
            ranking.iter().position(|ranked| *ranked == candidate.adapter)
        });
        eligible
    }

    pub fn test<'a>(&'a self, gpu: &'a Gpu) -> SelfTest<'a> {
        SelfTest { executor: &self.executor, gpu }
    }

    fn open(&self, candidate: &Candidate) -> Result<Arc<Gpu>> {
        let GpuSettings { vram_budget, targets, .. } = self.settings.lock().clone();
        let mut gpu = Gpu::open(candidate, &self.options, targets, self.executor.cache_folder())?;
        gpu.set_budget(Some(LEAST_BUDGET_BYTES));
        self.test(&gpu)
            .check_known_answers()
            .map_err(|cause| Error::NoGpu(format!("{} {cause}", gpu.adapter.name)))?;
        if !self.test(&gpu).keeps_nan()? {
            let name = &gpu.adapter.name;
            self.log
                .warn(format!("{name} mishandles NaN or infinity, so products stay on the CPU"));
            gpu.distrust_with_nan();
        }
        if !self.test(&gpu).divides_exactly().is_ok_and(|is_exact| is_exact) {
            gpu.distrust_with_division();
        }
        gpu.set_budget(vram_budget);
        if gpu.limits().has_matrix_units
            && !self.test(&gpu).screens_with_matrices().is_ok_and(|is_right| is_right)
        {
            self.log.warn(format!(
                "the matrix units of {} failed a known search, so they are not used",
                gpu.adapter.name
            ));
            gpu.distrust_with_matrices();
        }
        gpu.monitor.watch();
        Ok(Arc::new(gpu))
    }
}
