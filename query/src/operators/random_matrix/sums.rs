//! Sums along one axis of a random matrix, whose other axis may be joined to a table.
//!
//! The table's rows are added up into a dense operand for each total. Lines where that is zero are
//! left out of a transposed product, and only read if it is still unknown which groups exist.

use std::sync::Arc;

use compute_bridge::{FloatType, RandomMatrix, RandomProduct, with_float};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{FutureExt, StreamExt};
use serde::Serialize;

use super::RandomMatrixSpec;
use crate::exprs::BoundExpr;
use crate::operators::{Batches, Operator, Task};
use crate::types::tensor::{Real, Shape, TensorType};
use crate::types::{OrFail, Tensors, convert, dense_column};

/// Rows that hold this many cells for each column are likely to reach most columns.
const FIRST_CELLS_PER_COLUMN: f64 = 16.0;

#[derive(Debug, Serialize)]
pub(crate) struct RandomSumsSpec {
    pub matrix: RandomMatrixSpec,
    /// Whether it sums along i, for each j.
    pub is_transposed: bool,
    /// Otherwise the sums of all lines are added up.
    pub is_grouped: bool,
    /// The line that each row of the input joins, if there is an input.
    pub key: Option<BoundExpr>,
    /// Conditions on i alone, and on j alone.
    pub filters: [Option<BoundExpr>; 2],
    pub totals: Vec<Total<BoundExpr>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Total<E> {
    pub kind: TotalKind,
    /// Over the input.
    pub factor: E,
    /// Whether the cell's value multiplies it.
    pub is_weighted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub(crate) enum TotalKind {
    Sum,
    Avg,
    Count,
}

impl Operator for RandomSumsSpec {
    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let rows = async move {
            let memory = Arc::new(task.engine.memory.open_account());
            let input = match self.key {
                Some(_) => Some(task.whole(0, &memory).await?.rows),
                None => None,
            };
            task.compute(move |task| Sums::new(&self, task, input, &memory)?.rows()).await
        };
        rows.into_stream().boxed()
    }
}

struct Sums<'a> {
    spec: &'a RandomSumsSpec,
    task: &'a Task,
    memory: &'a MemoryReservation,
    input: Option<RecordBatch>,
    /// The matrix, and the same with 1 in every cell.
    matrices: [RandomMatrix; 2],
    /// Each row of the input that takes part, with its line along the axis that is summed.
    joined: Vec<(u32, u32)>,
    /// The lines of the other axis that pass their filter.
    wanted: Vec<u32>,
}

impl<'a> Sums<'a> {
    fn new(
        spec: &'a RandomSumsSpec,
        task: &'a Task,
        input: Option<RecordBatch>,
        memory: &'a MemoryReservation,
    ) -> Result<Self> {
        let matrices = [spec.matrix.matrix(false)?, spec.matrix.matrix(true)?];
        let (shape, kept) = (matrices[0].shape, usize::from(spec.is_transposed));
        memory.try_grow(
            (shape[0] + shape[1] + input.as_ref().map_or(0, RecordBatch::num_rows))
                * 2
                * size_of::<u64>(),
        )?;
        let passing = |axis: usize| {
            let Some(filter) = &spec.filters[axis] else { return Ok(vec![true; shape[axis]]) };
            let lines: ArrayRef = Arc::new(Int64Array::from_iter_values(1..=shape[axis] as i64));
            let verdicts =
                convert(&filter.evaluate(shape[axis], |_| Ok(lines.clone()))?, &DataType::Boolean)?;
            Result::<_>::Ok(verdicts.as_boolean().iter().map(|it| it == Some(true)).collect())
        };
        let (passes, is_wanted) = (passing(1 - kept)?, passing(kept)?);
        let line = |key: i64| {
            usize::try_from(key.checked_sub(1)?)
                .ok()
                .filter(|&it| passes.get(it) == Some(&true))
                .map(|it| it as u32)
        };
        let joined = match spec.key.as_ref().zip(input.as_ref()) {
            Some((key, input)) => {
                let keys = key.evaluate(input.num_rows(), |at| Ok(input.column(at).clone()))?;
                (0..)
                    .zip(keys.as_primitive::<Int64Type>())
                    .filter_map(|(row, key)| Some((row, line(key?)?)))
                    .collect()
            }
            None => (1..=passes.len() as i64).filter_map(line).map(|line| (0, line)).collect(),
        };
        let wanted = (0..).zip(is_wanted).filter(|it| it.1).map(|it| it.0).collect();
        Ok(Self { spec, task, memory, input, matrices, joined, wanted })
    }

    fn depth(&self) -> usize {
        self.matrices[0].shape[usize::from(!self.spec.is_transposed)]
    }

