//! Dense matrix products.

mod cpu;
mod gpu;
pub(crate) mod narrow;
mod registration;
mod split;
mod tiling;

pub(crate) use self::cpu::multiply_alone;
use self::gpu::Variant;
pub(crate) use self::gpu::{BUSY_WORKGROUPS, SHALLOWEST_SLICE, sum_of_slices};
pub(crate) use self::registration::GemmShape;
pub(super) use self::registration::REGISTRATION;
use self::split::BlockSize;
pub(crate) use self::tiling::{PLAIN_TILES_WGSL, PRODUCTS_WGSL, TILED_WGSL, Tiling};
use super::op::{Kernel, Op, Work};
use crate::backend::{Bindings, Job, Limits, Throttle};
use crate::tensor::{Element, Error, Input, Matrix, Result, tiles};

/// The product of an m × k matrix and a k × n matrix, or a batch of such products.
///
/// The result is row-major, one m × n matrix after another.
#[derive(Debug, Clone, Copy)]
pub struct Gemm<'a, T> {
    a: Matrix<'a, T>,
    b: Matrix<'a, T>,
    products: usize,
    m: usize,
    n: usize,
    k: usize,
    /// Whether nothing is copied meanwhile, so that blocks have no copies to hide.
    is_resident: bool,
    /// Whether `a` comes from the host for this call alone.
    uploads_a: bool,
}

impl<'a, T: Element> Gemm<'a, T> {
    /// `a` · `b`. A lone matrix is multiplied with each matrix of a batch.
    pub fn new(mut a: Matrix<'a, T>, b: Matrix<'a, T>) -> Result<Self> {
        if a.columns != b.rows {
            return Err(Error::Invalid(format!(
                "cannot multiply shapes [{}, {}] and [{}, {}]",
                a.rows, a.columns, b.rows, b.columns
            )));
        }
        let is_cross = a.transposed && !b.transposed && (a.count, b.count) == (1, 1);
        if !is_cross && (b.is_stacked() || (a.is_stacked() && (a.transposed || b.count != 1))) {
            return Err(Error::Invalid(
                "only the rows of a in a·b, and of both in aᵀ·b, may be stacked".into(),
            ));
        }
        let mut products = match (a.count, b.count) {
            (1, count) | (count, 1) => count,
            (left, right) if left == right => left,
            (left, right) => {
                return Err(Error::Invalid(format!("cannot pair {left} matrices with {right}")));
            }
        };
        if products.checked_mul(a.rows).and_then(|rows| rows.checked_mul(b.columns)).is_none() {
            return Err(Error::TooLarge(format!(
                "a result of {products} × [{}, {}] is too large",
                a.rows, b.columns
            )));
        }
        // Stacked rows times one matrix are a single, taller product.
        if b.count == 1 && !a.transposed {
            a = Matrix { count: 1, rows: a.count * a.rows, ..a };
            products = 1;
        }
        let (m, n, k, uploads_a) = (a.rows, b.columns, a.columns, a.owner.is_none());
        Ok(Self { a, b, products, m, n, k, is_resident: false, uploads_a })
    }

    /// For a stage of a program, whose `a` an earlier stage may have left on the device.
    pub(crate) fn in_program(self) -> Self {
        Self { uploads_a: false, ..self }
    }

    pub(crate) fn resident(self, is_resident: bool) -> Self {
        Self { is_resident, ..self }
    }
}

impl<T> Gemm<'_, T> {
    /// The length up to which a side counts as thin.
    const THIN: usize = 32;
}

fn is_many_small(m: usize, n: usize, k: usize) -> bool {
    m.max(n) <= 16 && k <= 64
}

impl<T: Element> Op for Gemm<'_, T> {
    type Output = T;
    type Variant = Variant;

    const NAME: &'static str = "gemm";
    const KERNELS: &'static [Kernel<Variant>] = &[
        Kernel { name: "gemm_rayon", variant: None },
        gpu::LARGE_TILES,
        gpu::SMALL_TILES,
        gpu::TALL,
        gpu::WIDE,
        gpu::DIRECT,
        gpu::HALF_TILES,
    ];
    const SHADERS: &'static [&'static str] = &[
        gpu::OPERANDS_WGSL,
        gpu::TILE_ENDS_WGSL,
        PLAIN_TILES_WGSL,
        PRODUCTS_WGSL,
        TILED_WGSL,
        gpu::DIRECT_WGSL,
        gpu::SUM_SLICES_WGSL,
    ];

    fn shape(&self) -> String {
        let Self { products, m, n, k, .. } = self;
        match products {
            1 => format!("[{m}, {k}] · [{k}, {n}]"),
            _ => format!("{products} × [{m}, {k}] · [{k}, {n}]"),
        }
    }

    fn output_len(&self) -> usize {
        self.products * self.m * self.n
    }

    fn work(&self) -> Work {
        let family = if is_many_small(self.m, self.n, self.k) {
            "batched"
        } else if self.n == 1 {
            "matrix × vector"
        } else if self.m == 1 {
            "vector × matrix"
        } else if self.n <= Self::THIN {
            "tall"
        } else if self.m <= Self::THIN {
            "wide"
        } else if self.k <= Self::THIN {
            "shallow"
        } else {
            "square"
        };
        let outputs = self.output_len() as f64;
        let values = outputs + (self.a.len() + self.b.len()) as f64;
        Work { family, flops: 2.0 * outputs * self.k as f64, bytes: values * size_of::<T>() as f64 }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        vec![Input::of(&self.a), Input::of(&self.b)]
    }

    fn bindings(&self) -> Option<Bindings<'_>> {
        let inputs =
            [self.a, self.b].map(|matrix| (bytemuck::cast_slice(matrix.values), matrix.owner));
        let is_plain =
            self.products == 1 && !self.a.transposed && !self.b.transposed && !self.a.is_stacked();
        is_plain.then(|| Bindings {
            sizes: vec![self.m, self.n, self.k],
            inputs: inputs.into(),
            steps: 1,
        })
    }

    fn best_gpu_kernel(&self, limits: &Limits) -> Kernel<Variant> {
        let Self { products, m, n, k, .. } = *self;
        gpu::best_kernel::<T>(BlockSize { products, m, n, k }, limits)
    }

    fn gpu_obstacle(&self, variant: Variant, limits: &Limits) -> Option<String> {
        (!variant.fits(T::DTYPE, limits)).then(|| "the GPU has too little workgroup memory".into())
    }

    fn is_one_block(&self, limits: &Limits) -> bool {
        let BlockSize { products, m, n, k } =
            BlockSize::largest(self, gpu::most_values::<T>(limits));
        (products, m, n, k) == (self.products, self.m, self.n, self.k)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [T]) {
        if !self.a.is_stacked() && !self.b.is_stacked() {
            return cpu::multiply(self, throttle, out);
        } else if self.a.transposed {
            return cpu::add_bands(self, throttle, out);
        }
        for rows in tiles(0..self.m, usize::MAX, self.a.seams()) {
            let band = Self { a: self.a.band(&rows), m: rows.len(), ..*self };
            cpu::multiply(&band, throttle, &mut out[rows.start * self.n..rows.end * self.n]);
        }
    }

    fn run_on_gpu(&self, variant: Variant, job: &mut Job<'_>, out: &mut [T]) -> Result<()> {
        gpu::multiply(self, variant, job, out)
    }
}
