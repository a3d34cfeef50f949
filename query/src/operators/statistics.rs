//! Statistics of a whole stored table, taken a segment at a time.
//!
//! DataFusion would deal the rows out in small batches. A whole segment is one kernel call, on all
//! threads or on the copy that the GPU already has.

use std::sync::Arc;

use compute_bridge::{Csr, Gathered, GroupGram, GroupSummary, Matrix, with_float};
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::Serialize;

use super::{Batches, Fallback, Operator, Plan, Task};
use crate::exprs::{Attached, BoundExpr, StateOf};
use crate::functions::aggregates::{Statistic, without_null_rows};
use crate::sources::InputRows;
use crate::types::tensor::{Real, TensorType};
use crate::types::{OrFail, Tensors, dense_column};

#[derive(Debug, Serialize)]
pub(crate) struct StatisticsSpec {
    /// One for each column of the result, with its arguments.
    pub summaries: Vec<(Summary, Vec<BoundExpr>)>,
    pub fallback: Fallback,
}

#[derive(Debug, Serialize)]
pub(crate) enum Summary {
    Statistic(Attached<Statistic>),
    /// The state of a statistic, for another process to merge.
    State(Attached<Statistic>),
    /// The sum of the outer products of two columns, of which one may be a scalar.
    OuterProducts,
}

impl StatisticsSpec {
    fn summarise(&self, task: &Task, segments: &[InputRows]) -> Result<RecordBatch> {
        let column =
            |((summary, arguments), data_type): (&(Summary, Vec<BoundExpr>), &DataType)| {
                let mut parts = segments.iter().map(|segment| -> Result<Vec<ArrayRef>> {
                    arguments.iter().map(|argument| argument.on(&segment.selection)).collect()
                });
                match (summary, TensorType::of(data_type)) {
                    (Summary::Statistic(statistic) | Summary::State(statistic), _) => {
                        let mut observations = statistic.start(data_type.clone());
                        parts.try_for_each(|part| observations.update_batch(&part?))?;
                        match summary {
                            Summary::State(_) => {
                                StateOf::pack(observations.state()?, data_type)?.to_array()
                            }
                            _ => observations.evaluate()?.to_array(),
                        }
                    }
                    (_, Some(result)) => {
                        with_float!(result.dtype, T => outer_products::<T>(task, parts, result))
                    }
                    (_, None) => exec_err!("no sum of outer products is a {data_type}"),
                }
            };
        let types = task.schema.fields().iter().map(|field| field.data_type());
        let columns = self.summaries.iter().zip(types).map(column).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(task.schema.clone(), columns)?)
    }
}

/// Aᵀ · B in f64, over all `parts` of the two columns. It leaves to the plain plan a sum that has no rows, or faulty ones.
fn outer_products<T: Real>(
    task: &Task,
    parts: impl Iterator<Item = Result<Vec<ArrayRef>>>,
    result: TensorType,
) -> Result<ArrayRef> {
    let irregular = || exec_datafusion_err!("the rows do not make two matrices");
    let mut sums = Vec::new();
    for part in parts {
        let part = without_null_rows(&part?)?;
        let [a, b] = [Tensors::<T>::new("sum", &part[0])?, Tensors::new("sum", &part[1])?];
        let (a, b) = a.dense().zip(b.dense()).ok_or_else(irregular)?;
        let owners = [a, b].map(|(_, values)| task.kernels.owner_of(values));
        let rows = part[0].len();
        if rows == 0 {
            continue;
        }
        let [a, b] = [(a, &owners[0]), (b, &owners[1])].map(|((shape, values), owner)| {
            let matrix = Matrix::new(values, rows, shape.len()).or_fail()?.owned_by(owner.as_ref());
            Result::<_>::Ok(Gathered { matrix: matrix.into(), index: None })
        });
        let all = Csr::<f64>::new([0, rows as u32], Vec::from_iter(0..rows as u32), None, rows)
            .or_fail()?;
        let op = GroupGram::new(&all, a?, GroupSummary::Products(b?, false)).or_fail()?;
        let product = task.kernels.run(&task.engine, &op)?;
        sums.resize(product.len(), 0.0);
        sums.iter_mut().zip(&*product).for_each(|(sum, term)| *sum += term);
    }
    let shape = result.shape.fixed().filter(|_| !sums.is_empty()).ok_or_else(irregular)?;
    dense_column(
        result,
        shape,
        1,
        sums.into_iter().map(|it| T::rounded(it).canonical()).collect(),
        None,
    )
}

impl Operator for StatisticsSpec {
    fn gives_few_rows(&self, _: &[Plan]) -> bool {
        true
    }

    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let (spec, own) = (self.clone(), task.clone());
        let lowered = async move {
            let segments: Vec<_> = own.read(0).await?.try_collect().await?;
            let row = own.compute(move |task| spec.summarise(task, &segments)).await?;
            Ok(stream::iter([Ok(row)]).boxed())
        };
        let or_fallback =
            move |failure| std::future::ready(self.fallback.take_over(failure, &task));
        lowered.or_else(or_fallback).try_flatten_stream().boxed()
    }
}
