//! `solve` for many rows that share their matrix. That is inverted once, and the rest is products.
//!
//! A step of refinement makes the answer as accurate as an elimination's, and shows where it is not.

use std::sync::Arc;

use algebra::{Goal, HEAVY_CANCELLATION, System};
use compute_bridge::{
    Element, Elimination, FloatType, Function, Node, Program, RowFunction, RowIndex, SMALL_SIDE,
    Value, with_float,
};
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use super::assembly::{Assembly, Operand, Spread};
use super::matrices::FEWEST_ROWS_PER_MATRIX;
use super::references::References;
use super::stacked::Block;
use super::{Leaf, Role, TensorSpec};
use crate::operators::Task;
use crate::types::OrFail;

/// The error that is left after a correction is about the square of its share.
const LARGEST_CORRECTION: f64 = 1e-8;

/// What goes with the matrices of an [`Operand`], which are then in f64.
#[derive(Clone, Copy)]
pub(super) struct Inverse {
    matrices: Value,
    largest_correction: Value,
    /// Of the right sides, and of the solutions.
    float: FloatType,
}

impl Assembly<'_> {
    /// The operand for a `leaf` of square matrices, which is a constant unless it has `references`.
    pub fn system(
        &mut self,
        spec: &TensorSpec,
        (leaf, side): (&Leaf, usize),
        references: Option<&References>,
        rows: usize,
    ) -> Result<Operand> {
        let (task, runs) = (self.task, references.map_or(1, References::runs));
        let is_shared = runs * FEWEST_ROWS_PER_MATRIX <= rows;
        let block = match references {
            None if !is_shared && side <= SMALL_SIDE => {
                return self.shared(leaf, &task.constant(&leaf.expr)?);
            }
            Some(references) if !is_shared && side <= SMALL_SIDE => {
                let (own, float) = (
                    self.gathered(references, Role::Vector)?,
                    spec.type_of(leaf).map(|it| it.dtype),
                );
                return Ok(Operand::new(
                    self.cast(own, float.unwrap_or(leaf.float), leaf.float),
                    Spread::Rows,
                ));
            }
            _ if !is_shared && !spec.needs_program() => {
                return exec_err!("the rows share no system");
            }
            None => Arc::new(
                with_float!(leaf.float, T => self.constant::<T>(&task.constant(&leaf.expr)?, Role::Vector))?,
            ),
            Some(references) => Assembly::new(task).block(references)?,
        };

        let (mut firsts, mut of_row) = (Vec::with_capacity(runs), Vec::with_capacity(rows));
        for row in (0..rows).map(|row| references.map_or(0, |it| it.source_row(row))) {
            firsts.extend((firsts.last() != Some(&row)).then_some(row));
            of_row.push(firsts.len() as u32 - 1);
        }
        let _copies =
            task.engine.memory.reserve("solve", 2 * runs * side * side * size_of::<f64>())?;
        let mut matrices: Vec<_> = with_float!(block.float, T => block.rows::<T>(firsts.into_iter()).iter().map(|it| it.widened()).collect());
        let inverses = invert(task, &mut matrices, side)?;
        let spread = match runs {
            1 => Spread::Shared,
            _ => Spread::Runs(self.index(Arc::new(RowIndex::new(of_row, runs).or_fail()?))),
        };
        let [value, matrices] =
            [matrices, inverses].map(|it| self.dense(Arc::new(Block::of(it, side)), Role::Matrix));
        let largest_correction =
            self.dense(Arc::new(Block::of(vec![LARGEST_CORRECTION], 1)), Role::Scalar);
        Ok(Operand {
            value,
            spread,
            inverse: Some(Inverse { matrices, largest_correction, float: leaf.float }),
        })
    }
}

/// Gives NaNs for each of the `matrices` that may be singular. One that is not finite becomes zeros.
fn invert(task: &Task, matrices: &mut [f64], side: usize) -> Result<Vec<f64>> {
    let spoiled = matrices.chunks_mut(side * side).filter(|it| !it.iter().all(|it| it.is_finite()));
    spoiled.for_each(|matrix| matrix.fill(0.0));
    let count = matrices.len() / (side * side);
    let system = System::batch(count, matrices, (side, side), Goal::Inverse)
        .map_err(|cause| exec_datafusion_err!("{cause}"))?;
    let found = task.kernels.run(&task.engine, &Elimination::new(system, None))?;
    let (survivals, mut inverses) =
        (found[..count * side].chunks(side), found[count * side..].to_vec());
    for (inverse, survivals) in inverses.chunks_mut(side * side).zip(survivals) {
        if !survivals.iter().all(|&share| share > HEAVY_CANCELLATION) {
            inverse.fill(f64::NAN);
        }
    }
    Ok(inverses)
}

impl Inverse {
    /// The solution of `system` for each of `rows`. It is not finite where the correction was too large.
    pub fn solve(self, program: &mut Program, system: Operand, rows: Value) -> Value {
        use Function::{Add, Divide, Equal, Less, Multiply, Subtract};
        let mut push = |node| program.push(node);
        let (inverse, is_narrow) =
            (Operand { value: self.matrices, ..system }, self.float == FloatType::F32);
        let right = if is_narrow { push(Node::Cast(rows, FloatType::F64)) } else { rows };
        let first = push(inverse.product(right, true));
        let reached = push(system.product(first, true));
        let residual = push(Node::Apply(Subtract, [right, reached]));
        let correction = push(inverse.product(residual, true));
        let [size, change] = [first, correction].map(|it| push(Node::Row(RowFunction::Norm, it)));
        let allowed = push(Node::Apply(Multiply, [size, self.largest_correction]));
        let [is_less, is_equal] = [Less, Equal].map(|it| push(Node::Apply(it, [change, allowed])));
        let is_settled = push(Node::Apply(Add, [is_less, is_equal]));
        let refined = push(Node::Apply(Add, [first, correction]));
        let solution = push(Node::Apply(Divide, [refined, is_settled]));
        if is_narrow { push(Node::Cast(solution, self.float)) } else { solution }
    }
}
