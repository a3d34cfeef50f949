//! Expressions other than calls, and types. DataFusion refuses any kind of either that it does not
//! know, but names it only in Rust's words, and drops parts of those that it does know.

use datafusion::arrow::datatypes::DECIMAL256_MAX_PRECISION;
use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, BinaryOperator, CharLengthUnits, CharacterLength, DataType, ExactNumberInfo,
    Expr, Interval, StructField, TypedString, UnaryOperator, Value,
};
use serde::de::IgnoredAny;

use super::{refuse, refuse_and_advise, refuse_clauses};
use crate::exprs::syntax::{self, DEEPEST_NESTING};
use crate::sql::respell::JSON_ARROW;

pub(crate) fn expression(expr: &mut Expr) -> Result<()> {
    match expr {
        Expr::Cast { kind: _, expr: _, data_type: target, array: _, format: _ }
        | Expr::TypedString(TypedString { data_type: target, value: _, uses_odbc_syntax: _ }) => {
            if let Some(length) = data_type(target)? {
                *target = DataType::Text;
                let length = Expr::value(Value::Number(length.to_string(), false));
                let text = std::mem::replace(expr, syntax::null());
                *expr = syntax::call("left".into(), [text, length]);
            }
            Ok(())
        }
        Expr::Trim { trim_where: _, trim_what: _, expr: _, trim_characters } => {
            let count = trim_characters.as_ref().map_or(0, Vec::len);
            refuse_clauses("trim", &[(count > 1, "more than two arguments")])
        }
        Expr::BinaryOp { left, op, right } => operator(op).and(comparison_of_json(left, op, right)),
        Expr::Interval(Interval {
            value: _,
            leading_field: _,
            leading_precision,
            last_field,
            fractional_seconds_precision,
        }) => {
            let has_precision = leading_precision.or(*fractional_seconds_precision).is_some();
            refuse_clauses(
                "INTERVAL",
                &[(last_field.is_some(), "TO"), (has_precision, "a precision")],
            )
        }
        Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr: _ } => {
            refuse_and_advise("the operator ~ before a value", "write xor(x, -1)")
        }
        Expr::AtTimeZone { timestamp: _, time_zone } => {
            let is_literal = matches!(**time_zone, Expr::Value(_));
            refuse_clauses("AT TIME ZONE", &[(!is_literal, "a computed zone")])
        }
        Expr::Value(literal) => match &mut literal.value {
            Value::NationalStringLiteral(text) | Value::UnicodeStringLiteral(text) => {
                literal.value = Value::SingleQuotedString(std::mem::take(text));
                Ok(())
            }
            Value::Number(..)
            | Value::SingleQuotedString(_)
            | Value::DoubleQuotedString(_)
            | Value::DollarQuotedString(_)
            | Value::EscapedStringLiteral(_)
            | Value::HexStringLiteral(_)
            | Value::Boolean(_)
            | Value::Null
            | Value::Placeholder(_) => Ok(()),
            other => refuse(format_args!("the literal {other}")),
        },
        Expr::Collate { .. } => refuse("COLLATE"),
        Expr::Convert { .. } => refuse_and_advise("CONVERT", "use CAST"),
        Expr::RLike { .. } => refuse_and_advise("REGEXP or RLIKE", "use the operator ~"),
        Expr::InUnnest { .. } => refuse_and_advise("IN UNNEST", "write = ANY (list)"),
        Expr::MemberOf(_) => refuse_and_advise("MEMBER OF", "write = ANY (list)"),
        Expr::OuterJoin(_) => refuse_and_advise("(+)", "use LEFT JOIN"),
        Expr::IsNormalized { .. } => refuse("IS NORMALIZED"),
        Expr::MatchAgainst { .. } => refuse("MATCH … AGAINST"),
        Expr::Prefixed { prefix, value: _ } => refuse(format_args!("the prefix {prefix}")),
        _ => Ok(()),
    }
}

