//! The threads, devices and settings that a bridge shares with its helper thread.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rayon::ThreadPool;

use crate::budgets::Monitor;
use crate::experience::Experience;
use crate::gpu::adapters::{self, Candidate};
use crate::gpu::{Gpu, LEAST_BUDGET_BYTES};
use crate::host_memory::HostPool;
use crate::{Adapter, BridgeOptions, Cancel, Decision, Error, Result, Targets};

const DECISIONS_KEPT: usize = 10_000;
const WARNINGS_KEPT: usize = 100;

#[derive(Default)]
pub(crate) struct Machine {
    pub options: BridgeOptions,
    pub host_pool: HostPool,
    pub threads: Mutex<Option<Arc<ThreadPool>>>,
    /// For whoever holds the GPU. All of `threads` may be waiting for it.
    pub copying_threads: Mutex<Option<Arc<ThreadPool>>>,
    /// Held while the GPU opens, so that no setting passes it by.
    pub opening: Mutex<()>,
    pub settings: Mutex<Settings>,
    /// `None` until an opening has been tried.
    pub gpu: Mutex<Option<Result<Arc<Gpu>>>>,
    /// Opens and measures the GPU while the CPU goes on with the work.
    pub helper: Mutex<Option<JoinHandle<()>>>,
    pub closing: Cancel,
    pub decisions: Mutex<VecDeque<Decision>>,
    /// All so far, and how many of them the caller has taken.
    pub warnings: Mutex<(Vec<String>, usize)>,
    pub experience: Mutex<Option<Experience>>,
    /// With the seconds that finding them took, which is most of the cost of opening one.
    candidates: OnceLock<(Vec<Candidate>, f64)>,
    cpu_monitor: OnceLock<Arc<Monitor>>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub vram_budget: Option<usize>,
    pub targets: Targets,
    /// The whole name of one of the candidates.
    pub adapter: Option<String>,
}

impl Machine {
    pub fn new(options: BridgeOptions) -> Self {
        Self { host_pool: HostPool::new(options.host_memory.clone()), options, ..Self::default() }
    }

    pub fn pool(&self) -> Result<Arc<ThreadPool>> {
        started(&self.threads, platform::compute_threads)
    }

    pub fn copying_pool(&self) -> Result<Arc<ThreadPool>> {
        started(&self.copying_threads, || self.thread_count())
    }

    pub fn thread_count(&self) -> usize {
        let threads = self.threads.lock();
        threads.as_ref().map_or_else(platform::compute_threads, |pool| pool.current_num_threads())
    }

