//! Gives each aggregate SQL's meaning, from sums of products of finite weights.
//!
//! A measure is one way to weigh the rows of every table. Besides the sum itself there are measures
//! that count terms: those that are not NULL and, where they occur, those that are infinite or NaN.
//! Multiplying partial sums by an infinity would not give what adding the terms one by one does.

use datafusion::arrow::array::{Array, AsArray, Float64Array};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::{binary, cast};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::relation::{ROWS, Weights};
use super::{Factor, Function, Total};
use crate::exprs::{BoundExpr, RowSelection};

/// f64 holds every integer below this.
const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// The measures from which one aggregate is read.
pub(super) struct Readout {
    function: Function,
    /// The sum of the finite terms.
    sum: usize,
    /// The number of terms that are not NULL.
    terms: usize,
    non_finite: Option<NonFinite>,
    /// No finite term is larger, nor is the product of only some of its factors.
    largest: f64,
}

struct NonFinite {
    finite_terms: usize,
    /// The sum of the signs of all terms, in which NaN counts as 0.
    signs: usize,
    finite_signs: usize,
}

impl Readout {
    /// Whether all its integers were exact in f64, if no group has more than `rows` joined rows.
    pub fn is_exact(&self, rows: impl FnOnce() -> f64) -> bool {
        match self.function {
            Function::IntegerSum => rows() * self.largest < EXACT,
            Function::Sum | Function::Avg if self.non_finite.is_none() => true,
            _ => rows() < EXACT,
        }
    }

    /// The aggregate in all cells, if that is a measure as it stands. A kernel never gives -0.
    pub fn plain_sums<'w>(&self, weights: &'w [Weights]) -> Option<&'w ScalarBuffer<f64>> {
        let is_plain = self.function == Function::Sum && self.non_finite.is_none();
        match (&weights[self.terms], &weights[self.sum]) {
            (Weights::Uniform(terms), Weights::Each(sums)) if is_plain && *terms > 0.0 => {
                Some(sums)
            }
            _ => None,
        }
    }

    /// The aggregate in one cell.
    #[inline]
    pub fn at(&self, weights: &[Weights], cell: usize) -> Option<f64> {
        let read = |measure: usize| weights[measure].at(cell);
        let terms = read(self.terms);
        if self.function == Function::Count {
            return Some(terms);
        }
        // A sum starts from 0, so it is never -0.
        let mut sum = read(self.sum) + 0.0;
        if let Some(NonFinite { finite_terms, signs, finite_signs }) = self.non_finite {
            let (others, balance) = (terms - read(finite_terms), read(signs) - read(finite_signs));
            if others > 0.0 {
                sum = if balance.abs() == others {
                    f64::INFINITY.copysign(balance)
                } else {
                    f64::NAN
                };
            }
        }
        (terms > 0.0).then(|| if self.function == Function::Avg { sum / terms } else { sum })
    }
}

/// Collects the distinct measures. It runs on the current rayon pool.
pub(super) struct Measures<'a> {
    rows: &'a [Vec<RowSelection>],
    lens: &'a [usize],
    memory: &'a MemoryReservation,
    /// For each measure, the weights of each table.
    weights: Vec<Vec<Weights>>,
}

/// For each piece of a table, the product of its factors. A table that has none has no pieces.
type Products = Vec<Float64Array>;

impl<'a> Measures<'a> {
    pub fn new(
        rows: &'a [Vec<RowSelection>],
        lens: &'a [usize],
        memory: &'a MemoryReservation,
    ) -> Self {
        Self { rows, lens, memory, weights: vec![vec![Weights::ONES; rows.len()]] }
    }

    pub fn of_table(&self, table: usize) -> Vec<Weights> {
        self.weights.iter().map(|measure| measure[table].clone()).collect()
    }

