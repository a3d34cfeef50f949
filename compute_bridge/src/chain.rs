//! Operations that each take the result of the one before, and are placed together.

use rayon::ThreadPool;

use crate::gpu::{Bindings, Job, LEAST_BUDGET_BYTES, Limits};
use crate::op::{Input, Work};
use crate::{Activation, Csr, Dtype, Element, Error, Gemm, Matrix, Op, Pace, Reduce, Result, Spmm};

/// One operation of a chain, on the matrix so far.
#[derive(Debug, Clone, Copy)]
pub enum Link<'a, T> {
    /// The sparse matrix times it.
    Aggregate(&'a Csr<T>, Reduce),
    /// It times this matrix.
    Multiply(Matrix<'a, T>),
    /// See [`Activation`].
    Activate {
        /// A value for each column.
        bias: Option<&'a [T]>,
        /// Whether negative values become 0.
        relu: bool,
    },
}

/// The operations of one call. The later ones are made afresh over the memory of earlier results.
pub(crate) trait Stages<T> {
    fn len(&self) -> usize;

    /// Stage `index`, where `previous` is or will be the result of the one before.
    fn stage<'a>(&'a self, index: usize, previous: &'a [T]) -> Result<Box<dyn Stage<T> + 'a>>;
}

/// An [`Op`] without its type.
pub(crate) trait Stage<T>: Sync {
    fn outline(&self) -> Outline;
    fn inputs(&self) -> Vec<Input<'_>>;
    fn bindings(&self) -> Option<Bindings<'_>>;
    /// The names of the GPU's kernels.
    fn gpu_kernels(&self) -> Vec<&'static str>;
    /// The one that suits these shapes, unless tuning has found a better.
    fn usual_kernel(&self, limits: &Limits) -> &'static str;
    /// An error says what stands in the way of `kernel`.
    fn check(&self, kernel: &str, limits: &Limits) -> Result<(), String>;
    fn is_one_block(&self, limits: &Limits) -> bool;
    fn run_on_cpu(&self, pace: &Pace<'_>, out: &mut [T]);
    fn run_on_gpu(&self, kernel: &str, job: &mut Job<'_>, out: &mut [T]) -> Result<()>;
    fn finish(&self, out: &mut [T], pool: &ThreadPool);
}

/// What is known of a stage whatever the device.
#[derive(Debug, Clone)]
pub(crate) struct Outline {
    pub op: &'static str,
    pub shape: String,
    pub work: Work,
    pub output_len: usize,
    pub cpu_kernel: &'static str,
    pub finishes_on_host: bool,
}

/// One operation.
pub(crate) struct Single<O>(pub O);

impl<O: Op> Single<O> {
    fn variant(&self, kernel: &str, limits: &Limits) -> Result<O::Variant, String> {
        let named = O::KERNELS.iter().find(|known| known.name == kernel);
        let variant = named.and_then(|kernel| kernel.variant);
        let variant = variant.ok_or_else(|| format!("{} has no GPU kernel", O::NAME))?;
        let obstacle = if self.0.work().flops == 0.0 {
            Some("there is nothing to compute".into())
        } else if O::Element::DTYPE == Dtype::F64 && !limits.has_f64 {
            Some("the GPU has no f64".into())
        } else if O::MEETS_NAN && !limits.keeps_nan {
            Some("the GPU mishandles NaN or infinity".into())
        } else if limits.budget_bytes < LEAST_BUDGET_BYTES {
            Some("vram_budget is too small for any kernel".into())
        } else {
            self.0.gpu_obstacle(variant, limits)
        };
        obstacle.map_or(Ok(variant), Err)
    }
}

impl<O: Op> Stages<O::Element> for Single<O> {
    fn len(&self) -> usize {
        1
    }

    fn stage<'a>(
        &'a self,
        _: usize,
        _: &'a [O::Element],
    ) -> Result<Box<dyn Stage<O::Element> + 'a>> {
        Ok(Box::new(Self(self.0)))
    }
}

impl<O: Op> Stage<O::Element> for Single<O> {
    fn outline(&self) -> Outline {
        Outline {
            op: O::NAME,
            shape: self.0.shape(),
            work: self.0.work(),
            output_len: self.0.output_len(),
            cpu_kernel: O::KERNELS[0].name,
            finishes_on_host: self.0.finishes_on_host(),
        }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        self.0.inputs()
    }

    fn bindings(&self) -> Option<Bindings<'_>> {
        self.0.bindings()
    }

    fn gpu_kernels(&self) -> Vec<&'static str> {
        O::KERNELS[1..].iter().map(|kernel| kernel.name).collect()
    }

    fn usual_kernel(&self, limits: &Limits) -> &'static str {
        self.0.best_gpu_kernel(limits).name
    }

    fn check(&self, kernel: &str, limits: &Limits) -> Result<(), String> {
        self.variant(kernel, limits).map(drop)
    }

    fn is_one_block(&self, limits: &Limits) -> bool {
        self.0.is_one_block(limits)
    }

    fn run_on_cpu(&self, pace: &Pace<'_>, out: &mut [O::Element]) {
        self.0.run_on_cpu(pace, out);
    }

    fn run_on_gpu(&self, kernel: &str, job: &mut Job<'_>, out: &mut [O::Element]) -> Result<()> {
        self.0.run_on_gpu(self.variant(kernel, &job.limits()).map_err(Error::Gpu)?, job, out)
    }

    fn finish(&self, out: &mut [O::Element], pool: &ThreadPool) {
        if self.0.finishes_on_host() {
            pool.install(|| self.0.finish(out));
        }
    }
}

pub(crate) struct Chain<'a, T> {
    pub first: Matrix<'a, T>,
    pub links: &'a [Link<'a, T>],
}

impl<T: Element> Stages<T> for Chain<'_, T> {
    fn len(&self) -> usize {
        self.links.len()
    }

    fn stage<'a>(&'a self, index: usize, previous: &'a [T]) -> Result<Box<dyn Stage<T> + 'a>> {
        let start = (self.first.count * self.first.rows, self.first.columns);
        let (rows, columns) =
            self.links[..index].iter().fold(start, |(rows, columns), link| match link {
                Link::Aggregate(csr, _) => (csr.rows(), columns),
                Link::Multiply(weights) => (rows, weights.columns),
                Link::Activate { .. } => (rows, columns),
            });
        let x = if index == 0 { self.first } else { Matrix::new(previous, rows, columns)? };
        Ok(match self.links[index] {
            Link::Aggregate(csr, reduce) => Box::new(Single(Spmm::new(csr, x, reduce)?)),
            Link::Multiply(weights) => Box::new(Single(Gemm::new(x, weights)?)),
            Link::Activate { bias, relu } => Box::new(Single(Activation::new(x, bias, relu)?)),
        })
    }
}
