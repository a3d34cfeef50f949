mod descent;
mod options;
mod reports;
mod settings;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::descent::Descent;
pub use self::options::BridgeOptions;
pub use self::reports::DeviceStatus;
use crate::backend::{Adapter, Cancel, Cpu, Device, HostBuffer};
use crate::ops::{FlatIndex, Kernel, Op, Part, is_one_task};
use crate::program::{Program, Schedule, Shape, Single, Value};
use crate::scheduler::{Call, Choice, CostOptions, Decision, Executor, Placement, Scheduler};
use crate::tensor::{Data, Element, Error, Result, Scalar};
use crate::tuning::{
    Calibration, Contest, Kept, Tuner, Tuning, Verdict, calibrate_all, calibrate_lazily,
};

/// The results of a program.
#[derive(Debug)]
pub struct Outputs {
    /// All of them, row-major.
    pub memory: HostBuffer<u64>,
    /// The shape of each, and its bytes within that memory.
    pub values: Vec<(Shape, Range<usize>)>,
}

/// Runs operations. Its threads start, and its GPU opens, only when first needed.
pub struct Bridge(Arc<Scheduler>);

impl Bridge {
    /// A bridge with other than the default options.
    pub fn new(options: BridgeOptions) -> Self {
        let BridgeOptions {
            cache_folder,
            host_memory,
            cpu_sensor,
            gpu,
            trusts_software,
            estimator,
        } = options;
        let cpu = Cpu::new(host_memory, cpu_sensor);
        let executor = Executor::new(cpu, CostOptions { cache_folder, trusts_software, estimator });
        Self(Arc::new(Scheduler::new(executor, gpu, calibrate_lazily)))
    }

    /// Computes `op` where `placement` says.
    pub fn run<O: Op>(
        &self,
        op: &O,
        placement: Placement,
    ) -> Result<(HostBuffer<O::Output>, Decision)> {
        self.run_until(op, placement, &Cancel::default())
    }

    /// Computes `op` where `placement` says, unless `cancel` stops it.
    pub fn run_until<O: Op>(
        &self,
        op: &O,
        placement: Placement,
        cancel: &Cancel,
    ) -> Result<(HostBuffer<O::Output>, Decision)> {
        cancel.check()?;
        let (started, stages) = (Instant::now(), Single(op));
        let call = Call::new(&self.0.executor, &stages, cancel)?;
        let mut out = self.allocate(call.output_len())?;
        let mut decisions =
            self.0.run(&call, placement, bytemuck::cast_slice_mut(&mut out), started)?;
        Ok((out, decisions.remove(0)))
    }

    /// Computes `outputs` of `program` on `data`, all on one device, and gives a decision for each stage.
    ///
    /// On the GPU a result stays there for the stages that read it, unless one of them is too large
    /// for one block.
    pub fn run_program(
        &self,
        (program, outputs): (&Program, &[Value]),
        data: &[Data<'_>],
        placement: Placement,
        cancel: &Cancel,
    ) -> Result<(Outputs, Vec<Decision>)> {
        cancel.check()?;
        let (started, schedule) = (Instant::now(), Schedule::new(program, data, outputs)?);
        let call = Call::new(&self.0.executor, &schedule, cancel)?;
        let (spans, mut out) = (call.output_spans(), call.allocate()?);
        let decisions = self.0.run(&call, placement, &mut out, started)?;
        let values =
            schedule.outputs().map(|(stage, shape)| (shape, spans[stage].clone())).collect();
        Ok((Outputs { memory: out.into_words(), values }, decisions))
    }

    /// Computes `op` into `out` with one of [`Op::KERNELS`], or says why that kernel cannot.
    pub fn run_kernel<O: Op>(
        &self,
        op: &O,
        kernel: Kernel<O::Variant>,
        out: &mut [O::Output],
    ) -> Result<Decision> {
        let (program, cancel) = (Single(op), Cancel::default());
        let mut call = Call::new(&self.0.executor, &program, &cancel)?;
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
            let gpu = self.0.gpus.get()?;
            choice.gpu = Some((gpu.clone(), call.route(Some(&gpu)).map_err(Error::Invalid)?));
        }
        Ok(self.0.execute(&call, choice, bytemuck::cast_slice_mut(out), Instant::now())?.remove(0))
    }

