use super::Search;
use super::flat_index::{FlatIndex, Part};
use super::selection::Selection;
use super::shortlist::Order;
use crate::ops::registration::{FLOATS, Family, Registration};
use crate::ops::sample::{Sample, SampleData, SampleUser};
use crate::tensor::with_float;
use crate::tensor::{Element, Metric, Result};

pub(crate) const REGISTRATION: Registration =
    Registration::of::<Search<f32>>(FLOATS, FAMILIES).tuned(AWKWARD, None);

const FAMILIES: &[Family] = &[
    Family { name: "scan", sample: |values| Box::new(Shape::of(values, 1, Metric::L2)) },
    Family { name: "few queries", sample: |values| Box::new(Shape::of(values, 16, Metric::L2)) },
    Family { name: "many queries", sample: |values| Box::new(Shape::of(values, 128, Metric::L2)) },
    Family { name: "l1", sample: |values| Box::new(Shape::of(values, 64, Metric::L1)) },
];

const AWKWARD: &[&dyn Sample] = &[
    &Shape { rows: 11, width: 1, queries: 1, metric: Metric::L2 },
    &Shape { rows: 701, width: 36, queries: 7, metric: Metric::Cosine },
    &Shape { rows: 263, width: 4, queries: 131, metric: Metric::L2 },
    &Shape { rows: 301, width: 19, queries: 3, metric: Metric::L1 },
];

/// A kernel, and a search that has whole and partial tiles for it along every side.
pub(crate) const MATRIX_UNITS_TRIAL: (&str, &dyn Sample) =
    ("topk_matrix_units", &Shape { rows: 701, width: 36, queries: 131, metric: Metric::L2 });

struct Shape {
    rows: usize,
    width: usize,
    queries: usize,
    metric: Metric,
}

impl Shape {
    fn of(values: usize, queries: usize, metric: Metric) -> Self {
        Self { rows: values / 128, width: 128, queries, metric }
    }
}

impl Sample for Shape {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let Self { rows, width, queries, metric } = *self;
        with_float!(data.dtype.as_float()?, T => {
            let probes = data.values::<T>(queries * width)?;
            let probes = Vec::from_iter(probes.iter().rev().map(|value| value.widened()));
            let probes = Part { values: Box::new(probes), rows: queries, nulls: Vec::new() };
            let items = Box::new(data.values::<T>(rows * width)?);
            let items = Part { values: items, rows, nulls: Vec::new() };
            let probes = data.pool.install(|| FlatIndex::new(width, vec![probes]))?;
            let items = data.pool.install(|| FlatIndex::new(width, vec![items]))?.lasting();
            let items = [Selection { index: &items, rows: None }];
            user(&Search::new(metric, Order::default(), 10, &probes, &items)?)
        })
    }
}
