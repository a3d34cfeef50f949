use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rayon::ThreadPool;

use crate::experience::{Experience, Load, Traffic};
use crate::gpu::Gpu;
use crate::host_memory::HostPool;
use crate::placement::{compare, reason_to_skip_gpu};
use crate::{
    Adapter, Decision, Device, Element, Error, HostBuffer, Kernel, Op, Phases, Placement, Result,
};

const DECISIONS_KEPT: usize = 10_000;
const MOST_THREADS: usize = 1024;

/// Ways to make small inputs take the paths that large ones do.
#[derive(Debug, Clone, Copy, Default)]
pub struct BridgeOptions {
    /// Lowers the size of the largest buffer that a shader may be given.
    pub max_binding_bytes: Option<usize>,
    /// Lowers the number of workgroups in one dispatch.
    pub max_workgroups: Option<usize>,
    /// Keeps wgpu's bounds checks in shaders, though the host has validated every index.
    pub checked_shaders: bool,
    /// Makes [`Placement::Auto`] choose the GPU whatever the measurements say.
    pub auto_prefers_gpu: bool,
}

/// Runs operations. Its threads start, and its GPU opens, only when first needed.
#[derive(Default)]
pub struct Bridge {
    options: BridgeOptions,
    threads: Mutex<Option<Arc<ThreadPool>>>,
    gpu: OnceLock<Result<Gpu>>,
    host_pool: HostPool,
    experience: Mutex<Experience>,
    decisions: Mutex<VecDeque<Decision>>,
}

struct Choice<Variant> {
    kernel: Kernel<Variant>,
    reason: String,
}

impl<Variant: Copy> Choice<Variant> {
    fn cpu<O: Op<Variant = Variant>>(reason: impl ToString) -> Self {
        Self { kernel: O::KERNELS[0], reason: reason.to_string() }
    }
}

impl Bridge {
    /// A bridge with other than the default options.
    pub fn new(options: BridgeOptions) -> Self {
        Self { options, ..Self::default() }
    }

    /// Computes `op` where `placement` says.
    pub fn run<O: Op>(
        &self,
        op: &O,
        placement: Placement,
    ) -> Result<(HostBuffer<O::Element>, Decision)> {
        let started = Instant::now();
        let mut out = self.allocate(op.output_len())?;
        let choice = match placement {
            Placement::Auto => self.choose_by_measurement(op)?,
            Placement::Cpu => Choice::cpu::<O>("the device is set to cpu"),
            Placement::Gpu => match best_gpu_kernel(op, self.gpu()?) {
                Ok(kernel) => Choice { kernel, reason: "the device is set to gpu".into() },
                Err(obstacle) => Choice::cpu::<O>(obstacle),
            },
        };
        let decision = match self.execute(op, choice, &mut out, started) {
            Err(failure @ Error::Gpu(_)) if placement == Placement::Auto => {
                self.execute(op, Choice::cpu::<O>(failure), &mut out, started)
            }
            outcome => outcome,
        }?;
        Ok((out, decision))
    }

    /// Computes `op` into `out` with one of [`Op::KERNELS`], or says why that kernel cannot.
    pub fn run_kernel<O: Op>(
        &self,
        op: &O,
        kernel: Kernel<O::Variant>,
        out: &mut [O::Element],
    ) -> Result<Decision> {
        if out.len() != op.output_len() {
            return Err(Error::Invalid(format!(
                "the result has {} values, not {}",
                op.output_len(),
                out.len()
            )));
        }
        if let Some(variant) = kernel.variant
            && let Some(obstacle) = gpu_obstacle(op, variant, self.gpu()?)
        {
            return Err(Error::Invalid(obstacle));
        }
        self.execute(
            op,
            Choice { kernel, reason: "the kernel was named".into() },
            out,
            Instant::now(),
        )
    }

    /// Room for `len` values, whose contents are left over from earlier results.
    pub fn allocate<T: Element>(&self, len: usize) -> Result<HostBuffer<T>> {
        self.host_pool.take(len)
    }

    /// Calls `work` with the bridge's threads as the current rayon pool.
    pub fn in_parallel<R: Send>(&self, work: impl FnOnce() -> R + Send) -> Result<R> {
        Ok(self.pool()?.install(work))
    }

    /// Sets the number of threads that CPU kernels and copies use.
    pub fn set_threads(&self, threads: usize) -> Result<()> {
        if !(1..=MOST_THREADS).contains(&threads) {
            return Err(Error::Invalid(format!(
                "threads must be from 1 to {MOST_THREADS}, not {threads}"
            )));
        }
        *self.threads.lock() = Some(start_threads(threads)?);
        *self.experience.lock() = Experience::default();
        Ok(())
    }

    /// The number of threads that CPU kernels and copies use.
    pub fn threads(&self) -> usize {
        self.threads
            .lock()
            .as_ref()
            .map_or_else(platform::compute_threads, |pool| pool.current_num_threads())
    }

    /// Opens the GPU, unless that was already tried.
    pub fn open_gpu(&self) -> Result<&Adapter> {
        Ok(&self.gpu()?.adapter)
    }

    /// Frees the device's copies of operands whose owners have been dropped.
    pub fn release_orphans(&self) {
        if let Some(Ok(gpu)) = self.gpu.get() {
            gpu.release_orphans();
        }
    }

    /// Destroys the device under the bridge's feet, as a driver reset would.
    pub fn inject_device_loss(&self) -> Result<()> {
        self.gpu().map(Gpu::destroy)
    }

    /// The latest decisions, oldest first.
    pub fn decisions(&self) -> Vec<Decision> {
        self.decisions.lock().iter().cloned().collect()
    }

