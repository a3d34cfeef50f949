//! Chooses among the three products, and runs them on any weights.

use compute_bridge::{Csr, Error, Gemm, HostBuffer, Matrix, Pattern, Reduce, Spgemm, Spmm};
use datafusion::arrow::array::{Array, Float64Array};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use super::entries::{Entries, Operands};
use crate::runtime::{Engine, Kernels};
use crate::types::OrFail;

/// Rough nanoseconds, on several cores. They only rank the strategies, so the same tables always
/// get the same order of summation; the bridge measures where to run the winner.
const PER_DENSE_CELL: f64 = 2.0;
const PER_SPARSE_ENTRY: f64 = 6.0;
const PER_GEMM_TERM: f64 = 0.01;
const PER_SPMM_TERM: f64 = 0.06;
const PER_SPGEMM_TERM: f64 = 0.5;
/// Duplicates of up to this size can be added before they are multiplied.
const MOST_FOR_DENSE: f64 = 1e150;
/// While a CSR is built, and in it.
const BYTES_PER_SPARSE_ENTRY: usize = 24;

/// What the entries of one side are worth. One without a weight is absent.
#[derive(Clone, Copy)]
pub(super) enum Weights<'a> {
    Ones,
    Values(&'a Float64Array),
    OnesUnlessNull(&'a Float64Array),
}

impl Weights<'_> {
    #[inline]
    fn at(self, entry: usize) -> Option<f64> {
        match self {
            Self::Ones => Some(1.0),
            Self::Values(values) => values.is_valid(entry).then(|| values.value(entry)),
            Self::OnesUnlessNull(values) => values.is_valid(entry).then_some(1.0),
        }
    }
}

pub(super) enum Strategy {
    /// These two give every cell, row by row. The rows are the outer indices of the first side, or of the sparse one.
    Dense,
    SparseByDense {
        sparse: usize,
    },
    Sparse(Pattern),
}

pub(super) struct Multiplier<'a> {
    pub engine: &'a Engine,
    pub kernels: &'a Kernels,
    pub operands: &'a Operands,
    pub memory: &'a MemoryReservation,
}

