//! `stack(v ORDER BY …)`: a matrix from rows. DataFusion's `array_agg` collects and orders them.

use std::sync::Arc;

use compute_bridge::with_float;
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};

use crate::functions::manual::Entry;
use crate::types::tensor::{Shape, TensorType, sql_names};
use crate::types::{Tensors, convert, without_null_rows};

pub(super) const MANUAL: &[Entry] = &[Entry {
    call: "stack(v ORDER BY …)",
    about: "A matrix with a row for each vector.",
    example: "SELECT stack(v ORDER BY v[2]) AS m FROM (VALUES ([1, 6]), ([3, 2])) t(v)",
}];

const NAME: &str = "stack";

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Stack {
    rows: ArrayAgg,
    signature: Signature,
}

impl Stack {
    pub fn new() -> Self {
        Self {
            rows: ArrayAgg::default(),
            signature: Signature::user_defined(Volatility::Immutable),
        }
    }
}

fn result_type(types: &[DataType]) -> Result<TensorType> {
    if let [argument] = types
        && let Some(TensorType { dtype, shape: Shape::Vector(columns) }) = TensorType::of(argument)
    {
        return Ok(TensorType { dtype, shape: Shape::Matrix(None, columns) });
    }
    plan_err!("{NAME} takes one vector, not ({})", sql_names(types))
}

fn list_of(row: &Field) -> FieldRef {
    Arc::new(Field::new(NAME, DataType::new_list(row.data_type().clone(), true), true))
}

impl AggregateUDFImpl for Stack {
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
        Ok(result_type(types)?.data_type())
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        self.rows
            .state_fields(StateFieldsArgs { return_field: list_of(&call.input_fields[0]), ..call })
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        let result = result_type(std::slice::from_ref(call.expr_fields[0].data_type()))?;
        let rows = self
            .rows
            .accumulator(AccumulatorArgs { return_field: list_of(&call.expr_fields[0]), ..call })?;
        Ok(Box::new(Stacking { rows, result }))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::SoftRequirement
    }

    fn with_beneficial_ordering(
        self: Arc<Self>,
        _: bool,
    ) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }
}

#[derive(Debug)]
struct Stacking {
    rows: Box<dyn Accumulator>,
    result: TensorType,
}

impl Accumulator for Stacking {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.rows.update_batch(values)
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        self.rows.merge_batch(state)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.rows.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let matrix =
            without_null_rows(&self.rows.evaluate()?.to_array()?.as_list::<i32>().value(0))?;
        // Reading the matrix is what finds ragged rows and NULL elements.
        with_float!(self.result.dtype, T => Tensors::<T>::new(NAME, &matrix)?.get(0).map(drop))?;
        ScalarValue::try_from_array(&convert(&matrix, &self.result.data_type())?, 0)
    }

    fn size(&self) -> usize {
        self.rows.size()
    }
}
