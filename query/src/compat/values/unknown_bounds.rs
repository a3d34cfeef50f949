//! Most functions and operators give interval analysis a range without a type, and arithmetic on
//! that range fails. So does asking whether `sqrt(x)` is monotonic, if x may be negative, and asking
//! for the range of a matrix literal. DataFusion then cannot tell that rows sorted by `-f(x)` are
//! sorted by `-f(x)`, and rejects its own plan.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/expr/src/udf.rs>, `evaluate_bounds`

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use crate::exprs::adapted::adapted;
use crate::exprs::{Adaptation, Identity};

/// The sort key `key`, in which each computed operand has a range of its type, and no function
/// looks at ranges.
pub(super) fn declare(key: Expr, columns: &DFSchema) -> Result<Expr> {
    let declare = |operand: Expr| {
        Ok(match operand {
            Expr::Column(_) | Expr::Literal(..) | Expr::Cast(_) => Transformed::no(operand),
            _ => {
                let data_type = operand.get_type(columns)?;
                Transformed::yes(Identity::unbounded(operand, data_type))
            }
        })
    };
    let in_operands = |part: Expr| match part {
        Expr::BinaryExpr(_) | Expr::Negative(_) => part.map_children(declare),
        Expr::ScalarFunction(call) => {
            Ok(Transformed::yes(adapted(call.func, Unordered).call(call.args)))
        }
        Expr::Literal(value, _) if Interval::try_new(value.clone(), value.clone()).is_err() => {
            let constant = Constant(value, Signature::nullary(Volatility::Immutable));
            Ok(Transformed::yes(ScalarUDF::from(constant).call(Vec::new())))
        }
        _ => Ok(Transformed::no(part)),
    };
    key.transform_up(in_operands).data()
}

/// An adapted function makes no claim to be monotonic.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Unordered;

impl Adaptation for Unordered {
    fn invoke(&self, usual: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        usual.invoke_with_args(call)
    }
}

/// A literal that nobody asks for its range.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Constant(ScalarValue, Signature);

impl ScalarUDFImpl for Constant {
    fn name(&self) -> &str {
        "constant"
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.0.data_type())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Scalar(self.0.clone()))
    }
}
