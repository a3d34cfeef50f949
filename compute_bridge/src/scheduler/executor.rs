use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::call::Call;
use super::cost_model::{CostModel, Estimator};
use crate::backend::{Adapter, Cancel, Cpu};
use crate::program::Stages;
use crate::tensor::Result;

/// What any call needs to run: the host, and the measurements of earlier calls.
#[derive(Default)]
pub(crate) struct Executor {
    pub cpu: Cpu,
    /// Stops the calls that the bridge makes for itself.
    pub closing: Cancel,
    costs: Mutex<Option<CostModel>>,
    options: CostOptions,
}

#[derive(Default)]
pub(crate) struct CostOptions {
    pub cache_folder: Option<PathBuf>,
    pub trusts_software: bool,
    pub estimator: Option<Arc<dyn Estimator>>,
}

impl Executor {
    pub fn new(cpu: Cpu, options: CostOptions) -> Self {
        Self { cpu, options, ..Self::default() }
    }

    pub fn cache_folder(&self) -> Option<&Path> {
        self.options.cache_folder.as_deref()
    }

    /// Whether the times of `adapter` count as a GPU's.
    pub fn trusts(&self, adapter: &Adapter) -> bool {
        !adapter.is_software || self.options.trusts_software
    }

    /// The cost model, which is read from its cache when it is first needed.
    pub fn costs(&self) -> MappedMutexGuard<'_, CostModel> {
        let load = || {
            let CostOptions { cache_folder, estimator, .. } = &self.options;
            let mut costs = CostModel::load(
                cache_folder.as_deref(),
                self.cpu.thread_count(),
                estimator.clone(),
            );
            // What a forced run on an emulation measured says nothing about a GPU.
            if let Some(emulation) = costs.capabilities.adapter.take_if(|it| !self.trusts(it)) {
                costs.capabilities.start_over_with(&emulation);
            }
            costs
        };
        MutexGuard::map(self.costs.lock(), |costs| costs.get_or_insert_with(load))
    }

    /// Writes the cost model to its cache. Measurements that cannot be kept are made again.
    pub fn save_costs(&self) {
        let _ = self.costs.lock().as_mut().map(CostModel::save);
    }

    /// Each number of threads has measurements of its own.
    pub fn set_thread_count(&self, count: usize) -> Result<()> {
        self.cpu.set_thread_count(count)?;
        let _ = self.costs.lock().take().map(|mut costs| costs.save());
        Ok(())
    }

    /// A call of the bridge's own, for a check or a measurement.
    pub fn call<'a>(&'a self, program: &'a dyn Stages) -> Result<Call<'a>> {
        Call::new(self, program, &self.closing)
    }
}
