//! DataFusion rewrites `coalesce(x, y)` and `x BETWEEN a AND b` with two copies of x. A volatile x
//! then has two values, and nested ones double at each level.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions/src/core/coalesce.rs>, `simplify`

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::expr::{HigherOrderFunction, Lambda, LambdaVariable};
use datafusion::logical_expr::{
    Between, ColumnarValue, Expr, ExprSchemable, HigherOrderFunctionArgs,
    HigherOrderReturnFieldArgs, HigherOrderSignature, HigherOrderUDF, HigherOrderUDFImpl,
    LambdaParametersProgress, ValueOrLambda, Volatility, when,
};

/// Up to this nesting, the copies cost little and let filters be pushed down.
const DEEPEST_COPIED: usize = 2;

pub(super) fn evaluate_once(expr: &Expr, columns: &DFSchema) -> Result<Option<Expr>> {
    match expr {
        _ if !copied(expr).iter().any(must_not_be_copied) => Ok(None),
        Expr::Between(between) => {
            let body = |x| Ok(Expr::Between(Between { expr: Box::new(x), ..between.clone() }));
            Let::call(Expr::clone(&between.expr), columns, body).map(Some)
        }
        Expr::ScalarFunction(call) => {
            let mut choices = call.args.iter().rev().cloned();
            let last = choices.next().unwrap_or_default();
            let or_else = |rest, choice| {
                let body = |x: Expr| when(x.clone().is_not_null(), x).otherwise(rest);
                if must_not_be_copied(&choice) {
                    Let::call(choice, columns, body)
                } else {
                    body(choice)
                }
            };
            choices.try_fold(last, or_else).map(Some)
        }
        _ => Ok(None),
    }
}

/// The operands of `expr` that DataFusion would copy.
fn copied(expr: &Expr) -> &[Expr] {
    match expr {
        Expr::Between(between) => std::slice::from_ref(&between.expr),
        Expr::ScalarFunction(call) if matches!(call.name(), "coalesce" | "nvl") => {
            call.args.split_last().map_or(&[], |(_, earlier)| earlier)
        }
        _ => &[],
    }
}

fn must_not_be_copied(operand: &Expr) -> bool {
    operand.is_volatile() || nests(operand, DEEPEST_COPIED)
}

/// Whether `expr` has `levels` of copied operands, one within another, or has had.
fn nests(expr: &Expr, levels: usize) -> bool {
    let has_them = |part: &Expr| match part {
        Expr::HigherOrderFunction(call) => call.func.name() == Let::NAME,
        _ => copied(part).iter().any(|operand| levels == 1 || nests(operand, levels - 1)),
    };
    expr.exists(|part| Ok(has_them(part))).unwrap_or(false)
}

/// `let(value, x -> body)` evaluates the value once, however often the body uses it.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Let(HigherOrderSignature);

impl Let {
    const NAME: &str = "let";
    const VARIABLE: &str = "the operand";

    fn call(
        value: Expr,
        columns: &DFSchema,
        body: impl FnOnce(Expr) -> Result<Expr>,
    ) -> Result<Expr> {
        let field = value.to_field(columns)?.1.as_ref().clone().with_name(Self::VARIABLE);
        let variable =
            LambdaVariable::new(Self::VARIABLE.into(), Some(Arc::new(field.with_nullable(true))));
        let body = Lambda::new(vec![Self::VARIABLE.into()], body(Expr::LambdaVariable(variable))?);
        let function = Self(HigherOrderSignature::any(2, Volatility::Immutable));
        let function = Arc::new(HigherOrderUDF::new_from_impl(function));
        Ok(Expr::HigherOrderFunction(HigherOrderFunction::new(
            function,
            vec![value, Expr::Lambda(body)],
        )))
    }
}

impl HigherOrderUDFImpl for Let {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn signature(&self) -> &HigherOrderSignature {
        &self.0
    }

    fn lambda_parameters(
        &self,
        _: usize,
        fields: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> Result<LambdaParametersProgress> {
        let [ValueOrLambda::Value(value), _] = fields else { return misuse() };
        let variable = value.as_ref().clone().with_nullable(true);
        Ok(LambdaParametersProgress::Complete(vec![vec![Arc::new(variable)]]))
    }

    fn return_field_from_args(&self, call: HigherOrderReturnFieldArgs) -> Result<FieldRef> {
        let [_, ValueOrLambda::Lambda(body)] = call.arg_fields else { return misuse() };
        Ok(body.clone())
    }

    fn clear_null_values(&self) -> bool {
        false
    }

    /// No part of the body may be computed ahead, as a common subexpression.
    fn short_circuits(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        let [ValueOrLambda::Value(value), ValueOrLambda::Lambda(body)] = &call.args[..] else {
            return misuse();
        };
        body.evaluate(&[&|| value.to_array(call.number_rows)], |columns| Ok(columns.to_vec()))
    }
}

fn misuse<T>() -> Result<T> {
    internal_err!("let takes a value and a lambda")
}
