//! Gaussian elimination of one large matrix or many small ones: solutions, inverses, determinants and Cholesky factors.

mod gpu;

use algebra::{Context, Goal, Operand, Products, System};
use rayon::prelude::*;

use super::gemm::Gemm;
use super::op::{Kernel, Op, Work};
use super::registration::{Family, Registration};
use super::sample::{Sample, SampleData, SampleUser};
use crate::backend::{Job, Limits, Throttle};
use crate::tensor::graph::pieces;
use crate::tensor::{Dtype, Error, Input, Matrix, Owner, Result, Scalar, steps};

/// Fewer values than this are not worth handing to another thread.
const TASK_VALUES: usize = 1 << 15;
/// From this side on, an elimination hands out products.
const PACED_SIDE: usize = 1024;

/// What [`Context::eliminate`] gives for a [`System`] that the context admits.
#[derive(Debug, Clone, Copy)]
pub struct Elimination<'a> {
    system: System<'a>,
    owner: Option<&'a Owner>,
}

impl<'a> Elimination<'a> {
    /// With an `owner`, the matrix stays on the GPU.
    pub fn new(system: System<'a>, owner: Option<&'a Owner>) -> Self {
        Self { system, owner }
    }

    fn side(&self) -> usize {
        self.system.shape().0
    }

    /// The columns that are solved for.
    fn right_sides(&self) -> usize {
        match self.system.goal() {
            Goal::Solution(..) | Goal::Inverse => self.system.shape().1,
            Goal::Pivots | Goal::Cholesky => 0,
        }
    }

    fn is_cholesky(&self) -> bool {
        matches!(self.system.goal(), Goal::Cholesky)
    }
}

impl Op for Elimination<'_> {
    type Output = f64;
    type Variant = ();

    const NAME: &'static str = "elimination";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("elimination_rayon", "elimination_panels");
    const SHADERS: &'static [&'static str] = gpu::SHADERS;

    fn shape(&self) -> String {
        let method = if self.is_cholesky() { "Cholesky" } else { "LU" };
        let (count, side) = (self.system.count(), self.side());
        format!("{method} of {count} × [{side}, {side}] with {} right sides", self.right_sides())
    }

    fn output_len(&self) -> usize {
        self.system.output_len()
    }

    fn work(&self) -> Work {
        let (side, right_sides) = (self.side() as f64, self.right_sides() as f64);
        let factoring = if self.is_cholesky() { side / 3.0 } else { 2.0 * side / 3.0 };
        let count = self.system.count() as f64;
        Work {
            family: match right_sides > side / 4.0 {
                _ if count > 1.0 => "batched",
                true => "many right sides",
                false => "few right sides",
            },
            flops: count * side * side * (factoring + 2.0 * right_sides),
            bytes: count * 8.0 * side * (side + right_sides),
        }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        let mut inputs = vec![Input::new(self.system.values(), self.owner)];
        if let Goal::Solution(b, _) = self.system.goal() {
            inputs.push(Input::new(b, None));
        }
        inputs
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        gpu::obstacle(self, limits).map(String::from)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [f64]) {
        let (count, (side, columns)) = (self.system.count(), self.system.shape());
        let (survivals, results) = out.split_at_mut(count * side);
        let threads = rayon::current_num_threads().div_ceil(count.max(1));
        let context = Context { products: throttle, threads };
        let per_task = TASK_VALUES.div_ceil((side * (side + columns)).max(1));
        let tasks = Vec::from_iter(steps(count, per_task));
        let lens = |len: usize| tasks.iter().map(move |systems| systems.len() * len);
        let outs = (pieces(survivals, lens(side)), pieces(results, lens(side * columns)));
        (&tasks, outs).into_par_iter().for_each(|(systems, (survivals, results))| {
            let mut eliminate = || {
                for (at, index) in systems.clone().enumerate() {
                    let survivals = &mut survivals[at * side..][..side];
                    let result = &mut results[at * side * columns..][..side * columns];
                    // It fails only when it is cancelled, which the caller finds out for itself.
                    let _ = context.eliminate(self.system.nth(index), survivals, result);
                }
            };
            // A large system is paced between its products instead.
            match side < PACED_SIDE {
                true => throttle.chunk(eliminate).unwrap_or(()),
                false if throttle.cancel.is_set() => {}
                false => eliminate(),
            }
            let values =
                survivals.par_chunks_mut(TASK_VALUES).chain(results.par_chunks_mut(TASK_VALUES));
            values.for_each(|part| part.iter_mut().for_each(|value| *value = value.canonical()));
        });
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [f64]) -> Result<()> {
        gpu::eliminate(self, job, out)
    }
}

/// On the CPU, where they can be paced and cancelled.
impl Products for Throttle<'_> {
    fn multiply(
        &self,
        a: Operand<'_>,
        b: Operand<'_>,
        take: &mut dyn FnMut(&[f64]),
    ) -> Result<(), String> {
        let mut multiply = || {
            let product = Gemm::new(a.try_into()?, b.try_into()?)?;
            let mut values = vec![0.0; product.output_len()];
            product.run_on_cpu(self, &mut values);
            self.cancel.check().map(|()| take(&values))
        };
        multiply().map_err(|cause| cause.to_string())
    }
}

impl<'a> TryFrom<Operand<'a>> for Matrix<'a, f64> {
    type Error = Error;

    fn try_from(Operand { values, rows, columns, is_transposed }: Operand<'a>) -> Result<Self> {
        let stored = Self::new(values, rows, columns)?;
        Ok(if is_transposed { stored.transposed() } else { stored })
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<Elimination>(
    &[Dtype::F64],
    &[
        Family { name: "few right sides", sample: |values| Box::new(Square(values, Goal::Pivots)) },
        Family {
            name: "many right sides",
            sample: |values| Box::new(Square(values / 2, Goal::Inverse)),
        },
    ],
);

/// A matrix of about that many values.
struct Square(usize, Goal<'static>);

impl Sample for Square {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let side = self.0.isqrt();
        let a = data.values(side * side)?;
        let system = System::new(&a, (side, side), self.1);
        let system = system.map_err(|cause| Error::Invalid(cause.to_string()))?;
        user(&Elimination::new(system, Some(&data.owner)))
    }
}
