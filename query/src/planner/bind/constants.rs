//! Parameters in the places where DataFusion's binder takes only a literal.

use datafusion::common::{Result, ScalarValue};
use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Interval,
    Subscript, Value, WindowFrameBound, WindowType,
};

use crate::exprs::{parameter_number, syntax};
use crate::runtime::Execution;

/// Puts the value of each such parameter directly under `parent` in its place, which ties the plan to that value.
pub(super) fn fill_in_literals(parent: &mut Expr, execution: &Execution) -> Result<()> {
    // A subscript may be any number, but only a literal names a field.
    let takes_only_text = matches!(parent, Expr::CompoundFieldAccess { .. });
    for place in places_of_literals(parent) {
        let Expr::Value(value) = &*place else { continue };
        let Value::Placeholder(name) = &value.value else { continue };
        let is_wanted = |number: &usize| {
            execution.peek(*number).is_ok_and(|it| !takes_only_text || it.try_as_str().is_some())
        };
        if let Some(number) = parameter_number(name).filter(is_wanted)
            && let Some(literal) = as_literal(execution.parameter(number)?)
        {
            *place = literal;
        }
    }
    Ok(())
}

fn places_of_literals(parent: &mut Expr) -> Vec<&mut Expr> {
    match parent {
        Expr::AtTimeZone { time_zone: place, .. }
        | Expr::Interval(Interval { value: place, .. }) => vec![place],
        Expr::CompoundFieldAccess { access_chain, .. } => {
            let indexes = access_chain.iter_mut().filter_map(|access| match access {
                AccessExpr::Subscript(Subscript::Index { index }) => Some(index),
                _ => None,
            });
            indexes.collect()
        }
        Expr::Function(call) => places_in_call(call),
        _ => Vec::new(),
    }
}

fn places_in_call(call: &mut Function) -> Vec<&mut Expr> {
    use WindowFrameBound::{Following, Preceding};
    let (name, mut places) = (syntax::name_of(call), Vec::new());
    let is_literal = |position: usize| match &*name {
        "date_bin" | "date_part" | "datepart" => position == 0,
        "arrow_cast" | "arrow_try_cast" | "from_unixtime" => position == 1,
        "json_extract" | "json_extract_string" => position == 1,
        "named_struct" => position.is_multiple_of(2),
        _ => false,
    };
    if let FunctionArguments::List(list) = &mut call.args {
        for (_, argument) in list.args.iter_mut().enumerate().filter(|(at, _)| is_literal(*at)) {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(place)) = argument {
                places.push(place);
            }
        }
    }
    if let Some(WindowType::WindowSpec(window)) = &mut call.over
        && let Some(frame) = &mut window.window_frame
    {
        for bound in frame.end_bound.iter_mut().chain([&mut frame.start_bound]) {
            if let Preceding(Some(offset)) | Following(Some(offset)) = bound {
                places.push(offset);
            }
        }
    }
    places
}

fn as_literal(value: ScalarValue) -> Option<Expr> {
    let text = |text: String| Expr::value(Value::SingleQuotedString(text));
    let interval = |length: String| {
        Expr::Interval(Interval {
            value: Box::new(text(length)),
            leading_field: None,
            leading_precision: None,
            last_field: None,
            fractional_seconds_precision: None,
        })
    };
    Some(match value {
        _ if value.is_null() => syntax::null(),
        _ if value.data_type().is_numeric() => Expr::value(Value::Number(value.to_string(), false)),
        ScalarValue::DurationMicrosecond(Some(count)) => interval(format!("{count} microseconds")),
        ScalarValue::DurationNanosecond(Some(count)) => interval(format!("{count} nanoseconds")),
        ScalarValue::IntervalMonthDayNano(Some(it)) => interval(format!(
            "{} months {} days {} nanoseconds",
            it.months, it.days, it.nanoseconds
        )),
        _ => text(value.try_as_str()??.into()),
    })
}
