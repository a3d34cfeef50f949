//! To find the type of a call, DataFusion prints the names of all the calls within it, and it does
//! so for each of them. A chain of operators that are planned as calls takes cubic time.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/expr/src/expr_schema.rs>, `to_field`

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

/// All the operands of a fold are in memory at once.
const STEPS_OF_A_FOLD: usize = 32;

/// The left operand of an operator, with its last steps as one call if it is a long chain.
pub(crate) fn shorten_chain<F: ScalarUDFImpl>(chain: Expr) -> Expr {
    let lefts = std::iter::successors(as_step::<F>(&chain), |step| as_step::<F>(&step.args[0]));
    if lefts.take(STEPS_OF_A_FOLD).count() < STEPS_OF_A_FOLD {
        return chain;
    }
    let (mut first, mut steps, mut operands) = (chain, Vec::new(), Vec::new());
    while steps.len() < STEPS_OF_A_FOLD
        && let Expr::ScalarFunction(ScalarFunction { func, args }) = &mut first
    {
        steps.insert(0, func.clone());
        operands.insert(0, args.remove(1));
        first = args.remove(0);
    }
    operands.insert(0, first);
    ScalarUDF::from(Fold { steps, signature: Signature::variadic_any(Volatility::Immutable) })
        .call(operands)
}

/// `expr`, if it is a call that an operator is planned as: one of DataFusion's, or an `F`.
fn as_step<F: ScalarUDFImpl>(expr: &Expr) -> Option<&ScalarFunction> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let is_operator = call.func.inner().is::<F>()
        || matches!(call.name(), "power" | "array_concat" | "array_append");
    (is_operator && call.args.len() == 2).then_some(call)
}

/// Applies each of `steps` to the result so far and the next operand.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Fold {
    steps: Vec<Arc<ScalarUDF>>,
    signature: Signature,
}

/// The fields that `step` takes its operands as, and that of its result.
fn fields_of(step: &ScalarUDF, operands: [FieldRef; 2]) -> Result<(Vec<FieldRef>, FieldRef)> {
    let taken = fields_with_udf(&operands, step)?;
    let call = ReturnFieldArgs { arg_fields: &taken, scalar_arguments: &[None, None] };
    step.return_field_from_args(call).map(|result| (taken, result))
}

impl ScalarUDFImpl for Fold {
    fn name(&self) -> &str {
        "fold"
    }

    /// Columns are told apart by name, so it must show the steps.
    fn schema_name(&self, operands: &[Expr]) -> Result<String> {
        let steps = self.steps.iter().zip(&operands[1..]);
        let steps =
            steps.map(|(step, operand)| format!(".{}({})", step.name(), operand.schema_name()));
        Ok(format!("({}){}", operands[0].schema_name(), steps.collect::<String>()))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("a fold gives its field, not only its type")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let mut steps = self.steps.iter().zip(&call.arg_fields[1..]);
        steps.try_fold(call.arg_fields[0].clone(), |left, (step, right)| {
            Ok(fields_of(step, [left, right.clone()])?.1)
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let ScalarFunctionArgs { args, arg_fields, number_rows, config_options, .. } = call;
        let mut operands = args.into_iter().zip(arg_fields);
        let Some(mut so_far) = operands.next() else { return internal_err!("a fold is empty") };
        for (step, (right, right_field)) in self.steps.iter().zip(operands) {
            let (left, left_field) = so_far;
            let (arg_fields, return_field) = fields_of(step, [left_field, right_field])?;
            let args = [left, right].into_iter().zip(&arg_fields);
            let args = args.map(|(value, field)| value.cast_to(field.data_type(), None));
            let result = step.invoke_with_args(ScalarFunctionArgs {
                args: args.collect::<Result<_>>()?,
                arg_fields,
                number_rows,
                return_field: return_field.clone(),
                config_options: config_options.clone(),
            })?;
            so_far = (result, return_field);
        }
        Ok(so_far.0)
    }
}
