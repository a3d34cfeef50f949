//! The Gram matrix of a table's columns: the one pass over the rows that a covariance or a regression needs.

mod cpu;
mod gpu;

use super::op::{Kernel, Op, Work};
use super::registration::{Family, Registration};
use super::sample::{Sample, SampleData, SampleUser};
use crate::backend::{Job, Limits, Throttle};
use crate::tensor::{Dtype, Element, Error, Input, Matrix, Result};

/// With D the rows of `x` less a centre: Dᵀ · D, and below it Yᵀ · D, row-major.
///
/// It computes in f64, but `x` is read, and stays on the GPU, in its own type.
#[derive(Debug, Clone, Copy)]
pub struct Gram<'a, T> {
    x: Matrix<'a, T>,
    centre: &'a [f64],
    y: Matrix<'a, f64>,
}

impl<'a, T: Element> Gram<'a, T> {
    /// `x` and `y` are row-major matrices with the same rows, and `centre` is as long as a row of `x`.
    pub fn new(x: Matrix<'a, T>, centre: &'a [f64], y: Matrix<'a, f64>) -> Result<Self> {
        fn is_plain<T>(matrix: &Matrix<'_, T>) -> bool {
            matrix.count == 1 && !matrix.transposed && !matrix.is_stacked() && matrix.columns > 0
        }
        if !is_plain(&x) || !is_plain(&y) || x.rows != y.rows || centre.len() != x.columns {
            return Err(Error::Invalid(format!(
                "no Gram matrix has the shapes [{}, {}] and [{}, {}], and a centre of {}",
                x.rows,
                x.columns,
                y.rows,
                y.columns,
                centre.len()
            )));
        }
        Ok(Self { x, centre, y })
    }
}

impl<T: Element> Op for Gram<'_, T> {
    type Output = f64;
    type Variant = ();

    const NAME: &'static str = "gram";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("gram_rayon", "gram_tiles");
    const SHADERS: &'static [&'static str] = gpu::SHADERS;

    fn shape(&self) -> String {
        let Self { x, y, .. } = self;
        format!("[{}, {}] of {} with {} more", x.rows, x.columns, T::DTYPE, y.columns)
    }

    fn output_len(&self) -> usize {
        (self.x.columns + self.y.columns).saturating_mul(self.x.columns)
    }

    fn work(&self) -> Work {
        let bytes = size_of_val(self.x.values) + size_of_val(self.y.values);
        let flops = 2.0 * self.output_len() as f64 * self.x.rows as f64;
        Work { family: "any", flops, bytes: bytes as f64 }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        vec![Input::of(&self.x), Input::of(&self.y)]
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        gpu::obstacle(self.output_len(), limits).map(String::from)
    }

    fn is_one_block(&self, limits: &Limits) -> bool {
        self.x.rows <= gpu::block_rows(self, limits)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [f64]) {
        cpu::multiply(self, throttle, out);
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [f64]) -> Result<()> {
        gpu::multiply(self, job, out)
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<Gram<f32>>(
    &[Dtype::F64],
    &[Family { name: "any", sample: |values| Box::new(Rows(values / Rows::WIDTH)) }],
);

struct Rows(usize);

impl Rows {
    const WIDTH: usize = 128;
}

impl Sample for Rows {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let (x, y) = (data.values::<f32>(self.0 * Self::WIDTH)?, data.values(self.0)?);
        let x = Matrix::new(&x, self.0, Self::WIDTH)?.owned_by(Some(&data.owner));
        user(&Gram::new(x, &[0.0; Self::WIDTH], Matrix::new(&y, self.0, 1)?)?)
    }
}
