use self::Weights::{Dense, Last, Star};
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
        Box::new(Shape { sizes, spans: [3; 3], weights: Star, steps: 8, boundary: Zero })
    },
}];

const AWKWARD: &[&dyn Sample] = &[
    &Shape { sizes: [1, 1, 1], spans: [1, 1, 3], weights: Dense, steps: 1, boundary: Nearest },
    &Shape { sizes: [1, 1, 4501], spans: [1, 1, 7], weights: Dense, steps: 2, boundary: Wrap },
    &Shape { sizes: [1, 67, 131], spans: [1, 5, 3], weights: Dense, steps: 1, boundary: Zero },
    &Shape { sizes: [11, 9, 37], spans: [3, 3, 3], weights: Star, steps: 3, boundary: Nearest },
    &Shape { sizes: [2, 5, 3], spans: [7, 1, 5], weights: Dense, steps: 1, boundary: Wrap },
    &Shape { sizes: [5, 6, 35], spans: [3, 3, 3], weights: Dense, steps: 1, boundary: Wrap },
    &Shape { sizes: [5, 6, 35], spans: [3, 3, 3], weights: Dense, steps: 1, boundary: Nearest },
    &Shape {
        sizes: [9, 10, 37],
        spans: [WIDEST_JUDGED; 3],
        weights: Dense,
        steps: 1,
        boundary: Zero,
    },
    &Shape { sizes: [3, 4, 5], spans: [3, 3, 3], weights: Last, steps: 1, boundary: Zero },
];

/// Wider weights never go to a shader from outside.
pub(super) const WIDEST_JUDGED: usize = 7;

const TEMPLATE: Template =
    Template { source: include_str!("template.wgsl"), inputs: 3, families: &["any"] };

/// Which of them are not 0.
#[derive(Clone, Copy, PartialEq)]
enum Weights {
    Dense,
    /// Of 3 × 3 × 3, those on the axes.
    Star,
    /// It never meets the first cell, which is NaN.
    Last,
}

struct Shape {
    sizes: [usize; 3],
    spans: [usize; 3],
    weights: Weights,
    steps: usize,
    boundary: Boundary,
}

impl Sample for Shape {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        const STAR: [usize; 7] = [4, 10, 12, 13, 14, 16, 22];
        with_float!(data.dtype.as_float()?, T => {
            let mut grid = data.values::<T>(self.sizes.iter().product())?;
            let mut weights = data.values::<T>(self.spans.iter().product())?;
            let last = weights.len() - 1;
            let is_zero = |at| match self.weights {
                Dense => false,
                Star => !STAR.contains(&at),
                Last => at != last,
            };
            (0..=last).filter(|&at| is_zero(at)).for_each(|at| weights[at] = 0.0);
            if self.weights == Last {
                grid[0] = T::NAN;
            }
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
