use super::{Examples, Layers, Optimizer, Schedule, Training};
use crate::ops::registration::{FLOATS, Family, Registration};
use crate::ops::sample::{Sample, SampleData, SampleUser};
use crate::tensor::with_float;
use crate::tensor::{Csr, Matrix, Result};

pub(crate) const REGISTRATION: Registration = Registration::of::<Training<f32>>(
    FLOATS,
    &[Family { name: "any", sample: |values| Box::new(Nodes(values / 256)) }],
);

const LAYERS: Layers = Layers { features: 64, hidden: 16, classes: 8 };
const SCHEDULE: Schedule = Schedule {
    epochs: 3,
    learning_rate: 0.01,
    dropout: 0.5,
    weight_decay: 0.0,
    optimizer: Optimizer::Adam,
    seed: 0,
};

struct Nodes(usize);

impl Sample for Nodes {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let nodes = self.0;
        let ((sources, targets), labels) = (data.edges(nodes), vec![1; nodes]);
        with_float!(data.dtype.as_float()?, T => {
            let graph = || Csr::from_entries((nodes, nodes), &targets, &sources, |_| Some(0.1));
            let (graph, x) = (data.pool.install(graph)?, data.values::<T>(nodes * LAYERS.features)?);
            let features = Matrix::new(&x, nodes, LAYERS.features)?.owned_by(Some(&data.owner));
            let examples = Examples { graph: [&graph; 2], features, labels: &labels };
            let start = LAYERS.initial_parameters(0);
            user(&Training::new(examples, LAYERS, &start, SCHEDULE, &|_, _| {})?)
        })
    }
}
