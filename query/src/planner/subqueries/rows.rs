//! Row values, as in `(a, b) IN (SELECT x, y …)`.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, binary_expr, lit,
};

use crate::exprs::as_call;

/// Holds `values` together where DataFusion has room for one. Unlike a struct, it is never computed.
pub(crate) fn pack(values: Vec<Expr>) -> Expr {
    ScalarUDF::from(Row(Signature::variadic_any(Volatility::Immutable))).call(values)
}

pub(super) fn unpack(expr: &Expr) -> Option<&[Expr]> {
    as_call::<Row>(expr).map(|(_, values)| values)
}

/// SQL's comparison of two rows of one length. A NULL matters only if the other values do not decide.
pub(crate) fn compare(left: &[Expr], operator: Operator, right: &[Expr]) -> Expr {
    let strict = match operator {
        Operator::LtEq => Operator::Lt,
        Operator::GtEq => Operator::Gt,
        other => other,
    };
    let mut pairs = left.iter().cloned().zip(right.iter().cloned()).rev();
    let last = pairs.next().map_or(lit(true), |(a, b)| binary_expr(a, operator, b));
    pairs.fold(last, |rest, (a, b)| match operator {
        Operator::Eq => a.eq(b).and(rest),
        Operator::NotEq => a.not_eq(b).or(rest),
        _ => binary_expr(a.clone(), strict, b.clone()).or(a.eq(b).and(rest)),
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Row(Signature);

impl ScalarUDFImpl for Row {
    fn name(&self) -> &str {
        "row"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    /// Any type will do that leaves coercion nothing to change.
    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("a row value outlived its subquery")
    }
}
