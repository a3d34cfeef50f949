//! Casts that check what Arrow's let pass: the length of each row, and overflow of FLOAT.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Float16Type, Float32Type, Float64Type,
};
use datafusion::common::{Result, exec_err};

use super::build::{item_field, list_array};
use super::lists::Lists;
use super::take::take;
use super::tensor::{TensorType, element_of, list_parts, sql_name};
use super::{list_text, text, to_json};

/// Casts `array` to `target`. NULL elements stay NULL.
pub(crate) fn convert(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    let source = array.data_type();
    if source == target {
        return Ok(array.clone());
    }
    if target.is_string() && source.is_nested() {
        let texts = match element_of(source).is_nested() {
            true => to_json(array)?,
            false => text::print(&list_text::with_quoted_texts(array)?)?,
        };
        return Ok(cast_with_options(&texts, target, &CastOptions::default())?);
    }
    if source.is_string()
        && target.is_list()
        && !(TensorType::of_list(target).is_some() && element_of(target).is_floating())
    {
        return convert(&list_text::parse(array)?, target);
    }
    if let Some(tensor_type) = TensorType::of_list(target) {
        if source.is_string() {
            return convert(&text::parse(array, tensor_type)?, target);
        }
        if let Some(given) = TensorType::of_list(source)
            && given.shape.sizes().len() > tensor_type.shape.sizes().len()
        {
            return exec_err!(
                "the shapes {} and {} differ: a matrix is no {}",
                given.shape,
                tensor_type.shape,
                sql_name(target)
            );
        }
    }
    if list_parts(source).is_some()
        && let Some(item) = item_field(target)
    {
        return convert_lists(&Lists::new(array)?, target, item.data_type());
    }
    if list_parts(source).is_some() != list_parts(target).is_some()
        && !source.is_null()
        && !source.is_string()
        && !target.is_string()
    {
        return exec_err!(
            "cannot convert {} to {}: their shapes differ",
            sql_name(source),
            sql_name(target)
        );
    }
    if let (DataType::Struct(given), DataType::Struct(wanted)) = (source, target) {
        // Arrow would pair the fields by position, or drop some.
        let shared = given.iter().filter(|field| wanted.find(field.name()).is_some()).count();
        if given.len() != wanted.len() || (shared > 0 && shared < wanted.len()) {
            return exec_err!("cannot convert {source} to {target}: their fields differ");
        }
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    if target == &DataType::Float16 {
        let narrow = |value: f64| match <Float16Type as ArrowPrimitiveType>::Native::from_f64(value)
        {
            narrowed if narrowed.is_infinite() && value.is_finite() => {
                exec_err!("{value:?} is too large for HALF, which ends at 65504")
            }
            narrowed => Ok(narrowed),
        };
        let wide = cast_with_options(array, &DataType::Float64, &strict)?;
        return Ok(Arc::new(
            wide.as_primitive::<Float64Type>().try_unary::<_, Float16Type, _>(narrow)?,
        ));
    }
    if target == &DataType::Float32 && (source.is_string() || source.is_decimal()) {
        // Only for the check: rounding twice could be off by one bit.
        convert(&cast_with_options(array, &DataType::Float64, &strict)?, target)?;
    }
    if (source, target) == (&DataType::Float64, &DataType::Float32) {
        let narrow = |value: f64| match value as f32 {
            narrowed if narrowed.is_infinite() && value.is_finite() => {
                exec_err!("{value:e} is too large for FLOAT")
            }
            narrowed => Ok(narrowed),
        };
        return Ok(Arc::new(
            array.as_primitive::<Float64Type>().try_unary::<_, Float32Type, _>(narrow)?,
        ));
    }
    Ok(cast_with_options(array, target, &strict)?)
}

fn convert_lists(lists: &Lists, target: &DataType, item_type: &DataType) -> Result<ArrayRef> {
    let rows = 0..lists.len;
    let mut items = lists.items.clone();
    if let Some((_, Some(size))) = list_parts(target) {
        let misfits = || rows.clone().filter(|&row| lists.range(row).len() != size);
        if let Some(row) = misfits().find(|&row| !lists.is_null(row)) {
            return exec_err!(
                "the shapes [{}] and [{size}] differ, so the value is no {}",
                lists.range(row).len(),
                sql_name(target)
            );
        }
        if misfits().next().is_some() {
            // A NULL row of a fixed-size list needs items too.
            let position =
                |row, item| (!lists.is_null(row)).then(|| (lists.range(row).start + item) as u64);
            let positions: UInt64Array = rows
                .clone()
                .flat_map(|row| (0..size).map(move |item| position(row, item)))
                .collect();
            items = take(&items, &positions)?;
        }
    }
    list_array(
        target,
        rows.map(|row| lists.range(row).len()),
        convert(&items, item_type)?,
        lists.nulls.clone(),
    )
}
