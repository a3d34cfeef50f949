//! Functions, operators and types by the names that DuckDB, PostgreSQL and pgvector give them.

use std::mem::{replace, take};

use datafusion::execution::FunctionRegistry;
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, ColumnDef, DataType, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, Subscript, Value,
};

use super::respell::JSON_ARROW;
use crate::exprs::syntax::{self, name_of};

/// Each other name, and ours. `docs/coming-from.md` lists them.
const FUNCTIONS: &[(&str, &str)] = &[
    ("arbitrary", "first_value"),
    ("array_value", "make_array"),
    ("first", "first_value"),
    ("gen_random_uuid", "uuid"),
    ("group_concat", "string_agg"),
    ("l2_norm", "norm"),
    ("l2_normalize", "normalize"),
    ("last", "last_value"),
    ("len", "length"),
    ("list", "array_agg"),
    ("list_avg", "array_avg"),
    ("list_value", "make_array"),
    ("listagg", "string_agg"),
    ("regexp_matches", "regexp_like"),
    ("str_split", "string_split"),
    ("vector_dims", "length"),
    ("vector_norm", "norm"),
];
const DATE_PARTS: &[&str] =
    &["year", "quarter", "month", "week", "day", "hour", "minute", "second", "epoch"];

pub(super) fn expression(expr: &mut Expr, functions: &dyn FunctionRegistry) {
    match expr {
        Expr::BinaryOp { left, op, right } => {
            let function = match op {
                BinaryOperator::Custom(symbol) if symbol == JSON_ARROW => "json_extract",
                BinaryOperator::LongArrow => "json_extract_string",
                _ => return,
            };
            let operands = [left, right].map(|it| replace(&mut **it, syntax::null()));
            *expr = syntax::call(function.into(), operands);
        }
        Expr::CompoundFieldAccess { access_chain, .. } => {
            for access in access_chain {
                if let AccessExpr::Subscript(Subscript::Slice {
                    lower_bound, upper_bound, ..
                }) = access
                {
                    lower_bound.get_or_insert_with(|| syntax::number(1));
                    upper_bound
                        .get_or_insert_with(|| Expr::value(Value::Number("-1".into(), false)));
                }
            }
        }
        Expr::Function(call) if is_free(&name_of(call), functions) => {
            if let Some(other) = function(call) {
                *expr = other;
            }
        }
        _ => {}
    }
}

/// A user's own function may have one of these names. Ours for vectors have one argument.
fn is_free(name: &str, functions: &dyn FunctionRegistry) -> bool {
    functions.udf(name).is_err() || matches!(name, "argmax" | "argmin")
}

/// Rewrites `call`, or gives what takes its place.
fn function(call: &mut ast::Function) -> Option<Expr> {
    let name = name_of(call);
    let is_plain = call.filter.is_none() && call.over.is_none() && call.within_group.is_empty();
    let FunctionArguments::List(list) = &mut call.args else { return None };
    let is_plain = is_plain && list.clauses.is_empty() && list.duplicate_treatment.is_none();
    let argument = |value: Expr| FunctionArg::Unnamed(value.into());
    let text = |text: &str| argument(Expr::value(Value::SingleQuotedString(text.into())));
    let ours = FUNCTIONS.iter().find(|(other, _)| *other == name).map_or(&*name, |(_, it)| it);
    let ours = match (ours, &mut list.args[..]) {
        ("count_if" | "countif", [FunctionArg::Unnamed(FunctionArgExpr::Expr(condition))]) => {
            let flag = syntax::cast(replace(condition, syntax::null()), DataType::Boolean);
            *condition = syntax::cast(flag, DataType::BigInt(None));
            "sum"
        }
        ("argmax", [_, _]) => "arg_max",
        ("argmin", [_, _]) => "arg_min",
        ("if", [_, _, _]) if is_plain => {
            let values = take(&mut list.args).into_iter().map(|it| match it {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
                _ => None,
            });
            let [condition, then, otherwise] =
                values.collect::<Option<Vec<_>>>()?.try_into().ok()?;
            let mut case = syntax::case([(condition, then)]);
            if let Expr::Case { else_result, .. } = &mut case {
                *else_result = Some(Box::new(otherwise));
            }
            return Some(case);
        }
        ("mode", []) if call.within_group.len() == 1 => {
            list.args.extend(call.within_group.pop().map(|key| argument(key.expr)));
            "mode"
        }
        ("string_agg", [_]) => {
            list.args.push(text(","));
            "string_agg"
        }
        (part, [_]) if DATE_PARTS.contains(&part) => {
            list.args.insert(0, text(part));
            "date_part"
        }
        ("strftime", [_, format]) => {
            respell_fractions(format, [("%f", "%6f"), ("%g", "%3f")]);
            "to_char"
        }
        ("strptime", [_, format]) if is_plain => {
            respell_fractions(format, [(".%f", "%.f"), (".%g", "%.f")]);
            call.name = ast::Ident::new("to_timestamp").into();
            let zoneless = DataType::Timestamp(None, ast::TimezoneInfo::None);
            return Some(syntax::cast(Expr::Function(call.clone()), zoneless));
        }
        (ours, _) => ours,
    };
    if ours != name {
        call.name = ast::Ident::with_span(call.name.0.last()?.as_ident()?.span, ours).into();
    }
    None
}

/// DuckDB's `%f` and `%g` are microseconds and milliseconds. Ours are nanoseconds and a year.
fn respell_fractions(format: &mut FunctionArg, changes: [(&str, &str); 2]) {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(literal))) = format
        && let Value::SingleQuotedString(text) = &mut literal.value
    {
        let respelled = |part: &str| {
            changes.iter().fold(part.to_owned(), |it, (old, new)| it.replace(old, new))
        };
        *text = Vec::from_iter(text.split("%%").map(respelled)).join("%%");
    }
}

/// `SERIAL` is an integer that counts by itself.
pub(super) fn column(column: &mut ColumnDef) {
    let DataType::Custom(name, _) = &column.data_type else { return };
    column.data_type = match &*name.to_string().to_lowercase() {
        "smallserial" => DataType::SmallInt(None),
        "serial" => DataType::Int(None),
        "bigserial" => DataType::BigInt(None),
        _ => return,
    };
    let option = ast::ColumnOption::Generated {
        generated_as: ast::GeneratedAs::ByDefault,
        sequence_options: None,
        generation_expr: None,
        generation_expr_mode: None,
        generated_keyword: true,
    };
    column.options.push(ast::ColumnOptionDef { name: None, option });
}
