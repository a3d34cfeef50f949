use super::{RandomMatrix, RandomProduct};
use crate::ops::registration::{FLOATS, Family, Registration};
use crate::ops::sample::{Sample, SampleData, SampleUser};
use crate::tensor::{Result, with_float};

pub(crate) const REGISTRATION: Registration = Registration::of::<RandomProduct<f32>>(
    FLOATS,
    &[
        Family {
            name: "by rows",
            sample: |cells| Box::new(Square { cells, is_transposed: false }),
        },
        Family {
            name: "transposed",
            sample: |cells| Box::new(Square { cells, is_transposed: true }),
        },
    ],
);

const CELLS_PER_ROW: usize = 256;

struct Square {
    cells: usize,
    is_transposed: bool,
}

impl Sample for Square {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let side = self.cells.div_ceil(CELLS_PER_ROW);
        let matrix = RandomMatrix::new(
            [side; 2],
            (CELLS_PER_ROW as f64 / side as f64).min(1.0),
            0,
            [-1.0, 1.0],
        )?;
        let rows = Vec::from_iter(0..side as u32);
        with_float!(data.dtype.as_float()?, T => {
            user(&RandomProduct::new(&matrix, &rows, self.is_transposed, (&data.values::<T>(side)?, 1))?)
        })
    }
}
