use super::{FilteredLists, InvertedLists, Probing};
use crate::ops::registration::{Family, Registration};
use crate::ops::sample::{Sample, SampleData, SampleUser};
use crate::tensor::{Dtype, Metric, Result};

pub(crate) const REGISTRATION: Registration = Registration::of::<Probing>(&[Dtype::F32], FAMILIES);

const FAMILIES: &[Family] = &[
    Family { name: "few queries", sample: |values| Box::new(Shape { values, queries: 1 }) },
    Family { name: "many queries", sample: |values| Box::new(Shape { values, queries: 256 }) },
];
const WIDTH: usize = 128;
const LISTS_PER_PROBE: usize = 32;

struct Shape {
    values: usize,
    queries: usize,
}

impl Sample for Shape {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let (metric, rows) = (Metric::L2, (self.values / WIDTH).max(1));
        let (values, queries) =
            (data.values::<f32>(rows * WIDTH)?, data.values::<f32>(self.queries * WIDTH)?);
        let centroids = &values[..rows.isqrt() * WIDTH];
        let members = (0..rows as u32).map(|row| (row % rows.isqrt() as u32, row)).collect();
        let vector = |row: u32| &values[row as usize * WIDTH..][..WIDTH];
        let lists =
            data.pool.install(|| InvertedLists::new(metric, (centroids, WIDTH), members, vector));
        let parts = [FilteredLists {
            lists: lists.borrowed(),
            passing: None,
            owner: Some(data.owner.clone()),
        }];
        let probes_for = &|_| Some(rows.isqrt().div_ceil(LISTS_PER_PROBE));
        let found = &Default::default();
        user(&Probing {
            metric,
            width: WIDTH,
            centroids,
            parts: &parts,
            queries: &queries,
            k: 10,
            probes_for,
            most_remote: f32::INFINITY,
            found,
        })
    }
}
