//! Evaluates a wide projection on batches that are gathered by bytes.

use std::sync::Arc;

use core_db::row_bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::inputs::{is_in_memory, pieces};
use super::{Batches, Operator, Task};
use crate::exprs::AttachedExpr;
use crate::sources::SegmentScanExec;
use crate::types::first_sizes;
use crate::types::tensor::{Shape, TensorType};

/// Small batches are joined until they are this large.
const GATHERED_BYTES: usize = 64 << 20;
/// A product can be far wider than its input, so its rows are limited too.
const MOST_RESULT_BYTES: usize = 4 << 30;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WideProjectionSpec {
    /// Over the columns of the first input followed by those of the second.
    pub exprs: Vec<AttachedExpr>,
}

/// Many rows of one input, beside one row of the other if there are two.
struct Piece {
    rows: RecordBatch,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
}

impl WideProjectionSpec {
    /// Covers the cross join of `first` and `second` with a piece for each row of the shorter.
    fn pieces_of(
        self: Arc<Self>,
        first: RecordBatch,
        second: Option<RecordBatch>,
    ) -> BoxStream<'static, Result<Piece>> {
        let Some(second) = second else {
            return stream::iter([Ok(Piece {
                rows: first,
                exprs: self.exprs.iter().map(|it| it.0.clone()).collect(),
            })])
            .boxed();
        };
        let boundary = first.num_columns();
        let second_is_constant = second.num_rows() <= first.num_rows();
        let (rows, constants) = if second_is_constant { (first, second) } else { (second, first) };
        let shorter = constants.num_rows();
        let piece = move |row| {
            let bind = |expr: Arc<dyn PhysicalExpr>| {
                let Some(column) = expr.downcast_ref::<Column>() else {
                    return Ok(Transformed::no(expr));
                };
                let is_second = column.index() >= boundary;
                let index = column.index() - if is_second { boundary } else { 0 };
                Ok(Transformed::<Arc<dyn PhysicalExpr>>::yes(
                    match is_second == second_is_constant {
                        true => Arc::new(Literal::new(ScalarValue::try_from_array(
                            constants.column(index),
                            row,
                        )?)),
                        false => Arc::new(Column::new(column.name(), index)),
                    },
                ))
            };
            let exprs = self
                .exprs
                .iter()
                .map(|expr| expr.0.clone().transform_up(bind).data())
                .collect::<Result<_>>()?;
            Ok(Piece { rows: rows.clone(), exprs })
        };
        stream::iter((0..shorter).map(piece)).boxed()
    }

    fn evaluate(task: Arc<Task>, piece: Piece) -> Result<impl Stream<Item = Result<RecordBatch>>> {
        let most_bytes = memory_share(&task, MOST_RESULT_BYTES);
        let rows_at_once = (most_bytes / size_of::<f64>() / piece.widest_row()?).max(1);
        let (schema, batch_size) =
            (task.schema.clone(), task.context.session_config().batch_size());
        let Piece { rows, exprs } = piece;
        let evaluated =
            stream::iter(pieces(rows.num_rows(), rows_at_once)).then(move |(start, len)| {
                let (task, rows, exprs) = (task.clone(), rows.slice(start, len), exprs.clone());
                let values =
                    move |_: &Task| exprs.iter().map(|expr| expr.evaluate(&rows)).collect();
                async move { task.compute::<Vec<_>>(values).await.map(|values| (len, values)) }
            });
        let sliced = move |(len, values): (usize, Vec<ColumnarValue>)| {
            let schema = schema.clone();
            stream::iter(pieces(len, batch_size).map(move |(start, len)| {
                let slice = |value: &ColumnarValue| match value {
                    ColumnarValue::Array(array) => Ok(array.slice(start, len)),
                    ColumnarValue::Scalar(constant) => constant.to_array_of_size(len),
                };
                Ok(RecordBatch::try_new(
                    schema.clone(),
                    values.iter().map(slice).collect::<Result<_>>()?,
                )?)
            }))
        };
        Ok(evaluated.map_ok(sliced).try_flatten())
    }
}

impl Piece {
    /// About the most values that any step makes of one row: a result whose size is in its type, or
    /// else the longer side of a constant matrix.
    fn widest_row(&self) -> Result<usize> {
        let (schema, mut widest) = (self.rows.schema(), 1);
        for expr in &self.exprs {
            expr.apply(|part| {
                let is_leaf = part.children().is_empty();
                let Some(tensor) =
                    part.data_type(&schema).ok().as_ref().and_then(TensorType::of_list)
                else {
                    return Ok(TreeNodeRecursion::Continue);
                };
                if !is_leaf {
                    widest = widest.max(tensor.shape.fixed().map_or(1, Shape::len));
                } else if let Ok(ColumnarValue::Scalar(constant)) = part.evaluate(&self.rows) {
                    widest =
                        first_sizes(&constant.to_array()?)?.into_iter().fold(widest, usize::max);
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(widest)
    }
}

/// `bytes`, or less where the task's partitions together would take too much of the memory limit.
fn memory_share(task: &Task, bytes: usize) -> usize {
    let partitions = task.partition.map_or(1, |(_, partitions)| partitions);
    task.engine.memory.share(bytes.saturating_mul(partitions)) / partitions
}

/// Joins small batches. A batch that is large already, such as a segment, is never copied.
fn gathered(
    batches: BoxStream<'static, Result<RecordBatch>>,
    batch_size: usize,
    most_bytes: usize,
) -> impl Stream<Item = Result<RecordBatch>> {
    stream::try_unfold(Box::pin(batches.peekable()), move |mut batches| async move {
        let is_small = move |batch: &RecordBatch| batch.num_rows() <= batch_size;
        let Some(first) = batches.try_next().await? else { return Ok(None) };
        let (mut size, mut group) = (row_bytes(&first), vec![first]);
        while is_small(&group[0])
            && let Some(Ok(next)) = batches
                .as_mut()
                .next_if(|next| {
                    next.as_ref()
                        .is_ok_and(|next| is_small(next) && size + row_bytes(next) <= most_bytes)
                })
                .await
        {
            size += row_bytes(&next);
            group.push(next);
        }
        Ok(Some((concat_batches(&group[0].schema(), &group)?, batches)))
    })
}

impl Operator for WideProjectionSpec {
    fn runs_per_partition(&self) -> bool {
        true
    }

    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let batches = async move {
            let memory = Arc::new(task.engine.memory.open_account());
            let matrices = match task.inputs.len() {
                1 => None,
                _ => Some((task.whole(1, &memory).await?.rows, memory)),
            };
            let schema = task.inputs[0].schema();
            let parts = task.read(0).await?;
            // Whole segments stay apart, because each by itself can stay on the device.
            let stays_apart = task.inputs[0]
                .downcast_ref::<SegmentScanExec>()
                .map_or(is_in_memory(&task.inputs[0]), |it| !it.has_filter());
            let most_bytes = if stays_apart { 0 } else { memory_share(&task, GATHERED_BYTES) };
            let batches = parts.map(move |part| part?.selection.gather(schema.clone())).boxed();
            let batch_size = task.context.session_config().batch_size();
            let pieces = gathered(batches, batch_size, most_bytes).map_ok(move |rows| {
                self.clone().pieces_of(rows, matrices.as_ref().map(|(rows, _)| rows.clone()))
            });
            Ok(pieces
                .try_flatten()
                .map(move |piece| Self::evaluate(task.clone(), piece?))
                .try_flatten())
        };
        batches.try_flatten_stream().boxed()
    }
}
