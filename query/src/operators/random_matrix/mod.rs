//! `random_matrix`: its cells as rows, and sums over them that never make those rows.

mod sums;

use std::sync::Arc;

use compute_bridge::RandomMatrix;
use datafusion::arrow::array::{ArrayRef, Float32Array, Int64Array, RecordBatch};
use datafusion::common::Result;
use futures::{StreamExt, TryFutureExt, stream};
use serde::Serialize;

pub(crate) use self::sums::{RandomSumsSpec, Total, TotalKind};
use super::{Arguments, Batches, Operator, Task};
use crate::exprs::BoundExpr;
use crate::functions::table_functions::Function;

/// A batch also ends after this many blocks, so that a matrix with few cells can be cancelled.
const BLOCKS_PER_BATCH: usize = 1 << 16;

#[derive(Debug, Serialize)]
pub(crate) struct RandomMatrixSpec {
    pub scalars: Vec<(String, BoundExpr)>,
}

impl RandomMatrixSpec {
    /// With `is_pattern`, every cell is 1.
    fn matrix(&self, is_pattern: bool) -> Result<RandomMatrix> {
        let arguments = Arguments::new(Function::RandomMatrix, &self.scalars)?;
        let lines = |name| arguments.count(name, 0, 0..=i32::MAX as usize);
        let bound = |name| {
            if is_pattern { Ok(1.0) } else { arguments.signed(name, 1.0).map(|it| it as f32) }
        };
        let (density, seed) =
            (arguments.signed("density", 0.0)?, arguments.count("seed", 0, 0..=usize::MAX)? as u64);
        RandomMatrix::new(
            [lines("rows")?, lines("cols")?],
            density,
            seed,
            [bound("low")?, bound("high")?],
        )
        .map_err(|cause| arguments.function.misuse(cause))
    }
}

impl Operator for RandomMatrixSpec {
    fn expected_rows(&self) -> Option<usize> {
        self.matrix(true).ok().map(|it| it.cells() as usize)
    }

    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let batches = async move {
            let (matrix, batch_rows) =
                (self.matrix(false)?, task.context.session_config().batch_size());
            let (rows, blocks) = (
                if matrix.cells() > 0.0 { matrix.shape[0] as u32 } else { 0 },
                matrix.blocks() as u32,
            );
            let mut places = (0..rows)
                .flat_map(move |row| (0..blocks).map(move |block| (row, block)))
                .peekable();
            let next =
                move || {
                    places.peek()?;
                    let (mut i, mut j, mut v, mut cells) =
                        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
                    for (row, block) in places.by_ref().take(BLOCKS_PER_BATCH) {
                        matrix.visit_block(row, block, |column, value| {
                            cells.push((i64::from(column) + 1, value))
                        });
                        cells.sort_unstable_by_key(|cell| cell.0);
                        for (column, value) in cells.drain(..) {
                            i.push(i64::from(row) + 1);
                            j.push(column);
                            v.push(value);
                        }
                        if v.len() >= batch_rows {
                            break;
                        }
                    }
                    let columns: [ArrayRef; 3] = [
                        Arc::new(Int64Array::from(i)),
                        Arc::new(Int64Array::from(j)),
                        Arc::new(Float32Array::from(v)),
                    ];
                    Some(task.kernels.check_cancelled().and_then(|()| {
                        Ok(RecordBatch::try_new(task.schema.clone(), columns.into())?)
                    }))
                };
            Ok(stream::iter(std::iter::from_fn(next)))
        };
        batches.try_flatten_stream().boxed()
    }
}
