use faer::MatMut;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;

use crate::context::PANEL;
use crate::{Context, Dense, Error, Result};

impl Context<'_> {
    /// The lower triangular L with L · Lᵀ = `a`.
    pub fn cholesky(self, a: &Dense) -> Result<Dense> {
        let (side, mut l) = (a.symmetric_side()?, self.by_columns(a));
        self.factor_cholesky(l.view_mut())?;
        let l = l.view();
        // Rounding can leave a singular matrix with a tiny positive pivot.
        if self.is_singular(
            a,
            (0..side).map(|at| l[(at, at)].powi(2) / a.view()[(at, at)]).collect(),
        )? {
            return Err(Error::NotDefinite);
        }
        Ok(self.rows(side, side, |row, column| if column > row { 0.0 } else { l[(row, column)] }))
    }

    pub(crate) fn factor_cholesky(self, a: MatMut<'_, f64>) -> Result<()> {
        let side = a.nrows();
        if side <= PANEL {
            let mut room = MemBuffer::new(cholesky_in_place_scratch::<f64>(
                side,
                self.par(),
                Default::default(),
            ));
            let outcome = cholesky_in_place(
                a,
                Default::default(),
                self.par(),
                MemStack::new(&mut room),
                Default::default(),
            );
            return outcome.map(drop).map_err(|_| Error::NotDefinite);
        }
        let (mut corner, _, mut below, mut rest) = a.split_at_mut(side / 2, side / 2);
        self.factor_cholesky(corner.as_mut())?;
        solve_lower_triangular_in_place(
            corner.as_ref(),
            below.as_mut().transpose_mut(),
            self.par(),
        );
        self.add_product(rest.as_mut(), -1.0, below.as_ref(), below.as_ref().transpose())?;
        self.factor_cholesky(rest)
    }
}
