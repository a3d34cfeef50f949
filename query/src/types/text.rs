//! The text form of vectors and matrices: `[1, 2.5]` and `[[1, 2], [3, 4]]`.

use std::sync::Arc;

use compute_bridge::with_float;
use datafusion::arrow::array::{
    ArrayRef, AsArray, LargeStringArray, ListBuilder, PrimitiveBuilder,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{Result, exec_datafusion_err};

use super::tensor::{Real, Shape, TensorType, sql_name};

/// Enough of a bad value to find it again.
const QUOTED_CHARS: usize = 40;

type VectorBuilder<T> = ListBuilder<PrimitiveBuilder<<T as Real>::Arrow>>;

/// Writes each list with the fewest digits that read back as the same values.
pub(super) fn print(lists: &ArrayRef) -> Result<ArrayRef> {
    let formatter = ArrayFormatter::try_new(lists, &FormatOptions::new().with_null("NULL"))?;
    let text = |row| lists.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose();
    Ok(Arc::new((0..lists.len()).map(text).collect::<Result<LargeStringArray, _>>()?))
}

/// Reads each string as a list, or a list of lists, with the rank and precision of `target`.
pub(crate) fn parse(texts: &ArrayRef, target: TensorType) -> Result<ArrayRef> {
    with_float!(target.dtype, T => parse_as::<T>(texts, target))
}

fn parse_as<T: Real>(texts: &ArrayRef, target: TensorType) -> Result<ArrayRef> {
    let texts = cast(texts, &DataType::Utf8View)?;
    let is_matrix = matches!(target.shape, Shape::Matrix(..));
    let mut matrices = ListBuilder::new(VectorBuilder::<T>::new(PrimitiveBuilder::new()));
    for text in texts.as_string_view() {
        let Some(text) = text else {
            if is_matrix {
                matrices.append_null()
            } else {
                matrices.values().append_null()
            }
            continue;
        };
        let outcome = if is_matrix {
            parse_matrix::<T>(text, &mut matrices)
        } else {
            parse_vector::<T>(text, matrices.values())
        };
        outcome.map_err(|cause| {
            exec_datafusion_err!(
                "cannot read {} as {}: {cause}",
                quoted(text),
                sql_name(&target.data_type())
            )
        })?;
    }
    Ok(if is_matrix { Arc::new(matrices.finish()) } else { Arc::new(matrices.values().finish()) })
}

fn parse_matrix<T: Real>(
    text: &str,
    matrices: &mut ListBuilder<VectorBuilder<T>>,
) -> Result<(), String> {
    for (index, row) in within_brackets(text)?.split_inclusive(']').enumerate() {
        let row = if index == 0 { Some(row) } else { row.trim_start().strip_prefix(',') };
        parse_vector::<T>(row.ok_or("rows must be separated by commas")?, matrices.values())?;
    }
    matrices.append(true);
    Ok(())
}

fn parse_vector<T: Real>(text: &str, vectors: &mut VectorBuilder<T>) -> Result<(), String> {
    let inside = within_brackets(text)?;
    for word in inside.split(',').map(str::trim).filter(|_| !inside.is_empty()) {
        match word.parse::<T>() {
            Ok(value) if value.is_infinite() && word.contains(|c: char| c.is_ascii_digit()) => {
                return Err(format!("{} is too large", quoted(word)));
            }
            Ok(value) => vectors.values().append_value(value),
            Err(_) if word.eq_ignore_ascii_case("null") => vectors.values().append_null(),
            Err(_) => return Err(format!("{} is not a number", quoted(word))),
        }
    }
    vectors.append(true);
    Ok(())
}

fn within_brackets(text: &str) -> Result<&str, &'static str> {
    let inside = text.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    inside.map(str::trim).ok_or("each list must stand in [ and ]")
}

/// The start of `text`, quoted and escaped for an error message.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
