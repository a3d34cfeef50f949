//! Vectors as an index clusters them: in f32, and for the cosine with the norm 1.

use compute_bridge::{FlatIndex, Metric, Part, norm, steps, with_float};
use core_db::Table;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use crate::indexes::Builder;
use crate::types::tensor::{Real, TensorType, list_parts};
use crate::types::{OrFail, Tensors};

/// Their squares, and sums of those, stay finite in f32.
const LARGEST_NORM: f64 = 1e15;
const ROWS_PER_TASK: usize = 2048;

pub(super) struct Vectors {
    pub index: FlatIndex<f32>,
    pub width: usize,
    /// The rows that can be in a list. The others have no distance that is an ordinary number.
    pub usable: Vec<u32>,
    _memory: MemoryReservation,
}

/// Fills `out` from `vector`, if that can be in a list or look for one.
pub(crate) fn prepared<T: Real>(metric: Metric, vector: Option<&[T]>, out: &mut [f32]) -> bool {
    let Some(vector) = vector.filter(|it| it.len() == out.len()) else { return false };
    let length = norm(vector);
    let scale = if metric == Metric::Cosine { length.recip() } else { 1.0 };
    let is_usable = length * scale < LARGEST_NORM;
    if is_usable {
        out.iter_mut()
            .zip(vector)
            .for_each(|(slot, value)| *slot = (value.widened() * scale) as f32);
    }
    is_usable
}

impl Vectors {
    /// The rows of `arrays`, end to end.
    pub fn new(builder: Builder<'_>, metric: Metric, arrays: &[ArrayRef]) -> Result<Self> {
        let data_type = arrays.first().map(|it| it.data_type());
        let width = data_type.and_then(list_parts).and_then(|(_, size)| size).unwrap_or(1);
        let rows: usize = arrays.iter().map(|it| it.len()).sum();
        let memory =
            builder.engine.memory.reserve("an index", rows * (width + 2) * size_of::<f32>())?;
        let pieces = arrays.iter().flat_map(|it| {
            steps(it.len(), ROWS_PER_TASK).map(|rows| it.slice(rows.start, rows.len()))
        });
        let part = |piece: ArrayRef| {
            let mut values = vec![0.0; piece.len() * width];
            let nulls = with_float!(TensorType::widest(data_type.and_then(TensorType::of)), T => {
                let vectors = Tensors::<T>::new("an index", &piece)?;
                let rows = values.chunks_mut(width).enumerate();
                rows.filter_map(|(row, out)| (!prepared(metric, vectors.if_sound(row), out)).then_some(row)).collect()
            });
            Ok(Part { values: Box::new(values), rows: piece.len(), nulls })
        };
        let pieces = Vec::from_iter(pieces);
        let parts = builder.engine.in_parallel(|| pieces.into_par_iter().map(part).collect())?;
        let index = builder.engine.bridge.build_index(width, parts).or_fail()?.lasting();
        let usable =
            (0..rows as u32).filter(|&row| index.unless_null(row as usize).is_some()).collect();
        Ok(Self { index, width, usable, _memory: memory })
    }

    /// Those of a column at `positions`.
    pub fn at(
        builder: Builder<'_>,
        metric: Metric,
        (table, column): (&Table, usize),
        positions: &[usize],
    ) -> Result<Self> {
        let row_bytes = core_db::least_bytes(table.schema().field(column).data_type());
        let _copy = builder.engine.memory.reserve("an index", positions.len() * row_bytes)?;
        let pieces =
            positions.chunks(ROWS_PER_TASK).map(|it| table.values_at(column, it).or_fail());
        Self::new(builder, metric, &pieces.collect::<Result<Vec<_>>>()?)
    }
}