    /// It is read from the cache when it is first needed.
    pub fn experience(&self) -> MappedMutexGuard<'_, Experience> {
        let load = || {
            let mut experience =
                Experience::load(self.options.cache_folder.as_deref(), self.thread_count());
            // What a forced run on an emulation measured says nothing about a GPU.
            if let Some(emulation) =
                experience.capabilities.adapter.take_if(|adapter| !self.is_trusted(adapter))
            {
                experience.capabilities.start_over_with(&emulation);
            }
            experience
        };
        MutexGuard::map(self.experience.lock(), |experience| experience.get_or_insert_with(load))
    }

    pub fn cpu_monitor(&self) -> &Arc<Monitor> {
        self.cpu_monitor.get_or_init(|| {
            Monitor::new(
                self.options.cpu_sensor.clone().or_else(platform::cpu_sensor),
                Targets::default(),
            )
        })
    }

    pub fn candidates(&self) -> &[Candidate] {
        let list = || {
            let started = Instant::now();
            (adapters::list(), started.elapsed().as_secs_f64())
        };
        &self.candidates.get_or_init(list).0
    }

    pub fn is_trusted(&self, adapter: &Adapter) -> bool {
        !adapter.is_software || self.options.trusts_software || self.options.auto_prefers_gpu
    }

    /// The GPU, if it is open.
    pub fn gpu_if_open(&self) -> Option<Arc<Gpu>> {
        self.gpu.lock().clone()?.ok()
    }

    /// The GPU, which is opened unless that was already tried.
    pub fn gpu(&self) -> Result<Arc<Gpu>> {
        if let Some(tried) = self.gpu.lock().clone() {
            return tried;
        }
        let _opening = self.opening.lock();
        let tried = self.gpu.lock().clone();
        let outcome = tried.unwrap_or_else(|| self.open_best());
        self.gpu.lock().insert(outcome).clone()
    }

    /// The open GPU that `auto` may use, `None` if it is still closed, or why there is none.
    pub fn gpu_for_auto(&self) -> Result<Option<Arc<Gpu>>, String> {
        let tried = self.gpu.lock().clone().transpose().map_err(|cause| cause.to_string())?;
        let adapter = match (&tried, self.candidates.get()) {
            (Some(gpu), _) => gpu.check().map(|()| gpu.adapter.clone()),
            (None, Some(_)) => self.eligible().map(|eligible| eligible[0].adapter.clone()),
            (None, None) => return Ok(None),
        };
        match self.is_trusted(&adapter.map_err(|cause| cause.to_string())?) {
            true => Ok(tried),
            false => Err("the adapter is a software one".into()),
        }
    }

    /// The adapter that was named, or else all cards, or else all emulations. Never none.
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
                    self.experience()
                        .note_opening(&gpu.adapter, listing + started.elapsed().as_secs_f64());
                    break;
                }
                Err(cause) => self.warn(cause.to_string()),
            }
        }
        outcome
    }

    /// They are raced until all have once finished. One that fails comes last.
    fn fastest_first<'a>(&self, mut eligible: Vec<&'a Candidate>) -> Vec<&'a Candidate> {
        let mut ranking = self.experience().capabilities.ranking.clone();
        if eligible.len() > 1
            && !eligible.iter().all(|candidate| ranking.contains(&candidate.adapter))
        {
            let time = |candidate| {
                self.open(candidate).and_then(|gpu| self.time_a_typical_product(&gpu)).ok()
            };
            let mut all_finished = true;
            eligible.sort_by_cached_key(|candidate| {
                let time = time(candidate);
                all_finished &= time.is_some();
                time.unwrap_or(Duration::MAX)
            });
            ranking = eligible.iter().map(|candidate| candidate.adapter.clone()).collect();
            if all_finished {
                self.experience().edit().ranking.clone_from(&ranking);
            }
        }
        eligible.sort_by_key(|candidate| {
            ranking.iter().position(|ranked| *ranked == candidate.adapter)
        });
        eligible
    }

    fn open(&self, candidate: &Candidate) -> Result<Arc<Gpu>> {
        let Settings { vram_budget, targets, .. } = self.settings.lock().clone();
        let mut gpu = Gpu::open(candidate, &self.options, targets)?;
        gpu.set_budget(Some(LEAST_BUDGET_BYTES));
        self.check_known_answers(&gpu)
            .map_err(|cause| Error::NoGpu(format!("{} {cause}", gpu.adapter.name)))?;
        if !self.keeps_nan(&gpu)? {
            let name = &gpu.adapter.name;
            self.warn(format!("{name} mishandles NaN or infinity, so products stay on the CPU"));
            gpu.distrust_with_nan();
        }
        gpu.set_budget(vram_budget);
        gpu.monitor.watch();
        Ok(Arc::new(gpu))
    }

    /// Gives `decision` its id, and keeps a copy.
    pub fn log(&self, decision: &mut Decision) {
        let mut decisions = self.decisions.lock();
        decision.id = decisions.back().map_or(1, |latest| latest.id + 1);
        if decisions.len() == DECISIONS_KEPT {
            decisions.pop_front();
        }
        decisions.push_back(decision.clone());
    }

    /// Each warning is given once.
    pub fn warn(&self, warning: String) {
        let (warnings, _) = &mut *self.warnings.lock();
        if warnings.len() < WARNINGS_KEPT && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
}

fn started(
    slot: &Mutex<Option<Arc<ThreadPool>>>,
    count: impl FnOnce() -> usize,
) -> Result<Arc<ThreadPool>> {
    let mut slot = slot.lock();
    match &*slot {
        Some(pool) => Ok(pool.clone()),
        None => Ok(slot.insert(start_threads(count())?).clone()),
    }
}

pub(crate) fn start_threads(count: usize) -> Result<Arc<ThreadPool>> {
    let builder = rayon::ThreadPoolBuilder::new()
        .num_threads(count)
        .thread_name(|index| format!("gemmdb-{index}"));
    builder
        .build()
        .map(Arc::new)
        .map_err(|cause| Error::TooLarge(format!("cannot start {count} threads: {cause}")))
}
