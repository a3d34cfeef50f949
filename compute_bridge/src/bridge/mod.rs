mod reports;
mod settings;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::reports::DeviceStatus;
use crate::chain::{Chain, Outline, Single, Stages};
use crate::choice::Choice;
use crate::execution::Call;
use crate::experience::device_of;
use crate::machine::Machine;
use crate::search::is_one_task;
use crate::tuning::{Tuning, Verdict};
use crate::{
    Adapter, BridgeOptions, Calibration, Cancel, Decision, Device, Element, Error, Fault,
    HostBuffer, Kernel, Link, Matrix, Op, Part, Phases, Placement, Result, Shelf,
};

/// Runs operations. Its threads start, and its GPU opens, only when first needed.
#[derive(Default)]
pub struct Bridge(Arc<Machine>);

impl Bridge {
    /// A bridge with other than the default options.
    pub fn new(options: BridgeOptions) -> Self {
        Self(Arc::new(Machine::new(options)))
    }

    /// Computes `op` where `placement` says.
    pub fn run<O: Op>(
        &self,
        op: &O,
        placement: Placement,
    ) -> Result<(HostBuffer<O::Element>, Decision)> {
        self.run_until(op, placement, &Cancel::default())
    }

    /// [`run`](Self::run), which `cancel` can stop.
    pub fn run_until<O: Op>(
        &self,
        op: &O,
        placement: Placement,
        cancel: &Cancel,
    ) -> Result<(HostBuffer<O::Element>, Decision)> {
        let (out, mut decisions) = self.place(&Single(*op), placement, cancel)?;
        Ok((out, decisions.remove(0)))
    }

