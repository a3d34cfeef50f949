//! Gaussian elimination with partial pivoting, in place.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::{Accum, MatMut, MatRef, Par};

use crate::{Context, Result};

/// One thread factors this many columns, which is the longest chain of work that none can share.
const PANEL: usize = if cfg!(test) { 2 } else { 48 };
/// Halving the columns makes one large product, but stops the look-ahead. A smaller one does not repay that.
const LEAST_PRODUCT_PER_THREAD: usize = if cfg!(test) { 64 } else { 1 << 27 };

pub(crate) struct Pivots {
    /// The row of the matrix that each row of the factors stands for.
    pub order: Vec<usize>,
    pub is_odd: bool,
}

impl Pivots {
    /// Adds those of the last rows.
    fn extend(&mut self, later: &Self) {
        let earlier = self.order.split_off(self.order.len() - later.order.len());
        self.order.extend(later.order.iter().map(|&row| earlier[row]));
        self.is_odd ^= later.is_odd;
    }

    fn reorder(&self, matrix: MatMut<'_, f64>) {
        let moves = Vec::from_iter(self.order.iter().copied().zip(0..).filter(|(a, b)| a != b));
        let mut moved = Vec::with_capacity(moves.len());
        for mut column in matrix.col_iter_mut() {
            moved.extend(moves.iter().map(|&(from, _)| column[from]));
            moves.iter().zip(moved.drain(..)).for_each(|(&(_, to), value)| column[to] = value);
        }
    }

    /// Turns the top of `band` into rows of U, given the `factored` columns to its left.
    fn solve(&self, factored: MatRef<'_, f64>, mut band: MatMut<'_, f64>) {
        let width = factored.ncols();
        self.reorder(band.as_mut());
        let (corner, top) = (factored.subrows(0, width), band.subrows_mut(0, width));
        solve_unit_lower_triangular_in_place(corner, top, Par::Seq);
    }

    /// Also subtracts those rows from the ones below.
    fn eliminate(&self, factored: MatRef<'_, f64>, mut band: MatMut<'_, f64>) {
        let width = factored.ncols();
        self.solve(factored, band.as_mut());
        let (top, rest) = band.split_at_row_mut(width);
        matmul(rest, Accum::Add, factored.get(width.., ..), top.as_ref(), -1.0, Par::Seq);
    }
}

impl Context<'_> {
    /// Leaves L and U in `a`, which has no more columns than rows.
    pub(crate) fn factor_lu(self, a: MatMut<'_, f64>) -> Result<Pivots> {
        let (rows, half) = (a.nrows(), a.ncols() / 2);
        if (rows - half) * half * half < LEAST_PRODUCT_PER_THREAD * self.threads {
            return Ok(self.factor_panels(a));
        }
        let (mut left, mut right) = a.split_at_col_mut(half);
        let mut pivots = self.factor_lu(left.as_mut())?;
        self.for_bands(right.as_mut(), &|_, band| pivots.solve(left.as_ref(), band));
        let (below, (beside, mut rest)) = (left.get_mut(half.., ..), right.split_at_row_mut(half));
        self.add_product(rest.as_mut(), -1.0, below.as_ref(), beside.as_ref())?;
        let later = self.factor_lu(rest)?;
        self.for_bands(below, &|_, band| later.reorder(band));
        pivots.extend(&later);
        Ok(pivots)
    }

    /// With look-ahead: one thread factors the next panel while the others update the columns beyond it.
    fn factor_panels(self, mut a: MatMut<'_, f64>) -> Pivots {
        let (rows, columns) = a.shape();
        let mut all = Pivots { order: (0..rows).collect(), is_odd: false };
        let mut pivots = factor_panel(a.as_mut().subcols_mut(0, PANEL.min(columns)));
        for first in (0..columns).step_by(PANEL) {
            let (done, rest) = a.as_mut().get_mut(first.., ..).split_at_col_mut(first);
            let (panel, rest) = rest.split_at_col_mut(PANEL.min(columns - first));
            let (panel, width) = (panel.as_ref(), PANEL.min(rest.ncols()));
            let (mut next, beyond) = rest.split_at_col_mut(width);
            let (later, ()) = self.join(
                || {
                    pivots.eliminate(panel, next.as_mut());
                    factor_panel(next.get_mut(panel.ncols().., ..))
                },
                || {
                    self.for_bands(beyond, &|_, band| pivots.eliminate(panel, band));
                    self.for_bands(done, &|_, band| pivots.reorder(band));
                },
            );
            all.extend(&std::mem::replace(&mut pivots, later));
        }
        all
    }
}

fn factor_panel(a: MatMut<'_, f64>) -> Pivots {
    let (rows, columns) = a.shape();
    let (mut order, mut inverse) = (vec![0; rows], vec![0; rows]);
    let room = lu_in_place_scratch::<usize, f64>(rows, columns, Par::Seq, Default::default());
    let mut room = MemBuffer::new(room);
    let stack = MemStack::new(&mut room);
    let (found, _) = lu_in_place(a, &mut order, &mut inverse, Par::Seq, stack, Default::default());
    Pivots { is_odd: found.transposition_count % 2 == 1, order }
}
