use super::Boundary::{Nearest, Wrap, Zero};
use super::{Boundary, Grid, Stencil};
use crate::ops::registration::{FLOATS, Family, Registration, Template};
use crate::ops::sample::{Sample, SampleData, SampleUser};
use crate::tensor::{Result, with_float};

pub(crate) const REGISTRATION: Registration =
    Registration::of::<Stencil<f32>>(FLOATS, FAMILIES).tuned(AWKWARD, Some(TEMPLATE));

const FAMILIES: &[Family] = &[Family {
    name: "any",
    sample: |values| {
        let side = 1 << values.max(1).ilog2().div_ceil(3);
        let sizes = [values.div_ceil(side * side), side, side];
        Box::new(Shape { sizes, spans: [3; 3], is_star: true, steps: 8, boundary: Zero })
    },
}];

const AWKWARD: &[&dyn Sample] = &[
    &Shape { sizes: [1, 1, 1], spans: [1, 1, 3], is_star: false, steps: 1, boundary: Nearest },
    &Shape { sizes: [1, 1, 4501], spans: [1, 1, 9], is_star: false, steps: 2, boundary: Wrap },
    &Shape { sizes: [1, 67, 131], spans: [1, 5, 3], is_star: false, steps: 1, boundary: Zero },
    &Shape { sizes: [11, 9, 37], spans: [3, 3, 3], is_star: true, steps: 3, boundary: Nearest },
    &Shape { sizes: [2, 5, 3], spans: [7, 1, 5], is_star: false, steps: 1, boundary: Wrap },
];

const TEMPLATE: Template =
    Template { source: include_str!("template.wgsl"), inputs: 3, families: &["any"] };

struct Shape {
    sizes: [usize; 3],
    spans: [usize; 3],
    /// Whether of 3 × 3 × 3 weights only those on the axes are not 0.
    is_star: bool,
    steps: usize,
    boundary: Boundary,
}

impl Sample for Shape {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        const STAR: [usize; 7] = [4, 10, 12, 13, 14, 16, 22];
        with_float!(data.dtype.as_float()?, T => {
            let [grid, mut weights] = [data.values::<T>(self.sizes.iter().product())?, data.values(self.spans.iter().product())?];
            let off_the_axes = weights.iter_mut().enumerate().filter(|(at, _)| self.is_star && !STAR.contains(at));
            off_the_axes.for_each(|(_, weight)| *weight = 0.0);
            user(&Stencil::new(Grid::new(&grid, &self.sizes)?, Grid::new(&weights, &self.spans)?, self.steps, self.boundary)?)
        })
    }

    fn terms(&self) -> Option<usize> {
        Some(self.steps * (self.spans.iter().product::<usize>() + 1) - 1)
    }

    fn columns(&self) -> usize {
        self.sizes[2]
    }
}