    /// Fails unless it is certain that nothing overflows, here or in the plain plan.
    pub fn add_total(&mut self, total: &Total<BoundExpr>) -> Result<Readout> {
        let (mut products, mut magnitudes) = (vec![Products::new(); self.rows.len()], Vec::new());
        let mut is_finite = true;
        for factor in &total.factors {
            let pieces = self.rows[factor.table].par_iter().map(|piece| evaluate(factor, piece));
            let mut values: Products = pieces.collect::<Result<_>>()?;
            let ranges = values.par_iter().map(magnitude);
            let range = ranges.reduce(|| (1.0, true), |a, b| (a.0.max(b.0), a.1 && b.1));
            if factor.is_distributed && !range.1 {
                return exec_err!("a sum is multiplied by a number that is not finite");
            }
            magnitudes.push(range.0);
            is_finite &= range.1;
            if !products[factor.table].is_empty() {
                let pairs = values.par_iter().zip(&products[factor.table]);
                values =
                    pairs.map(|(a, b)| binary(a, b, |a, b| a * b)).collect::<Result<_, _>>()?;
            }
            products[factor.table] = values;
        }
        let largest: f64 = magnitudes.iter().product();
        let overflows = |(run, most): &(std::ops::Range<usize>, u64)| {
            magnitudes[run.clone()].iter().product::<f64>() > *most as f64
        };
        let most_terms: f64 = self.lens.iter().map(|&len| len.max(1) as f64).product();
        if total.limits.iter().any(overflows) || largest * most_terms > f64::MAX / 2.0 {
            return exec_err!("a sum of products may overflow");
        }

        let has_nulls = products.iter().flatten().any(|piece| piece.null_count() > 0);
        let terms = if has_nulls { self.add(&products, |_| 1.0)? } else { ROWS };
        let function = total.function;
        if function == Function::Count {
            return Ok(Readout { function, sum: terms, terms, non_finite: None, largest });
        }
        let finite = |value: f64| if value.is_finite() { value } else { 0.0 };
        let sign = |value: f64| f64::from(value > 0.0) - f64::from(value < 0.0);
        let non_finite = match is_finite {
            true => None,
            false => Some(NonFinite {
                finite_terms: self.add(&products, |value| value.is_finite().into())?,
                signs: self.add(&products, sign)?,
                finite_signs: self.add(&products, |value| sign(finite(value)))?,
            }),
        };
        Ok(Readout { function, sum: self.add(&products, finite)?, terms, non_finite, largest })
    }

    /// The number of the measure in which a row has the `weight` of its product, or 0 for NULL.
    fn add(&mut self, products: &[Products], weight: impl Fn(f64) -> f64 + Sync) -> Result<usize> {
        let of_table = |pieces: &Products| {
            let len = pieces.iter().map(Array::len).sum();
            self.memory.try_grow(len * size_of::<f64>())?;
            let mut weights = vec![0.0; len];
            let mut rest = &mut weights[..];
            let shares = pieces.iter().filter_map(|it| Some((rest.split_off_mut(..it.len())?, it)));
            Vec::from_iter(shares).into_par_iter().for_each(|(share, piece)| {
                share.iter_mut().zip(piece).for_each(|(slot, it)| *slot = it.map_or(0.0, &weight));
            });
            let weights = Weights::new(weights);
            self.memory.shrink(if weights == Weights::ONES { len * size_of::<f64>() } else { 0 });
            Ok(weights)
        };
        let measure: Vec<_> = products.par_iter().map(of_table).collect::<Result<_>>()?;
        Ok(self.weights.iter().position(|known| *known == measure).unwrap_or_else(|| {
            self.weights.push(measure);
            self.weights.len() - 1
        }))
    }
}

fn evaluate(factor: &Factor<BoundExpr>, rows: &RowSelection) -> Result<Float64Array> {
    let values: Float64Array =
        cast(&factor.value.on(rows)?, &DataType::Float64)?.as_primitive().clone();
    // The reciprocal of a subnormal may overflow though the quotient would not. The largest float fails the bound instead.
    let reciprocal = |value: f64| match value.is_subnormal() {
        true => f64::MAX,
        false => value.recip(),
    };
    Ok(if factor.is_divisor { values.unary(reciprocal) } else { values })
}

/// The largest finite magnitude, and whether all values are finite.
fn magnitude(values: &Float64Array) -> (f64, bool) {
    values.iter().flatten().fold((0.0, true), |(largest, is_finite), value| {
        match value.is_finite() {
            true => (value.abs().max(largest), is_finite),
            false => (largest, false),
        }
    })
}
