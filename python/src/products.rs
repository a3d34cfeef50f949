//! `gemm` on arrays.

use std::any::Any;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType};
use gemmdb::arrow::datatypes::DataType;
use gemmdb::{ComputeError, Database, Element, Matrix, Placement};
use pyo3::prelude::*;

use crate::capsules::array_of;

/// The values, the count, rows and columns in which they lie, and whether the transposes are meant.
#[derive(FromPyObject)]
pub struct Operand(#[pyo3(from_py_with = array_of)] ArrayRef, [usize; 3], bool);

impl Operand {
    fn matrix<A: ArrowPrimitiveType>(&self) -> Result<Matrix<'_, A::Native>, ComputeError> {
        let Self(values, [count, rows, columns], is_transposed) = self;
        let values = values.as_primitive_opt::<A>();
        let values = values.ok_or_else(|| ComputeError::Invalid("the precisions differ".into()))?;
        let matrix = Matrix::batch(values.values(), *count, *rows, *columns)?;
        Ok(if *is_transposed { matrix.transposed() } else { matrix })
    }
}

/// Owns the memory of a result, for as long as NumPy views it.
#[pyclass(frozen, module = "gemmdb._native")]
pub struct Product {
    #[pyo3(get)]
    address: usize,
    _values: Box<dyn Any + Send + Sync>,
}

impl Product {
    pub fn of(
        database: &Database,
        a: &Operand,
        b: &Operand,
        on: Placement,
    ) -> gemmdb::Result<Self> {
        match a.0.data_type() {
            DataType::Float32 => Ok(Self::owning(database.gemm(
                a.matrix::<Float32Type>()?,
                b.matrix::<Float32Type>()?,
                on,
            )?)),
            _ => Ok(Self::owning(database.gemm(
                a.matrix::<Float64Type>()?,
                b.matrix::<Float64Type>()?,
                on,
            )?)),
        }
    }

    fn owning<T: Element>(product: gemmdb::Product<T>) -> Self {
        let mut values = Box::new(product.values);
        Self { address: values.as_mut_ptr().expose_provenance(), _values: values }
    }
}