/// JSON keeps a string's quotes, and as text it would put 10 before 9.
fn comparison_of_json(left: &Expr, operator: &BinaryOperator, right: &Expr) -> Result<()> {
    use BinaryOperator::*;
    fn is_json(expr: &Expr) -> bool {
        match expr {
            Expr::Nested(inner) => is_json(inner),
            Expr::BinaryOp { op: Custom(symbol), .. } => symbol == JSON_ARROW,
            other => {
                matches!(other, Expr::Function(call) if syntax::name_of(call) == "json_extract")
            }
        }
    }
    let is_word = |expr: &Expr| {
        matches!(expr, Expr::Value(it) if matches!(&it.value, Value::SingleQuotedString(text)
            if serde_json::from_str::<IgnoredAny>(text).is_err()))
    };
    match (operator, is_json(left), is_json(right)) {
        (Eq | NotEq, true, _) if is_word(right) => {}
        (Eq | NotEq, _, true) if is_word(left) => {}
        (Lt | LtEq | Gt | GtEq, true, true) => {}
        _ => return Ok(()),
    }
    plan_err!("-> gives JSON, which does not compare so; use ->> for text, and a CAST for numbers")
}

fn operator(operator: &BinaryOperator) -> Result<()> {
    use BinaryOperator::*;
    let advice = match operator {
        DuckIntegerDivide | MyIntegerDivide => "/ divides integers as integers",
        PGStartsWith => "use starts_with",
        PGOverlap => "use array_has_any",
        Arrow | HashArrow | HashLongArrow => "write json -> '$.a.b' or json ->> '$.a.b'",
        Overlaps
        | Assignment
        | PGCustomBinaryOperator(_)
        | AtAt
        | HashMinus
        | AtQuestion
        | Question
        | QuestionAnd
        | QuestionPipe => {
            return refuse(format_args!("the operator {operator}"));
        }
        _ => return Ok(()),
    };
    refuse_and_advise(format_args!("the operator {operator}"), advice)
}

/// Checks a type. For a text with a length, it gives that length, which the caller must enforce.
pub(super) fn data_type(whole: &DataType) -> Result<Option<u64>> {
    check_type(whole, 0)
}

fn check_type(data_type: &DataType, depth: usize) -> Result<Option<u64>> {
    use ArrayElemTypeDef::{AngleBracket, SquareBracket};
    if depth > DEEPEST_NESTING {
        return plan_err!("a type is nested more than {DEEPEST_NESTING} deep");
    }
    let part = |part| match check_type(part, depth + 1)? {
        Some(_) => refuse(format_args!("a length within {data_type}")),
        None => Ok(()),
    };
    match data_type {
        DataType::Varchar(Some(length)) | DataType::Char(Some(length)) => match length {
            CharacterLength::IntegerLength { length: _, unit: Some(CharLengthUnits::Octets) } => {
                return refuse("a length in OCTETS");
            }
            CharacterLength::IntegerLength { length, unit: _ } => return Ok(Some(*length)),
            CharacterLength::Max => {}
        },
        DataType::String(Some(_)) => return refuse_and_advise(data_type, "use VARCHAR(n)"),
        DataType::Float(ExactNumberInfo::PrecisionAndScale(..)) => {
            return refuse_and_advise(data_type, "use DECIMAL");
        }
        // DataFusion keeps only the lowest byte of each number.
        DataType::Decimal(size) | DataType::Numeric(size) => {
            let largest = match *size {
                ExactNumberInfo::None => 0,
                ExactNumberInfo::Precision(digits) => digits,
                ExactNumberInfo::PrecisionAndScale(digits, scale) => {
                    digits.max(scale.unsigned_abs())
                }
            };
            if largest > DECIMAL256_MAX_PRECISION.into() {
                return plan_err!("{data_type} has more than {DECIMAL256_MAX_PRECISION} digits");
            }
        }
        DataType::Array(AngleBracket(element) | SquareBracket(element, _)) => part(element)?,
        DataType::Struct(fields, _) => {
            for StructField { field_name: _, field_type, options } in fields {
                refuse_clauses("a field", &[(options.is_some(), "OPTIONS")])?;
                part(field_type)?;
            }
        }
        _ => {}
    }
    Ok(None)
}
