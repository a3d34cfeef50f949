use super::{Reduce, Spmm};
use crate::ops::registration::{FLOATS, Family, Registration, Template};
use crate::ops::sample::{Sample, SampleData, SampleUser, scattered};
use crate::tensor::with_float;
use crate::tensor::{Csr, Matrix, Result};

pub(crate) const REGISTRATION: Registration =
    Registration::of::<Spmm<f32>>(FLOATS, FAMILIES).tuned(AWKWARD, Some(TEMPLATE));

const FAMILIES: &[Family] = &[
    Family {
        name: "even",
        sample: |values| Box::new(Shape { rows: values / 128, degree: 16, hub: 0, width: 64 }),
    },
    Family {
        name: "skewed",
        sample: |values| {
            Box::new(Shape { rows: values / 128, degree: 12, hub: values / 24, width: 64 })
        },
    },
    Family {
        name: "narrow",
        sample: |values| Box::new(Shape { rows: values / 128, degree: 16, hub: 0, width: 4 }),
    },
    Family {
        name: "narrow, long rows",
        sample: |values| Box::new(Shape { rows: values / 1024, degree: 128, hub: 0, width: 4 }),
    },
];

const AWKWARD: &[&dyn Sample] = &[
    &Shape { rows: 256, degree: 8, hub: 0, width: 64 },
    &Shape { rows: 1, degree: 1, hub: 0, width: 1 },
    &Shape { rows: 67, degree: 3, hub: 0, width: 37 },
    &Shape { rows: 19, degree: 0, hub: 257, width: 6 },
    &Shape { rows: 301, degree: 13, hub: 2600, width: 100 },
    &Shape { rows: 131, degree: 71, hub: 0, width: 1 },
];

const TEMPLATE: Template =
    Template { source: include_str!("template.wgsl"), inputs: 5, families: &["even", "skewed"] };

struct Shape {
    rows: usize,
    degree: usize,
    /// The first row has this many entries more than the others.
    hub: usize,
    width: usize,
}

impl Sample for Shape {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let Self { rows, degree, hub, width } = *self;
        let offsets =
            Vec::from_iter((0..=rows).map(|row| (row * degree + row.min(1) * hub) as u32));
        let entries = rows * degree + hub;
        let columns = Vec::from_iter((0..entries).map(|entry| scattered(entry) % rows as u32));
        with_float!(data.dtype.as_float()?, T => {
            let csr = Csr::new(offsets, columns, Some(data.values::<T>(entries)?.to_vec()), rows)?;
            let x = data.values(rows * width)?;
            let x = Matrix::new(&x, rows, width)?.owned_by(Some(&data.owner));
            user(&Spmm::new(&csr, x, Reduce::Sum)?)
        })
    }

    fn terms(&self) -> Option<usize> {
        Some(self.degree + self.hub)
    }

    fn columns(&self) -> usize {
        self.width
    }
}
