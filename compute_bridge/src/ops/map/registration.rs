use super::{Formula, Map, Source, Term, TermKind};
use crate::ops::registration::{FLOATS, Family, Registration};
use crate::ops::sample::{Sample, SampleData, SampleUser, scattered};
use crate::tensor::{Function, Matrix, Metric, Result, with_float};

pub(crate) const REGISTRATION: Registration = Registration::of::<&Map<f32>>(
    FLOATS,
    &[
        Family { name: "in order", sample: |values| Box::new(Activation(values / WIDTH)) },
        Family { name: "gathered", sample: |values| Box::new(EdgeScores(values / WIDTH)) },
    ],
);

const WIDTH: usize = 64;

fn load(operand: usize) -> Term {
    Term { width: WIDTH, kind: TermKind::Load(operand) }
}

/// `relu(x + bias)` of this many rows.
struct Activation(usize);

impl Sample for Activation {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let apply = |function, parts| Term { width: WIDTH, kind: TermKind::Apply(function, parts) };
        let sum = apply(Function::Add, vec![load(0), load(1)]);
        let formula = Formula::Each(apply(Function::Relu, vec![sum]));
        with_float!(data.dtype.as_float()?, T => {
            let (x, bias) = (data.values::<T>(self.0 * WIDTH)?, data.values::<T>(WIDTH)?);
            let matrices = [Matrix::new(&x, self.0, WIDTH)?, Matrix::new(&bias, 1, WIDTH)?];
            let sources = matrices.map(|matrix| Source { matrix: matrix.into(), index: None });
            user(&&Map::<T>::new(&formula, sources.into(), self.0))
        })
    }
}

/// An inner product for each edge of a graph with this many nodes, and as many edges.
struct EdgeScores(usize);

impl Sample for EdgeScores {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let formula = Formula::Distance(Metric::InnerProduct, [load(0), load(1)]);
        let end = |end: usize| {
            Vec::from_iter((0..self.0).map(|edge| scattered(2 * edge + end) % self.0 as u32))
        };
        let ends = [end(0), end(1)];
        with_float!(data.dtype.as_float()?, T => {
            let x = data.values::<T>(self.0 * WIDTH)?;
            let matrix = Matrix::new(&x, self.0, WIDTH)?.owned_by(Some(&data.owner)).into();
            let sources = ends.iter().map(|end| Source { matrix, index: Some((end, &data.owner)) });
            user(&&Map::<T>::new(&formula, sources.collect(), self.0))
        })
    }
}
