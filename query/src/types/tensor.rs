use std::fmt;

use compute_bridge::{Element, FloatType, with_float};
use datafusion::arrow::datatypes::FieldRef;
use datafusion::arrow::datatypes::{
    ArrowNativeType, ArrowPrimitiveType, DataType, Float32Type, Float64Type,
};
use datafusion::common::utils::quote_identifier;
use datafusion::common::{Result, exec_err};

/// The most values in one vector or matrix: a square of 16,384.
const MOST_VALUES: usize = 1 << 28;

/// An element type that both Arrow and the kernels know.
pub trait Real: Element + ArrowNativeType + std::str::FromStr {
    /// The matching Arrow type.
    type Arrow: ArrowPrimitiveType<Native = Self>;
}

impl Real for f32 {
    type Arrow = Float32Type;
}

impl Real for f64 {
    type Arrow = Float64Type;
}

/// The sizes of one value. In a type, `N` is `Option<usize>`, and `None` may differ from row to row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Shape<N = usize> {
    Scalar,
    Vector(N),
    Matrix(N, N),
}

impl<N: Copy> Shape<N> {
    pub fn sizes(self) -> Vec<N> {
        match self {
            Self::Scalar => vec![],
            Self::Vector(len) => vec![len],
            Self::Matrix(rows, columns) => vec![rows, columns],
        }
    }

    pub fn map<M>(self, change: impl Fn(N) -> M) -> Shape<M> {
        match self {
            Self::Scalar => Shape::Scalar,
            Self::Vector(len) => Shape::Vector(change(len)),
            Self::Matrix(rows, columns) => Shape::Matrix(change(rows), change(columns)),
        }
    }

    pub fn transposed(self) -> Self {
        match self {
            Self::Matrix(rows, columns) => Self::Matrix(columns, rows),
            other => other,
        }
    }
}

impl Shape {
    pub fn len(self) -> usize {
        match self {
            Self::Scalar => 1,
            Self::Vector(len) => len,
            Self::Matrix(rows, columns) => rows.saturating_mul(columns),
        }
    }

    pub fn within_limit(self) -> Result<Self> {
        if self.map(|size| size.max(1)).len() > MOST_VALUES {
            return exec_err!(
                "the shape {self} is past the limit of {MOST_VALUES} values in one vector or matrix"
            );
        }
        Ok(self)
    }

    /// The shape as a type has it.
    pub fn known(self) -> Shape<Option<usize>> {
        self.map(Some)
    }
}

impl Shape<Option<usize>> {
    pub fn fixed(self) -> Option<Shape> {
        Some(match self {
            Self::Scalar => Shape::Scalar,
            Self::Vector(len) => Shape::Vector(len?),
            Self::Matrix(rows, columns) => Shape::Matrix(rows?, columns?),
        })
    }

    /// What is known of a value that has both shapes, or `None` if no value can.
    pub fn merged(self, other: Self) -> Option<Self> {
        let size = |a: Option<usize>, b: Option<usize>| {
            (a.is_none() || b.is_none() || a == b).then_some(a.or(b))
        };
        match (self, other) {
            (Self::Scalar, Self::Scalar) => Some(Self::Scalar),
            (Self::Vector(a), Self::Vector(b)) => Some(Self::Vector(size(a, b)?)),
            (Self::Matrix(a, c), Self::Matrix(b, d)) => {
                Some(Self::Matrix(size(a, b)?, size(c, d)?))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Shape<Option<usize>> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<_> = self
            .sizes()
            .into_iter()
            .map(|size| size.map_or("?".into(), |size| size.to_string()))
            .collect();
        write!(f, "[{}]", sizes.join(", "))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.known().fmt(f)
    }
}

/// The type of a scalar, vector or matrix, as arithmetic sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TensorType {
    pub dtype: FloatType,
    pub shape: Shape<Option<usize>>,
}

impl TensorType {
    /// Reads a number, a list of numbers or a list of such lists. Integers become DOUBLE.
    pub fn of(data_type: &DataType) -> Option<Self> {
        let (inner, size) = match data_type {
            DataType::Float16 | DataType::Float32 => {
                return Some(Self { dtype: FloatType::F32, shape: Shape::Scalar });
            }
            scalar if scalar.is_numeric() || scalar.is_null() => {
                return Some(Self { dtype: FloatType::F64, shape: Shape::Scalar });
            }
            list => list_parts(list)?,
        };
        let inner = Self::of(inner)?;
        let shape = match inner.shape {
            Shape::Scalar => Shape::Vector(size),
            Shape::Vector(columns) => Shape::Matrix(size, columns),
            Shape::Matrix(..) => return None,
        };
        Some(Self { shape, ..inner })
    }

    /// The type of a vector or a matrix. A scalar gives `None`.
    pub fn of_list(data_type: &DataType) -> Option<Self> {
        Self::of(data_type).filter(|tensor| tensor.shape != Shape::Scalar)
    }