impl Multiplier<'_> {
    /// The cheapest strategy that there is memory for.
    pub fn choose(&self) -> Result<Strategy> {
        let Operands { sides, inner_len, pairs } = self.operands;
        let k = *inner_len as f64;
        let [m, n] = sides.each_ref().map(|side| side.outer_len as f64);
        let entries = sides.each_ref().map(|side| side.inner.len() as f64);
        let by_dense = |sparse: usize| {
            let width = [n, m][sparse];
            (
                Strategy::SparseByDense { sparse },
                k * width,
                entries[sparse],
                entries[sparse] * width * PER_SPMM_TERM,
            )
        };
        // Each with its dense cells, its sparse entries, and the time of its arithmetic.
        let grids = [
            (Strategy::Dense, k * (m + n), 0.0, m * k * n * PER_GEMM_TERM),
            by_dense(0),
            by_dense(1),
        ];
        let mut grids = grids.map(|(strategy, cells, entries, arithmetic)| {
            let time = (cells + m * n) * PER_DENSE_CELL + entries * PER_SPARSE_ENTRY + arithmetic;
            (strategy, time, cells * 8.0 + entries * BYTES_PER_SPARSE_ENTRY as f64)
        });
        grids.sort_by(|a, b| a.1.total_cmp(&b.1));
        let sparse_time = (entries[0] + entries[1] + pairs.min(m * n)) * PER_SPARSE_ENTRY
            + pairs * PER_SPGEMM_TERM;
        // A dense operand has zeros for absent cells, and those would not cancel a NaN or an infinity.
        let is_tame = |factor: &Float64Array| {
            factor.iter().flatten().all(|value| value.abs() <= MOST_FOR_DENSE)
        };
        let may_be_dense = sides.iter().flat_map(|side| &side.factors).all(is_tame);
        for (strategy, time, bytes) in grids {
            // The bridge reserves the results, of which there are up to three at a time.
            let results = (3.0 * m * n * 8.0) as usize;
            if may_be_dense
                && time < sparse_time
                && self.memory.try_grow((bytes as usize).saturating_add(results)).is_ok()
            {
                self.memory.shrink(results);
                return Ok(strategy);
            }
        }

        self.memory.try_grow((entries[0] + entries[1]) as usize * BYTES_PER_SPARSE_ENTRY)?;
        let admit = |cells: usize| {
            self.memory
                .try_grow(cells * 2 * size_of::<u32>())
                .map_err(|cause| Error::TooLarge(cause.message().into()))
        };
        let [a, b] = [self.sparse(0, Weights::Ones, false)?, self.sparse(1, Weights::Ones, true)?];
        let pattern = || Pattern::of(&a, &b, &self.kernels.cancel(), admit).or_fail();
        self.engine.in_parallel(pattern).map(Strategy::Sparse)
    }

    pub fn multiply(
        &self,
        strategy: &Strategy,
        weights: [Weights<'_>; 2],
    ) -> Result<HostBuffer<f64>> {
        let k = self.operands.inner_len;
        let lens = self.operands.sides.each_ref().map(|side| side.outer_len);
        match strategy {
            Strategy::Dense => {
                let (a, b) = self
                    .engine
                    .bridge
                    .in_parallel(|| {
                        rayon::join(
                            || self.dense(0, weights[0], false),
                            || self.dense(1, weights[1], true),
                        )
                    })
                    .or_fail()?;
                let product = Gemm::new(
                    Matrix::new(&a, lens[0], k).or_fail()?,
                    Matrix::new(&b, k, lens[1]).or_fail()?,
                );
                self.kernels.run(self.engine, &product.or_fail()?)
            }
            &Strategy::SparseByDense { sparse } => {
                let a = self.sparse(sparse, weights[sparse], false)?;
                let b = self.dense(1 - sparse, weights[1 - sparse], true);
                let product =
                    Spmm::new(&a, Matrix::new(&b, k, lens[1 - sparse]).or_fail()?, Reduce::Sum);
                self.kernels.run(self.engine, &product.or_fail()?)
            }
            Strategy::Sparse(pattern) => {
                let [a, b] =
                    [self.sparse(0, weights[0], false)?, self.sparse(1, weights[1], true)?];
                self.kernels.run(self.engine, &Spgemm::new(&a, &b, pattern).or_fail()?)
            }
        }
    }

    /// Whether one side has an entry in every cell. Then every cell of the product has a term.
    pub fn is_one_side_full(&self) -> bool {
        let is_full = |side: usize| {
            let Entries { outer_len, inner, .. } = &self.operands.sides[side];
            inner.len() / outer_len >= self.operands.inner_len
                && !self.dense(side, Weights::Ones, false).contains(&0.0)
        };
        is_full(1) || is_full(0)
    }

    /// The shape, the rows and the columns of a side's entries. A right operand has the inner index first.
    fn oriented(&self, side: usize, is_right: bool) -> ((usize, usize), &[u32], &[u32]) {
        let Entries { outer, inner, outer_len, .. } = &self.operands.sides[side];
        let k = self.operands.inner_len;
        if is_right { ((k, *outer_len), inner, outer) } else { ((*outer_len, k), outer, inner) }
    }

    fn dense(&self, side: usize, weights: Weights<'_>, is_right: bool) -> Vec<f64> {
        let ((height, width), rows, columns) = self.oriented(side, is_right);
        let mut values = vec![0.0; height * width];
        for (entry, (&row, &column)) in rows.iter().zip(columns).enumerate() {
            values[row as usize * width + column as usize] += weights.at(entry).unwrap_or(0.0);
        }
        values
    }

    fn sparse(&self, side: usize, weights: Weights<'_>, is_right: bool) -> Result<Csr<f64>> {
        let (shape, rows, columns) = self.oriented(side, is_right);
        self.engine.in_parallel(|| {
            Csr::from_entries(shape, rows, columns, |entry| weights.at(entry)).or_fail()
        })
    }
}
