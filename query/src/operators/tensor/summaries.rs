//! The aggregates of a GROUP BY that follow from each group's Gram matrix.

use compute_bridge::{Csr, FloatType, Gathered, GroupGram, GroupSummary};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use rayon::prelude::*;
use serde::Serialize;

use super::Terms;
use super::assembly::{Assembly, matrix};
use super::groups::Sparse;
use super::piece::Piece;
use super::references::{References, no_rows};
use crate::exprs::BoundExpr;
use crate::operators::Task;
use crate::types::tensor::TensorType;
use crate::types::{OrFail, convert, dense_column, shared_buffer};

/// What is made of the vectors of a group's terms. `V` stands for other vectors, and `E` for a constant.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) enum Summary<V, E> {
    /// The sum of their outer products with these, or with `true` the mean.
    Products(V, bool),
    Covariance,
    /// The regression of the weights on them, with any penalty.
    Ridge(Option<E>),
}

impl<V, E> Summary<V, E> {
    pub fn second(&self) -> Option<&V> {
        if let Self::Products(vectors, _) = self { Some(vectors) } else { None }
    }

    /// Whether it is a step of the program above. Any other may give a NaN or an infinity that the plain
    /// plan does not, and is checked at once. A weight can make a DOUBLE overflow before its product would.
    pub fn is_deferred(&self, float: FloatType, is_weighted: bool) -> bool {
        matches!(self, Self::Products(..)) && (float == FloatType::F32 || !is_weighted)
    }

    /// A group with fewer terms is NULL.
    pub(super) fn fewest_terms(&self) -> u32 {
        if matches!(self, Self::Covariance) { 2 } else { 1 }
    }
}

impl Summary<usize, BoundExpr> {
    /// The column of the output `at`. Where it fails, the plain plan knows what to say.
    pub(super) fn column(
        &self,
        task: &Task,
        piece: &Piece,
        terms: &Terms,
        at: usize,
    ) -> Result<ArrayRef> {
        let leaf = |number: usize| piece.leaves[number].as_deref().ok_or_else(no_rows);
        let operands = [leaf(terms.vectors)?, leaf(*self.second().unwrap_or(&terms.vectors))?];
        let result = TensorType::of(task.schema.field(at).data_type()).ok_or_else(no_rows)?;
        let (shape, nulls) = (result.shape.fixed().ok_or_else(no_rows)?, piece.nulls[at].clone());
        let groups = piece.groups.as_ref().and_then(|it| it.sparse[at].as_deref());
        let Some(Sparse::F64(groups)) = groups else { return Err(no_rows()) };
        dense_column(
            result,
            shape,
            piece.len,
            finite(task, self.values(task, groups, operands)?)?,
            nulls,
        )
    }

    fn values(
        &self,
        task: &Task,
        groups: &Csr<f64>,
        operands: [&References; 2],
    ) -> Result<ScalarBuffer<f64>> {
        let first = Assembly::new(task).block(operands[0])?;
        let second = match std::ptr::eq(operands[0], operands[1]) {
            true => first.clone(),
            false => Assembly::new(task).block(operands[1])?,
        };
        let blocks = [first, second];
        let segments = blocks.each_ref().map(|it| (it.segments::<f32>(), it.segments::<f64>()));
        let gathered = |side: usize| -> Result<_> {
            let matrix = matrix(&blocks[side], &segments[side])?;
            Ok(Gathered { matrix, index: operands[side].index.as_deref() })
        };
        let summary = match self {
            Self::Products(_, is_mean) => GroupSummary::Products(gathered(1)?, *is_mean),
            Self::Covariance => GroupSummary::Covariance,
            Self::Ridge(None) => GroupSummary::Ridge(0.0),
            Self::Ridge(Some(penalty)) => GroupSummary::Ridge(penalty_of(task, penalty)?),
        };
        let op = GroupGram::new(groups, gathered(0)?, summary).or_fail()?;
        let values = task.kernels.run(&task.engine, &op)?;
        Ok(shared_buffer(values))
    }
}

/// A NaN or an infinity may be a regression without an answer, or an overflow that the plain plan avoids.
fn finite(task: &Task, values: ScalarBuffer<f64>) -> Result<ScalarBuffer<f64>> {
    const TASK_VALUES: usize = 1 << 16;
    let is_finite = |part: &[f64]| part.iter().fold(true, |all, it| all & it.is_finite());
    match task.engine.in_parallel(|| Ok(values.par_chunks(TASK_VALUES).all(is_finite)))? {
        true => Ok(values),
        false => exec_err!("a summary is not finite"),
    }
}

fn penalty_of(task: &Task, penalty: &BoundExpr) -> Result<f64> {
    let value = convert(&task.constant(penalty)?, &DataType::Float64)?;
    let value = value.as_primitive::<Float64Type>().iter().next().flatten();
    value
        .filter(|it| (0.0..f64::INFINITY).contains(it))
        .ok_or_else(|| exec_datafusion_err!("the penalty is irregular"))
}
