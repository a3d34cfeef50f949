//! Parameters: typed placeholders in a logical plan, and calls that read the execution in a physical one.
//!
//! A placeholder is an `Expr::ScalarVariable`. DataFusion's optimiser would compute its own
//! `Expr::Placeholder` ahead as a common subexpression, and so copy a vector for each row.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility, lit,
};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use super::inspect::any_part;
use crate::runtime::Execution;

/// The name of the field of a parameter whose precision was chosen.
const TYPED: &str = "typed";

pub(crate) fn placeholder(number: usize, data_type: DataType, is_typed: bool) -> Expr {
    variable(number, Field::new(if is_typed { TYPED } else { "" }, data_type, true))
}

/// A placeholder for an expression over others. EXPLAIN shows its `meaning`.
pub(crate) fn derived_placeholder(number: usize, data_type: DataType, meaning: String) -> Expr {
    variable(number, Field::new(meaning, data_type, true))
}

fn variable(number: usize, field: Field) -> Expr {
    Expr::ScalarVariable(Arc::new(field), vec![format!("${number}")])
}

/// The `n` of `$n`.
pub(crate) fn parameter_number(name: &str) -> Option<usize> {
    name.strip_prefix('$')?.parse().ok().filter(|&number| number > 0)
}

/// The number of `expr`, if it is a placeholder.
pub(crate) fn as_placeholder(expr: &Expr) -> Option<usize> {
    let Expr::ScalarVariable(_, names) = expr else { return None };
    parameter_number(names.first()?)
}

pub(crate) fn has_placeholder(expr: &Expr) -> bool {
    any_part(expr, |part| as_placeholder(part).is_some())
}

/// Whether `expr` is a placeholder whose precision was chosen, and is not just that of a literal.
pub(crate) fn is_typed_placeholder(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarVariable(field, _) if field.name() == TYPED)
}

/// The call that stands for `expr` in a physical plan, if it is a placeholder.
pub(crate) fn parameter_call(expr: &Expr) -> Option<Expr> {
    let (Expr::ScalarVariable(field, names), number) = (expr, as_placeholder(expr)?) else {
        return None;
    };
    let (name, data_type) = (names.concat(), field.data_type().clone());
    let meaning = Some(field.name().as_str()).filter(|it| !["", TYPED].contains(it));
    let signature =
        Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::Any(1)], Volatility::Stable);
    Some(
        ScalarUDF::from(Parameter { number, name, data_type, signature })
            .call(Vec::from_iter(meaning.map(lit))),
    )
}

/// `expr` with the values of `execution` in place of its parameters. It must serve that execution alone.
pub(crate) fn with_parameter_values(
    expr: Arc<dyn PhysicalExpr>,
    execution: &Execution,
) -> Result<Arc<dyn PhysicalExpr>> {
    let substitute = |part: Arc<dyn PhysicalExpr>| {
        let call = part.downcast_ref::<ScalarFunctionExpr>();
        Ok(match call.and_then(|call| call.fun().inner().downcast_ref::<Parameter>()) {
            Some(it) => Transformed::yes(Arc::new(Literal::new(execution.peek(it.number)?)) as _),
            None => Transformed::no(part),
        })
    };
    expr.transform_up(substitute).data()
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Parameter {
    pub number: usize,
    name: String,
    data_type: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Parameter {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.name.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Execution::of(&call.config_options).parameter(self.number).map(ColumnarValue::Scalar)
    }
}
