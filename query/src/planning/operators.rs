use std::sync::Arc;

use compute_bridge::Dtype;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr,
};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, ScalarUDF, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use crate::aggregates::MatrixAgg;
use crate::functions::{Arithmetic, Elementwise};
use crate::tensor::{TensorType, convert};

/// Plans the operators on vectors and matrices, and types that depend on literal arguments.
#[derive(Debug)]
pub(crate) struct TensorOperators;

impl ExprPlanner for TensorOperators {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let arithmetic = match raw.op {
            BinaryOperator::Plus => Arithmetic::Add,
            BinaryOperator::Minus => Arithmetic::Subtract,
            BinaryOperator::Multiply => Arithmetic::Multiply,
            BinaryOperator::Divide => Arithmetic::Divide,
            BinaryOperator::Spaceship
                if is_float_list(&raw.left, schema) && is_float_list(&raw.right, schema) =>
            {
                return plan_err!(
                    "here <=> means IS NOT DISTINCT FROM; for the distance between vectors write cosine_distance(a, b)"
                );
            }
            _ => return Ok(PlannerResult::Original(raw)),
        };
        let Some(tensor) =
            tensor_type(&raw.left, schema).or_else(|| tensor_type(&raw.right, schema))
        else {
            return Ok(PlannerResult::Original(raw));
        };
        let operands = vec![beside(tensor, raw.left)?, beside(tensor, raw.right)?];
        Ok(PlannerResult::Planned(ScalarUDF::from(Elementwise::new(arithmetic)).call(operands)))
    }

    fn plan_aggregate(&self, mut raw: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        let size = |expr: &Expr| match expr {
            Expr::Literal(ScalarValue::Int64(size), _) => usize::try_from((*size)?).ok(),
            _ => None,
        };
        if let (Some(MatrixAgg { .. }), [_, _, _, rows, columns]) =
            (raw.func.inner().downcast_ref(), &raw.args[..])
        {
            raw.func = Arc::new(MatrixAgg::new(size(rows).zip(size(columns))).into());
        }
        Ok(PlannerResult::Original(raw))
    }
}

fn tensor_type(operand: &Expr, schema: &DFSchema) -> Option<TensorType> {
    match operand {
        // Already known to be scalar. Asking again would make a long sum quadratic to plan.
        Expr::BinaryExpr(inner) if inner.op != Operator::StringConcat => None,
        _ => TensorType::of_list(&operand.get_type(schema).ok()?),
    }
}

fn is_float_list(operand: &Expr, schema: &DFSchema) -> bool {
    match operand.get_type(schema) {
        Ok(DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)) => {
            item.data_type().is_floating()
        }
        _ => false,
    }
}

/// A bare number takes the precision of the tensor beside it. This must happen now, before the
/// optimiser turns DOUBLE expressions and parameters into literals too.
fn beside(tensor: TensorType, operand: Expr) -> Result<Expr> {
    match &operand {
        Expr::Literal(number, _)
            if tensor.dtype == Dtype::F32
                && number.data_type().is_numeric()
                && !number.data_type().is_integer() =>
        {
            Ok(lit(ScalarValue::try_from_array(
                &convert(&number.to_array()?, &DataType::Float32)?,
                0,
            )?))
        }
        _ => Ok(operand),
    }
}
