use super::Sddmm;
use crate::ops::registration::{Family, Registration};
use crate::ops::sample::{Sample, SampleData, SampleUser};
use crate::tensor::{Dtype, Matrix, Result};

pub(crate) const REGISTRATION: Registration = Registration::of::<Sddmm<f32>>(
    &[Dtype::F64],
    &[Family { name: "any", sample: |values| Box::new(Nodes(values / 256)) }],
);

const WIDTH: usize = 64;

struct Nodes(usize);

impl Sample for Nodes {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let ((sources, targets), x) = (data.edges(self.0), data.values::<f32>(self.0 * WIDTH)?);
        let x = Matrix::new(&x, self.0, WIDTH)?.owned_by(Some(&data.owner));
        user(&Sddmm::new([x, x], [&targets, &sources])?)
    }
}
