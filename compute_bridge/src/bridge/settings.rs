use super::Bridge;
use crate::machine::start_threads;
use crate::{Error, Result, Targets};

const MOST_THREADS: usize = 1024;

impl Bridge {
    /// Sets the number of threads that CPU kernels and copies use. Each has its own measurements.
    pub fn set_threads(&self, threads: usize) -> Result<()> {
        if !(1..=MOST_THREADS).contains(&threads) {
            return Err(Error::Invalid(format!(
                "threads must be from 1 to {MOST_THREADS}, not {threads}"
            )));
        }
        *self.0.threads.lock() = Some(start_threads(threads)?);
        *self.0.copying_threads.lock() = None;
        let _ = self.0.experience.lock().take().map(|mut experience| experience.save());
        if let Some(gpu) = self.0.gpu_if_open() {
            self.0.experience().use_adapter(&gpu.adapter);
        }
        Ok(())
    }

    /// The number of threads that CPU kernels and copies use.
    pub fn threads(&self) -> usize {
        self.0.thread_count()
    }

    /// Limits the GPU memory in use. Without a limit, it is most of what the card has free.
    pub fn set_vram_budget(&self, bytes: Option<usize>) {
        let _opening = self.0.opening.lock();
        self.0.settings.lock().vram_budget = bytes;
        if let Some(gpu) = self.0.gpu_if_open() {
            gpu.set_budget(bytes);
            self.0.experience().repeats = Default::default();
        }
    }

    /// What was given to [`set_vram_budget`](Self::set_vram_budget).
    pub fn vram_budget(&self) -> Option<usize> {
        self.0.settings.lock().vram_budget
    }

    /// Changes the power and heat targets, which hold for each device by itself.
    pub fn set_targets(&self, change: impl FnOnce(&mut Targets)) {
        let _opening = self.0.opening.lock();
        change(&mut self.0.settings.lock().targets);
        self.0.cpu_monitor().aim_at(self.targets());
        self.0.gpu_if_open().inspect(|gpu| gpu.monitor.aim_at(self.targets()));
    }

    /// The power and heat targets.
    pub fn targets(&self) -> Targets {
        self.0.settings.lock().targets
    }

    /// Uses the adapter whose name is, or else holds, `name`; or with `None` the one measured best.
    ///
    /// The GPU is closed, so this also gives a lost one a new start.
    pub fn set_adapter(&self, name: Option<&str>) -> Result<()> {
        let find = |wanted: &str| {
            let names: Vec<_> = self
                .0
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
        let adapter = name.map(find).transpose()?;
        let _opening = self.0.opening.lock();
        self.0.settings.lock().adapter = adapter;
        let closed = self.0.gpu.lock().take();
        // This waits for the running job, so that two devices never hold memory at once.
        closed.into_iter().flatten().for_each(|gpu| gpu.set_budget(Some(0)));
        Ok(())
    }

    /// The whole name of the adapter that was set.
    pub fn adapter(&self) -> Option<String> {
        self.0.settings.lock().adapter.clone()
    }
}
