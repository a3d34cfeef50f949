//! Sparse × dense products: each output row reduces the dense rows that a sparse row names.

mod cpu;
mod gpu;
mod registration;
mod sweep;

use self::gpu::Teams;
pub(crate) use self::gpu::{
    OPERAND_BINDING, Operand, REDUCE_WGSL, dispatches, fits_whole, reduce_computed,
};
pub(super) use self::registration::REGISTRATION;
use super::op::{Kernel, Op, Work};
use crate::backend::{Bindings, Job, Limits, Throttle};
use crate::tensor::{Csr, Dtype, Element, Error, Input, Matrix, PIECE, Result};

/// How the weighted rows that meet in one output row are combined, element by element.
///
/// A NaN among them gives NaN. An output row that has none is zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Reduce {
    /// Their sum: the ordinary matrix product.
    Sum,
    /// Their sum divided by their number.
    Mean,
    /// The least.
    Min,
    /// The greatest.
    Max,
}

impl Reduce {
    /// The value that changes nothing when combined with another.
    #[doc(hidden)]
    pub fn identity<T: Element>(self) -> T {
        match self {
            Self::Sum | Self::Mean => T::zero(),
            Self::Min => T::infinity(),
            Self::Max => T::neg_infinity(),
        }
    }

    /// Combines two values. A mean is a sum until it is divided.
    #[inline(always)]
    #[doc(hidden)]
    pub fn combine<T: Element>(self, kept: T, next: T) -> T {
        match self {
            Self::Sum | Self::Mean => kept + next,
            Self::Min if (next < kept) | next.is_nan() => next,
            Self::Max if (next > kept) | next.is_nan() => next,
            Self::Min | Self::Max => kept,
        }
    }
}

/// A sparse matrix times a dense one, under any [`Reduce`]. The result is row-major.
///
/// Its terms are added in f64, so that a small one survives beside large ones that cancel.
#[derive(Debug, Clone, Copy)]
pub struct Spmm<'a, T> {
    csr: &'a Csr<T>,
    x: Matrix<'a, T>,
    reduce: Reduce,
    /// See [`Program::is_relaxed`](crate::Program::is_relaxed).
    is_relaxed: bool,
}

impl<'a, T: Element> Spmm<'a, T> {
    /// `csr` · `x`, where `x` is one row-major matrix.
    pub fn new(csr: &'a Csr<T>, x: Matrix<'a, T>, reduce: Reduce) -> Result<Self> {
        if x.count != 1 || x.transposed {
            return Err(Error::Invalid(
                "the dense side of a sparse product must be one row-major matrix".into(),
            ));
        }
        if csr.column_count != x.rows {
            return Err(Error::Invalid(format!(
                "cannot multiply shapes [{}, {}] and [{}, {}]",
                csr.rows(),
                csr.column_count,
                x.rows,
                x.columns
            )));
        }
        if csr.rows().checked_mul(x.columns).is_none() {
            return Err(Error::TooLarge(format!(
                "a result of [{}, {}] is too large",
                csr.rows(),
                x.columns
            )));
        }
        Ok(Self { csr, x, reduce, is_relaxed: false })
    }

    pub(crate) fn relaxed(self, is_relaxed: bool) -> Self {
        Self { is_relaxed, ..self }
    }

    /// The type in which a GPU combines the terms.
    fn total_dtype(&self) -> Dtype {
        let adds = matches!(self.reduce, Reduce::Sum | Reduce::Mean);
        if adds && !self.is_relaxed { Dtype::F64 } else { T::DTYPE }
    }

    fn width(&self) -> usize {
        self.x.columns
    }
}

impl<T: Element> Op for Spmm<'_, T> {
    type Output = T;
    type Variant = Teams;

    const NAME: &'static str = "spmm";
    const KERNELS: &'static [Kernel<Teams>] = &[
        Kernel { name: "spmm_rayon", variant: None },
        gpu::THREAD,
        gpu::OCTET,
        gpu::SUBGROUP,
        gpu::WORKGROUP,
        gpu::HALF_PACKS,
        gpu::BLOCKED,
    ];
    const SHADERS: &'static [&'static str] = &[REDUCE_WGSL, gpu::STORED_WGSL];

    fn shape(&self) -> String {
        let (rows, entries, sources) = (self.csr.rows(), self.csr.columns.len(), self.x.rows);
        format!("[{rows}, {sources}] with {entries} entries · [{sources}, {}]", self.width())
    }

    fn output_len(&self) -> usize {
        self.csr.rows() * self.width()
    }

    fn work(&self) -> Work {
        let (entries, width) = (self.csr.columns.len() as f64, self.width() as f64);
        let row_bytes = width * size_of::<T>() as f64;
        // A row shorter than a cache line costs as much to fetch as a whole one.
        let family = match row_bytes {
            ..=32.0 if entries >= 64.0 * self.csr.rows() as f64 => "narrow, long rows",
            ..=32.0 => "narrow",
            _ if self.csr.longest_row > PIECE => "skewed",
            _ => "even",
        };
        Work {
            family,
            flops: 2.0 * entries * width,
            bytes: entries * (row_bytes + 8.0) + self.csr.rows() as f64 * row_bytes,
        }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        [Input::of(&self.x)].into_iter().chain(self.csr.inputs()).collect()
    }

    fn bindings(&self) -> Option<Bindings<'_>> {
        let Csr { offsets, columns, weights, owner, .. } = self.csr;
        let lists = [offsets, columns, bytemuck::cast_slice(weights.as_ref()?)];
        let inputs = lists.map(|words| (words, Some(owner))).into_iter();
        let inputs = inputs.chain([(bytemuck::cast_slice(self.x.values), self.x.owner)]).collect();
        let is_plain = self.reduce == Reduce::Sum && !self.x.is_stacked() && !self.x.transposed;
        is_plain.then(|| Bindings { sizes: vec![self.csr.rows(), self.width()], inputs, steps: 1 })
    }

    fn best_gpu_kernel(&self, _: &Limits) -> Kernel<Teams> {
        gpu::best_kernel(self.csr, self.width())
    }

    fn gpu_obstacle(&self, _: Teams, limits: &Limits) -> Option<String> {
        gpu::obstacle(self, limits)
    }

    fn is_one_block(&self, limits: &Limits) -> bool {
        gpu::is_one_block(self, limits)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [T]) {
        let multiply = if sweep::suits(self) { sweep::multiply } else { cpu::multiply };
        multiply(self, throttle, out);
    }

    fn run_on_gpu(&self, teams: Teams, job: &mut Job<'_>, out: &mut [T]) -> Result<()> {
        gpu::multiply(self, teams, job, out)
    }
}
