//! A square matrix and what is wanted of it, and the checks around whichever device eliminates.

use faer::{MatMut, MatRef};

use crate::{Context, Dense, Error, Result, small};

/// With a survival this small, only the singular values can tell whether a matrix is singular.
pub const HEAVY_CANCELLATION: f64 = 1e-8;

/// What an elimination is for.
#[derive(Debug, Clone, Copy)]
pub enum Goal<'a> {
    /// The x of a · x = b, for a row-major b of that many rows and columns.
    Solution(&'a [f64], (usize, usize)),
    /// The solution for the identity.
    Inverse,
    /// The pivots, with signs that make their product the [`determinant`].
    Pivots,
    /// The lower triangular L with L · Lᵀ = a.
    Cholesky,
}

/// A square matrix with a [`Goal`] that fits it, or a batch of them.
///
/// Its elimination gives the survival of every pivot, and then each row-major result. A survival is
/// the size of a pivot over that of the terms which made it, so a small one tells of cancellation.
#[derive(Debug, Clone, Copy)]
pub struct System<'a> {
    a: &'a [f64],
    side: usize,
    goal: Goal<'a>,
    count: usize,
}

impl<'a> System<'a> {
    /// `a` is row-major, and has that many `rows` and `columns`.
    pub fn new(a: &'a [f64], shape: (usize, usize), goal: Goal<'a>) -> Result<Self> {
        Self::batch(1, a, shape, goal)
    }

    /// The matrices lie end to end, as do the right sides. A lone one of either serves all `count`.
    pub fn batch(
        count: usize,
        a: &'a [f64],
        (rows, columns): (usize, usize),
        goal: Goal<'a>,
    ) -> Result<Self> {
        let holds = |values: &[f64], len| values.len() == len || values.len() == count * len;
        match goal {
            _ if rows != columns || !holds(a, rows * rows) => Err(Error::NotSquare(rows, columns)),
            Goal::Solution(b, (height, width)) if height != rows || !holds(b, rows * width) => Err(
                Error::Other(format!("a has the shape [{rows}, {rows}], but b has {height} rows")),
            ),
            _ => Ok(Self { a, side: rows, goal, count }),
        }
    }

    /// The number of systems.
    pub fn count(&self) -> usize {
        self.count
    }

    /// One of them.
    pub fn nth(&self, index: usize) -> Self {
        let part = |values: &'a [f64], len: usize| match values.len() == len {
            true => values,
            false => &values[index * len..][..len],
        };
        let goal = match self.goal {
            Goal::Solution(b, shape) => Goal::Solution(part(b, shape.0 * shape.1), shape),
            other => other,
        };
        Self { a: part(self.a, self.side * self.side), goal, count: 1, ..*self }
    }

    /// The matrices, row after row.
    pub fn values(&self) -> &'a [f64] {
        self.a
    }

    /// What is wanted.
    pub fn goal(&self) -> Goal<'a> {
        self.goal
    }

    /// The rows of a result, which are as many as the matrix's, and its columns.
    pub fn shape(&self) -> (usize, usize) {
        match self.goal {
            Goal::Solution(_, shape) => shape,
            Goal::Inverse | Goal::Cholesky => (self.side, self.side),
            Goal::Pivots => (self.side, 1),
        }
    }

    /// The number of values that its elimination gives.
    pub fn output_len(&self) -> usize {
        self.count * self.side * (1 + self.shape().1)
    }

    /// The rows of all the matrices.
    pub(crate) fn view(&self) -> MatRef<'a, f64> {
        MatRef::from_row_major_slice(self.a, self.a.len() / self.side.max(1), self.side)
    }
}

impl Context<'_> {
    /// Whether to eliminate at all. If not, a matrix has a NaN or an infinity, and its result is NaNs.
    pub fn admits(self, system: System<'_>) -> Result<bool> {
        match system.goal {
            Goal::Cholesky => (0..system.count)
                .try_for_each(|index| self.require_symmetric(system.nth(index).view()))
                .map(|()| true),
            _ => Ok(self.largest(system.view()).is_finite()),
        }
    }

    /// Overwrites the `survivals` and the `result` of one system.
    pub fn eliminate(
        self,
        system: System<'_>,
        survivals: &mut [f64],
        result: &mut [f64],
    ) -> Result<()> {
        let (side, columns) = system.shape();
        let matrix = |values| MatMut::from_row_major_slice_mut(values, side, columns);
        match system.goal {
            _ if side == 0 => {}
            Goal::Cholesky => self.by_cholesky(system.view(), survivals, matrix(result))?,
            _ if side.max(columns) <= small::WIDEST => small::by_lu(system, survivals, result),
            _ => self.by_lu(system, survivals, matrix(result))?,
        }
        Ok(())
    }

    /// For one system. Where the terms of a pivot cancelled heavily, the singular values decide, with rows and
    /// columns scaled so that their units do not matter.
    pub fn is_singular(self, system: System<'_>, survivals: &[f64]) -> Result<bool> {
        let (side, a) = (system.side, system.view());
        if survivals.iter().all(|&share| share > HEAVY_CANCELLATION) {
            return Ok(false);
        }
        if survivals.iter().any(|&share| share.is_nan() || share <= f64::EPSILON) {
            return Ok(true);
        }
        let of_rows: Vec<f64> = a.row_iter().map(|row| row.norm_max()).collect();
        let of_column =
            |j| (0..side).map(|i| a[(i, j)].abs() / of_rows[i]).fold(f64::MIN_POSITIVE, f64::max);
        let of_columns: Vec<f64> = (0..side).map(of_column).collect();
        let values = self.singular_values(
            &Dense::from_fn(side, side, |i, j| a[(i, j)] / of_rows[i] / of_columns[j]),
            None,
        )?;
        Ok(values.values()[side - 1] <= side as f64 * f64::EPSILON * values.largest())
    }
}

/// Solves one system of at most [`SMALL_SIDE`](crate::SMALL_SIDE), and says whether it is finite and far from singular.
pub fn solve_plainly(system: System<'_>, result: &mut [f64]) -> bool {
    let survivals = &mut [0.0; small::WIDEST][..system.side];
    small::by_lu(system, survivals, result);
    system.a.iter().fold(true, |all, it| all & it.is_finite())
        && survivals.iter().all(|&share| share > HEAVY_CANCELLATION)
}

/// The product of `pivots`.
pub fn determinant(pivots: &[f64]) -> f64 {
    let mut pivots = pivots.to_vec();
    pivots.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
    // Taking a small pivot while the product is large, and the reverse, keeps it in range.
    let (mut pivots, mut product) = (pivots.into_iter(), 1.0f64);
    while let Some(pivot) = if product.abs() < 1.0 { pivots.next_back() } else { pivots.next() } {
        product *= pivot;
    }
    product
}
