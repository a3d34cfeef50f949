//! DataFusion's `array_sort` puts NULL items first, and so does `<` between lists or structs, although
//! ORDER BY puts them last.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions-nested/src/sort.rs>

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, make_comparator};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, lit,
};

pub(super) fn sort_last(expr: &mut Expr) {
    if let Expr::ScalarFunction(call) = expr
        && let ("array_sort", given @ (1 | 2)) = (call.name(), call.args.len())
    {
        call.args.extend(["ASC", "NULLS LAST"].into_iter().skip(given - 1).map(lit));
    }
}

pub(super) fn compare_last(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Gt, GtEq, Lt, LtEq};
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Lt | LtEq | Gt | GtEq), right })
            if right.get_type(columns).is_ok_and(|it| it.is_nested()) =>
        {
            let signature = Signature::any(2, Volatility::Immutable);
            Transformed::yes(ScalarUDF::from(Compare { op, signature }).call(vec![*left, *right]))
        }
        other => Transformed::no(other),
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Compare {
    op: Operator,
    signature: Signature,
}

impl ScalarUDFImpl for Compare {
    fn name(&self) -> &str {
        match self.op {
            Operator::Lt => "is_less",
            Operator::LtEq => "is_at_most",
            Operator::Gt => "is_greater",
            _ => "is_at_least",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let sides = ColumnarValue::values_to_arrays(&call.args)?;
        let (left, right) = (&sides[0], &sides[1]);
        let order = make_comparator(left, right, SortOptions::new(false, false))?;
        let holds = BooleanBuffer::collect_bool(left.len(), |row| match self.op {
            Operator::Lt => order(row, row).is_lt(),
            Operator::LtEq => order(row, row).is_le(),
            Operator::Gt => order(row, row).is_gt(),
            _ => order(row, row).is_ge(),
        });
        let nulls = NullBuffer::union(left.nulls(), right.nulls());
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(holds, nulls))))
    }
}
