//! The matrix of a product, where that is a column: one for all rows, a few that rows share, or one in each row.

use std::sync::Arc;

use compute_bridge::{Csr, FloatType, Node, SMALL_SIDE, Value};
use core_db::row_bytes;
use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::common::{Result, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::assembly::{Assembly, Operand, Spread};
use super::references::{References, no_rows};
use super::stacked::Block;
use super::{Leaf, Role, TensorSpec};
use crate::exprs::CHUNK_ROWS;
use crate::operators::concat::batch_of;
use crate::operators::keys::KeyColumns;
use crate::types::take_rows;
use crate::types::tensor::{Shape, TensorType};

/// With fewer rows than this for each matrix, a batched product is faster than one for each.
pub(super) const FEWEST_ROWS_PER_MATRIX: usize = 8;

impl TensorSpec {
    /// That of the column of references that `leaf` is, which may be narrower than the leaf's own.
    pub(super) fn type_of(&self, leaf: &Leaf) -> Option<TensorType> {
        TensorType::of(self.columns.field(self.references_of(leaf)?).data_type())
    }

    /// Brings together the rows that share their matrices. Runs on the current rayon pool.
    pub(super) fn by_matrix(
        &self,
        batches: Vec<RecordBatch>,
        memory: &MemoryReservation,
    ) -> Result<Vec<RecordBatch>> {
        let matrices = self.leaves.iter().filter(|leaf| leaf.role.is_matrix());
        let columns = Vec::from_iter(matrices.filter_map(|leaf| self.references_of(leaf)));
        if columns.is_empty() || batches.is_empty() {
            return Ok(batches);
        }
        let keys =
            |batch: &RecordBatch| columns.iter().map(|&it| batch.column(it).clone()).collect();
        let (of_row, count) =
            KeyColumns::joined(&Vec::from_iter(batches.iter().map(keys)))?.slots(memory)?;
        let groups = Csr::<f32>::grouping(&of_row, count);
        let matrices = groups.row_lens().filter(|&rows| rows > 0).count();
        if matrices == 1 || matrices * FEWEST_ROWS_PER_MATRIX > of_row.len() {
            return Ok(batches);
        }
        memory.try_grow(batches.iter().map(|it| 3 * row_bytes(it)).sum())?;
        let (all, order) = (batch_of(&batches[0].schema(), &batches)?, groups.into_columns());
        let sorted = order
            .par_chunks(CHUNK_ROWS)
            .map(|rows| take_rows(&all, &UInt32Array::from(rows.to_vec())));
        Ok(vec![batch_of(&all.schema(), &sorted.collect::<Result<Vec<_>>>()?)?])
    }
}

impl Assembly<'_> {
    /// The operand for a `leaf` of matrices. It leaves to the plain `gemm` the `rows` that each have a large one.
    pub fn matrices(
        &mut self,
        spec: &TensorSpec,
        leaf: &Leaf,
        references: &References,
        rows: usize,
    ) -> Result<Operand> {
        let runs = references.runs();
        let block = match references.stacked(self.task)? {
            Some(all) if runs == 1 && references.nulls.is_none() => {
                return self.shared(leaf, &all.row(references.source_row(0))?);
            }
            Some(all) => Some(all.block()?),
            None => None,
        };
        let (float, [height, width]) = match (&block, spec.type_of(leaf)) {
            (Some(block), _) => (block.float, [block.width / block.columns, block.columns]),
            (_, Some(TensorType { dtype, shape: Shape::Matrix(Some(height), Some(width)) })) => {
                (dtype, [height, width])
            }
            _ => return Err(no_rows()),
        };
        let (value, spread) = match &references.index {
            Some(index) if runs == 1 || runs * FEWEST_ROWS_PER_MATRIX <= rows => {
                (self.stack(references, block, width)?, Spread::Runs(self.index(index.clone())))
            }
            _ if height.max(width) <= SMALL_SIDE || spec.needs_program() => {
                (self.gathered(references, Role::Vector)?, Spread::Matrices([height, width]))
            }
            _ => return exec_err!("the rows share no matrix"),
        };
        Ok(Operand::new(self.cast(value, float, leaf.float), spread))
    }

    pub fn cast(&mut self, value: Value, own: FloatType, wanted: FloatType) -> Value {
        if own == wanted { value } else { self.program.push(Node::Cast(value, wanted)) }
    }

    /// All the matrices that `references` refer to, one above another. `block` has them, unless they are computed.
    fn stack(
        &mut self,
        references: &References,
        block: Option<Arc<Block>>,
        width: usize,
    ) -> Result<Value> {
        Ok(match block {
            Some(block) => {
                self.dense(Arc::new(Block { width, ..Block::clone(&block) }), Role::Matrix)
            }
            None => {
                let matrices = self.vectors(references, Role::Vector)?;
                self.program.push(Node::Reshape(matrices, Some(width)))
            }
        })
    }
}

impl Operand {
    /// Each of `rows` times its matrix, or times the transpose of that.
    pub fn product(self, rows: Value, is_transposed: bool) -> Node {
        match self.spread {
            Spread::Shared | Spread::Rows => Node::Product([rows, self.value], is_transposed),
            Spread::Runs(index) => Node::GroupedProduct([rows, self.value], is_transposed, index),
            Spread::Matrices([m, k]) if is_transposed => {
                Node::Matmul([self.value, rows], [m, k, 1])
            }
            Spread::Matrices([k, n]) => Node::Matmul([rows, self.value], [1, k, n]),
        }
    }
}
