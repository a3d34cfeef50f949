use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{MatMut, MatRef};

use crate::context::PANEL;
use crate::{Context, Error, Result};

impl Context<'_> {
    pub(crate) fn by_cholesky(
        self,
        a: MatRef<'_, f64>,
        survivals: &mut [f64],
        result: MatMut<'_, f64>,
    ) -> Result<()> {
        let mut l = self.by_columns(a);
        let is_definite = match self.factor_cholesky(l.view_mut()) {
            Err(Error::NotDefinite) => false,
            outcome => outcome.map(|()| true)?,
        };
        let l = l.view();
        for (at, survival) in survivals.iter_mut().enumerate() {
            *survival = if is_definite { l[(at, at)].powi(2) / a[(at, at)] } else { 0.0 };
        }
        let lower = |column, row| if column > row { 0.0 } else { l[(row, column)] };
        self.fill(result.transpose_mut(), lower);
        Ok(())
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
