//! A relation as the matrices that a kernel takes.

use std::sync::Arc;

use compute_bridge::{Csr, Owner};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::Variable;
use super::relation::{Axis, Indices, Relation, Weights};
use crate::types::OrFail;

/// Each thread reads all entries to fill its band of a dense matrix, which pays only beyond a core's cache.
const LEAST_BAND_CELLS: usize = 1 << 18;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Layout {
    /// Those of the rows, and those of the columns.
    pub variables: [Vec<Variable>; 2],
    pub is_dense: bool,
}

pub(super) struct Operand {
    pub axes: [Axis; 2],
    pub matrices: Matrices,
    /// For one that is kept, so that its dense matrices stay on the GPU.
    pub owner: Option<Owner>,
}

/// One for each measure.
pub(super) enum Matrices {
    Dense(Vec<Weights>),
    Sparse(Vec<Arc<Csr<f64>>>),
}

impl Operand {
    /// Puts each cell of `list` at its position on the two axes. Runs on the current rayon pool.
    pub fn new(
        list: &Relation,
        [(row_axis, rows), (column_axis, columns)]: [(Axis, Indices); 2],
        is_dense: bool,
        memory: &MemoryReservation,
    ) -> Result<Self> {
        let shape = (row_axis.len, column_axis.len);
        let matrices = if is_dense {
            let cells = shape.0.saturating_mul(shape.1);
            let entries = rows
                .iter()
                .zip(&columns)
                .map(|(&row, &column)| row as usize * shape.1 + column as usize);
            if rows.len() == cells && entries.eq(0..cells) {
                // The list is its own matrix.
                Matrices::Dense(list.weights.clone())
            } else {
                memory.try_grow(cells.saturating_mul(list.weights.len() * size_of::<f64>()))?;
                let scatter = |weights| scatter(shape, &rows, &columns, weights);
                let matrices: Vec<_> = list.weights.par_iter().map(scatter).collect();
                let uniform = matrices.iter().filter(|it| matches!(it, Weights::Uniform(_)));
                memory.shrink(cells * uniform.count() * size_of::<f64>());
                Matrices::Dense(matrices)
            }
        } else {
            let mut matrices = Vec::<Arc<Csr<f64>>>::new();
            for weights in &list.weights {
                let twin = list.weights.iter().zip(&matrices).find(|(other, _)| *other == weights);
                if let Some((_, matrix)) = twin {
                    matrices.push(matrix.clone());
                    continue;
                }
                let values = (*weights != Weights::ONES).then(|| weights.to_buffer(rows.len()));
                let weight_bytes = values.as_deref().map_or(0, size_of_val);
                memory.try_grow((rows.len() + shape.0) * size_of::<u32>() + weight_bytes)?;
                let sorting = memory.new_empty();
                sorting.try_grow(Csr::<f64>::sorting_bytes(shape.0, rows.len()))?;
                let matrix = Csr::sorted(shape, &rows, &columns, values.as_deref());
                matrices.push(Arc::new(matrix.or_fail()?));
            }
            Matrices::Sparse(matrices)
        };
        Ok(Self { axes: [row_axis, column_axis], matrices, owner: None })
    }
}

fn scatter(
    (height, width): (usize, usize),
    rows: &[u32],
    columns: &[u32],
    weights: &Weights,
) -> Weights {
    let mut values = vec![0.0; height * width];
    let band = values.len().div_ceil(rayon::current_num_threads()).max(LEAST_BAND_CELLS);
    values.par_chunks_mut(band).enumerate().for_each(|(number, own)| {
        for (entry, (&row, &column)) in rows.iter().zip(columns).enumerate() {
            let cell = row as usize * width + column as usize;
            if let Some(sum) = own.get_mut(cell.wrapping_sub(number * band)) {
                *sum += weights.at(entry);
            }
        }
    });
    Weights::new(values)
}
