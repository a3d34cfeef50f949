//! Where the arithmetic runs: faer on the current rayon pool, and the caller for large products.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use crate::{Error, Result};

/// A smaller or thinner product does not repay the copy of its operands.
const LARGE_MULTIPLICATIONS: usize = if cfg!(test) { 1 } else { 1 << 24 };
const THIN: usize = if cfg!(test) { 4 } else { 32 };
/// faer factors a matrix of up to this many columns by itself.
pub(crate) const PANEL: usize = if cfg!(test) { 4 } else { 256 };

/// A row-major matrix as it is stored, and whether its transpose is meant.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Operand<'a> {
    pub values: &'a [f64],
    pub rows: usize,
    pub columns: usize,
    pub is_transposed: bool,
}

/// Whatever computes large matrix products.
pub trait Products: Sync {
    /// Gives the row-major `a` · `b` to `take`.
    fn multiply(
        &self,
        a: Operand<'_>,
        b: Operand<'_>,
        take: &mut dyn FnMut(&[f64]),
    ) -> Result<(), String>;
}

/// What a computation may use.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// For large products.
    pub products: &'a dyn Products,
    /// Of the current rayon pool. With 1, no pool is touched.
    pub threads: usize,
}

impl Context<'_> {
    pub(crate) fn par(self) -> Par {
        if self.threads > 1 { Par::rayon(self.threads) } else { Par::Seq }
    }

    /// Adds `scale` · `a` · `b` to `sum`.
    pub(crate) fn add_product(
        self,
        mut sum: MatMut<'_, f64>,
        scale: f64,
        a: MatRef<'_, f64>,
        b: MatRef<'_, f64>,
    ) -> Result<()> {
        let (m, k, n) = (a.nrows(), a.ncols(), b.ncols());
        if m.min(k).min(n) < THIN || m * k * n < LARGE_MULTIPLICATIONS {
            matmul(sum, Accum::Add, a, b, scale, self.par());
            return Ok(());
        }
        // The rows of the transposed product are the columns that faer stores.
        let (b, a) = (Packed::new(self, b.transpose()), Packed::new(self, a.transpose()));
        let mut add = |product: &[f64]| {
            self.for_bands(sum.as_mut(), &|first, band| {
                for (column, terms) in band.col_iter_mut().zip(product[first * m..].chunks(m)) {
                    column.iter_mut().zip(terms).for_each(|(slot, term)| *slot += scale * term);
                }
            });
        };
        self.products.multiply(b.operand(), a.operand(), &mut add).map_err(Error::Other)
    }
}

/// A matrix without gaps, in whichever order it was stored.
struct Packed<'a> {
    stored: MatRef<'a, f64>,
    values: Vec<f64>,
    is_transposed: bool,
}

impl<'a> Packed<'a> {
    fn new(context: Context<'_>, matrix: MatRef<'a, f64>) -> Self {
        let is_transposed = matrix.row_stride() == 1;
        let stored = if is_transposed { matrix.transpose() } else { matrix };
        let (rows, columns) = stored.shape();
        let mut values = vec![0.0; rows * columns];
        let copy = MatMut::from_column_major_slice_mut(&mut values, columns, rows);
        context.for_bands(copy, &|first, mut band| {
            band.copy_from(stored.subrows(first, band.ncols()).transpose())
        });
        Self { stored, values, is_transposed }
    }

    fn operand(&self) -> Operand<'_> {
        let (rows, columns) = self.stored.shape();
        Operand { values: &self.values, rows, columns, is_transposed: self.is_transposed }
    }
}
