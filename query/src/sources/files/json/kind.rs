//! What the values under one key have been.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field};
use hashlink::LinkedHashMap;
use jiter::{Jiter, JiterError, Peek};

use super::records::CONSTANTS;
use crate::sources::files::text_table::MOST_COLUMNS;
use crate::sources::files::widen::widen;

const DEEPEST_NESTING: usize = 64;

pub(super) enum Kind {
    Scalar(DataType),
    /// The items, and the length if all lists have had the same.
    List(Box<Kind>, Option<usize>),
    /// In the order in which the keys first appear.
    Object(LinkedHashMap<String, Kind>),
}

pub(super) enum Refusal {
    /// With the position of the first wrong byte.
    Invalid(usize),
    TooLarge(&'static str),
}

impl From<JiterError> for Refusal {
    fn from(cause: JiterError) -> Self {
        Self::Invalid(cause.index)
    }
}

impl Kind {
    pub const UNKNOWN: Self = Self::Scalar(DataType::Null);

    /// Takes in the value that `json` is at.
    pub fn observe(&mut self, json: &mut Jiter<'_>, depth: usize) -> Result<(), Refusal> {
        if depth > DEEPEST_NESTING {
            return Err(Refusal::TooLarge("values may be nested 64 deep"));
        }
        let (next, is_new) = (json.peek()?, matches!(self, Self::Scalar(DataType::Null)));
        match next {
            Peek::Array if is_new => *self = Self::List(Box::new(Self::UNKNOWN), None),
            Peek::Object if is_new => *self = Self::Object(LinkedHashMap::new()),
            _ => {}
        }
        match (next, &mut *self) {
            (Peek::Null, _) => json.known_null()?,
            (Peek::Array, Self::List(item, size)) => {
                let (mut len, mut has_more) = (0, json.known_array()?.is_some());
                while has_more {
                    item.observe(json, depth + 1)?;
                    (len, has_more) = (len + 1, json.array_step()?.is_some());
                }
                *size = Some(len).filter(|_| is_new || *size == Some(len));
            }
            (Peek::Object, Self::Object(fields)) => {
                let mut key = json.known_object()?;
                while let Some(name) = key {
                    if !fields.contains_key(name) {
                        fields.insert(name.into(), Self::UNKNOWN);
                    }
                    if fields.len() > MOST_COLUMNS {
                        return Err(Refusal::TooLarge("objects may have 16384 different keys"));
                    }
                    if let Some(field) = fields.get_mut(name) {
                        field.observe(json, depth + 1)?;
                    }
                    key = json.next_key()?;
                }
            }
            (_, Self::Scalar(known)) => {
                let own = scalar_type(next, json)?;
                if own != *known {
                    *known = widen(known, &own);
                }
            }
            _ => {
                json.known_skip(next)?;
                *self = Self::Scalar(DataType::Utf8);
            }
        }
        Ok(())
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Scalar(data_type) => data_type.clone(),
            Self::List(item, Some(size @ 1..)) => {
                DataType::new_fixed_size_list(item.data_type(), *size as i32, true)
            }
            Self::List(item, _) => DataType::new_list(item.data_type(), true),
            Self::Object(fields) => DataType::Struct(
                fields.iter().map(|(name, it)| Field::new(name, it.data_type(), true)).collect(),
            ),
        }
    }
}

fn scalar_type(next: Peek, json: &mut Jiter<'_>) -> Result<DataType, JiterError> {
    Ok(match next {
        Peek::True | Peek::False => json.known_bool(next).map(|_| DataType::Boolean)?,
        Peek::String if CONSTANTS.contains(&json.known_str()?) => DataType::Float64,
        Peek::String => DataType::Utf8,
        Peek::Array | Peek::Object => json.known_skip(next).map(|()| DataType::Utf8)?,
        _ => {
            let number = json.known_number_bytes(next)?;
            let digits = number.strip_prefix(b"-").unwrap_or(number);
            let is_bigint = || str::from_utf8(number).is_ok_and(|it| it.parse::<i64>().is_ok());
            match digits.len() {
                _ if !digits.iter().all(u8::is_ascii_digit) => DataType::Float64,
                len if len < 19 || is_bigint() => DataType::Int64,
                len if len > DECIMAL128_MAX_PRECISION.into() => DataType::Utf8,
                _ => DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0),
            }
        }
    })
}
