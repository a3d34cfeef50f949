use super::Scatter;
use crate::ops::map::{Formula, Map, Source, Term, TermKind};
use crate::ops::registration::{FLOATS, Family, Registration};
use crate::ops::sample::{Sample, SampleData, SampleUser};
use crate::ops::spmm::Reduce;
use crate::tensor::{Csr, Function, Matrix, Result, with_float};

pub(crate) const REGISTRATION: Registration = Registration::of::<Scatter<f32>>(
    FLOATS,
    &[Family { name: "any", sample: |values| Box::new(Messages(values.div_ceil(4 * WIDTH))) }],
);

const WIDTH: usize = 64;

/// The weighted vectors that reach each of this many nodes.
struct Messages(usize);

impl Sample for Messages {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let load = |operand, width| Term { width, kind: TermKind::Load(operand) };
        let kind = TermKind::Apply(Function::Multiply, vec![load(0, 1), load(1, WIDTH)]);
        let formula = Formula::Each(Term { width: WIDTH, kind });
        let (targets, sources) = data.edges(self.0);
        with_float!(data.dtype.as_float()?, T => {
            let (weights, x) = (data.values::<T>(sources.len())?, data.values::<T>(self.0 * WIDTH)?);
            let [weights, x] = [Matrix::new(&weights, sources.len(), 1)?, Matrix::new(&x, self.0, WIDTH)?]
                .map(|matrix| matrix.owned_by(Some(&data.owner)).into());
            let operands = vec![Source { matrix: weights, index: None }, Source { matrix: x, index: Some((&sources, &data.owner)) }];
            let groups = data.pool.install(|| Csr::grouping(&targets, self.0));
            user(&Scatter::new(&Map::<T>::new(&formula, operands, sources.len()), &groups, Reduce::Sum))
        })
    }
}
