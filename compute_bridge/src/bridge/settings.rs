use super::Bridge;
use crate::backend::Targets;
use crate::tensor::{Error, Result};

const MOST_THREADS: usize = 1024;

impl Bridge {
    /// Sets the number of threads that CPU kernels and copies use. Each has its own measurements.
    pub fn set_threads(&self, threads: usize) -> Result<()> {
        if !(1..=MOST_THREADS).contains(&threads) {
            return Err(Error::Invalid(format!(
                "threads must be from 1 to {MOST_THREADS}, not {threads}"
            )));
        }
        self.0.executor.set_thread_count(threads)?;
        if let Some(gpu) = self.0.gpus.if_open() {
            self.0.executor.costs().use_adapter(&gpu.adapter);
        }
        Ok(())
    }

    /// The number of threads that CPU kernels and copies use.
    pub fn threads(&self) -> usize {
        self.0.executor.cpu.thread_count()
    }

    /// Limits the GPU memory in use. Without a limit, it is most of what the GPU has free.
    pub fn set_vram_budget(&self, bytes: Option<usize>) {
        self.0.gpus.set_vram_budget(bytes);
    }

    /// What was given to [`set_vram_budget`](Self::set_vram_budget).
    pub fn vram_budget(&self) -> Option<usize> {
        self.0.gpus.settings().vram_budget
    }

    /// Changes the power and heat targets, which hold for each device by itself.
    pub fn set_targets(&self, change: impl FnOnce(&mut Targets)) {
        self.0.gpus.set_targets(change);
    }

    /// The power and heat targets.
    pub fn targets(&self) -> Targets {
        self.0.gpus.settings().targets
    }

    /// Uses the adapter whose name is, or else holds, `name`; or with `None` the one measured best.
    ///
    /// The GPU is closed, so this also gives a lost one a new start.
    pub fn set_adapter(&self, name: Option<&str>) -> Result<()> {
        let find = |wanted: &str| {
            let names: Vec<_> = self
                .0
                .gpus
                .candidates()
                .iter()
                .map(|candidate| candidate.adapter.name.as_str())
                .collect();
            let holds = |name: &&&str| {
                !wanted.is_empty() && name.to_lowercase().contains(&wanted.to_lowercase())
            };
            let found = names
                .iter()
                .find(|name| name.eq_ignore_ascii_case(wanted))
                .or_else(|| names.iter().find(holds));
            let missing =
                || Error::Invalid(format!("no adapter is called {wanted:?}; there are {names:?}"));
            found.map(|name| name.to_string()).ok_or_else(missing)
        };
        self.0.gpus.set_adapter(name.map(find).transpose()?);
        Ok(())
    }

    /// The whole name of the adapter that was set.
    pub fn adapter(&self) -> Option<String> {
        self.0.gpus.settings().adapter
    }
}
