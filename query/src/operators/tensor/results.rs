//! The rows that one piece gives.

use std::ops::Range;
use std::sync::Arc;

use compute_bridge::{Dtype, Element, steps, with_float};
use datafusion::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, UInt64Array,
};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, internal_datafusion_err};

use super::assembly::Assembly;
use super::piece::Piece;
use super::{Output, TensorSpec};
use crate::exprs::BoundExpr;
use crate::operators::{Fallback, Task};
use crate::types::dense_column;
use crate::types::tensor::{Shape, TensorType};

/// The most that a batch of the result fetches of the vectors that it refers to.
const FETCHED_BYTES: usize = 32 << 20;

/// For each output that the program has computed, its column.
pub(super) type Computed = Vec<Option<ArrayRef>>;

/// A batch of the result: one of the piece's, some of its rows, and their first row in the piece.
pub(super) type Slice = (usize, Range<usize>, usize);

impl TensorSpec {
    /// Runs the program on `piece`. Where that cannot be done, the plain functions know what to do.
    pub(super) fn compute(&self, task: &Task, piece: &Piece) -> Result<Computed> {
        if piece.groups.is_some() {
            let column = |(at, output): (usize, &Output)| match output {
                Output::Summarised(it, terms) if !output.is_deferred() => {
                    it.column(task, piece, terms, at).map(Some)
                }
                _ => Ok(None),
            };
            return self.outputs.iter().enumerate().map(column).collect();
        }
        self.run_program(task, piece).or_else(|failure| {
            if self.needs_program() || Fallback::is_final(&failure) {
                Err(failure)
            } else {
                Ok(vec![None; self.outputs.len()])
            }
        })
    }

    fn run_program(&self, task: &Task, piece: &Piece) -> Result<Computed> {
        let (mut assembly, mut values) = (Assembly::new(task), Vec::new());
        for output in &self.outputs {
            let Output::Computed { formula, .. } = output else { continue };
            for value in formula.values() {
                values.push(assembly.add(self, piece, value)?);
            }
        }
        let mut results =
            if values.is_empty() { Vec::new() } else { assembly.run(&values)? }.into_iter();
        let mut next = || {
            results.next().ok_or_else(|| internal_datafusion_err!("a program gave too few results"))
        };
        let column = |(at, output): (usize, &Output)| {
            let Output::Computed { formula, .. } = output else { return Ok(None) };
            let (result, mut nulls) = (next()?, piece.nulls[at].clone());
            for &(_, number) in &formula.nulls_at {
                let differs = rows_where(next()?, |it| it != number);
                nulls = NullBuffer::union(
                    nulls.as_ref(),
                    Some(&differs).filter(|it| it.null_count() > 0),
                );
            }
            for _ in &formula.finite {
                let sound = rows_where(next()?, f64::is_finite);
                let excused = nulls.as_ref().map_or(0, NullBuffer::null_count);
                if NullBuffer::union(nulls.as_ref(), Some(&sound))
                    .is_some_and(|it| it.null_count() > excused)
                {
                    return exec_err!("a system may be singular");
                }
            }
            as_array(result, nulls, task.schema.field(at).data_type()).map(Some)
        };
        self.outputs.iter().enumerate().map(column).collect()
    }

    /// Cuts `piece` so that no batch of the result fetches too much.
    pub(super) fn slices(
        &self,
        task: &Task,
        piece: &Piece,
        computed: &Computed,
    ) -> Result<Vec<Slice>> {
        if piece.groups.is_some() {
            return Ok(vec![(0, 0..piece.len, 0)]);
        }
        let is_plain = |(output, column): (&Output, &Option<ArrayRef>)| {
            matches!((output, column), (Output::Plain(_), _) | (Output::Computed { .. }, None))
        };
        let mut most_rows = usize::MAX;
        if self.outputs.iter().zip(computed).any(is_plain) {
            let mut row_bytes = self.widest_bytes;
            for column in piece.columns.iter().flatten() {
                row_bytes += column.stacked(task)?.map_or(0, |vectors| vectors.row_bytes());
            }
            most_rows = (task.engine.memory.share(FETCHED_BYTES) / row_bytes.max(1)).max(1);
        }
        let (mut slices, mut first) = (Vec::new(), 0);
        for (at, batch) in piece.batches.iter().enumerate() {
            slices.extend(
                steps(batch.num_rows(), most_rows)
                    .map(|rows| (at, rows.clone(), first + rows.start)),
            );
            first += batch.num_rows();
        }
        Ok(slices)
    }

    pub(super) fn batch(
        &self,
        task: &Task,
        piece: &Piece,
        computed: &Computed,
        (batch, rows, first): Slice,
    ) -> Result<RecordBatch> {
        let len = rows.len();
        let own = |column: usize| piece.batches[batch].column(column).slice(rows.start, len);
        let evaluate = |expr: &BoundExpr| {
            expr.evaluate(len, |column| match &piece.columns[column] {
                Some(references) => references.fetch(
                    task,
                    first..first + len,
                    self.columns.field(column).data_type(),
                ),
                None => Ok(own(column)),
            })
        };
        let column = |(at, output): (usize, &Output)| match (output, &computed[at], &piece.groups) {
            (_, Some(column), _) => Ok(column.slice(first, len)),
            (.., Some(groups)) => Ok(groups.columns[at].clone()),
            (Output::Column(column), ..) => Ok(own(*column)),
            (Output::Plain(expr) | Output::Computed { plain: expr, .. }, ..) => evaluate(expr),
            _ => {
                Ok(Arc::new(UInt64Array::from_iter_values(first as u64..(first + len) as u64)) as _)
            }
        };
        let columns = self.outputs.iter().enumerate().map(column).collect::<Result<_>>()?;
        let length = RecordBatchOptions::new().with_row_count(Some(len));
        Ok(RecordBatch::try_new_with_options(task.schema.clone(), columns, &length)?)
    }
}

/// Has a NULL for each of the other scalars.
fn rows_where(
    (shape, values): (compute_bridge::Shape, Buffer),
    holds: impl Fn(f64) -> bool,
) -> NullBuffer {
    with_float!(shape.float(), T => {
        let values = values.typed_data::<T>();
        BooleanBuffer::collect_bool(values.len(), |row| holds(values[row].widened())).into()
    })
}

fn as_array(
    (shape, values): (compute_bridge::Shape, Buffer),
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    if shape.dtype == Dtype::U32 {
        let positions = values.typed_data::<u32>().iter().map(|&position| i64::from(position));
        return Ok(Arc::new(Int64Array::new(positions.collect(), nulls)));
    }
    let tensor = TensorType::of(data_type).filter(|it| Dtype::from(it.dtype) == shape.dtype);
    let own = tensor.map(|it| it.shape.fixed().unwrap_or(Shape::Vector(shape.width)));
    match tensor.zip(own) {
        Some((tensor, own)) if own.len() == shape.width => {
            let column = with_float!(tensor.dtype, T => dense_column::<T>(tensor, own, shape.rows, values.into(), nulls))?;
            Ok(cast(&column, data_type)?)
        }
        _ => exec_err!("{shape:?} does not fit {data_type}"),
    }
}
