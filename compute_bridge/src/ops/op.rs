use crate::backend::{Bindings, Device, Job, Limits, Throttle};
use crate::tensor::{Dtype, Error, Input, Result, Scalar};

/// One way to compute an operation: a row in its table.
#[derive(Debug, Clone, Copy)]
pub struct Kernel<Variant> {
    /// The name that decisions report.
    pub name: &'static str,
    /// How the GPU runs it. The CPU kernel has none.
    pub(crate) variant: Option<Variant>,
}

impl<Variant> Kernel<Variant> {
    /// Where the kernel runs.
    pub fn device(&self) -> Device {
        if self.variant.is_some() { Device::Gpu } else { Device::Cpu }
    }
}

impl Kernel<()> {
    /// The table of an operation with one kernel for each device.
    pub(crate) const fn pair(cpu: &'static str, gpu: &'static str) -> [Self; 2] {
        [Self { name: cpu, variant: None }, Self { name: gpu, variant: Some(()) }]
    }
}

/// The least arithmetic and memory traffic that an operation needs.
#[derive(Debug, Clone, Copy)]
pub struct Work {
    /// The kind of shape. Calls of one operation and family run at similar rates, and share a curve.
    pub family: &'static str,
    pub flops: f64,
    pub bytes: f64,
}

impl Work {
    /// About the arithmetic that a core does in the time that it moves one byte.
    const FLOPS_PER_BYTE: f64 = 5.0;

    /// The one number that a curve is over.
    pub(crate) fn size(&self) -> f64 {
        self.bytes.max(self.flops / Self::FLOPS_PER_BYTE)
    }
}

/// A validated piece of mathematics, and the kernels that can compute it.
pub trait Op: Copy + Sync {
    /// The type of the result's values.
    type Output: Scalar;
    /// What tells this operation's GPU kernels apart.
    type Variant: Copy + Send + Sync + 'static;

    /// The name that decisions report.
    const NAME: &'static str;
    /// The type of the arithmetic.
    const DTYPE: Dtype = Self::Output::DTYPE;
    /// Every kernel, the CPU's first.
    const KERNELS: &'static [Kernel<Self::Variant>];
    /// The WGSL files that the kernels are made from.
    const SHADERS: &'static [&'static str] = &[];
    /// Whether NaN or an infinity on the device can matter to the result.
    const MEETS_NAN: bool = true;

    /// The sizes of the operands, in words.
    fn shape(&self) -> String;

    /// The number of values in the result.
    fn output_len(&self) -> usize;

    /// What the operation costs at the least.
    fn work(&self) -> Work;

    /// What a GPU must be given.
    fn inputs(&self) -> Vec<Input<'_>> {
        Vec::new()
    }

    /// The GPU kernel that suits these shapes best.
    fn best_gpu_kernel(&self, _limits: &Limits) -> Kernel<Self::Variant> {
        Self::KERNELS[Self::KERNELS.len() - 1]
    }

    /// Why `variant` cannot run this operation on a device with `limits`, if it cannot.
    fn gpu_obstacle(&self, _variant: Self::Variant, _limits: &Limits) -> Option<String> {
        None
    }

    /// Whether the GPU takes each operand, and gives the result, as one buffer.
    fn is_one_block(&self, _limits: &Limits) -> bool {
        true
    }

    /// Overwrites all of `out`, on the current rayon pool, unless `throttle` cancels it.
    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [Self::Output]);

    /// Overwrites all of `out`.
    fn run_on_gpu(
        &self,
        _variant: Self::Variant,
        _job: &mut Job<'_>,
        _out: &mut [Self::Output],
    ) -> Result<()> {
        Err(Error::Invalid(format!("{} has no GPU kernel", Self::NAME)))
    }

    /// The operands for a shader from outside, if the operation has a template that fits them.
    fn bindings(&self) -> Option<Bindings<'_>> {
        None
    }
}
