use std::mem::{replace, take};
use std::sync::Arc;

use compute_bridge::Function;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RawFieldAccessExpr,
};
use datafusion::logical_expr::type_coercion::{is_interval, is_signed_numeric, is_timestamp};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, Operator, ScalarUDF, cast};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator,
};

use crate::compat::syntax::shorten_chain;
use crate::compat::values::widened;
use crate::exprs::{as_call, syntax};
use crate::functions::aggregates::{MatrixAgg, Statistic};
use crate::functions::{Arguments, Concat, Distance, Elementwise, RESHAPE, Slice, vector_len};
use crate::types::tensor::{TensorType, holds_halves, list_parts, sql_name};

/// A sign, as an operator after its operand.
const NEGATED: &str = "negated";

/// Respells what DataFusion would not let an [`ExprPlanner`] or a function see: a sign, and the
/// items of a list of sizes.
pub(crate) fn expose_operands(expr: &mut ast::Expr) {
    match expr {
        ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } if !is_literal(operand) => {
            let left = replace(operand, Box::new(syntax::null()));
            let op = BinaryOperator::Custom(NEGATED.into());
            *expr = ast::Expr::BinaryOp { left, op, right: Box::new(syntax::null()) };
        }
        ast::Expr::Function(call) if syntax::name_of(call) == RESHAPE => {
            if let FunctionArguments::List(list) = &mut call.args
                && let [_, FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Array(sizes)))] =
                    &mut list.args[..]
            {
                let sizes = take(&mut sizes.elem).into_iter().map(FunctionArgExpr::Expr);
                list.args.splice(1.., sizes.map(FunctionArg::Unnamed));
            }
        }
        _ => {}
    }
}

fn is_literal(expr: &ast::Expr) -> bool {
    match expr {
        ast::Expr::Value(it) => !matches!(it.value, ast::Value::Placeholder(_)),
        other => matches!(other, ast::Expr::Interval(_)),
    }
}

/// Plans the operators on vectors and matrices, and types that depend on literal arguments.
#[derive(Debug)]
pub(crate) struct TensorOperators;

impl ExprPlanner for TensorOperators {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        raw.left = shorten_chain::<Concat>(shorten_chain::<Elementwise>(raw.left));
        let RawBinaryExpr { op, left, right } = raw;
        let is_vector = |it: &Expr| it.get_type(schema).is_ok_and(|it| vector_len(&it).is_some());
        let distance = match &op {
            BinaryOperator::Custom(symbol) => Distance::operator(symbol),
            BinaryOperator::Spaceship if compares_vectors(&left, &right, schema) => {
                Distance::operator("<=>")
            }
            _ => None,
        };
        Ok(PlannerResult::Planned(match (&op, arithmetic(&op), distance) {
            (.., Some(distance)) => distance.call(vec![left, right]),
            (_, Some(function), _) if is_tensor(&left, schema) || is_tensor(&right, schema) => {
                elementwise(function, vec![left, right], schema)?
            }
            (BinaryOperator::Custom(name), ..) if name == NEGATED => negated(left, schema)?,
            (BinaryOperator::StringConcat, ..) if is_vector(&right) && is_vector(&left) => {
                Concat::call(left, right)
            }
            (BinaryOperator::Eq | BinaryOperator::NotEq, ..) => {
                let left = read_as(left, &right, schema);
                let right = read_as(right, &left, schema);
                return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }));
            }
            _ => return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right })),
        }))
    }

    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::ListRange { start, stop, stride } = &raw.field_access
            && let [Some(first), Some(last), Some(1)] = [start, stop, stride].map(|it| integer(it))
            && let Some(len) = vector_len(&raw.expr.get_type(schema)?)
            && let Some(slice) = Slice::between(first, last, len)
        {
            return Ok(PlannerResult::Planned(ScalarUDF::from(slice).call(vec![raw.expr])));
        }
        Ok(PlannerResult::Original(raw))
    }

    fn plan_aggregate(&self, mut raw: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        let size = |expr: &Expr| usize::try_from(integer(expr)?).ok();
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

fn integer(expr: &Expr) -> Option<i64> {
    match expr {
        Expr::Literal(ScalarValue::Int64(value), _) => *value,
        _ => None,
    }
}

fn arithmetic(operator: &BinaryOperator) -> Option<Function> {
    Some(match operator {
        BinaryOperator::Plus => Function::Add,
        BinaryOperator::Minus => Function::Subtract,
        BinaryOperator::Multiply => Function::Multiply,
        BinaryOperator::Divide => Function::Divide,
        BinaryOperator::PGExp => Function::Power,
        _ => return None,
    })
}

fn elementwise(function: Function, mut operands: Vec<Expr>, schema: &DFSchema) -> Result<Expr> {
    let is_text = |operand: &Expr| {
        as_call::<Elementwise>(operand).is_none()
            && operand.get_type(schema).is_ok_and(|it| it.is_string())
    };
    if operands.iter().any(is_text) {
        operands = Elementwise::read_text(Arguments::new(operands, schema)?).exprs;
    }
    Ok(Elementwise::call(function, operands))
}

/// `operand`, or if that is a text and `other` a vector, what it says in the type of that.
fn read_as(operand: Expr, other: &Expr, schema: &DFSchema) -> Expr {
    let is_text = operand.as_literal().is_some_and(|it| it.data_type().is_string());
    match is_text.then(|| other.get_type(schema)) {
        Some(Ok(vector)) if vector_len(&vector).is_some() => {
            cast(operand, if holds_halves(&vector) { widened(&vector) } else { vector })
        }
        _ => operand,
    }
}

fn negated(operand: Expr, schema: &DFSchema) -> Result<Expr> {
    match &operand.get_type(schema)? {
        it if TensorType::of_list(it).is_some() => {
            Ok(Elementwise::call(Function::Negate, vec![operand]))
        }
        it if it.is_null() || is_signed_numeric(it) || is_interval(it) || is_timestamp(it) => {
            Ok(-operand)
        }
        it => plan_err!(
            "a minus sign takes a signed number, an interval, a vector or a matrix, not {}",
            sql_name(it)
        ),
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

/// Whether `<=>` is a distance, and not IS NOT DISTINCT FROM.
fn compares_vectors(left: &Expr, right: &Expr, schema: &DFSchema) -> bool {
    let (Ok(left), Ok(right)) = (left.get_type(schema), right.get_type(schema)) else {
        return false;
    };
    [[&left, &right], [&right, &left]].into_iter().any(|[a, b]| match list_parts(a) {
        Some((item, _)) if item.is_floating() => !b.is_null(),
        Some((item, _)) => item.is_numeric() && b.is_string(),
        None => false,
    })
}
