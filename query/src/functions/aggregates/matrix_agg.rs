//! `matrix_agg(i, j, v, rows, cols)`: a matrix from triples.

use std::sync::Arc;

use compute_bridge::{Reduce, with_float};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, FieldRef, Int64Type};
use datafusion::common::{Result, ScalarValue, exec_err, internal_err, not_impl_err, plan_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};

use super::totals::{OneTotal, Totals, state_fields};
use crate::functions::manual::Entry;
use crate::runtime::Engine;
use crate::types::tensor::{Real, Shape, TensorType, sql_names};
use crate::types::{Tensors, convert};

pub(super) const MANUAL: &[Entry] = &[Entry {
    call: "matrix_agg(i, j, v, rows, cols)",
    about: "A matrix from triples. Repeats add up, absent cells are 0, and rows with a NULL are skipped.",
    example: "SELECT matrix_agg(i, j, v, 2, 2) AS m FROM (VALUES (1, 2, 5.0), (1, 2, 1.0)) t(i, j, v)",
}];

const NAME: &str = "matrix_agg";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct MatrixAgg {
    /// The rows and columns, where they are literals.
    size: Option<(usize, usize)>,
    engine: Arc<Engine>,
    signature: Signature,
}

impl MatrixAgg {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self { size: None, engine, signature: Signature::user_defined(Volatility::Immutable) }
    }

    pub fn with_size(&self, size: Option<(usize, usize)>) -> Self {
        Self { size, ..self.clone() }
    }

    fn result_type(&self, types: &[DataType]) -> Result<TensorType> {
        if let [i, j, v, rows, columns] = types
            && [i, j, rows, columns].iter().all(|position| position.is_integer())
            && let Some(TensorType { dtype, shape: Shape::Scalar }) = TensorType::of(v)
        {
            let (rows, columns) = self.size.unzip();
            return Ok(TensorType { dtype, shape: Shape::Matrix(rows, columns) });
        }
        plan_err!(
            "{NAME}(i, j, v, rows, cols) takes a number for v and integers for the rest, not ({})",
            sql_names(types)
        )
    }
}

impl AggregateUDFImpl for MatrixAgg {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.result_type(types)?.checked_data_type()
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        Ok(state_fields(&call))
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        if call.is_distinct {
            return not_impl_err!("{NAME}(DISTINCT …); apply DISTINCT in a subquery");
        }
        let types: Vec<_> =
            call.expr_fields.iter().map(|field| field.data_type().clone()).collect();
        let result = self.result_type(&types)?;
        let memory = self.engine.memory.reserve(NAME, 0)?;
        with_float!(result.dtype, T => {
            let sum = OneTotal(Totals::<T>::new(NAME, Reduce::Sum, result));
            Ok(Box::new(Scatter { sum, memory }))
        })
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

/// A sum of matrices, into which each row adds one cell.
#[derive(Debug)]
struct Scatter<T> {
    sum: OneTotal<T>,
    /// DataFusion asks for the size only after a batch, each row of which may have begun a matrix.
    memory: MemoryReservation,
}

impl<T: Real> Accumulator for Scatter<T> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let [i, j, v, rows, columns, ..] = arguments else {
            return internal_err!("{NAME} has five arguments");
        };
        let integers = |array| {
            convert(array, &DataType::Int64).map(|array| array.as_primitive::<Int64Type>().clone())
        };
        let i = integers(i)?;
        let j = integers(j)?;
        let rows = integers(rows)?;
        let columns = integers(columns)?;
        let v = Tensors::<T>::new(NAME, v)?;
        for (row, (cell, size)) in i.iter().zip(&j).zip(rows.iter().zip(&columns)).enumerate() {
            let ((Some(i), Some(j)), (Some(rows), Some(columns)), Some(v)) =
                (cell, size, v.get(row)?)
            else {
                continue;
            };
            if !(1..=rows).contains(&i) || !(1..=columns).contains(&j) {
                return exec_err!(
                    "{NAME}: the cell ({i}, {j}) lies outside the shape [{rows}, {columns}], whose positions count from 1"
                );
            }
            let shape = Shape::Matrix(rows as usize, columns as usize).within_limit()?;
            self.memory.try_resize(shape.len() * size_of::<f64>())?;
            let matrix = self.sum.0.only_total(shape)?;
            matrix[((i - 1) * columns + j - 1) as usize] += v.values[0].widened();
        }
        Ok(())
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        self.sum.merge_batch(state)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.sum.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.sum.state()
    }

    fn size(&self) -> usize {
        self.sum.size()
    }
}