    /// Room for `len` values, whose contents are left over from earlier results.
    pub fn allocate<T: Scalar>(&self, len: usize) -> Result<HostBuffer<T>> {
        self.0.executor.cpu.memory.take(len)
    }

    /// Frees the memory that is kept for later results.
    pub fn release_idle_memory(&self) {
        self.0.executor.cpu.memory.release_idle();
    }

    /// Calls `work` with the bridge's threads as the current rayon pool.
    pub fn in_parallel<R: Send>(&self, work: impl FnOnce() -> R + Send) -> Result<R> {
        Ok(self.0.executor.cpu.pool()?.install(work))
    }

    /// [`FlatIndex::new`], on the bridge's threads unless waking them would take longer.
    pub fn build_index<T: Element>(
        &self,
        width: usize,
        parts: Vec<Part<T>>,
    ) -> Result<FlatIndex<T>> {
        if is_one_task(&parts) {
            FlatIndex::new(width, parts)
        } else {
            self.in_parallel(|| FlatIndex::new(width, parts))?
        }
    }

    /// Opens the GPU, unless that was already tried.
    pub fn open_gpu(&self) -> Result<Adapter> {
        Ok(self.0.gpus.get()?.adapter.clone())
    }

    /// Whether the GPU is open.
    pub fn is_gpu_open(&self) -> bool {
        self.0.gpus.if_open().is_some()
    }

    /// Starts opening the GPU on another thread, unless that was already tried.
    pub fn open_gpu_soon(&self) {
        if matches!(self.0.gpus.for_auto(), Ok(None)) {
            self.0.prepare_gpu(Vec::new());
        }
    }

    /// Measures every kernel on both devices afresh, within about `allowance`, and keeps the result.
    ///
    /// `progress` is given the number of steps done, and of all steps.
    pub fn calibrate(
        &self,
        allowance: Duration,
        progress: impl FnMut(usize, usize),
    ) -> Result<Calibration> {
        calibrate_all(&self.0, allowance, progress)
    }

    /// Tries every GPU kernel of `op`, or of all operations, and keeps the fastest correct one for each
    /// class of calls. [`Placement::Gpu`] accepts a software adapter. `progress` is as for calibrating.
    pub fn tune(
        &self,
        op: Option<&str>,
        placement: Placement,
        progress: impl FnMut(usize, usize),
    ) -> Result<Tuning> {
        Tuner(&self.0).tune(op, placement, progress)
    }

    /// Checks and times a shader that follows the [`template`](crate::tuning::template) of `op`. It is not kept.
    pub fn judge(&self, op: &str, source: &str, placement: Placement) -> Result<Verdict> {
        Tuner(&self.0).judge(op, source, placement)
    }

    /// Makes a shader that [`judge`](Self::judge) found correct the kernel for calls like the `contests` that it won.
    /// It replaces any that was kept for `op`.
    pub fn keep(&self, op: &str, source: &str, contests: &[Contest]) -> Result<()> {
        self.open_gpu().and_then(|_| Tuner(&self.0).keep(op, source, contests))
    }

    /// The shaders that are kept.
    pub fn kept(&self) -> Vec<Kept> {
        Tuner(&self.0).kept()
    }

    /// Removes the kept shader of `op`, and says whether there was one.
    pub fn forget(&self, op: &str) -> Result<bool> {
        Tuner(&self.0).forget(op)
    }

    /// Frees the device's copies of operands whose owners have been dropped.
    pub fn release_orphans(&self) {
        self.0.gpus.if_open().inspect(|gpu| gpu.release_orphans());
    }

    /// Stops measuring in the background, and saves what has been learned. Dropping does this too.
    pub fn close(&self) {
        self.0.close();
    }
}

impl Default for Bridge {
    fn default() -> Self {
        Self::new(BridgeOptions::default())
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
