use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr,
};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use crate::compat::syntax::shorten_chain;
use crate::exprs::as_call;
use crate::functions::aggregates::{MatrixAgg, Statistic};
use crate::functions::{Arithmetic, Elementwise};
use crate::types::tensor::TensorType;

/// Plans the operators on vectors and matrices, and types that depend on literal arguments.
#[derive(Debug)]
pub(crate) struct TensorOperators;

impl ExprPlanner for TensorOperators {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        raw.left = shorten_chain::<Elementwise>(raw.left);
        let arithmetic = match raw.op {
            BinaryOperator::Plus => Arithmetic::Add,
            BinaryOperator::Minus => Arithmetic::Subtract,
            BinaryOperator::Multiply => Arithmetic::Multiply,
            BinaryOperator::Divide => Arithmetic::Divide,
            BinaryOperator::Spaceship
                if [[&raw.left, &raw.right], [&raw.right, &raw.left]].into_iter().any(
                    |[a, b]| {
                        is_float_list(a, schema)
                            && !matches!(b.get_type(schema), Ok(DataType::Null))
                    },
                ) =>
            {
                return plan_err!(
                    "here <=> means IS NOT DISTINCT FROM; for the distance between vectors write cosine_distance(a, b)"
                );
            }
            _ => return Ok(PlannerResult::Original(raw)),
        };
        if !is_tensor(&raw.left, schema) && !is_tensor(&raw.right, schema) {
            return Ok(PlannerResult::Original(raw));
        }
        Ok(PlannerResult::Planned(Elementwise::call(arithmetic, raw.left, raw.right)))
    }

    fn plan_aggregate(&self, mut raw: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        let size = |expr: &Expr| match expr {
            Expr::Literal(ScalarValue::Int64(size), _) => usize::try_from((*size)?).ok(),
            _ => None,
        };
        if let (Some(aggregate), [_, _, _, rows, columns]) =
            (raw.func.inner().downcast_ref::<MatrixAgg>(), &raw.args[..])
        {
            raw.func = Arc::new(aggregate.with_size(size(rows).zip(size(columns))).into());
        }
        if let (Some(statistic), [_, k]) =
            (raw.func.inner().downcast_ref::<Statistic>(), &raw.args[..])
        {
            raw.func = Arc::new(statistic.with_components(size(k)).into());
        }
        Ok(PlannerResult::Original(raw))
    }
}

fn is_tensor(operand: &Expr, schema: &DFSchema) -> bool {
    match operand {
        // Operators that are already planned need not be asked, which would walk a long sum again.
        Expr::BinaryExpr(inner) if inner.op != Operator::StringConcat => false,
        _ if as_call::<Elementwise>(operand).is_some() => true,
        _ => operand
            .get_type(schema)
            .is_ok_and(|data_type| TensorType::of_list(&data_type).is_some()),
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
