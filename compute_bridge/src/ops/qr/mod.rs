//! The thin QR decomposition of one matrix.

mod gpu;

use algebra::{Context, Dense};
use rayon::prelude::*;

use super::op::{Kernel, Op, Work};
use super::registration::{Family, Registration};
use super::sample::{Sample, SampleData, SampleUser};
use crate::backend::{Job, Limits, Throttle};
use crate::tensor::{Dtype, Error, Input, Owner, Result, Scalar};

/// From this many rows for each column on, the time goes to the panels and not to their products.
const TALL: usize = 16;
const TASK_VALUES: usize = 1 << 15;

/// What [`Context::qr`] gives: Q and then R, both row-major.
#[derive(Debug, Clone, Copy)]
pub struct Qr<'a> {
    values: &'a [f64],
    rows: usize,
    columns: usize,
    owner: Option<&'a Owner>,
}

impl<'a> Qr<'a> {
    /// The `values` are row-major. With an `owner`, they stay on the GPU.
    pub fn new(
        values: &'a [f64],
        (rows, columns): (usize, usize),
        owner: Option<&'a Owner>,
    ) -> Result<Self> {
        if values.is_empty() || rows.checked_mul(columns) != Some(values.len()) {
            let len = values.len();
            return Err(Error::Invalid(format!("no QR of [{rows}, {columns}] has {len} values")));
        }
        Ok(Self { values, rows, columns, owner })
    }

    /// The shapes of Q and of R.
    pub fn factors(&self) -> [(usize, usize); 2] {
        [(self.rows, self.rank()), (self.rank(), self.columns)]
    }

    fn rank(&self) -> usize {
        self.rows.min(self.columns)
    }
}

impl Op for Qr<'_> {
    type Output = f64;
    type Variant = ();

    const NAME: &'static str = "qr";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("qr_rayon", "qr_panels");
    const SHADERS: &'static [&'static str] = gpu::SHADERS;

    fn shape(&self) -> String {
        format!("[{}, {}]", self.rows, self.columns)
    }

    fn output_len(&self) -> usize {
        self.rank() * (self.rows + self.columns)
    }

    fn work(&self) -> Work {
        let values = self.values.len() as f64;
        Work {
            family: if self.rows >= TALL * self.columns { "tall" } else { "square" },
            flops: 4.0 * values * self.rank() as f64,
            bytes: 8.0 * (values + self.output_len() as f64),
        }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        vec![Input::new(self.values, self.owner)]
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        gpu::obstacle(self, limits).map(String::from)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [f64]) {
        let context = Context { products: throttle, threads: rayon::current_num_threads() };
        // It fails only when it is cancelled, which the caller finds out for itself.
        let Ok(factors) = context.qr(&context.copy(self.rows, self.columns, self.values)) else {
            return;
        };
        let [q, r] = factors.each_ref().map(Dense::values);
        let values = q.par_iter().chain(r).zip(out).with_min_len(TASK_VALUES);
        values.for_each(|(value, slot)| *slot = value.canonical());
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [f64]) -> Result<()> {
        gpu::decompose(self, job, out)
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<Qr>(
    &[Dtype::F64],
    &[
        Family { name: "square", sample: |values| Box::new(Oblong { values, aspect: 1 }) },
        Family { name: "tall", sample: |values| Box::new(Oblong { values, aspect: 8 * TALL }) },
    ],
);

/// A matrix whose factors have about that many values, with `aspect` rows for each column.
struct Oblong {
    values: usize,
    aspect: usize,
}

impl Sample for Oblong {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let columns = (self.values / (self.aspect + 1)).isqrt().max(1);
        let values = data.values(self.aspect * columns * columns)?;
        user(&Qr::new(&values, (self.aspect * columns, columns), Some(&data.owner))?)
    }
}
