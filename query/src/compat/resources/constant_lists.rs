//! The list functions copy a constant list for each row of a batch, all at once. So does a
//! projection that computes such a list ahead, as a common subexpression.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions-nested/src/utils.rs>, `make_scalar_function`

use std::sync::Arc;

use datafusion::arrow::array::{Array, BooleanArray};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF,
};

use crate::compat::optimizer::Rewritten;
use crate::compat::values::are_among;
use crate::exprs::adapted::adapted;
use crate::exprs::{Adaptation, any_node};
use crate::types::check_room;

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

/// Has a constant column of a projection fail if its copies do not fit.
pub(crate) fn guard_column(mut column: &mut Expr) {
    while let Expr::Alias(alias) = column {
        column = &mut alias.expr;
    }
    let is_constant = !column.any_column_refs();
    if let (true, Expr::ScalarFunction(call)) = (is_constant, column) {
        call.func = Arc::new(adapted(call.func.clone(), Copied));
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Copied;

impl Adaptation for Copied {
    fn invoke(&self, usual: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        let result = usual.invoke_with_args(call)?;
        if let ColumnarValue::Scalar(value) = &result {
            check_room("a value that is repeated in each row", value.size().saturating_mul(rows))?;
        }
        Ok(result)
    }
}

/// Applies the `rule` for common subexpressions to the plans where no subquery gives a list.
pub(in crate::compat) fn keep_in_place(
    plan: LogicalPlan,
    rule: &dyn Fn(LogicalPlan) -> Rewritten,
) -> Rewritten {
    let gives_list = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::Subquery(_))
            && node.schema().fields().iter().any(|it| matches!(it.data_type(), DataType::List(_)))
    };
    if any_node(&plan, gives_list) { Ok(Transformed::no(plan)) } else { rule(plan) }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct InSlices;

impl Adaptation for InSlices {
    fn invoke(&self, usual: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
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
            let found = are_among(values, list, &call.config_options)?;
            return Ok(Array(Arc::new(BooleanArray::new(found, values.logical_nulls()))));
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
            // A part may have the capacity of the copies, which this frees.
            let part = concat(&[&part, &part.slice(0, 0)])?;
            bytes += part.get_buffer_memory_size();
            check_room(usual.name(), bytes)?;
            parts.push(part);
        }
        Ok(Array(concat(&Vec::from_iter(parts.iter().map(|it| &**it)))?))
    }
}
