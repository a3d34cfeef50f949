use compute_bridge::FloatType;
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::ExprSchemable;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, DataType as SqlType, ExactNumberInfo, ExprWithAlias,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::Dialect;
use super::respell::respell;
use crate::exprs::syntax;
use crate::types::tensor::{Shape, TensorType};

/// The binary digits in a FLOAT's significand.
const FLOAT_DIGITS: u64 = 24;

/// `HALF`, `VECTOR(n)`, `MATRIX(r, c [, FLOAT])` and `FLOAT(p)`, and the names of DuckDB and pgvector.
#[derive(Debug)]
pub(crate) struct TypeNames;

impl TypePlanner for TypeNames {
    fn plan_type_field(&self, sql_type: &SqlType) -> Result<Option<FieldRef>> {
        let data_type = match sql_type {
            SqlType::Float(
                ExactNumberInfo::Precision(digits) | ExactNumberInfo::PrecisionAndScale(digits, _),
            ) if *digits > FLOAT_DIGITS => Some(DataType::Float64),
            SqlType::Array(ArrayElemTypeDef::SquareBracket(..)) => {
                return check_sizes(sql_type).map(|()| None);
            }
            SqlType::Custom(name, arguments) => {
                named_type(&name.to_string().to_ascii_uppercase(), arguments)?
            }
            SqlType::JSON | SqlType::JSONB => Some(DataType::Utf8View),
            SqlType::UTinyInt => Some(DataType::UInt8),
            SqlType::USmallInt => Some(DataType::UInt16),
            SqlType::UBigInt => Some(DataType::UInt64),
            SqlType::HugeInt => Some(DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0)),
            SqlType::Blob(None) => Some(DataType::Binary),
            SqlType::Datetime(None) => Some(DataType::Timestamp(TimeUnit::Nanosecond, None)),
            SqlType::Uuid => {
                return plan_err!("there is no type UUID; use VARCHAR, which uuid() gives");
            }
            SqlType::Enum(..) => return plan_err!("there is no ENUM; use VARCHAR with a CHECK"),
            _ => None,
        };
        Ok(data_type.map(|data_type| Field::new("", data_type, true).into()))
    }
}

/// The type that `name` spells, as it would in a CAST.
pub(crate) fn type_called(state: &SessionState, name: &str) -> Result<DataType> {
    let (none, unknown) = (DFSchema::empty(), || plan_datafusion_err!("{name:?} is not a type"));
    let cast = ExprWithAlias {
        expr: syntax::cast(syntax::null(), parse_type(name).ok_or_else(unknown)?),
        alias: None,
    };
    state.create_logical_expr_from_sql_expr(cast, &none).map_err(|_| unknown())?.get_type(&none)
}

fn parse_type(name: &str) -> Option<SqlType> {
    let dialect = Dialect::default();
    let mut tokens = Tokenizer::new(&dialect, name).tokenize_with_location().ok()?;
    respell(&mut tokens, &|_| false).ok()?;
    let mut parser = Parser::new(&dialect).with_tokens_with_locations(tokens);
    parser.parse_data_type().ok().filter(|_| parser.peek_token().token == Token::EOF)
}

fn named_type(name: &str, arguments: &[String]) -> Result<Option<DataType>> {
    let size = |text: &String| text.parse().ok().filter(|&size: &usize| size > 0);
    let precision = |text: &String| match text.to_ascii_uppercase().as_str() {
        "FLOAT" | "REAL" => Some(FloatType::F32),
        "DOUBLE" => Some(FloatType::F64),
        _ => None,
    };
    let (dtype, shape) = match (name, arguments) {
        ("VECTOR", [len]) => (Some(FloatType::F32), Shape::Vector(size(len))),
        ("MATRIX", [rows, columns]) => {
            (Some(FloatType::F64), Shape::Matrix(size(rows), size(columns)))
        }
        ("MATRIX", [rows, columns, element]) => {
            (precision(element), Shape::Matrix(size(rows), size(columns)))
        }
        ("HALF", []) => return Ok(Some(DataType::Float16)),
        ("VECTOR", []) => return Ok(Some(DataType::new_list(DataType::Float32, true))),
        ("HALFVEC", []) => return Ok(Some(DataType::new_list(DataType::Float16, true))),
        ("HALFVEC", [len]) if let Some(len) = size(len) => {
            Shape::Vector(len).within_limit()?;
            return Ok(Some(DataType::new_fixed_size_list(DataType::Float16, len as i32, true)));
        }
        ("SPARSEVEC", _) => {
            return plan_err!("there is no SPARSEVEC; store rows of (id, position, value)");
        }
        ("UINTEGER", []) => return Ok(Some(DataType::UInt32)),
        ("VECTOR" | "MATRIX", _) => (None, Shape::Scalar),
        _ => return Ok(None),
    };
    match (dtype, shape.fixed()) {
        (Some(dtype), Some(_)) => TensorType { dtype, shape }.checked_data_type().map(Some),
        _ => plan_err!(
            "write {name}({}) as VECTOR(n), MATRIX(r, c) or MATRIX(r, c, FLOAT), with sizes from 1",
            arguments.join(", ")
        ),
    }
}

/// Even a NULL of a fixed-size type takes all of its room, so absurd sizes are refused here.
fn check_sizes(sql_type: &SqlType) -> Result<()> {
    let (mut inner, mut values) = (sql_type, 1usize);
    while let SqlType::Array(ArrayElemTypeDef::SquareBracket(element, size)) = inner {
        if *size == Some(0) {
            return plan_err!("the sizes in {sql_type} must be at least 1");
        }
        values = values
            .saturating_mul(size.map_or(1, |size| usize::try_from(size).unwrap_or(usize::MAX)));
        inner = element;
    }
    Shape::Vector(values).within_limit().map(drop)
}
