//! Vectors and matrices ("tensors", with scalars as those of rank 0) in Arrow arrays.

mod build;
mod convert;
mod lists;
mod pack;
mod text;
mod types;
mod view;

pub(crate) use build::{build_column, dense_column, shared_buffer};
pub use build::{matrix_value, vector_value};
pub(crate) use convert::convert;
pub(crate) use lists::first_sizes;
pub(crate) use pack::Packed;
pub(crate) use text::quoted;
pub use types::Real;
pub use types::sql_name;
pub(crate) use types::{Shape, TensorType, sql_names};
pub(crate) use view::{Tensor, Tensors, without_null_rows};