    /// `width` sums for each of `lines`. `x` has as many values for each line of the other axis.
    fn product<T: Real>(
        &self,
        is_weighted: bool,
        lines: &[u32],
        x: &[T],
        width: usize,
    ) -> Result<Vec<T>> {
        let (matrix, Task { engine, kernels, .. }) =
            (&self.matrices[usize::from(!is_weighted)], self.task);
        if !self.spec.is_transposed {
            return Ok(kernels
                .run(engine, &RandomProduct::new(matrix, lines, false, (x, width)).or_fail()?)?
                .to_vec());
        }
        let (mut active, mut values) = (Vec::new(), Vec::new());
        for (row, own) in
            (0..).zip(x.chunks_exact(width)).filter(|(_, own)| own.iter().any(|it| !it.is_zero()))
        {
            active.push(row);
            values.extend_from_slice(own);
        }
        let sums = kernels
            .run(engine, &RandomProduct::new(matrix, &active, true, (&values, width)).or_fail()?)?;
        Ok(match lines.len() == matrix.shape[1] {
            true => sums.to_vec(),
            false => lines
                .iter()
                .flat_map(|&line| &sums[line as usize * width..][..width])
                .copied()
                .collect(),
        })
    }

    /// Also marks each wanted line that has a cell in one of `sources`.
    fn reach(&self, sources: &[(u32, u32)], is_reached: &mut [bool]) -> Result<()> {
        let (mut rest, matrix) = (sources, &self.matrices[0]);
        let first_rows = (FIRST_CELLS_PER_COLUMN * (matrix.shape[0] * matrix.shape[1]) as f64
            / matrix.cells()) as usize;
        let mut rows = if self.spec.is_transposed { first_rows.max(1) } else { rest.len() };
        while !rest.is_empty() && is_reached.contains(&false) {
            let mut x = vec![0f32; self.depth()];
            rest.split_off(..rows.min(rest.len()))
                .unwrap_or_default()
                .iter()
                .for_each(|&(_, line)| x[line as usize] = 1.0);
            let unknown = Vec::from_iter(
                self.wanted.iter().zip(&*is_reached).filter(|it| !it.1).map(|it| *it.0),
            );
            let counts = self.product(false, &unknown, &x, 1)?;
            is_reached
                .iter_mut()
                .filter(|it| !**it)
                .zip(counts)
                .for_each(|(known, count)| *known = count > 0.0);
            rows = rows.saturating_mul(2);
        }
        Ok(())
    }

    /// The sums of `total` for each wanted line, their shape, and the rows whose factor is not NULL.
    fn sums<T: Real>(
        &self,
        total: &Total<BoundExpr>,
        factors: &ArrayRef,
    ) -> Result<(Vec<f64>, Shape)> {
        let factors = Tensors::<T>::new("sum", factors)?;
        let (mut shape, mut x) = (None, Vec::new());
        for &(row, line) in &self.joined {
            let Some(factor) = factors.get(row as usize)? else { continue };
            let width = factor.values.len();
            match shape.replace(factor.shape) {
                Some(known) if known != factor.shape => {
                    return exec_err!("sum: the shapes {known} and {} differ", factor.shape);
                }
                Some(_) => {}
                None => {
                    self.memory.try_grow(
                        (self.depth() + self.wanted.len())
                            .saturating_mul(width * 2 * size_of::<f64>()),
                    )?;
                    x = vec![T::zero(); self.depth() * width];
                }
            }
            x[line as usize * width..]
                .iter_mut()
                .zip(factor.values)
                .for_each(|(sum, &value)| *sum = *sum + value);
        }
        let Some(shape) = shape.filter(|it| it.len() > 0) else {
            return Ok((Vec::new(), Shape::Vector(0)));
        };
        Ok((
            self.product(total.is_weighted, &self.wanted, &x, shape.len())?
                .into_iter()
                .map(T::widened)
                .collect(),
            shape,
        ))
    }

    fn counts(&self, rows: &[(u32, u32)]) -> Result<Vec<f64>> {
        let float =
            if rows.len() >> f32::MANTISSA_DIGITS == 0 { FloatType::F32 } else { FloatType::F64 };
        with_float!(float, T => {
            let mut x = vec![0.0 as T; self.depth()];
            rows.iter().for_each(|&(_, line)| x[line as usize] += 1.0);
            Ok(self.product(false, &self.wanted, &x, 1)?.into_iter().map(compute_bridge::Element::widened).collect())
        })
    }

