//! Where a decimal meets a float, DataFusion makes both a DECIMAL(30, 15). That rounds the float, and
//! turns the literal 16.01 into 16.010000000000002. Here a literal keeps its digits, and beside any
//! other float the decimal becomes a DOUBLE.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/expr-common/src/type_coercion/binary.rs>

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::utils::{base_type, coerced_type_with_base_type_only};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Union, cast, lit};
use datafusion::optimizer::analyzer::type_coercion::coerce_union_schema;
use datafusion::sql::sqlparser::ast::{self, UnaryOperator, Value};

use super::halves;
use crate::exprs::build::{Build, by_position, named};
use crate::types::tensor::holds_halves;

/// The functions that bring their arguments to one type, beside those on lists.
const UNIFYING: [&str; 7] =
    [super::equals_any::NAME, "coalesce", "greatest", "least", "make_array", "nullif", "nvl"];
/// The functions on lists whose other arguments are positions.
const POSITIONAL: [&str; 3] = ["array_element", "array_length", "array_slice"];
/// With more, a wide decimal and the literal would have no common type.
const MOST_PLACES: usize = 18;

pub(super) fn reconcile(expr: &mut Expr, columns: &DFSchema) {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if op.supports_propagation() && !op.is_logic_operator() =>
        {
            unify(vec![left, right], columns)
        }
        Expr::Between(it) => unify(vec![&mut it.expr, &mut it.low, &mut it.high], columns),
        Expr::InList(it) => unify(it.list.iter_mut().chain([&mut *it.expr]).collect(), columns),
        Expr::ScalarFunction(call)
            if UNIFYING.contains(&call.name())
                || call.name().starts_with("array_") && !POSITIONAL.contains(&call.name()) =>
        {
            unify(call.args.iter_mut().collect(), columns)
        }
        Expr::Case(case) => {
            let (tests, results): (Vec<_>, Vec<_>) = case
                .when_then_expr
                .iter_mut()
                .map(|(when, then)| (&mut **when, &mut **then))
                .unzip();
            unify(results.into_iter().chain(case.else_expr.as_deref_mut()).collect(), columns);
            if let Some(operand) = case.expr.as_deref_mut() {
                unify(tests.into_iter().chain([operand]).collect(), columns);
            }
        }
        _ => {}
    }
}

/// Gives `operands` types of one kind, if some are decimals and some floats, or halves and integers.
pub(crate) fn unify(mut operands: Vec<&mut Expr>, columns: &DFSchema) {
    halves::widen_beside_integers(&mut operands, columns);
    let (mut decimals, mut floats) = (Vec::new(), Vec::new());
    for operand in operands {
        match operand.get_type(columns) {
            Ok(it) if base_type(&it).is_decimal() => decimals.push((operand, it)),
            Ok(it) if base_type(&it).is_floating() => floats.push(operand),
            _ => {}
        }
    }
    if decimals.is_empty() {
        return;
    }
    // The list functions take no two kinds of decimal.
    let has_lists = decimals.iter().any(|(_, it)| it.is_nested());
    match floats.iter().map(|it| as_decimal(it).filter(|_| !has_lists)).collect::<Option<Vec<_>>>()
    {
        Some(exact) => floats.into_iter().zip(exact).for_each(|(float, exact)| *float = exact),
        None => decimals.into_iter().for_each(|(it, own)| {
            *it = cast(take(it), coerced_type_with_base_type_only(&own, &DataType::Float64, None))
        }),
    }
}

/// `inputs`, with DOUBLE for each column of decimals that holds floats in another of them, and FLOAT
/// for each of halves that holds integers.
pub(crate) fn unify_columns(inputs: Vec<LogicalPlan>, by_name: bool) -> Result<Vec<LogicalPlan>> {
    let key = |at: usize, field: &Field| {
        if by_name { (0, field.name().clone()) } else { (at, String::new()) }
    };
    let fields = inputs.iter().flat_map(|it| it.schema().fields().iter().enumerate());
    let holding = |is_of_kind: fn(&DataType) -> bool| {
        HashSet::<_>::from_iter(
            fields.clone().filter(|(_, it)| is_of_kind(it.data_type())).map(|(at, it)| key(at, it)),
        )
    };
    let (floats, integers) =
        (holding(DataType::is_floating), holding(|it| base_type(it).is_integer()));
    let convert = |input: LogicalPlan| {
        let wider = |(at, field): (usize, &Arc<Field>)| match field.data_type() {
            own if own.is_decimal() && floats.contains(&key(at, field)) => Some(DataType::Float64),
            own if holds_halves(own) && integers.contains(&key(at, field)) => {
                Some(halves::widened(own))
            }
            _ => None,
        };
        let types = Vec::from_iter(input.schema().fields().iter().enumerate().map(wider));
        if types.iter().all(Option::is_none) {
            return Ok(input);
        }
        let exprs = input.columns().into_iter().zip(types).map(|(column, wider)| match wider {
            Some(wider) => named(cast(column.clone().into(), wider), &column),
            None => column.into(),
        });
        let exprs = exprs.collect();
        input.project(exprs)
    };
    inputs.into_iter().map(convert).collect()
}

/// A literal as the shortest decimal that reads as the same DOUBLE, which is what was written.
fn as_decimal(expr: &Expr) -> Option<Expr> {
    let ScalarValue::Float64(Some(value)) = expr.as_literal()? else { return None };
    let text = value.to_string();
    let (whole, places) = text.split_once('.').unwrap_or((&text, ""));
    let digits = whole.trim_start_matches('-').len() + places.len();
    let unscaled = format!("{whole}{places}").parse().ok()?;
    (places.len() <= MOST_PLACES && digits <= 38)
        .then(|| lit(ScalarValue::Decimal128(Some(unscaled), digits as u8, places.len() as i8)))
}

/// Turns a number that is to become a decimal into text, so that it is never a DOUBLE on the way.
pub(crate) fn keep_digits(number: &mut ast::Expr) {
    let (sign, unsigned) = match &*number {
        ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", &**expr),
        other => ("", other),
    };
    if let ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, _), .. }) = unsigned
        && digits.chars().all(|it| it.is_ascii_digit() || it == '.')
        && digits.parse::<i64>().is_err()
    {
        *number = ast::Expr::value(Value::SingleQuotedString(format!("{sign}{digits}")));
    }
}

/// UNION ALL by position, with the names of the first input and the types common to all.
pub(crate) fn union(mut inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    if inputs.len() == 1 {
        return Ok(inputs.remove(0));
    }
    // A union's columns have no table, so none may share a name.
    let names = inputs[0].columns();
    if names.iter().map(|column| &column.name).collect::<HashSet<_>>().len() < names.len() {
        let positions = by_position(names.len());
        let inputs = inputs.into_iter().map(|input| input.rename(&positions));
        return union(inputs.collect::<Result<_>>()?)?.rename(&names);
    }
    let inputs = unify_columns(inputs, false)?;
    let mut union = Union::try_new_with_loose_types(inputs.into_iter().map(Arc::new).collect())?;
    let common = coerce_union_schema(&union.inputs)?;
    let fields = union.schema.fields().iter().zip(common.fields());
    let fields = fields.map(|(own, common)| common.as_ref().clone().with_name(own.name()));
    let metadata = union.schema.metadata().clone();
    union.schema = Arc::new(DFSchema::from_unqualified_fields(fields.collect(), metadata)?);
    Ok(LogicalPlan::Union(union))
}
