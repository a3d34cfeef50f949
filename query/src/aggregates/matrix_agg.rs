//! `matrix_agg(i, j, v, rows, cols)`: a matrix from triples.

use compute_bridge::Reduce;
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, FieldRef, Int64Type};
use datafusion::common::{Result, ScalarValue, exec_err, internal_err, not_impl_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};

use super::totals::{OneTotal, Totals, state_fields};
use crate::manual::Entry;
use crate::tensor::{Real, Shape, TensorType, Tensors, convert, sql_names, with_real};

pub(super) const MANUAL: &[Entry] = &[Entry {
    call: "matrix_agg(i, j, v, rows, cols)",
    about: "A matrix from triples. Repeats add up, absent cells are 0, and rows with a NULL are skipped.",
    example: "SELECT matrix_agg(i, j, v, 2, 2) AS m FROM (VALUES (1, 2, 5.0), (1, 2, 1.0)) t(i, j, v)",
}];

const NAME: &str = "matrix_agg";

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct MatrixAgg {
    /// The rows and columns, where they are literals.
    size: Option<(usize, usize)>,
    signature: Signature,
}

impl MatrixAgg {
    pub fn new(size: Option<(usize, usize)>) -> Self {
        Self { size, signature: Signature::user_defined(Volatility::Immutable) }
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
        with_real!(result.dtype, T => Ok(Box::new(Scatter(OneTotal(Totals::<T>::new(NAME, Reduce::Sum, result))))))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

/// A sum of matrices, into which each row adds one cell.
#[derive(Debug)]
struct Scatter<T>(OneTotal<T>);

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
            let matrix = self
                .0
                .0
                .only_total(Shape::Matrix(rows as usize, columns as usize).within_limit()?)?;
            let cell = &mut matrix[((i - 1) * columns + j - 1) as usize];
            *cell = *cell + v.values[0];
        }
        Ok(())
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(state)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
