//! Adds many rows to a statistic at once, by one Gram product over the memory that they lie in.

use algebra::{LeastSquares, Moments};
use compute_bridge::{Gram, HostBuffer, Matrix};
use datafusion::common::Result;
use rayon::prelude::*;

use crate::functions::linear_algebra::Solvers;
use crate::types::OrFail;
use crate::types::tensor::Real;

/// The centre is the mean of about this many rows. It need only be within the spread of the true mean.
const CENTRE_ROWS: usize = 1024;
/// A thread's share of a QR has at least this many rows for each column, to repay its merging.
const LEAST_ROWS_PER_COLUMN: usize = 16;

/// One or more rows of one or more values.
pub(super) struct Bulk<'a, T> {
    pub solvers: &'a Solvers,
    pub x: &'a [T],
    pub width: usize,
}

impl<T: Real> Bulk<'_, T> {
    fn rows(&self) -> usize {
        self.x.len() / self.width
    }

    fn gram(&self, centre: &[f64], y: &[f64]) -> Result<HostBuffer<f64>> {
        let (Solvers { engine, kernels, .. }, rows) = (self.solvers, self.rows());
        let owner = kernels.owner_of(self.x);
        let x = Matrix::new(self.x, rows, self.width).or_fail()?.owned_by(owner.as_ref());
        let y = Matrix::new(y, rows, y.len() / rows).or_fail()?;
        kernels.run(engine, &Gram::new(x, centre, y).or_fail()?)
    }

    pub fn add_to_moments(&self, moments: &mut Moments) -> Result<()> {
        // Adding to the first row makes the centre of a constant column exactly its value.
        let first = &self.x[..self.width];
        let sample = self.x.chunks(self.width).step_by(self.rows().div_ceil(CENTRE_ROWS));
        let (mut centre, count) = (vec![0.0; self.width], sample.len() as f64);
        for row in sample {
            for ((sum, value), first) in centre.iter_mut().zip(row).zip(first) {
                *sum += value.widened() - first.widened();
            }
        }
        centre.iter_mut().zip(first).for_each(|(it, first)| *it = first.widened() + *it / count);
        let gram = self.gram(&centre, &vec![1.0; self.rows()])?;
        moments.add_gram(self.rows() as f64, &centre, &gram);
        Ok(())
    }

    /// `y` has the targets of each row.
    pub fn add_to_fit(&self, y: &[f64], fit: &mut LeastSquares) -> Result<()> {
        let (solvers, width, rows) = (self.solvers, self.width, self.rows());
        let gram = self.gram(&vec![0.0; width], y)?;
        if solvers.run(0, |context| fit.add_gram(context, rows as f64, &gram))? {
            return Ok(());
        }
        // The columns are too nearly dependent for their products, so each thread takes a QR of some rows.
        let (targets, threads) =
            (y.len() / rows, solvers.engine.in_parallel(|| Ok(rayon::current_num_threads()))?);
        let share = rows.div_ceil(threads).max(LEAST_ROWS_PER_COLUMN * width);
        let reduce = |(x, y): (&[T], &[f64])| {
            let (mut part, mut joined) = (LeastSquares::new(width, targets), Vec::new());
            for (x, y) in x.chunks(width).zip(y.chunks(targets)) {
                joined.clear();
                joined.extend(x.iter().map(|it| it.widened()).chain(y.iter().copied()));
                solvers.run(0, |context| part.push(context, &joined))?;
            }
            solvers.run(0, |context| part.state(context))
        };
        let shares = self.x.par_chunks(share * width).zip(y.par_chunks(share * targets));
        let states: Vec<_> = solvers.engine.in_parallel(|| shares.map(reduce).collect())?;
        states.iter().try_for_each(|state| solvers.run(0, |context| fit.merge(context, state)))
    }
}
