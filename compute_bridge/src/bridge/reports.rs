use std::sync::Arc;

use super::Bridge;
use crate::backend::{Adapter, Budget, Device, Monitor, Targets};
use crate::scheduler::{Capability, Decision};

/// One row of `system.devices`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DeviceStatus {
    /// Which kind it is.
    pub device: Device,
    /// For the CPU, its model and its number of threads.
    pub adapter: Adapter,
    /// Whether kernels run on it. Of the adapters, at most one is open.
    pub is_open: bool,
    /// Where the next two come from. A closed adapter is not read.
    pub sensor: Option<&'static str>,
    /// Its present draw.
    pub watts: Option<f64>,
    /// Its present temperature.
    pub celsius: Option<f64>,
}

impl Bridge {
    /// The latest decisions, oldest first.
    pub fn decisions(&self) -> Vec<Decision> {
        self.0.log.decisions()
    }

    /// Adds a decision of another process to the latest ones, and gives it back with its id here.
    pub fn record_of_worker(&self, decision: Decision, worker: String) -> Decision {
        let mut decision = Decision { worker: Some(worker), ..decision };
        self.0.log.record(&mut decision);
        decision
    }

    /// The name of the GPU that is open.
    pub fn open_adapter(&self) -> Option<String> {
        self.0.gpus.if_open().map(|gpu| gpu.adapter.name.clone())
    }

    /// What has gone wrong with the GPU since the last call, though no operation failed for it.
    pub fn take_warnings(&self) -> Vec<String> {
        self.0.log.take_warnings()
    }

    /// Every measured point of every curve.
    pub fn capabilities(&self) -> Vec<Capability> {
        self.0.executor.costs().capabilities.list()
    }

    /// The CPU, and every adapter.
    pub fn devices(&self) -> Vec<DeviceStatus> {
        let status = |device, adapter, monitor: Option<&Arc<Monitor>>| {
            let (watts, celsius) = monitor.map(|monitor| monitor.read()).unwrap_or_default();
            let sensor = monitor.and_then(|monitor| monitor.source());
            DeviceStatus { device, adapter, is_open: monitor.is_some(), sensor, watts, celsius }
        };
        let driver = format!("rayon, {} threads", self.threads());
        let cpu = Adapter { name: platform::cpu_name(), driver, is_software: false, has_f64: true };
        let open = self.0.gpus.if_open();
        let adapters = self.0.gpus.candidates().iter().map(|candidate| {
            let gpu =
                open.as_ref().filter(|gpu| gpu.adapter == candidate.adapter && gpu.check().is_ok());
            status(Device::Gpu, candidate.adapter.clone(), gpu.map(|gpu| &gpu.monitor))
        });
        [status(Device::Cpu, cpu, Some(self.0.executor.cpu.monitor()))]
            .into_iter()
            .chain(adapters)
            .collect()
    }

    /// The GPU's memory, and each device's power and heat. It does not open the GPU.
    pub fn budgets(&self) -> Vec<Budget> {
        let mut budgets = self.0.executor.cpu.monitor().budgets(Device::Cpu).to_vec();
        let Targets { watts, headroom_celsius } = self.targets();
        let row = |name, limit, status: &str| Budget {
            name,
            device: Device::Gpu,
            limit,
            used: None,
            peak: None,
            status: status.into(),
        };
        match self.0.gpus.if_open() {
            Some(gpu) => {
                budgets.extend(gpu.monitor.budgets(Device::Gpu));
                budgets.push(Budget::of_memory(
                    "vram_budget",
                    Device::Gpu,
                    gpu.ledger.budget(),
                    gpu.ledger.used(),
                    gpu.ledger.peak(),
                ));
            }
            None => {
                let vram = self.vram_budget().map(|bytes| bytes as f64);
                let limits = [
                    ("power_budget_watts", watts),
                    ("thermal_headroom_c", headroom_celsius),
                    ("vram_budget", vram),
                ];
                budgets.extend(
                    limits.map(|(name, limit)| row(name, limit, "not measured: no GPU is open")),
                );
            }
        }
        budgets
    }
}
