use super::Activation;
use crate::ops::registration::{FLOATS, Family, Registration};
use crate::ops::sample::{Sample, SampleData, SampleUser};
use crate::tensor::with_float;
use crate::tensor::{Matrix, Result};

pub(crate) const REGISTRATION: Registration = Registration::of::<Activation<f32>>(
    FLOATS,
    &[Family { name: "any", sample: |values| Box::new(Rows(values / WIDTH)) }],
);

const WIDTH: usize = 64;

struct Rows(usize);

impl Sample for Rows {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        with_float!(data.dtype.as_float()?, T => {
            let (x, bias) = (data.values::<T>(self.0 * WIDTH)?, data.values(WIDTH)?);
            user(&Activation::new(Matrix::new(&x, self.0, WIDTH)?, Some(&bias), true)?)
        })
    }
}
