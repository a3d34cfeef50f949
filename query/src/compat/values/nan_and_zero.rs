//! Arrow orders floats by their bits: -0 is below 0, and a NaN with the sign bit, which x86 makes of
//! `inf - inf`, is below every number. To SQL the zeros are equal, and all NaNs are one value above
//! infinity. So floats are put in a canonical form wherever they are compared, as are intervals.
//!
//! <https://github.com/apache/datafusion/issues/25186>

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, GenericListArray, MutableArrayData, OffsetSizeTrait, PrimitiveArray,
    make_array,
};
use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, FieldRef, Float16Type, Float32Type,
    Float64Type, IntervalMonthDayNanoType,
};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, plan_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    AggregateUDF, BinaryExpr, ColumnarValue, Expr, ExprSchemable, Filter, LogicalPlan, Operator,
    ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::interval_order::{self, INTERVAL, carried};
use crate::exprs::as_call;
use crate::exprs::build::{Build, named};

/// The functions that compare their arguments, or the items of those.
const COMPARING_FUNCTIONS: [&str; 22] = [
    "array_distinct",
    "array_except",
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_intersect",
    "array_max",
    "array_min",
    "array_position",
    "array_positions",
    "array_remove",
    "array_remove_all",
    "array_remove_n",
    "array_replace",
    "array_replace_all",
    "array_replace_n",
    "array_sort",
    "array_union",
    "greatest",
    "least",
    "map_extract",
    "nullif",
];

pub(super) fn compares_values(aggregate: &AggregateUDF) -> bool {
    matches!(aggregate.name(), "min" | "max" | "median" | "percentile_cont" | "approx_distinct")
}

/// `expr`, with its floats in canonical form.
pub(crate) fn canonical(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    Ok(match expr {
        _ if as_call::<Canonical>(&expr).is_some() || !has_forms(&expr, columns) => {
            Transformed::no(expr)
        }
        Expr::Cast(ref cast) if cast.expr.get_type(columns)?.is_integer() => Transformed::no(expr),
        Expr::Literal(value, metadata) => {
            Transformed::yes(Expr::Literal(canonical_scalar(&value)?, metadata))
        }
        _ => {
            let function = Canonical(Signature::any(1, Volatility::Immutable));
            Transformed::yes(ScalarUDF::from(function).call(vec![expr]))
        }
    })
}

/// Undoes [`canonical`], but for literals.
pub(crate) fn uncanonical(mut expr: Expr) -> Expr {
    match (as_call::<Canonical>(&expr).is_some(), &mut expr) {
        (true, Expr::ScalarFunction(call)) => call.args.swap_remove(0),
        _ => expr,
    }
}

pub(super) fn canonicalise_operands(
    mut expr: Expr,
    columns: &DFSchema,
) -> Result<Transformed<Expr>> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let compares = match &mut expr {
        // DataFusion tests rightly for equality with a number, and can skip rows by such a test.
        Expr::BinaryExpr(BinaryExpr { op: Eq | NotEq, right, .. }) if is_number(right) => {
            **right = canonical(take(&mut **right), columns)?.data;
            false
        }
        Expr::BinaryExpr(BinaryExpr {
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            right,
            ..
        }) => has_forms(right, columns),
        Expr::InList(list) => has_forms(&list.expr, columns),
        Expr::Between(between) => has_forms(&between.low, columns),
        Expr::ScalarFunction(call) if COMPARING_FUNCTIONS.contains(&call.name()) => {
            let is_interval = |it: &Expr| it.get_type(columns).is_ok_and(|it| it == INTERVAL);
            if call.args.iter().all(is_interval) {
                call.func = interval_order::choice(call.func.clone());
                return Ok(Transformed::yes(expr));
            }
            true
        }
        Expr::Case(case) if case.expr.as_ref().is_some_and(|it| has_forms(it, columns)) => {
            let candidates = case.when_then_expr.iter_mut().map(|(candidate, _)| candidate);
            for operand in candidates.chain(&mut case.expr) {
                **operand = canonical(take(&mut **operand), columns)?.data;
            }
            return Ok(Transformed::yes(expr));
        }
        _ => false,
    };
    match compares {
        true => expr.map_children(|operand| canonical(operand, columns)),
        false => Ok(Transformed::no(expr)),
    }
}

