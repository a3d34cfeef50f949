//! A bias and a ReLU, so that a chain need not leave the device between two products.

mod registration;

use rayon::prelude::*;

pub(super) use self::registration::REGISTRATION;
use super::op::{Kernel, Op, Work};
use crate::backend::{Dispatch, Job, Limits, Region, Shader, Throttle};
use crate::tensor::{Element, Error, Input, Matrix, Result, steps};

const ACTIVATE_WGSL: &str = include_str!("activate.wgsl");
const THREADS: usize = 256;
/// The result, x and the bias.
const BUFFERS: usize = 3;
/// Fewer values than this are not worth handing to another thread.
const TASK_VALUES: usize = 1 << 16;

/// A row added to each row of a matrix, and then perhaps each negative value set to 0.
#[derive(Debug, Clone, Copy)]
pub struct Activation<'a, T> {
    x: Matrix<'a, T>,
    bias: Option<&'a [T]>,
    relu: bool,
}

impl<'a, T: Element> Activation<'a, T> {
    /// `relu(x + bias)`, of which either step may be left out. `x` is row-major.
    pub fn new(x: Matrix<'a, T>, bias: Option<&'a [T]>, relu: bool) -> Result<Self> {
        if x.transposed || bias.is_some_and(|bias| bias.len() != x.columns) {
            return Err(Error::Invalid(format!(
                "a bias must have the {} columns of a row-major matrix",
                x.columns
            )));
        }
        Ok(Self { x, bias, relu })
    }

    fn activate(&self, value: T) -> T {
        if self.relu && value < T::zero() { T::zero() } else { value.canonical() }
    }
}

impl<T: Element> Op for Activation<'_, T> {
    type Output = T;
    type Variant = ();

    const NAME: &'static str = "activation";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("activation_rayon", "activation_thread");
    const SHADERS: &'static [&'static str] = &[ACTIVATE_WGSL];

    fn shape(&self) -> String {
        let (rows, columns) = (self.x.count * self.x.rows, self.x.columns);
        let sum =
            format!("[{rows}, {columns}]{}", if self.bias.is_some() { " + bias" } else { "" });
        if self.relu { format!("relu({sum})") } else { sum }
    }

    fn output_len(&self) -> usize {
        self.x.values.len()
    }

    fn work(&self) -> Work {
        Work {
            family: "any",
            flops: self.output_len() as f64,
            bytes: 2.0 * size_of_val(self.x.values) as f64,
        }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        vec![Input::of(&self.x), Input::new(self.bias.unwrap_or_default(), None)]
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        let is_too_wide =
            self.bias.is_some_and(|bias| size_of_val(bias) > limits.buffer_bytes(BUFFERS));
        is_too_wide.then(|| "the bias exceeds the GPU's largest buffer".into())
    }

    fn is_one_block(&self, limits: &Limits) -> bool {
        size_of_val(self.x.values) <= limits.buffer_bytes(BUFFERS)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [T]) {
        let task_len = TASK_VALUES.next_multiple_of(self.x.columns.max(1));
        out.par_chunks_mut(task_len).zip(self.x.values.par_chunks(task_len)).for_each(
            |(out, x)| {
                throttle.chunk(|| match self.bias {
                    None => out
                        .iter_mut()
                        .zip(x)
                        .for_each(|(slot, &value)| *slot = self.activate(value)),
                    Some(bias) => {
                        for (out, x) in out.chunks_mut(bias.len()).zip(x.chunks(bias.len())) {
                            let sums = x.iter().zip(bias).map(|(&value, &bias)| value + bias);
                            out.iter_mut()
                                .zip(sums)
                                .for_each(|(slot, sum)| *slot = self.activate(sum));
                        }
                    }
                });
            },
        );
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [T]) -> Result<()> {
        let bias = self.bias.map(|bias| job.upload_all(bias, None)).transpose()?;
        for block in steps(out.len(), job.limits().buffer_bytes(BUFFERS) / size_of::<T>()) {
            let x = job.upload(self.x.values, Region::span(block.clone()), self.x.owner)?;
            let result = job.scratch::<T>(block.len())?;
            job.compute(vec![Dispatch::new(
                Shader::new(T::DTYPE, &[ACTIVATE_WGSL])
                    .number("THREADS", THREADS)
                    .flag("BIASED", bias.is_some())
                    .flag("RELU", self.relu),
                block.len().div_ceil(THREADS),
                vec![block.len(), self.x.columns, block.start % self.x.columns],
                // A binding that the shader will not read is filled with x.
                vec![result.clone(), x.clone(), bias.clone().unwrap_or(x)],
            )])?;
            job.download(&result, out, Region::span(block))?;
        }
        Ok(())
    }
}