    /// Applies `links` to `first` in turn, all on one device, and gives a decision for each.
    ///
    /// On the GPU a result stays there for the next link, unless it is a mean, which the host
    /// divides, or one of the two is too large for one block.
    pub fn run_chain<T: Element>(
        &self,
        first: Matrix<'_, T>,
        links: &[Link<'_, T>],
        placement: Placement,
        cancel: &Cancel,
    ) -> Result<(HostBuffer<T>, Vec<Decision>)> {
        if links.is_empty() {
            return Err(Error::Invalid("a chain needs at least one link".into()));
        }
        self.place(&Chain { first, links }, placement, cancel)
    }

    /// Computes `op` into `out` with one of [`Op::KERNELS`], or says why that kernel cannot.
    pub fn run_kernel<O: Op>(
        &self,
        op: &O,
        kernel: Kernel<O::Variant>,
        out: &mut [O::Element],
    ) -> Result<Decision> {
        let (stages, cancel) = (Single(*op), Cancel::default());
        let mut call = Call::new(&self.0, &stages, &cancel)?;
        call.named_kernel = Some(kernel.name);
        if out.len() != call.output_len() {
            return Err(Error::Invalid(format!(
                "the result has {} values, not {}",
                call.output_len(),
                out.len()
            )));
        }
        let mut choice = Choice::cpu("the kernel was named");
        if kernel.device() == Device::Gpu {
            let gpu = self.0.gpu()?;
            choice.gpu = Some((gpu.clone(), call.route(Some(&gpu)).map_err(Error::Invalid)?));
        }
        Ok(self.execute(&call, choice, out, Instant::now())?.remove(0))
    }

    fn place<T: Element>(
        &self,
        stages: &dyn Stages<T>,
        placement: Placement,
        cancel: &Cancel,
    ) -> Result<(HostBuffer<T>, Vec<Decision>)> {
        cancel.check()?;
        let started = Instant::now();
        let call = Call::new(&self.0, stages, cancel)?;
        let mut out = self.allocate(call.output_len())?;
        let choice = match placement {
            Placement::Auto => self.0.choose(&call)?,
            Placement::Cpu => Choice::cpu("the device is set to cpu"),
            Placement::Gpu => {
                let gpu = self.0.gpu()?;
                let on_gpu = |legs| Choice {
                    gpu: Some((gpu.clone(), legs)),
                    reason: "the device is set to gpu".into(),
                };
                call.route(Some(&gpu)).map_or_else(Choice::cpu, on_gpu)
            }
        };
        let decisions = match self.execute(&call, choice, &mut out, started) {
            Err(failure @ Error::Gpu(_)) if placement == Placement::Auto => {
                self.0.warn(format!("{failure}; the CPU has taken over"));
                self.0.experience().repeats.of(call.summary.shapes).gpu_failure =
                    Some(failure.to_string());
                self.execute(&call, Choice::cpu(failure), &mut out, started)
            }
            outcome => outcome,
        }?;
        Ok((out, decisions))
    }

    fn execute<T: Element>(
        &self,
        call: &Call<'_, T>,
        choice: Choice,
        out: &mut [T],
        started: Instant,
    ) -> Result<Vec<Decision>> {
        let (gpu, legs) = choice.gpu.unzip();
        let legs = legs.as_deref();
        let monitor = gpu.as_ref().map_or_else(|| self.0.cpu_monitor(), |gpu| &gpu.monitor);
        let predicted = self.0.experience().prediction(&call.summary, legs);
        monitor.watch();
        let meter = monitor.joules();
        let phases = match &gpu {
            Some(gpu) => call.on_gpu(gpu, out),
            None => call.on_cpu(out),
        }?;
        let joules = meter.zip(monitor.joules()).map(|(before, after)| (after - before).max(0.0));
        self.0.experience().learn(&call.summary, legs, &phases);

        // The first stage is charged with all that was not a later one's.
        let mut times: Vec<_> = phases.iter().map(Phases::total).collect();
        let total = started.elapsed();
        times[0] = total.saturating_sub(times[1..].iter().sum());
        let decision = |(index, outline): (usize, &Outline)| {
            let mut decision = Decision {
                id: 0,
                op: outline.op,
                shape: outline.shape.clone(),
                dtype: T::DTYPE,
                device: device_of(legs),
                kernel: legs.map_or(outline.cpu_kernel, |legs| legs[index].kernel),
                reason: choice.reason.clone(),
                predicted: predicted
                    .as_ref()
                    .and_then(|stages| Duration::try_from_secs_f64(stages[index]).ok()),
                actual: times[index],
                phases: phases[index],
                joules: joules.map(|joules| joules * times[index].div_duration_f64(total)),
            };
            self.0.log(&mut decision);
            decision
        };
        Ok(call.summary.outlines.iter().enumerate().map(decision).collect())
    }

    /// Room for `len` values, whose contents are left over from earlier results.
    pub fn allocate<T: Element>(&self, len: usize) -> Result<HostBuffer<T>> {
        self.0.host_pool.take(len)
    }

    /// Frees the memory that is kept for later results.
    pub fn release_idle_memory(&self) {
        self.0.host_pool.release_idle();
    }

    /// Calls `work` with the bridge's threads as the current rayon pool.
    pub fn in_parallel<R: Send>(&self, work: impl FnOnce() -> R + Send) -> Result<R> {
        Ok(self.0.pool()?.install(work))
    }

    /// [`Shelf::new`], on the bridge's threads unless waking them would take longer.
    pub fn shelve<T: Element>(&self, width: usize, parts: Vec<Part<T>>) -> Result<Shelf<T>> {
        if is_one_task(&parts) {
            Shelf::new(width, parts)
        } else {
            self.in_parallel(|| Shelf::new(width, parts))?
        }
    }

    /// Opens the GPU, unless that was already tried.
    pub fn open_gpu(&self) -> Result<Adapter> {
        Ok(self.0.gpu()?.adapter.clone())
    }

    /// Measures every kernel on both devices afresh, within about `allowance`, and keeps the result.
    ///
    /// `progress` is given the number of steps done, and of all steps.
    pub fn calibrate(
        &self,
        allowance: Duration,
        progress: impl FnMut(usize, usize),
    ) -> Result<Calibration> {
        self.0.calibrate(allowance, progress)
    }

    /// Tries every GPU kernel of `op`, or of all operations, and keeps the fastest correct one for each
    /// class of calls. [`Placement::Gpu`] accepts a software adapter. `progress` is as for calibrating.
    pub fn tune(
        &self,
        op: Option<&str>,
        placement: Placement,
        progress: impl FnMut(usize, usize),
    ) -> Result<Tuning> {
        self.0.tune(op, placement, progress)
    }

    /// Checks and times a shader that follows the [`template`](crate::tuning::template) of `op`. It is not kept.
    pub fn judge(&self, op: &str, source: &str, placement: Placement) -> Result<Verdict> {
        self.0.judge(op, source, placement)
    }

    /// Frees the device's copies of operands whose owners have been dropped.
    pub fn release_orphans(&self) {
        self.0.gpu_if_open().inspect(|gpu| gpu.release_orphans());
    }

    /// Makes the open GPU fail.
    pub fn inject(&self, fault: Fault) -> Result<()> {
        self.0.gpu().map(|gpu| gpu.inject(fault))
    }

    /// Stops measuring in the background, and saves what has been learned. Dropping does this too.
    pub fn close(&self) {
        self.0.closing.set();
        let helper = self.0.helper.lock().take();
        let _ = helper.map(std::thread::JoinHandle::join);
        // Measurements that cannot be kept are made again.
        let _ = self.0.experience.lock().as_mut().map(|experience| experience.save());
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.close();
    }
}

impl std::fmt::Debug for Bridge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Bridge").finish_non_exhaustive()
    }
}
