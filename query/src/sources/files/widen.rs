//! The type that holds what two stretches of text have shown.

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use hashlink::LinkedHashMap;

/// `Null` stands for no value at all, and text holds anything.
pub(super) fn widen(a: &DataType, b: &DataType) -> DataType {
    use DataType::*;
    let rank = |it: &DataType| match it {
        Int64 | Date32 => 0,
        Decimal128(..) | Timestamp(TimeUnit::Microsecond, _) => 1,
        _ => 2,
    };
    match (a, b) {
        (Null, only) | (only, Null) => only.clone(),
        (FixedSizeList(a, size), FixedSizeList(b, other)) if size == other => {
            DataType::new_fixed_size_list(widen(a.data_type(), b.data_type()), *size, true)
        }
        (List(a) | FixedSizeList(a, _), List(b) | FixedSizeList(b, _)) => {
            DataType::new_list(open(&widen(a.data_type(), b.data_type())), true)
        }
        (Struct(a), Struct(b)) => {
            let mut fields = LinkedHashMap::new();
            for field in a.iter().chain(b) {
                match fields.get_mut(field.name()) {
                    Some(known) => *known = widen(known, field.data_type()),
                    None => drop(fields.insert(field.name(), field.data_type().clone())),
                }
            }
            Struct(fields.into_iter().map(|(name, it)| Field::new(name, it, true)).collect())
        }
        _ if a == b || a.is_numeric() && b.is_numeric() || a.is_temporal() && b.is_temporal() => {
            std::cmp::max_by_key(a, b, |it| rank(it)).clone()
        }
        _ => Utf8,
    }
}

/// `data_type` without the sizes of its lists.
pub(super) fn open(data_type: &DataType) -> DataType {
    match data_type {
        DataType::List(item) | DataType::FixedSizeList(item, _) => {
            DataType::new_list(open(item.data_type()), true)
        }
        DataType::Struct(fields) => DataType::Struct(
            fields.iter().map(|it| Field::new(it.name(), open(it.data_type()), true)).collect(),
        ),
        other => other.clone(),
    }
}
