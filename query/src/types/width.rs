//! How many bytes a row takes, as far as its types tell.

use core_db::least_bytes;
use datafusion::arrow::datatypes::{DataType, Fields};

/// A list of unknown length is taken for an embedding.
const GUESSED_LIST_BYTES: usize = 2 << 10;
const GUESSED_TEXT_BYTES: usize = 32;

/// The likely bytes of a row with these fields.
pub(crate) fn width(fields: &Fields) -> usize {
    least_bytes(&DataType::Struct(fields.clone())).saturating_add(guessed_bytes(fields))
}

/// The likely bytes of the values whose size the type leaves open.
pub(crate) fn guessed_bytes(fields: &Fields) -> usize {
    let guess = |data_type: &DataType| match data_type {
        DataType::FixedSizeList(item, _) => guessed_bytes(&[item.clone()].into()),
        DataType::Struct(fields) => guessed_bytes(fields),
        DataType::List(item) | DataType::LargeList(item) => {
            least_bytes(item.data_type()).saturating_add(GUESSED_LIST_BYTES)
        }
        other if other.is_primitive() || *other == DataType::Boolean => 0,
        _ => GUESSED_TEXT_BYTES,
    };
    fields.iter().map(|field| guess(field.data_type())).fold(0, usize::saturating_add)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::Field;

    use super::*;

    #[test]
    fn only_open_sizes_are_guessed() {
        let of = |data_type| width(&vec![Field::new("", data_type, true)].into());
        assert_eq!(of(DataType::new_fixed_size_list(DataType::Float32, 100, true)), 400);
        assert!(of(DataType::new_list(DataType::Float32, true)) >= GUESSED_LIST_BYTES);
    }
}
