use compute_bridge::FloatType;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{ArrayElemTypeDef, DataType as SqlType, ExactNumberInfo};

use crate::types::tensor::{Shape, TensorType};

/// The binary digits in a FLOAT's significand.
const FLOAT_DIGITS: u64 = 24;

/// `HALF`, `VECTOR(n)`, `MATRIX(r, c [, FLOAT])` and `FLOAT(p)`.
#[derive(Debug)]
pub(crate) struct TensorTypeNames;

impl TypePlanner for TensorTypeNames {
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
            _ => None,
        };
        Ok(data_type.map(|data_type| Field::new("", data_type, true).into()))
    }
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
        ("HALFVEC", _) => return plan_err!("write HALFVEC(n) as HALF[n]"),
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
