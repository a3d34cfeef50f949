//! Ties the solvers to the bridge's threads and products, and to Arrow.

use std::sync::Arc;

use algebra::{Context, Dense, Error, Operand, Products, System};
use compute_bridge::{Element, Elimination, FloatType, Gemm, Matrix, Op, Qr, Scalar, with_float};
use datafusion::arrow::array::{ArrayRef, StructArray};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, exec_datafusion_err, internal_err};

use crate::runtime::{Engine, Kernels};
use crate::types::tensor::{Shape, TensorType};
use crate::types::{OrFail, build_column, dense_column, shared_buffer};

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

    /// The survivals and the results of `system`, which `context` admits.
    pub fn eliminate(
        &self,
        context: Context<'_>,
        system: System<'_>,
    ) -> algebra::Result<[ScalarBuffer<f64>; 2]> {
        let pivots = system.count() * system.shape().0;
        let values = if system.count() == 1 && system.values().len() < PARALLEL_VALUES {
            let mut values = vec![0.0; system.output_len()];
            let (survivals, result) = values.split_at_mut(pivots);
            context.eliminate(system, survivals, result)?;
            canonical(values)
        } else {
            let owner = self.kernels.owner_of(system.values());
            self.placed(&Elimination::new(system, owner.as_ref()))?
        };
        Ok([values.slice(0, pivots), values.slice(pivots, values.len() - pivots)])
    }

    /// Q and R of the row-major `values`.
    pub fn qr(
        &self,
        context: Context<'_>,
        values: &[f64],
        shape: (usize, usize),
    ) -> algebra::Result<Vec<Solved>> {
        if values.len() < PARALLEL_VALUES {
            return Ok(context
                .qr(&context.copy(shape.0, shape.1, values))?
                .map(Solved::from)
                .into());
        }
        let owner = self.kernels.owner_of(values);
        let op = Qr::new(values, shape, owner.as_ref())
            .map_err(|cause| Error::Other(cause.to_string()))?;
        let (both, [q, r]) = (self.placed(&op)?, op.factors());
        let factor = |shape: (usize, usize), start| Solved {
            shape,
            values: both.slice(start, shape.0 * shape.1),
        };
        Ok(vec![factor(q, 0), factor(r, q.0 * q.1)])
    }

    fn placed(&self, op: &impl Op<Output = f64>) -> algebra::Result<ScalarBuffer<f64>> {
        let values = self.kernels.run(&self.engine, op);
        values.map(shared_buffer).map_err(|cause| Error::Other(cause.message().into_owned()))
    }
}

impl Products for Solvers {
    fn multiply(
        &self,
        a: Operand<'_>,
        b: Operand<'_>,
        take: &mut dyn FnMut(&[f64]),
    ) -> Result<(), String> {
        let product = Matrix::try_from(a).and_then(|a| Gemm::new(a, b.try_into()?)).or_fail();
        let values = product.and_then(|product| self.kernels.run(&self.engine, &product));
        values.map(|values| take(&values)).map_err(|cause| cause.message().into_owned())
    }
}

/// A row-major result, whose NaNs and zeros are canonical.
pub(crate) struct Solved {
    pub shape: (usize, usize),
    pub values: ScalarBuffer<f64>,
}

impl From<Dense> for Solved {
    fn from(dense: Dense) -> Self {
        Self { shape: dense.shape(), values: canonical(dense.into_values()) }
    }
}

impl Solved {
    fn shape_as(&self, tensor: TensorType) -> Shape {
        let (rows, columns) = self.shape;
        match tensor.shape {
            Shape::Scalar => Shape::Scalar,
            Shape::Vector(_) => Shape::Vector(rows * columns),
            Shape::Matrix(..) => Shape::Matrix(rows, columns),
        }
    }

    /// For values that are the results of that many `rows`, end to end. DOUBLEs are not copied.
    pub fn column(&self, tensor: TensorType, rows: usize) -> Result<ArrayRef> {
        let shape = self.shape_as(tensor).within_limit()?;
        match tensor.dtype {
            FloatType::F64 => dense_column(tensor, shape, rows, self.values.clone(), None),
            FloatType::F32 => {
                let values = self.values.iter().map(|&it| f32::rounded(it).canonical());
                dense_column(tensor, shape, rows, values.collect(), None)
            }
        }
    }
}

fn canonical(values: Vec<f64>) -> ScalarBuffer<f64> {
    Vec::from_iter(values.into_iter().map(Scalar::canonical)).into()
}

pub(crate) fn struct_of<const N: usize>(fields: [(&str, TensorType); N]) -> Result<DataType> {
    let field = |(name, tensor): (&str, TensorType)| {
        Ok(Field::new(name, tensor.checked_data_type()?, true))
    };
    Ok(DataType::Struct(fields.into_iter().map(field).collect::<Result<_>>()?))
}

/// A column of tensors, or of structs of them. Each row is NULL, or has one result for each tensor.
pub(crate) fn column_of(data_type: &DataType, rows: &[Option<Vec<Solved>>]) -> Result<ArrayRef> {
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

fn tensors_of(
    data_type: &DataType,
    rows: &[Option<Vec<Solved>>],
    index: usize,
) -> Result<ArrayRef> {
    let Some(tensor) = TensorType::of(data_type) else {
        return internal_err!("no solver gives {data_type}");
    };
    if let [Some(only)] = rows {
        return only[index].column(tensor, 1);
    }
    let shape = |solved: &Solved| solved.shape_as(tensor);
    let shapes = rows.iter().map(|row| Ok(row.as_ref().map(|results| shape(&results[index]))));
    with_float!(tensor.dtype, T => build_column::<T>(tensor, shapes, |row, out| {
        let values = rows[row].as_ref().map_or(&[][..], |results| &results[index].values);
        out.iter_mut().zip(values).for_each(|(slot, &value)| *slot = T::rounded(value).canonical());
        Ok(())
    }))
}
