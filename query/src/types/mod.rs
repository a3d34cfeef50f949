//! Vectors and matrices ("tensors", with scalars as those of rank 0) in Arrow arrays.

mod build;
mod columns;
mod convert;
mod error;
mod grids;
mod json;
mod list_text;
mod lists;
mod pack;
mod room;
mod take;
pub(crate) mod tensor;
mod text;
mod view;
pub(crate) mod width;

pub(crate) use build::{build_column, dense_column, room_for, shared_buffer};
pub(crate) use convert::convert;
pub(crate) use grids::{GridType, GridValue};
pub use json::json_lines;
pub(crate) use json::to_json;
pub(crate) use lists::first_sizes;
pub(crate) use pack::Packed;
pub(crate) use text::quoted;
pub(crate) use view::{Tensor, Tensors, without_null_rows};

pub use self::build::{matrix_value, vector_value};
pub(crate) use self::columns::refuse_repeated_columns;
pub(crate) use self::error::OrFail;
pub(crate) use self::room::{MEASURING_STEP_BYTES, check_room, in_units, spare_memory};
pub(crate) use self::take::{most_rows_of, take, take_rows};
pub use self::tensor::{Real, sql_name};
pub(crate) use self::width::guessed_bytes;
