//! Evaluates a wide projection on batches that are gathered by bytes.

use std::sync::Arc;

use core_db::row_bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt};

use super::WideProjection;
use crate::engine::blocking;
use crate::lowering::exec::{
    Body, Compiler, Inputs, LoweredExec, is_stored, large_batches, pieces, whole,
};
use crate::memory::HostMemory;
use crate::tensor::{Shape, TensorType, first_sizes};

/// Small batches are joined until they are this large.
const GATHERED_BYTES: usize = 64 << 20;
/// A product can be far wider than its input, so its rows are limited too.
const MOST_RESULT_BYTES: usize = 4 << 30;

#[derive(Debug)]
struct Projecting {
    memory: Arc<HostMemory>,
    schema: SchemaRef,
    /// Over the columns of the first input followed by those of the second.
    exprs: Vec<Arc<dyn PhysicalExpr>>,
}

/// Many rows of one input, beside one row of the other if there are two.
struct Task {
    rows: RecordBatch,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
}

impl WideProjection {
    pub fn plan(
        &self,
        memory: &Arc<HostMemory>,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = self
            .inputs
            .iter()
            .try_fold(DFSchema::empty(), |columns, input| columns.join(input.schema()))?;
        let exprs = self
            .exprs
            .iter()
            .map(|expr| compiler.compile(expr, &columns))
            .collect::<Result<_>>()?;
        let schema = self.schema.inner().clone();
        Ok(LoweredExec::plan(
            "WideProjectionExec",
            self.description(),
            Projecting { memory: memory.clone(), schema: schema.clone(), exprs },
            inputs,
            schema,
        ))
    }
}

impl Projecting {
    /// Covers the cross join of `first` and `second` with a task for each row of the shorter.
    fn tasks(
        self: Arc<Self>,
        first: RecordBatch,
        second: Option<RecordBatch>,
    ) -> BoxStream<'static, Result<Task>> {
        let Some(second) = second else {
            return stream::iter([Ok(Task { rows: first, exprs: self.exprs.clone() })]).boxed();
        };
        let boundary = first.num_columns();
        let second_is_constant = second.num_rows() <= first.num_rows();
        let (rows, constants) = if second_is_constant { (first, second) } else { (second, first) };
        let shorter = constants.num_rows();
        let task = move |row| {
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
                .map(|expr| expr.clone().transform_up(bind).data())
                .collect::<Result<_>>()?;
            Ok(Task { rows: rows.clone(), exprs })
        };
        stream::iter((0..shorter).map(task)).boxed()
    }

    fn evaluate(
        self: Arc<Self>,
        task: Task,
        batch_size: usize,
    ) -> Result<impl Stream<Item = Result<RecordBatch>>> {
        let rows_at_once =
            (self.memory.share(MOST_RESULT_BYTES) / size_of::<f64>() / task.widest_row()?).max(1);
        let Task { rows, exprs } = task;
        let evaluated =
            stream::iter(pieces(rows.num_rows(), rows_at_once)).then(move |(start, len)| {
                let (rows, exprs) = (rows.slice(start, len), exprs.clone());
                blocking(move || {
                    Ok((
                        len,
                        exprs
                            .iter()
                            .map(|expr| expr.evaluate(&rows))
                            .collect::<Result<Vec<_>>>()?,
                    ))
                })
            });
        let sliced = move |(len, values): (usize, Vec<ColumnarValue>)| {
            let schema = self.schema.clone();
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

impl Task {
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

impl Body for Projecting {
    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.exprs.iter().collect()
    }

    fn run(
        self: Arc<Self>,
        inputs: Inputs,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let batch_size = context.session_config().batch_size();
        let batches = async move {
            let memory = Arc::new(self.memory.open_account());
            let matrices = match inputs.get(1) {
                Some(matrices) => {
                    Some((whole(matrices.clone(), context.clone(), &memory).await?.rows, memory))
                }
                None => None,
            };
            let body = self.clone();
            // Segments stay apart, because each by itself can stay on the device.
            let most_bytes =
                if is_stored(&inputs[0]) { 0 } else { self.memory.share(GATHERED_BYTES) };
            let tasks =
                gathered(large_batches(inputs[0].clone(), context)?, batch_size, most_bytes)
                    .map_ok(move |rows| {
                        body.clone().tasks(rows, matrices.as_ref().map(|(rows, _)| rows.clone()))
                    });
            Ok(tasks
                .try_flatten()
                .map(move |task| self.clone().evaluate(task?, batch_size))
                .try_flatten())
        };
        batches.try_flatten_stream().boxed()
    }
}
