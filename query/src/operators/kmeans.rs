//! Runs `kmeans`. Stored vectors are read where they lie.

use std::sync::Arc;

use compute_bridge::{Part, with_float};
use core_db::row_bytes;
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::common::{Result, exec_err, internal_err};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde::Serialize;

use super::arguments::Arguments;
use super::inputs::is_in_memory;
use super::{Batches, Operator, Task};
use crate::exprs::{BoundExpr, RowSelection};
use crate::functions::table_functions::Function;
use crate::indexes::kmeans::{Clusters, Points};
use crate::sources::InputRows;
use crate::types::tensor::{Real, Shape, TensorType};
use crate::types::{OrFail, Tensors, dense_column};

const MOST_CLUSTERS: usize = 1 << 20;
const MOST_ITERATIONS: usize = 1_000_000;

#[derive(Debug, Serialize)]
pub(crate) struct KMeansSpec {
    pub scalars: Vec<(String, BoundExpr)>,
}

impl Operator for KMeansSpec {
    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let rows = async move {
            let arguments = Arguments::new(Function::KMeans, &self.scalars)?;
            let memory = Arc::new(task.engine.memory.open_account());
            // Either way the rows come in one order, so that a seed always means the same.
            let input = match is_in_memory(&task.inputs[0]) {
                true => {
                    task.read(0).await?.map_ok(|it: InputRows| it.selection).try_collect().await?
                }
                false => vec![RowSelection::all(task.whole(0, &memory).await?.rows)],
            };
            let Some(vector) = TensorType::of(task.schema.field(1).data_type()) else {
                return internal_err!("a centroid is no vector");
            };
            task.compute(move |task| with_float!(vector.dtype, T => clusters::<T>(task, &arguments, &input, vector, &memory))).await
        };
        rows.into_stream().boxed()
    }
}

fn clusters<T: Real>(
    task: &Task,
    arguments: &Arguments,
    input: &[RowSelection],
    vector: TensorType,
    memory: &MemoryReservation,
) -> Result<RecordBatch> {
    let (k, iterations) = (
        arguments.count("k", 1, 1..=MOST_CLUSTERS)?,
        arguments.count("iterations", 20, 0..=MOST_ITERATIONS)?,
    );
    let seed = arguments.count("seed", 0, 0..=usize::MAX)? as u64;
    let (mut columns, mut rows, mut width, mut start) = (Vec::new(), Vec::new(), None, 0);
    for selection in input {
        let column = selection.batch.column(0);
        let is_converted = *column.data_type() != vector.data_type();
        memory.try_grow(if is_converted { 2 * row_bytes(&selection.batch) } else { 0 })?;
        let vectors = Tensors::<T>::new("kmeans", column)?;
        for row in (0..selection.len()).map(|at| selection.row(at)) {
            let Some(len) = vectors.get(row)?.map(|it| it.values.len()) else { continue };
            match *width.get_or_insert(len) {
                0 => return exec_err!("kmeans: a vector is empty"),
                known if known != len => {
                    return exec_err!("kmeans: the shapes [{known}] and [{len}] differ");
                }
                _ => rows.push((start + row) as u32),
            }
        }
        start += column.len();
        columns.push(vectors);
    }
    let Some(width) = width.filter(|_| rows.len() >= k) else {
        return exec_err!(
            "kmeans: {k} clusters need as many vectors, but there are {}",
            rows.len()
        );
    };
    let part = |vectors: &Tensors<T>| {
        let packed = vectors.packed(width, memory)?;
        Ok(Part { values: Box::new(packed.values), rows: packed.rows, nulls: packed.nulls })
    };
    let index = task
        .engine
        .bridge
        .build_index(width, columns.iter().map(part).collect::<Result<_>>()?)
        .or_fail()?
        .lasting();
    let points = Points::new(&task.engine, &task.kernels, (&index, width), &rows)?;
    let Clusters { centroids, sizes } =
        points.cluster(k, iterations, seed, task.engine.progress.reporter(iterations))?;
    if sizes.len() < k {
        return exec_err!(
            "kmeans: {k} clusters need as many distinct vectors, but there are {}",
            sizes.len()
        );
    }
    let columns: [ArrayRef; 3] = [
        Arc::new(Int64Array::from_iter_values(1..=k as i64)),
        dense_column::<T>(vector, Shape::Vector(width), k, centroids.into(), None)?,
        Arc::new(Int64Array::from_iter_values(sizes.into_iter().map(|it| it as i64))),
    ];
    Ok(RecordBatch::try_new(task.schema.clone(), columns.into())?)
}
