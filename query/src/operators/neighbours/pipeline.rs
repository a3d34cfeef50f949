//! One or more aggregations with their layers, as a chain for the bridge.

use compute_bridge::{Csr, Link, Matrix, Owner, Reduce};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::common::Result;

use super::Layer;
use super::operands::{Dense, Operands};
use crate::exprs::AttachedExpr;
use crate::runtime::{Engine, Kernels, evaluate_constant};
use crate::types::tensor::{Real, Shape, TensorType};
use crate::types::{OrFail, Tensors, dense_column, shared_buffer};

pub(super) struct Pipeline<'a, T: Real> {
    first: &'a Dense<T>,
    steps: Vec<Step<'a, T>>,
    /// Of the result so far.
    shape: Shape,
    rows: usize,
    pub nulls: Option<NullBuffer>,
}

enum Step<'a, T: Real> {
    Aggregate(&'a Csr<T>, Reduce),
    Multiply {
        weights: ScalarBuffer<T>,
        stored: (usize, usize),
        is_transposed: bool,
        owner: Option<Owner>,
    },
    Activate {
        bias: Option<ScalarBuffer<T>>,
        relu: bool,
    },
}

impl<'a, T: Real> Pipeline<'a, T> {
    pub fn new(first: &'a Dense<T>) -> Self {
        Self { first, steps: Vec::new(), shape: first.shape, rows: first.rows, nulls: None }
    }

    pub fn aggregate(mut self, operands: &'a Operands<T>, reduce: Reduce) -> Self {
        self.steps.push(Step::Aggregate(&operands.csr, reduce));
        Self { rows: operands.csr.rows(), nulls: operands.empty_groups.clone(), ..self }
    }

    /// `None` if an operand is NULL, faulty or of the wrong shape. The plain function knows what to do.
    pub fn apply(mut self, layer: &Layer<AttachedExpr>, kernels: &Kernels) -> Option<Self> {
        let Shape::Vector(width) = self.shape else { return None };
        self.steps.push(match layer {
            Layer::Multiply { weights, is_transposed } => {
                let (Shape::Matrix(rows, columns), weights) = constant::<T>(weights)? else {
                    return None;
                };
                let (depth, new_width) =
                    if *is_transposed { (columns, rows) } else { (rows, columns) };
                self.shape = (depth == width).then_some(Shape::Vector(new_width))?;
                let owner = kernels.owner_of(&weights);
                Step::Multiply {
                    weights,
                    stored: (rows, columns),
                    is_transposed: *is_transposed,
                    owner,
                }
            }
            Layer::Activate { bias: None, relu } => Step::Activate { bias: None, relu: *relu },
            Layer::Activate { bias: Some(bias), relu } => {
                let (_, bias) = constant(bias).filter(|(shape, _)| *shape == self.shape)?;
                Step::Activate { bias: Some(bias), relu: *relu }
            }
        });
        Some(self)
    }

    pub fn run(self, engine: &Engine, kernels: &Kernels, result: TensorType) -> Result<ArrayRef> {
        let Dense { values, rows, shape, owner, parts } = self.first;
        let matrix = |values, rows, owner| {
            Ok(Matrix::<T>::new(values, rows, shape.len())?.owned_by(Some(owner)))
        };
        let parts = parts
            .iter()
            .map(|(values, owner)| matrix(values, values.len() / shape.len().max(1), owner));
        let parts = parts.collect::<compute_bridge::Result<Vec<_>>>().or_fail()?;
        let first = matrix(values, *rows, owner).or_fail()?.joined_from(&parts);
        let links = self.steps.iter().map(Step::link).collect::<Result<Vec<_>>>()?;
        let values = kernels.run_chain(engine, first, &links)?;
        dense_column(result, self.shape, self.rows, shared_buffer(values), self.nulls.clone())
    }
}

impl<T: Real> Step<'_, T> {
    fn link(&self) -> Result<Link<'_, T>> {
        Ok(match self {
            Self::Aggregate(csr, reduce) => Link::Aggregate(csr, *reduce),
            Self::Activate { bias, relu } => Link::Activate { bias: bias.as_deref(), relu: *relu },
            Self::Multiply { weights, stored, is_transposed, owner } => {
                let weights =
                    Matrix::new(weights, stored.0, stored.1).or_fail()?.owned_by(owner.as_ref());
                Link::Multiply(if *is_transposed { weights.transposed() } else { weights })
            }
        })
    }
}

fn constant<T: Real>(expr: &AttachedExpr) -> Option<(Shape, ScalarBuffer<T>)> {
    let tensors = Tensors::of_argument("gemm", &evaluate_constant(expr).ok()?).ok()?;
    tensors.dense().map(|(shape, values)| (shape, values.clone()))
}
