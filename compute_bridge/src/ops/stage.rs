//! An [`Op`] without its Rust type. Its result is bytes, whose [`Dtype`] is in its outline.

use super::op::{Op, Work};
use crate::backend::{Bindings, Job, LEAST_BUDGET_BYTES, Limits, OutsideShader, Phases, Throttle};
use crate::tensor::{Dtype, Error, Input, Result, Scalar};

pub(crate) trait Stage: Sync {
    fn outline(&self) -> Outline;
    fn operands(&self) -> Vec<Input<'_>>;
    /// See [`Op::bindings`].
    fn template_bindings(&self) -> Option<Bindings<'_>>;
    /// The names of the GPU's kernels.
    fn gpu_kernels(&self) -> Vec<&'static str>;
    /// The GPU kernel that suits these shapes, unless tuning has found a better.
    fn usual_kernel(&self, limits: &Limits) -> &'static str;
    /// An error says what stands in the way of `kernel`.
    fn check(&self, kernel: &str, limits: &Limits) -> Result<(), String>;
    fn fits_one_block(&self, limits: &Limits) -> bool;
    fn on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u8]);
    /// With `keeps_result`, the result stays on the device for the next stage, and `out` is not written.
    fn on_gpu(
        &self,
        kernel: &str,
        job: &mut Job<'_>,
        keeps_result: bool,
        out: &mut [u8],
    ) -> Result<Phases>;
}

impl dyn Stage + '_ {
    /// As [`Stage::on_gpu`], with a shader that follows the operation's template.
    pub fn through(
        &self,
        shader: &OutsideShader,
        job: &mut Job<'_>,
        keeps_result: bool,
        out: &mut [u8],
    ) -> Result<Phases> {
        let operands = self
            .template_bindings()
            .ok_or_else(|| Error::Invalid("the call does not fit the template".into()))?;
        let run = |job: &mut Job<'_>, out: &mut _| shader.run(job, &operands, out);
        job.stage(
            self.fits_one_block(&job.limits()),
            keeps_result,
            bytemuck::cast_slice_mut::<_, f32>(out),
            run,
        )
    }
}

/// What is known of a stage whatever the device.
#[derive(Debug, Clone)]
pub(crate) struct Outline {
    pub op: &'static str,
    pub shape: String,
    pub work: Work,
    /// The type of the arithmetic.
    pub dtype: Dtype,
    pub output_dtype: Dtype,
    pub output_len: usize,
    pub cpu_kernel: &'static str,
}

impl Outline {
    pub fn output_bytes(&self) -> usize {
        self.output_len.saturating_mul(self.output_dtype.bytes())
    }
}

fn variant_of<O: Op>(op: &O, kernel: &str, limits: &Limits) -> Result<O::Variant, String> {
    let named = O::KERNELS.iter().find(|known| known.name == kernel);
    let variant = named.and_then(|kernel| kernel.variant);
    let variant = variant.ok_or_else(|| format!("{} has no GPU kernel", O::NAME))?;
    let obstacle = if op.work().flops == 0.0 {
        Some("there is nothing to compute".into())
    } else if !limits.computes_in(O::DTYPE) {
        Some(format!("the GPU has no {}", O::DTYPE))
    } else if O::MEETS_NAN && !limits.keeps_nan {
        Some("the GPU mishandles NaN or infinity".into())
    } else if limits.budget_bytes < LEAST_BUDGET_BYTES {
        Some("vram_budget is too small for any kernel".into())
    } else {
        op.gpu_obstacle(variant, limits)
    };
    obstacle.map_or(Ok(variant), Err)
}

impl<O: Op> Stage for O {
    fn outline(&self) -> Outline {
        Outline {
            op: O::NAME,
            shape: self.shape(),
            work: self.work(),
            dtype: O::DTYPE,
            output_dtype: O::Output::DTYPE,
            output_len: self.output_len(),
            cpu_kernel: O::KERNELS[0].name,
        }
    }

    fn operands(&self) -> Vec<Input<'_>> {
        self.inputs()
    }

    fn template_bindings(&self) -> Option<Bindings<'_>> {
        self.bindings()
    }

    fn gpu_kernels(&self) -> Vec<&'static str> {
        O::KERNELS[1..].iter().map(|kernel| kernel.name).collect()
    }

    fn usual_kernel(&self, limits: &Limits) -> &'static str {
        self.best_gpu_kernel(limits).name
    }

    fn check(&self, kernel: &str, limits: &Limits) -> Result<(), String> {
        variant_of(self, kernel, limits).map(drop)
    }

    fn fits_one_block(&self, limits: &Limits) -> bool {
        self.is_one_block(limits)
    }

    fn on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u8]) {
        self.run_on_cpu(throttle, bytemuck::cast_slice_mut(out));
    }

    fn on_gpu(
        &self,
        kernel: &str,
        job: &mut Job<'_>,
        keeps_result: bool,
        out: &mut [u8],
    ) -> Result<Phases> {
        let limits = job.limits();
        let variant = variant_of(self, kernel, &limits).map_err(Error::Gpu)?;
        job.stage(
            self.is_one_block(&limits),
            keeps_result,
            bytemuck::cast_slice_mut(out),
            |job, out| self.run_on_gpu(variant, job, out),
        )
    }
}
