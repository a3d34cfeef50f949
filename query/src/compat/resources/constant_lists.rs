//! The list functions copy a constant list for each row of a batch, all at once.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions-nested/src/utils.rs>, `make_scalar_function`

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat, filter, is_not_null};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, InListExpr};

use crate::functions::{Adaptation, adapted};
use crate::memory::check_room;

const MOST_COPIED_BYTES: usize = 4 << 20;

pub(crate) fn repair(expr: &mut Expr, columns: &DFSchema) {
    let is_constant_list =
        |it: &Expr| !it.any_column_refs() && it.get_type(columns).is_ok_and(|it| it.is_nested());
    if let Expr::ScalarFunction(call) = expr
        && call.name().starts_with("array_")
        && call.args.iter().any(is_constant_list)
        && !InSlices::is_around(&call.func)
    {
        call.func = Arc::new(adapted(call.func.clone(), InSlices));
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct InSlices;

impl Adaptation for InSlices {
    fn invoke(usual: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        use ColumnarValue::{Array, Scalar};
        let constant_bytes =
            call.args.iter().map(|it| if let Scalar(it) = it { it.size() } else { 0 });
        let step = (MOST_COPIED_BYTES / constant_bytes.sum::<usize>().max(1)).max(1);
        if step >= call.number_rows || call.args.iter().all(|it| matches!(it, Scalar(_))) {
            return usual.invoke_with_args(call);
        }
        if let ("array_has", [Scalar(ScalarValue::List(list)), Array(values)]) =
            (usual.name(), &call.args[..])
            && list.is_valid(0)
            && list.value_type() == *values.data_type()
            && *values.data_type() != DataType::Null
        {
            return are_among(values, &list.value(0));
        }
        let (mut parts, mut bytes) = (Vec::new(), 0);
        for start in (0..call.number_rows).step_by(step) {
            let number_rows = step.min(call.number_rows - start);
            let slice = |argument: &ColumnarValue| match argument {
                Array(values) => Array(values.slice(start, number_rows)),
                constant => constant.clone(),
            };
            let args = call.args.iter().map(slice).collect();
            let part =
                usual.invoke_with_args(ScalarFunctionArgs { args, number_rows, ..call.clone() })?;
            let part = part.into_array(number_rows)?;
            bytes += part.get_buffer_memory_size();
            check_room(usual.name(), bytes)?;
            parts.push(part);
        }
        Ok(Array(concat(&Vec::from_iter(parts.iter().map(|it| &**it)))?))
    }
}

/// By a hash table of the items.
fn are_among(values: &ArrayRef, items: &ArrayRef) -> Result<ColumnarValue> {
    let schema = Arc::new(Schema::new(vec![Field::new("value", values.data_type().clone(), true)]));
    let items = filter(items, &is_not_null(items)?)?;
    let test =
        InListExpr::try_new_from_array(Arc::new(Column::new("value", 0)), items, false, &schema)?;
    test.evaluate(&RecordBatch::try_new(schema, vec![values.clone()])?)
}
