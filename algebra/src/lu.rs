//! What follows from LU: solutions, inverses and pivots.

use faer::linalg::triangular_solve::{
    solve_unit_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{ColRef, MatMut, MatRef, Par};

use crate::{Context, Goal, Result, System};

const COLUMNS_PER_THREAD: usize = 16;

impl Context<'_> {
    pub(crate) fn by_lu(
        self,
        system: System<'_>,
        survivals: &mut [f64],
        result: MatMut<'_, f64>,
    ) -> Result<()> {
        let (side, mut factors) = (survivals.len(), self.by_columns(system.view()));
        let pivots = self.factor_lu(factors.view_mut())?;
        let (lu, order) = (factors.view(), &pivots.order);
        let survival = |at: usize| {
            let terms: f64 = (0..at).map(|k| (lu[(at, k)] * lu[(k, at)]).abs()).sum();
            (lu[(at, at)] / terms).abs()
        };
        survivals.copy_from_slice(&self.each(side, side, survival));
        match system.goal() {
            Goal::Solution(b, (_, columns)) => {
                self.substitute(lu, order, |row, column| b[row * columns + column], result)
            }
            Goal::Inverse => self.substitute(lu, order, |i, j| f64::from(i == j), result),
            _ => self.fill(result, |at, _| match at == 0 && pivots.is_odd {
                true => -lu[(at, at)],
                false => lu[(at, at)],
            }),
        }
        Ok(())
    }

    /// Solves for the right side whose values `b` gives. Row i of `lu` stands for row `order[i]`.
    fn substitute(
        self,
        lu: MatRef<'_, f64>,
        order: &[usize],
        b: impl Fn(usize, usize) -> f64 + Sync,
        result: MatMut<'_, f64>,
    ) {
        let (side, columns) = result.shape();
        // With its columns in the order of its rows, an identity stays diagonal.
        let sources = if columns == side { order.to_vec() } else { (0..columns).collect() };
        let mut x = self.columns(side, columns, |row, at| b(order[row], sources[at]));
        let solve = |mut x: MatMut<'_, f64>, par| {
            let zeros =
                |column: ColRef<'_, f64>| column.iter().take_while(|&&it| it == 0.0).count();
            let top = x.as_ref().col_iter().map(zeros).min().unwrap_or(0);
            let lower = lu.get(top.., top..);
            solve_unit_lower_triangular_in_place(lower, x.as_mut().get_mut(top.., ..), par);
            solve_upper_triangular_in_place(lu, x, par);
        };
        // Threads that each solve for their own columns never wait for each other.
        match columns >= COLUMNS_PER_THREAD * self.threads {
            true => self.for_bands(x.view_mut(), &|_, band| solve(band, Par::Seq)),
            false => solve(x.view_mut(), self.par()),
        }
        let mut places = vec![0; columns];
        sources.iter().enumerate().for_each(|(at, &source)| places[source] = at);
        let x = x.view();
        self.fill(result.transpose_mut(), |column, row| x[(row, places[column])]);
    }
}