    fn gpu(&self) -> Result<&Gpu> {
        self.gpu.get_or_init(|| Gpu::open(self.options)).as_ref().map_err(Error::clone)
    }

    fn pool(&self) -> Result<Arc<ThreadPool>> {
        let mut threads = self.threads.lock();
        match &*threads {
            Some(pool) => Ok(pool.clone()),
            None => Ok(threads.insert(start_threads(platform::compute_threads())?).clone()),
        }
    }

    fn choose_by_measurement<O: Op>(&self, op: &O) -> Result<Choice<O::Variant>> {
        let load = load(op);
        let threads = self.pool()?.current_num_threads();
        let (cpu, spent) = {
            let experience = self.experience.lock();
            (experience.cpu_forecast(load, threads), experience.cpu_seconds)
        };
        let biased = self.options.auto_prefers_gpu;
        if !biased
            && let Some(reason) = reason_to_skip_gpu(cpu, self.gpu.get().is_none().then_some(spent))
        {
            return Ok(Choice::cpu::<O>(reason));
        }
        let gpu = match self.gpu().and_then(|gpu| gpu.check().map(|()| gpu)) {
            Ok(gpu) if gpu.adapter.is_software && !biased => {
                return Ok(Choice::cpu::<O>("the only adapter is a software one"));
            }
            Ok(gpu) => gpu,
            Err(unusable) => return Ok(Choice::cpu::<O>(unusable)),
        };
        let kernel = match best_gpu_kernel(op, gpu) {
            Ok(kernel) if biased => {
                return Ok(Choice { kernel, reason: "auto prefers the GPU".into() });
            }
            Ok(kernel) => kernel,
            Err(obstacle) => return Ok(Choice::cpu::<O>(obstacle)),
        };
        let traffic = traffic(op, gpu);
        let mut experience = self.experience.lock();
        let verdict = compare(cpu, experience.gpu_forecast(load, traffic));
        experience.forgo(load, verdict.forgone_saving);
        Ok(match verdict.device {
            Device::Cpu => Choice::cpu::<O>(verdict.reason),
            Device::Gpu => Choice { kernel, reason: verdict.reason },
        })
    }

    fn execute<O: Op>(
        &self,
        op: &O,
        Choice { kernel, reason }: Choice<O::Variant>,
        out: &mut [O::Element],
        started: Instant,
    ) -> Result<Decision> {
        let (load, pool) = (load(op), self.pool()?);
        let (predicted, phases) = if let Some(variant) = kernel.variant {
            let gpu = self.gpu()?;
            let traffic = traffic(op, gpu);
            let predicted = self.experience.lock().gpu_forecast(load, traffic).seconds();
            (predicted, gpu.run(&pool, |job| op.run_on_gpu(variant, job, out))?)
        } else {
            let forecast = self.experience.lock().cpu_forecast(load, pool.current_num_threads());
            let predicted = forecast.measured.map(|measured| measured.seconds);
            let kernel_started = Instant::now();
            pool.install(|| op.run_on_cpu(out));
            (predicted, Phases { kernel: kernel_started.elapsed(), ..Phases::default() })
        };
        op.finish(out, &pool);
        self.experience.lock().learn(load, kernel.device(), &phases);

        let mut decisions = self.decisions.lock();
        let decision = Decision {
            id: decisions.back().map_or(1, |latest| latest.id + 1),
            op: O::NAME,
            shape: op.shape(),
            dtype: load.dtype,
            device: kernel.device(),
            kernel: kernel.name,
            reason,
            predicted: predicted.map(Duration::from_secs_f64),
            actual: started.elapsed(),
            phases,
        };
        if decisions.len() == DECISIONS_KEPT {
            decisions.pop_front();
        }
        decisions.push_back(decision.clone());
        Ok(decision)
    }
}

impl std::fmt::Debug for Bridge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Bridge").field("options", &self.options).finish_non_exhaustive()
    }
}

fn start_threads(count: usize) -> Result<Arc<ThreadPool>> {
    let builder = rayon::ThreadPoolBuilder::new()
        .num_threads(count)
        .thread_name(|index| format!("gemmdb-{index}"));
    builder
        .build()
        .map(Arc::new)
        .map_err(|cause| Error::TooLarge(format!("cannot start {count} threads: {cause}")))
}

fn load<O: Op>(op: &O) -> Load {
    Load { work: op.work(), dtype: O::Element::DTYPE }
}

fn traffic<O: Op>(op: &O, gpu: &Gpu) -> Traffic {
    let mut traffic =
        Traffic { downloaded: op.output_len() * size_of::<O::Element>(), ..Traffic::default() };
    for input in op.inputs() {
        match input.owner {
            Some(owner) => traffic.uploaded_once += gpu.bytes_missing(owner, input.bytes),
            None => traffic.uploaded_each_run += input.bytes.len(),
        }
    }
    traffic
}

fn gpu_obstacle<O: Op>(op: &O, variant: O::Variant, gpu: &Gpu) -> Option<String> {
    if op.work().flops == 0.0 {
        Some("there is nothing to compute".into())
    } else if !gpu.supports(O::Element::DTYPE) {
        Some(format!("the GPU has no {}", O::Element::DTYPE))
    } else {
        op.gpu_obstacle(variant, &gpu.limits)
    }
}

/// The kernel for `op` on `gpu`, or what stands in the way.
fn best_gpu_kernel<O: Op>(op: &O, gpu: &Gpu) -> Result<Kernel<O::Variant>, String> {
    let kernel = op.best_gpu_kernel(&gpu.limits);
    match kernel.variant.and_then(|variant| gpu_obstacle(op, variant, gpu)) {
        Some(obstacle) => Err(obstacle),
        None => Ok(kernel),
    }
}
