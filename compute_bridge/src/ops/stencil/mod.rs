//! Correlates a grid of up to three axes with some weights, again and again.

mod cpu;
mod gpu;
mod registration;

use self::gpu::Tiling;
pub(super) use self::registration::REGISTRATION;
use super::op::{Kernel, Op, Work};
use crate::backend::{Bindings, Job, Limits, Throttle};
use crate::tensor::{Dtype, Element, Error, Input, Result};

/// What lies outside a grid. Shaders know them by their order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Boundary {
    /// Zeros.
    Zero,
    /// The nearest cell inside.
    Nearest,
    /// The grid again, from its other side.
    Wrap,
}

impl Boundary {
    /// The cell that stands for `position` along an axis of `size`, unless a zero does.
    #[inline(always)]
    fn cell(self, position: isize, size: usize) -> Option<usize> {
        match self {
            _ if (0..size as isize).contains(&position) => Some(position as usize),
            Self::Zero => None,
            Self::Nearest => Some(if position < 0 { 0 } else { size - 1 }),
            Self::Wrap => Some(position.rem_euclid(size as isize) as usize),
        }
    }
}

/// Values in row-major order. One with fewer than three axes starts with sizes of 1.
#[derive(Debug, Clone, Copy)]
pub struct Grid<'a, T> {
    values: &'a [T],
    sizes: [usize; 3],
}

impl<'a, T> Grid<'a, T> {
    /// Of one to three `sizes`.
    pub fn new(values: &'a [T], sizes: &[usize]) -> Result<Self> {
        let len = sizes.iter().try_fold(1usize, |len, &size| len.checked_mul(size));
        if !(1..=3).contains(&sizes.len())
            || len != Some(values.len())
            || i32::try_from(values.len()).is_err()
        {
            return Err(Error::Invalid(format!(
                "{} values are no grid of the shape {sizes:?}",
                values.len()
            )));
        }
        let mut all = [1; 3];
        all[3 - sizes.len()..].copy_from_slice(sizes);
        Ok(Self { values, sizes: all })
    }
}

/// The result has the shape of the grid.
#[derive(Debug, Clone, Copy)]
pub struct Stencil<'a, T> {
    grid: Grid<'a, T>,
    weights: Grid<'a, T>,
    steps: usize,
    boundary: Boundary,
}

/// A weight that is not 0, and where its cell lies from the centre.
struct Tap<T> {
    offset: [isize; 3],
    weight: T,
}

impl<'a, T: Element> Stencil<'a, T> {
    /// Each step makes a cell the sum of its neighbours times their `weights`, whose sizes are odd.
    pub fn new(
        grid: Grid<'a, T>,
        weights: Grid<'a, T>,
        steps: usize,
        boundary: Boundary,
    ) -> Result<Self> {
        if let Some(size) = weights.sizes.iter().find(|size| size.is_multiple_of(2)) {
            return Err(Error::Invalid(format!(
                "the weights need a centre, so their sizes must be odd, not {size}"
            )));
        } else if !weights.values.iter().all(|weight| weight.is_finite()) {
            return Err(Error::Invalid("the weights must be finite".into()));
        }
        Ok(Self { grid, weights, steps, boundary })
    }

    fn radii(&self) -> [usize; 3] {
        self.weights.sizes.map(|size| size / 2)
    }

    fn taps(&self) -> impl Iterator<Item = Tap<T>> {
        let ([_, rows, columns], radii) = (self.weights.sizes, self.radii());
        self.weights.values.iter().enumerate().filter(|(_, weight)| !weight.is_zero()).map(
            move |(at, &weight)| {
                let place = [at / columns / rows, at / columns % rows, at % columns];
                Tap {
                    offset: [0, 1, 2].map(|axis| place[axis] as isize - radii[axis] as isize),
                    weight,
                }
            },
        )
    }
}

impl<T: Element> Op for Stencil<'_, T> {
    type Output = T;
    type Variant = Tiling;

    const NAME: &'static str = "stencil";
    const KERNELS: &'static [Kernel<Tiling>] =
        &[Kernel { name: "stencil_rayon", variant: None }, gpu::TILES, gpu::DIRECT];
    const SHADERS: &'static [&'static str] = gpu::SHADERS;

    fn shape(&self) -> String {
        let (sizes, steps) = (&self.grid.sizes[self.first_axis()..], self.steps);
        format!(
            "{sizes:?} by {} weights, {steps} step{}",
            self.taps().count(),
            if steps == 1 { "" } else { "s" }
        )
    }

    fn output_len(&self) -> usize {
        self.grid.values.len()
    }

    fn work(&self) -> Work {
        let cells = self.output_len() as f64 * self.steps as f64;
        let flops = 2.0 * cells * self.taps().count() as f64;
        Work { family: "any", flops, bytes: 2.0 * cells * size_of::<T>() as f64 }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        vec![Input::new(self.grid.values, None)]
    }

    fn bindings(&self) -> Option<Bindings<'_>> {
        let [planes, rows, columns] = self.grid.sizes;
        let sizes =
            [&[planes * rows, columns, rows][..], &self.weights.sizes, &[self.boundary as usize]]
                .concat();
        let inputs =
            [self.grid, self.weights].map(|it| (bytemuck::cast_slice(it.values), None)).into();
        let was_judged = self.weights.sizes.iter().all(|&size| size <= registration::WIDEST_JUDGED);
        (T::DTYPE == Dtype::F32 && was_judged).then_some(Bindings {
            sizes,
            inputs,
            steps: self.steps,
        })
    }

    fn best_gpu_kernel(&self, limits: &Limits) -> Kernel<Tiling> {
        let fits = gpu::TILES.variant.is_some_and(|it| self.obstacle(it, limits).is_none());
        if fits && self.taps().count() > gpu::MOST_UNROLLED_TAPS { gpu::TILES } else { gpu::DIRECT }
    }

    fn gpu_obstacle(&self, tiling: Tiling, limits: &Limits) -> Option<String> {
        self.obstacle(tiling, limits).map(String::from)
    }

    fn is_one_block(&self, limits: &Limits) -> bool {
        self.layers_that_fit(limits) >= self.grid.sizes[self.first_axis()]
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [T]) {
        cpu::run(self, throttle, out);
    }

    fn run_on_gpu(&self, tiling: Tiling, job: &mut Job<'_>, out: &mut [T]) -> Result<()> {
        gpu::run(self, tiling, job, out)
    }
}
