//! Joins the programs of an operator and of those that deferred to it, and runs them on a piece.

use std::collections::HashMap;
use std::sync::Arc;

use compute_bridge::{Data, Dense, Matrix, Node, Program, RowIndex, Segment, Value, with_float};
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::ArrowPrimitiveType;
use datafusion::common::{Result, exec_err, internal_err};

use super::groups::{Groups, Sparse};
use super::piece::Piece;
use super::references::{References, Vectors, find_spec, no_rows};
use super::stacked::Block;
use super::systems::Inverse;
use super::{Leaf, Output, Role, Summary, TensorSpec, Terms};
use crate::operators::Task;
use crate::types::tensor::{Real, Shape};
use crate::types::{OrFail, Tensors, convert};

enum Input {
    Dense(Arc<Block>),
    Index(Arc<RowIndex>),
    Sparse(Arc<Sparse>),
}

impl Input {
    fn address(&self) -> usize {
        match self {
            Self::Dense(it) => Arc::as_ptr(it).addr(),
            Self::Index(it) => Arc::as_ptr(it).addr(),
            Self::Sparse(it) => Arc::as_ptr(it).addr(),
        }
    }

    fn segments<T: Real>(&self) -> Vec<Segment<'_, T>> {
        if let Self::Dense(block) = self { block.segments() } else { Vec::new() }
    }
}

pub(super) struct Assembly<'a> {
    pub task: &'a Task,
    pub program: Program,
    inputs: Vec<Input>,
    /// By the id of their operator and their number there.
    leaves: HashMap<(usize, usize), Operand>,
}

/// A leaf in the joined program.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub value: Value,
    pub spread: Spread,
    /// For a system that rows share.
    pub inverse: Option<Inverse>,
}

impl Operand {
    pub fn new(value: Value, spread: Spread) -> Self {
        Self { value, spread, inverse: None }
    }
}

/// How the rows of a piece get their values of an operand.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spread {
    /// All have the same.
    Shared,
    /// Each has its own.
    Rows,
    /// Each has its own matrix, of these sides.
    Matrices([usize; 2]),
    /// This index picks from a stack of matrices.
    Runs(usize),
}

impl<'a> Assembly<'a> {
    pub fn new(task: &'a Task) -> Self {
        Self { task, program: Program::default(), inputs: Vec::new(), leaves: HashMap::new() }
    }

    /// Adds what `value` of the program of `spec` needs. It fails if an operand is irregular.
    pub fn add(&mut self, spec: &TensorSpec, piece: &Piece, value: Value) -> Result<Value> {
        let numbers = spec.program.inputs_of(value);
        for &number in &numbers {
            if !self.leaves.contains_key(&(spec.id, number)) {
                let references = piece.leaves.get(number).and_then(Option::as_deref);
                let own = self.leaf(spec, &spec.leaves[number], references, piece.len)?;
                self.leaves.insert((spec.id, number), own);
            }
        }
        let operands = Vec::from_iter(numbers.iter().map(|&it| self.leaves[&(spec.id, it)]));
        let find =
            |value| operands.iter().find(|it| it.spread != Spread::Rows && it.value == value);
        let value = self.program.splice(&spec.program, value, |program, node| match node {
            Node::Vectors(leaf) | Node::Scalars(leaf) => self.leaves[&(spec.id, leaf)].value,
            Node::Product([rows, matrix], is_transposed) if let Some(own) = find(matrix) => {
                program.push(own.product(rows, is_transposed))
            }
            Node::Solve([matrix, rows])
                if let Some(own @ Operand { inverse: Some(inverse), .. }) = find(matrix) =>
            {
                inverse.solve(program, *own, rows)
            }
            other => program.push(other),
        });
        let is_lone = operands.iter().all(|it| it.spread == Spread::Shared);
        if is_lone { self.repeated(value, piece.len) } else { Ok(value) }
    }

    /// A lone row, for each of `rows`.
    fn repeated(&mut self, value: Value, rows: usize) -> Result<Value> {
        if rows == 1 {
            return Ok(value);
        }
        let index = self.index(Arc::new(RowIndex::new(vec![0; rows], 1).or_fail()?));
        Ok(self.program.push(Node::Gather(value, index)))
    }

    fn leaf(
        &mut self,
        spec: &TensorSpec,
        leaf: &Leaf,
        references: Option<&References>,
        rows: usize,
    ) -> Result<Operand> {
        match references {
            _ if let Role::System { side } = leaf.role => {
                self.system(spec, (leaf, side), references, rows)
            }
            None => self.shared(leaf, &self.task.constant(&leaf.expr)?),
            Some(references) if leaf.role == Role::Matrix => {
                self.matrices(spec, leaf, references, rows)
            }
            Some(references) => {
                Ok(Operand::new(self.gathered(references, leaf.role)?, Spread::Rows))
            }
        }
    }

    pub fn shared(&mut self, leaf: &Leaf, value: &ArrayRef) -> Result<Operand> {
        let block = with_float!(leaf.float, T => self.constant::<T>(value, leaf.role))?;
        Ok(Operand::new(self.dense(Arc::new(block), leaf.role), Spread::Shared))
    }

    /// The vector of each of `references`.
    pub fn gathered(&mut self, references: &References, role: Role) -> Result<Value> {
        let vectors = self.vectors(references, role)?;
        let Some(index) = &references.index else { return Ok(vectors) };
        let index = self.index(index.clone());
        Ok(self.program.push(Node::Gather(vectors, index)))
    }

