//! Items that have come through joins as the positions of their stored vectors.

use core_db::row_bytes;
use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::ITEMS;
use super::items::{PIECE_ROWS, Piece};
use crate::exprs::RowSelection;
use crate::operators::Task;
use crate::sources::InputRows;

/// Copying the vectors of fewer than one row in this many costs less than indexing their table.
const LEAST_SHARE_INDEXED: usize = 1000;

/// The rows of `share` in the order of the positions in their `column`, with the vectors at those.
/// `stored` has all rows of the table.
pub(super) fn pieces(
    task: &Task,
    share: &[InputRows],
    column: usize,
    stored: &[InputRows],
    memory: &MemoryReservation,
) -> Result<Vec<Piece>> {
    let schema = task.inputs[ITEMS].schema();
    let batches = share.iter().map(|rows| rows.selection.gather(schema.clone()));
    let rows = RowSelection::all(concat_batches(&schema, &batches.collect::<Result<Vec<_>>>()?)?);
    memory.try_grow(row_bytes(&rows.batch) + rows.len() * size_of::<u32>())?;
    // An outer join leaves NULLs, which go last.
    let positions = rows.batch.column(column).as_primitive::<UInt64Type>();
    let mut order = Vec::from_iter(positions.iter().map(|it| it.unwrap_or(u64::MAX)).zip(0..));
    task.engine.in_parallel(|| {
        order.par_sort_unstable();
        Ok(())
    })?;

    let table_rows: usize = stored.iter().map(|part| part.selection.len()).sum();
    let is_indexed = order.len() * LEAST_SHARE_INDEXED >= table_rows;
    let piece = |own: &[(u64, usize)], vectors, chunk| Piece {
        chosen: rows.only(own.iter().map(|&(_, row)| row)),
        fetched: Some((column, vectors)),
        chunk,
        start: 0,
    };
    let (mut pieces, mut rest) = (Vec::new(), &order[..]);
    for part in stored {
        // Positions also count the rows that are deleted.
        let (all, start) =
            (RowSelection::all(part.selection.batch.clone()), part.first_position as u64);
        let (own, end);
        end = start + all.len() as u64;
        (own, rest) = rest.split_at(rest.partition_point(|&(position, _)| position < end));
        pieces.extend(own.chunks(PIECE_ROWS).map(|own| {
            let vectors = all.only(own.iter().map(|(position, _)| (position - start) as usize));
            piece(
                own,
                vectors,
                part.chunk(0).filter(|_| is_indexed).map(|it| (it.clone(), part.first_row)),
            )
        }));
    }
    if let Some(vectors) = task.inputs.last().filter(|_| !rest.is_empty()) {
        let null = new_null_array(vectors.schema().field(0).data_type(), 1);
        let batch = RecordBatch::try_from_iter([("NULL", null)])?;
        pieces.extend(rest.chunks(PIECE_ROWS).map(|own| {
            let rows = Some(UInt32Array::from(vec![0; own.len()]));
            piece(own, RowSelection { batch: batch.clone(), rows }, None)
        }));
    }
    Ok(pieces)
}
