use super::Gemm;
use crate::ops::registration::{FLOATS, Family, Registration, Template};
use crate::ops::sample::{Sample, SampleData, SampleUser};
use crate::tensor::with_float;
use crate::tensor::{Matrix, Result};

pub(crate) const REGISTRATION: Registration =
    Registration::of::<Gemm<f32>>(FLOATS, FAMILIES).tuned(AWKWARD, Some(TEMPLATE));

const FAMILIES: &[Family] = &[
    Family {
        name: "square",
        sample: |values| Box::new(GemmShape::square((values / 2).isqrt().next_multiple_of(16))),
    },
    Family { name: "tall", sample: |values| Box::new(GemmShape([1, values / 128, 128, 16])) },
    Family { name: "wide", sample: |values| Box::new(GemmShape([1, 16, 128, values / 128])) },
    Family { name: "shallow", sample: |values| Box::new(GemmShape([1, values / 128, 16, 128])) },
    Family {
        name: "matrix × vector",
        sample: |values| Box::new(GemmShape([1, values / 128, 128, 1])),
    },
    Family {
        name: "vector × matrix",
        sample: |values| Box::new(GemmShape([1, 1, 128, values / 128])),
    },
    Family { name: "batched", sample: |values| Box::new(GemmShape([values / 64, 8, 8, 8])) },
];

const AWKWARD: &[&dyn Sample] = &[
    &GemmShape([1, 256, 32, 256]),
    &GemmShape([1, 1, 1, 1]),
    &GemmShape([1, 129, 3, 65]),
    &GemmShape([1, 67, 37, 259]),
    &GemmShape([1, 263, 7, 1]),
    &GemmShape([1, 2, 701, 19]),
    &GemmShape([5, 9, 3, 7]),
];

const TEMPLATE: Template =
    Template { source: include_str!("template.wgsl"), inputs: 3, families: &["square"] };

/// The number of products, m, k and n.
pub(crate) struct GemmShape([usize; 4]);

impl GemmShape {
    pub fn square(side: usize) -> Self {
        Self([1, side, side, side])
    }
}

impl Sample for GemmShape {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let [count, m, k, n] = self.0;
        with_float!(data.dtype.as_float()?, T => {
            let (a, b) = (data.values::<T>(count * m * k)?, data.values(count * k * n)?);
            let a = Matrix::batch(&a, count, m, k)?.owned_by(Some(&data.owner));
            user(&Gemm::new(a, Matrix::batch(&b, count, k, n)?.owned_by(Some(&data.owner)))?)
        })
    }

    fn terms(&self) -> Option<usize> {
        Some(self.0[2])
    }

    fn columns(&self) -> usize {
        self.0[3]
    }
}
