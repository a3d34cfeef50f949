//! DataFusion adds two HALFs in f16, and rounds an integer to f16 to set it beside one. Here a HALF is only
//! stored, and whatever computes with it sees a FLOAT. The functions of vectors do that themselves.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/expr-common/src/type_coercion/binary.rs>

use std::mem::take;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::utils::{base_type, coerced_type_with_base_type_only};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};

use crate::types::tensor::holds_halves;

/// `expr` with a FLOAT for each HALF among its operands.
pub(super) fn with_wide_operands(expr: Expr, columns: &DFSchema) -> Result<Expr> {
    let widen = |operand: Expr| match operand.get_type(columns) {
        Ok(DataType::Float16) => Ok(Transformed::yes(cast(operand, DataType::Float32))),
        _ => Ok(Transformed::no(operand)),
    };
    match expr {
        Expr::Alias(_) | Expr::Cast(_) | Expr::TryCast(_) | Expr::GroupingSet(_) => Ok(expr),
        Expr::ScalarFunction(ref call) if call.name() == "arrow_typeof" => Ok(expr),
        Expr::AggregateFunction(ref call) if call.func.name() == "grouping" => Ok(expr),
        // A default takes the type of the value.
        Expr::WindowFunction(mut call) if call.params.args.len() == 3 => {
            let value = &mut call.params.args[0];
            if let Some(own) = value.get_type(columns).ok().filter(holds_halves) {
                *value = cast(take(value), widened(&own));
            }
            Expr::WindowFunction(call).map_children(widen).data()
        }
        _ => expr.map_children(widen).data(),
    }
}

/// Widens the halves among `operands`, which are to get one type, if others are integers.
pub(super) fn widen_beside_integers(operands: &mut [&mut Expr], columns: &DFSchema) {
    let types =
        Vec::from_iter(operands.iter().map(|it| it.get_type(columns).unwrap_or(DataType::Null)));
    if types.iter().any(|it| base_type(it).is_integer()) {
        for (operand, own) in operands.iter_mut().zip(&types).filter(|(_, own)| holds_halves(own)) {
            **operand = cast(take(*operand), widened(own));
        }
    }
}

pub(crate) fn widened(data_type: &DataType) -> DataType {
    coerced_type_with_base_type_only(data_type, &DataType::Float32, None)
}