/// For the keys of a join or a grouping, and the rows of a recursive UNION.
pub(super) fn canonicalise_keys(plan: &mut LogicalPlan) -> Result<()> {
    match plan {
        LogicalPlan::Join(join) => {
            for (left, right) in &mut join.on {
                *left = canonical(take(left), join.left.schema())?.data;
                *right = canonical(take(right), join.right.schema())?.data;
            }
        }
        LogicalPlan::Aggregate(aggregate) => {
            let named = |key: Expr| {
                let name = NamePreserver::new_for_projection().save(&key);
                Ok(canonical(key, aggregate.input.schema())?.update_data(|it| name.restore(it)))
            };
            for key in &mut aggregate.group_expr {
                *key = match take(key) {
                    sets @ Expr::GroupingSet(_) => sets.map_children(named)?.data,
                    single => named(single)?.data,
                };
            }
        }
        LogicalPlan::RecursiveQuery(query) if query.is_distinct => {
            // The next step would add the canonical form to dates, and 30 days are not a month there.
            let has_interval = |it: &FieldRef| holds(it.data_type(), |it| *it == INTERVAL);
            if query.schema.fields().iter().any(has_interval) {
                return plan_err!(
                    "a recursive UNION cannot compare INTERVAL columns; write UNION ALL"
                );
            }
            for term in [&mut query.static_term, &mut query.recursive_term] {
                let value = |column: Column| {
                    Ok(named(canonical(column.clone().into(), term.schema())?.data, &column))
                };
                if term.schema().fields().iter().any(|it| holds_forms(it.data_type())) {
                    let values = term.columns().into_iter().map(value).collect::<Result<_>>()?;
                    *term = Arc::new(LogicalPlan::clone(term).project(values)?);
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// The conditions `x < number` of a filter on a file. They let some NaNs pass, but stay beside their
/// repaired forms, because only by them can the reader skip row groups.
pub(super) fn conditions_that_prune(plan: &LogicalPlan) -> Vec<Expr> {
    let prunes = |condition: &&Expr| {
        matches!(condition, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq, right })
            if is_number(right) && is_column(left))
    };
    match plan {
        LogicalPlan::Filter(Filter { predicate, input, .. }) if matches!(&**input, LogicalPlan::TableScan(scan) if source_as_provider(&scan.source).is_ok_and(|it| it.is::<ListingTable>())) => {
            split_conjunction(predicate).into_iter().filter(prunes).cloned().collect()
        }
        _ => Vec::new(),
    }
}

fn is_column(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(cast) => is_column(&cast.expr),
        other => matches!(other, Expr::Column(_)),
    }
}

/// Whether `expr` is a float literal other than NaN.
fn is_number(expr: &Expr) -> bool {
    match expr.as_literal() {
        Some(ScalarValue::Float32(Some(value))) => !value.is_nan(),
        Some(ScalarValue::Float64(Some(value))) => !value.is_nan(),
        _ => false,
    }
}

/// Whether equal values of `expr` can differ in their bits.
fn has_forms(expr: &Expr, columns: &DFSchema) -> bool {
    expr.get_type(columns).is_ok_and(|data_type| holds_forms(&data_type))
}

pub(super) fn holds_forms(data_type: &DataType) -> bool {
    holds(data_type, |it| it.is_floating() || *it == INTERVAL)
}

/// Whether `data_type`, or a scalar type nested in it, `is_wanted`.
fn holds(data_type: &DataType, is_wanted: fn(&DataType) -> bool) -> bool {
    use DataType::{Dictionary, FixedSizeList, LargeList, List, Map, Struct};
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            holds(item.data_type(), is_wanted)
        }
        Struct(fields) => fields.iter().any(|field| holds(field.data_type(), is_wanted)),
        Dictionary(_, values) => holds(values, is_wanted),
        other => is_wanted(other),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Canonical(Signature);

impl ScalarUDFImpl for Canonical {
    fn name(&self) -> &str {
        "canonical"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(call.arg_fields[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match &call.args[0] {
            ColumnarValue::Array(values) => canonical_array(values)?.into(),
            ColumnarValue::Scalar(value) => canonical_scalar(value)?.into(),
        })
    }
}

fn canonical_scalar(value: &ScalarValue) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&canonical_array(&value.to_array()?)?, 0)
}

/// Calls `$function` with a float array and its type's NaN, or else evaluates `$otherwise`.
macro_rules! with_floats {
    ($array:expr, $function:ident, $otherwise:expr) => {
        match $array.data_type() {
            DataType::Float16 => $function::<Float16Type>($array.as_primitive(), Half::NAN),
            DataType::Float32 => $function::<Float32Type>($array.as_primitive(), f32::NAN),
            DataType::Float64 => $function::<Float64Type>($array.as_primitive(), f64::NAN),
            _ => $otherwise,
        }
    };
}

type Half = <Float16Type as ArrowPrimitiveType>::Native;

/// Most arrays are canonical as they are, and are not copied.
pub(crate) fn canonical_array(values: &ArrayRef) -> Result<ArrayRef> {
    fn rewrite<T: ArrowPrimitiveType>(values: &PrimitiveArray<T>, nan: T::Native) -> ArrayRef {
        Arc::new(values.unary::<_, T>(|value| canonical_float(value, nan)))
    }
    if is_canonical(values) {
        return Ok(values.clone());
    }
    if let Some(intervals) = values.as_primitive_opt::<IntervalMonthDayNanoType>() {
        return Ok(Arc::new(intervals.unary::<_, IntervalMonthDayNanoType>(carried)));
    }
    Ok(with_floats!(values, rewrite, {
        // A slice of a list still holds the items of all other rows.
        let whole = values.to_data();
        let mut own = MutableArrayData::new(vec![&whole], false, whole.len());
        own.try_extend(0, 0, whole.len())?;
        let own = own.freeze();
        let children = own.child_data().iter().map(|child| make_array(child.clone()));
        let children = children.map(|child| Ok(canonical_array(&child)?.to_data()));
        let children = children.collect::<Result<_>>()?;
        make_array(own.into_builder().child_data(children).build()?)
    }))
}

fn is_canonical(values: &dyn Array) -> bool {
    fn all_are<T: ArrowPrimitiveType>(values: &PrimitiveArray<T>, nan: T::Native) -> bool {
        // With no early exit, the loop is vectorised.
        values.values().iter().fold(true, |all, &it| all & canonical_float(it, nan).is_eq(it))
    }
    fn items<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> ArrayRef {
        let [start, end] = [0, lists.len()].map(|row| lists.value_offsets()[row].as_usize());
        lists.values().slice(start, end - start)
    }
    with_floats!(
        values,
        all_are,
        match values.data_type() {
            other if !holds_forms(other) => true,
            DataType::Interval(_) => false,
            DataType::List(_) => is_canonical(&items(values.as_list::<i32>())),
            DataType::LargeList(_) => is_canonical(&items(values.as_list::<i64>())),
            _ =>
                values.to_data().child_data().iter().all(|it| is_canonical(&make_array(it.clone()))),
        }
    )
}

fn canonical_float<F: ArrowNativeTypeOp>(value: F, nan: F) -> F {
    // -0 + 0 is 0.
    if value.partial_cmp(&value).is_some() { value.add_wrapping(F::ZERO) } else { nan }
}