    fn column(
        &self,
        total: &Total<BoundExpr>,
        data_type: &DataType,
        exists: &mut [bool],
    ) -> Result<Totals> {
        let factors = match &self.input {
            Some(input) => {
                total.factor.evaluate(input.num_rows(), |at| Ok(input.column(at).clone()))?
            }
            None => self.task.constant(&total.factor)?,
        };
        let nulls = factors.logical_nulls().filter(|it| it.null_count() > 0);
        let counted = nulls.map(|it| {
            Vec::from_iter(
                self.joined.iter().copied().filter(|&(row, _)| it.is_valid(row as usize)),
            )
        });
        let rows = counted.as_ref().unwrap_or(&self.joined);
        let counts = (total.kind != TotalKind::Sum).then(|| self.counts(rows)).transpose()?;
        let (sums, shape) = match total.kind {
            TotalKind::Count => (counts.clone().unwrap_or_default(), Shape::Scalar),
            _ => {
                with_float!(TensorType::widest(TensorType::of(factors.data_type())), T => self.sums::<T>(total, &factors))?
            }
        };
        let shape = TensorType::of(data_type).and_then(|it| it.shape.fixed()).unwrap_or(shape);
        let sums = if sums.is_empty() { vec![0.0; self.wanted.len() * shape.len()] } else { sums };
        let mut has_terms = match &counts {
            Some(counts) => Vec::from_iter(counts.iter().map(|&it| it > 0.0)),
            None => (0..self.wanted.len())
                .map(|at| sums[at * shape.len()..][..shape.len()].iter().any(|&it| it != 0.0))
                .collect(),
        };
        if counts.is_none() {
            self.reach(rows, &mut has_terms)?;
        }
        exists.iter_mut().zip(&has_terms).for_each(|(exists, has_terms)| *exists |= has_terms);
        Ok(Totals {
            kind: total.kind,
            sums,
            shape,
            counts,
            has_terms,
            has_all_rows: counted.is_none(),
        })
    }

    fn rows(&self) -> Result<RecordBatch> {
        let (schema, keys, mut exists) =
            (&self.task.schema, usize::from(self.spec.is_grouped), vec![false; self.wanted.len()]);
        let types = || schema.fields()[keys..].iter().map(|it| it.data_type());
        let totals = self
            .spec
            .totals
            .iter()
            .zip(types())
            .map(|(total, it)| self.column(total, it, &mut exists));
        let totals = totals.collect::<Result<Vec<_>>>()?;
        if !self.spec.is_grouped {
            let columns = totals
                .into_iter()
                .zip(types())
                .map(|(totals, it)| totals.added_up().array(&[0], it));
            return Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?);
        } else if !totals.iter().any(|it| it.has_all_rows) {
            self.reach(&self.joined, &mut exists)?;
        }
        let groups = Vec::from_iter((0..exists.len()).filter(|&at| exists[at]));
        let lines = Arc::new(Int64Array::from_iter_values(
            groups.iter().map(|&at| i64::from(self.wanted[at]) + 1),
        )) as ArrayRef;
        let columns = totals.iter().zip(types()).map(|(totals, it)| totals.array(&groups, it));
        Ok(RecordBatch::try_new(
            schema.clone(),
            std::iter::once(Ok(lines)).chain(columns).collect::<Result<_>>()?,
        )?)
    }
}

/// One aggregate, for each wanted line.
struct Totals {
    kind: TotalKind,
    sums: Vec<f64>,
    shape: Shape,
    counts: Option<Vec<f64>>,
    has_terms: Vec<bool>,
    /// Whether no factor is NULL, so that a line without terms has no rows.
    has_all_rows: bool,
}

impl Totals {
    fn added_up(self) -> Self {
        let width = self.shape.len();
        let sums = (0..width).map(|at| self.sums.iter().skip(at).step_by(width).sum()).collect();
        let (counts, has_terms) =
            (self.counts.map(|it| vec![it.iter().sum()]), vec![self.has_terms.contains(&true)]);
        Self { sums, counts, has_terms, ..self }
    }

    fn array(&self, groups: &[usize], data_type: &DataType) -> Result<ArrayRef> {
        let (width, mut values) =
            (self.shape.len(), Vec::with_capacity(groups.len() * self.shape.len()));
        for &at in groups {
            let divisor = self
                .counts
                .as_ref()
                .filter(|_| self.kind == TotalKind::Avg)
                .map_or(1.0, |it| it[at].max(1.0));
            values.extend(
                self.sums[at * width..][..width]
                    .iter()
                    .map(|sum| compute_bridge::Scalar::canonical(sum / divisor)),
            );
        }
        let nulls = NullBuffer::from_iter(
            groups.iter().map(|&at| self.has_terms[at] || self.kind == TotalKind::Count),
        );
        let wide = TensorType { dtype: FloatType::F64, shape: self.shape.known() };
        convert(
            &dense_column::<f64>(
                wide,
                self.shape,
                groups.len(),
                values.into(),
                Some(nulls).filter(|it| it.null_count() > 0),
            )?,
            data_type,
        )
    }
}
