//! Ties the solvers to the bridge's threads and products, and to Arrow.

use std::sync::Arc;

use algebra::{Context, Dense, Operand, Products};
use compute_bridge::{Element, Gemm, Matrix, Scalar, with_float};
use datafusion::arrow::array::{ArrayRef, StructArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, exec_datafusion_err, internal_err};

use crate::runtime::{Engine, Kernels};
use crate::types::tensor::{Shape, TensorType};
use crate::types::{OrFail, build_column};

/// One thread is sooner done with fewer values than this.
const PARALLEL_VALUES: usize = 1 << 15;

/// One function's use of the solvers in one statement.
#[derive(Debug, Clone)]
pub(crate) struct Solvers {
    pub function: &'static str,
    pub engine: Arc<Engine>,
    pub kernels: Kernels,
}

impl Solvers {
    /// Runs `work` on a matrix of that many `values`.
    pub fn run<R: Send>(
        &self,
        values: usize,
        work: impl FnOnce(Context<'_>) -> algebra::Result<R> + Send,
    ) -> Result<R> {
        self.kernels.check_cancelled()?;
        let outcome = match values {
            ..PARALLEL_VALUES => work(Context { products: self, threads: 1 }),
            _ => {
                let on_all_threads =
                    || work(Context { products: self, threads: rayon::current_num_threads() });
                self.engine.bridge.in_parallel(on_all_threads).or_fail()?
            }
        };
        outcome.map_err(|cause| exec_datafusion_err!("{}: {cause}", self.function))
    }
}

impl Products for Solvers {
    fn multiply(
        &self,
        a: Operand<'_>,
        b: Operand<'_>,
        take: &mut dyn FnMut(&[f64]),
    ) -> Result<(), String> {
        let [a, b] = [a, b].map(|Operand { values, rows, columns, is_transposed }| {
            Matrix::new(values, rows, columns)
                .map(|stored| if is_transposed { stored.transposed() } else { stored })
        });
        let product = a.and_then(|a| Gemm::new(a, b?)).or_fail();
        let values = product.and_then(|product| self.kernels.run(&self.engine, &product));
        values.map(|values| take(&values)).map_err(|cause| cause.message().into_owned())
    }
}

pub(crate) fn struct_of<const N: usize>(fields: [(&str, TensorType); N]) -> Result<DataType> {
    let field = |(name, tensor): (&str, TensorType)| {
        Ok(Field::new(name, tensor.checked_data_type()?, true))
    };
    Ok(DataType::Struct(fields.into_iter().map(field).collect::<Result<_>>()?))
}

/// A column of tensors, or of structs of them. Each row is NULL, or has one result for each tensor.
pub(crate) fn column_of(data_type: &DataType, rows: &[Option<Vec<Dense>>]) -> Result<ArrayRef> {
    let DataType::Struct(fields) = data_type else { return tensors_of(data_type, rows, 0) };
    let columns =
        fields.iter().enumerate().map(|(index, field)| tensors_of(field.data_type(), rows, index));
    let nulls = rows.iter().map(Option::is_some).collect();
    Ok(Arc::new(StructArray::try_new(
        fields.clone(),
        columns.collect::<Result<_>>()?,
        Some(nulls),
    )?))
}

fn tensors_of(data_type: &DataType, rows: &[Option<Vec<Dense>>], index: usize) -> Result<ArrayRef> {
    let Some(tensor) = TensorType::of(data_type) else {
        return internal_err!("no solver gives {data_type}");
    };
    let shape = |dense: &Dense| match tensor.shape {
        Shape::Scalar => Shape::Scalar,
        Shape::Vector(_) => Shape::Vector(dense.values().len()),
        Shape::Matrix(..) => Shape::Matrix(dense.shape().0, dense.shape().1),
    };
    let shapes = rows.iter().map(|row| Ok(row.as_ref().map(|results| shape(&results[index]))));
    with_float!(tensor.dtype, T => build_column::<T>(tensor, shapes, |row, out| {
        let values = rows[row].as_ref().map_or(&[][..], |results| results[index].values());
        out.iter_mut().zip(values).for_each(|(slot, &value)| *slot = T::rounded(value).canonical());
        Ok(())
    }))
}