    /// The precision of arithmetic on all of `operands`: one DOUBLE makes it DOUBLE.
    pub fn widest(operands: impl IntoIterator<Item = Self>) -> FloatType {
        operands.into_iter().map(|operand| operand.dtype).max().unwrap_or(FloatType::F32)
    }

    pub fn element_type(self) -> DataType {
        with_float!(self.dtype, T => <T as Real>::Arrow::DATA_TYPE)
    }

    /// A size of 0 is left open, because much of Arrow divides by a fixed list's size.
    pub fn data_type(self) -> DataType {
        self.shape.sizes().into_iter().rfold(self.element_type(), |inner, size| {
            match size.and_then(|size| i32::try_from(size).ok()) {
                Some(size @ 1..) => DataType::new_fixed_size_list(inner, size, true),
                _ => DataType::new_list(inner, true),
            }
        })
    }

    /// The Arrow type of a new column, unless its sizes are past the limit.
    pub fn checked_data_type(self) -> Result<DataType> {
        self.shape.map(|size| size.unwrap_or(1)).within_limit()?;
        Ok(self.data_type())
    }
}

/// A list's element type and its fixed size.
pub(crate) fn list_parts(data_type: &DataType) -> Option<(&DataType, Option<usize>)> {
    match data_type {
        DataType::FixedSizeList(inner, size) => {
            Some((inner.data_type(), Some(usize::try_from(*size).ok()?)))
        }
        DataType::List(inner)
        | DataType::LargeList(inner)
        | DataType::ListView(inner)
        | DataType::LargeListView(inner) => Some((inner.data_type(), None)),
        _ => None,
    }
}

/// Whether it is HALF, or a vector or a matrix of those.
pub(crate) fn holds_halves(data_type: &DataType) -> bool {
    list_parts(data_type).map_or(*data_type == DataType::Float16, |(item, _)| holds_halves(item))
}

/// The types of a call's arguments, for a message.
pub(crate) fn sql_names(types: &[DataType]) -> String {
    types.iter().map(sql_name).collect::<Vec<_>>().join(", ")
}

/// A type as a user would write it in a CAST.
pub fn sql_name(data_type: &DataType) -> String {
    name_of(data_type, false)
}

/// [`sql_name`], with the precision of each timestamp that is not the default.
pub(crate) fn exact_sql_name(data_type: &DataType) -> String {
    name_of(data_type, true)
}

/// What lies within all of its lists.
pub(crate) fn element_of(data_type: &DataType) -> &DataType {
    list_parts(data_type).map_or(data_type, |(item, _)| element_of(item))
}

fn name_of(data_type: &DataType, is_exact: bool) -> String {
    let sql_name = |part| name_of(part, is_exact);
    match (data_type, list_parts(data_type)) {
        (_, Some((inner, size))) => {
            format!("{}[{}]", sql_name(inner), size.map_or(String::new(), |size| size.to_string()))
        }
        (DataType::Float16, _) => "HALF".into(),
        (DataType::Float32, _) => "FLOAT".into(),
        (DataType::Float64, _) => "DOUBLE".into(),
        (DataType::Int32, _) => "INT".into(),
        (DataType::Int64, _) => "BIGINT".into(),
        (DataType::Int16, _) => "SMALLINT".into(),
        (DataType::Int8, _) => "TINYINT".into(),
        (DataType::Boolean, _) => "BOOLEAN".into(),
        (DataType::Date32, _) => "DATE".into(),
        (DataType::Timestamp(unit, zone), _) => {
            let precision = if is_exact { ["(0)", "(3)", "(6)", ""][*unit as usize] } else { "" };
            format!("TIMESTAMP{}{precision}", if zone.is_some() { "TZ" } else { "" })
        }
        (DataType::Interval(_) | DataType::Duration(_), _) => "INTERVAL".into(),
        (DataType::Time32(_) | DataType::Time64(_), _) => "TIME".into(),
        (DataType::Decimal128(digits, scale), _) => format!("DECIMAL({digits}, {scale})"),
        (DataType::UInt8, _) => "UTINYINT".into(),
        (DataType::UInt16, _) => "USMALLINT".into(),
        (DataType::UInt32, _) => "UINTEGER".into(),
        (DataType::UInt64, _) => "UBIGINT".into(),
        (DataType::Binary | DataType::LargeBinary | DataType::BinaryView, _) => "BLOB".into(),
        (DataType::Null, _) => "NULL".into(),
        (DataType::Dictionary(_, values), _) => sql_name(values),
        (DataType::Struct(fields), _) => {
            let field = |it: &FieldRef| {
                format!("{} {}", quote_identifier(it.name()), name_of(it.data_type(), is_exact))
            };
            format!("STRUCT({})", Vec::from_iter(fields.iter().map(field)).join(", "))
        }
        (text, _) if text.is_string() => "VARCHAR".into(),
        (other, _) => other.to_string(),
    }
}