    /// All that `references` refer to, which it computes unless they are in memory.
    pub fn block(mut self, references: &References) -> Result<Arc<Block>> {
        if let Some(vectors) = references.stacked(self.task)? {
            return vectors.block();
        }
        let vectors = self.vectors(references, Role::Vector)?;
        let (shape, values) = self.run(&[vectors])?.pop().ok_or_else(no_rows)?;
        let segments = vec![(values, None)];
        Ok(Arc::new(Block {
            float: shape.float(),
            width: shape.width,
            columns: shape.width,
            segments,
            owner: None,
        }))
    }

    /// All that `references` refer to.
    pub fn vectors(&mut self, references: &References, role: Role) -> Result<Value> {
        let Vectors::Deferred { id, output, prepared } = &references.vectors else {
            let block = references.stacked(self.task)?.ok_or_else(no_rows)?.block()?;
            return Ok(self.dense(block, role));
        };
        let (spec, prepared) =
            (find_spec(&self.task.inputs[0], *id)?, prepared.upgrade().ok_or_else(no_rows)?);
        let piece = &prepared.pieces[0];
        match (&spec.outputs[*output], &piece.groups) {
            (Output::Deferred(value), _) => self.add(&spec, piece, *value),
            (Output::Reduced(reduce, terms), Some(groups)) => {
                let of_terms = piece.leaves[terms.vectors].as_ref().ok_or_else(no_rows)?;
                let mut vectors = self.vectors(of_terms, Role::Vector)?;
                if spec.leaves[terms.vectors].float != terms.float {
                    vectors = self.program.push(Node::Cast(vectors, terms.float));
                }
                let sparse = self.sparse(groups, terms)?;
                Ok(self.program.push(Node::Reduce(*reduce, vectors, sparse)))
            }
            (Output::Summarised(Summary::Products(other, is_mean), terms), Some(groups)) => {
                let [x, y] = [terms.vectors, *other].map(|leaf| {
                    self.gathered(piece.leaves[leaf].as_ref().ok_or_else(no_rows)?, Role::Vector)
                });
                let sparse = self.sparse(groups, terms)?;
                Ok(self.program.push(Node::GroupCross([x?, y?], *is_mean, sparse)))
            }
            (other, _) => internal_err!("{other:?} is not deferred"),
        }
    }

    fn sparse(&mut self, groups: &Groups, terms: &Terms) -> Result<usize> {
        Ok(self
            .number(Input::Sparse(groups.sparse[terms.shared_with].clone().ok_or_else(no_rows)?)))
    }

    pub fn index(&mut self, index: Arc<RowIndex>) -> usize {
        self.number(Input::Index(index))
    }

    pub fn constant<T: Real>(&self, value: &ArrayRef, role: Role) -> Result<Block> {
        if role == Role::Scalar {
            // The plain function may refuse a number that is too large for its type.
            convert(value, &T::Arrow::DATA_TYPE)?;
        }
        let tensors = Tensors::<T>::new("a tensor program", value)?;
        let (values, width) = match tensors.dense() {
            Some((Shape::Matrix(_, columns), values))
                if role == Role::Matrix && !values.is_empty() =>
            {
                (values, columns)
            }
            Some((shape, values)) if !values.is_empty() && value.logical_null_count() == 0 => {
                (values, shape.len())
            }
            _ => return exec_err!("a constant is NULL, empty or faulty"),
        };
        let segments = vec![(values.inner().clone(), self.task.kernels.owner_of(values))];
        Ok(Block { float: T::FLOAT_TYPE, width, columns: width, segments, owner: None })
    }

    pub fn dense(&mut self, block: Arc<Block>, role: Role) -> Value {
        let number = self.number(Input::Dense(block));
        self.program.push(if role == Role::Scalar {
            Node::Scalars(number)
        } else {
            Node::Vectors(number)
        })
    }

    fn number(&mut self, input: Input) -> usize {
        self.inputs.iter().position(|known| known.address() == input.address()).unwrap_or_else(
            || {
                self.inputs.push(input);
                self.inputs.len() - 1
            },
        )
    }

    pub fn run(self, outputs: &[Value]) -> Result<Vec<(compute_bridge::Shape, Buffer)>> {
        let segments = Vec::from_iter(
            self.inputs.iter().map(|it| (it.segments::<f32>(), it.segments::<f64>())),
        );
        let mut data = Vec::new();
        for (input, segments) in self.inputs.iter().zip(&segments) {
            data.push(match input {
                Input::Dense(block) => Data::Dense(matrix(block, segments)?),
                Input::Index(index) => Data::Index(index),
                Input::Sparse(sparse) => sparse.data(),
            });
        }
        self.task.kernels.run_program(&self.task.engine, (&self.program, outputs), &data)
    }
}

/// `block`, given its segments in either type.
pub(super) fn matrix<'a>(
    block: &'a Block,
    (single, double): &'a (Vec<Segment<'a, f32>>, Vec<Segment<'a, f64>>),
) -> Result<Dense<'a>> {
    if double.is_empty() { stacked(block, single) } else { stacked(block, double) }
}

fn stacked<'a, T: Real>(block: &'a Block, segments: &'a [Segment<'a, T>]) -> Result<Dense<'a>> {
    let matrix = Matrix::stacked(segments, block.width).or_fail()?;
    Ok(if block.owner.is_some() { matrix.owned_by(block.owner.as_ref()) } else { matrix }.into())
}
