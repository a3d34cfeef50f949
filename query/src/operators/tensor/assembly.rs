//! Joins the programs of an operator and of those that deferred to it, and runs them on a piece.

use std::collections::HashMap;
use std::sync::Arc;

use compute_bridge::{
    Data, Dense, FloatType, Matrix, Node, Program, RowIndex, Segment, Value, with_float,
};
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::ArrowPrimitiveType;
use datafusion::common::{Result, exec_datafusion_err, exec_err, internal_err};

use super::groups::Sparse;
use super::piece::Piece;
use super::references::{References, Vectors, find_spec, no_rows};
use super::stacked::Block;
use super::{Leaf, Output, Role, TensorSpec};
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
    task: &'a Task,
    program: Program,
    inputs: Vec<Input>,
    /// By the id of their operator and their number there.
    leaves: HashMap<(usize, usize), Value>,
}

impl<'a> Assembly<'a> {
    pub fn new(task: &'a Task) -> Self {
        Self { task, program: Program::default(), inputs: Vec::new(), leaves: HashMap::new() }
    }

    /// Adds what `value` of the program of `spec` needs. It fails if an operand is irregular.
    pub fn add(&mut self, spec: &TensorSpec, piece: &Piece, value: Value) -> Result<Value> {
        for leaf in spec.program.inputs_of(value) {
            if !self.leaves.contains_key(&(spec.id, leaf)) {
                let own = self.leaf(
                    &spec.leaves[leaf],
                    piece.leaves.get(leaf).and_then(Option::as_deref),
                    piece.len,
                )?;
                self.leaves.insert((spec.id, leaf), own);
            }
        }
        Ok(self.program.splice(&spec.program, value, |leaf| self.leaves[&(spec.id, leaf)]))
    }

    fn leaf(&mut self, leaf: &Leaf, references: Option<&References>, rows: usize) -> Result<Value> {
        let shared = match references {
            None => self.task.constant(&leaf.expr)?,
            Some(references) if leaf.role == Role::Matrix => {
                self.shared_matrix(references, rows)?
            }
            Some(references) => return self.gathered(references, leaf.role),
        };
        let block = with_float!(leaf.float, T => self.constant::<T>(&shared, leaf.role))?;
        Ok(self.dense(Arc::new(block), leaf.role))
    }

    /// The vector of each of `references`.
    fn gathered(&mut self, references: &References, role: Role) -> Result<Value> {
        let vectors = self.vectors(references, role)?;
        let Some(index) = &references.index else { return Ok(vectors) };
        let index = self.number(Input::Index(index.clone()));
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
        Ok(Arc::new(Block { float: shape.float(), width: shape.width, segments, owner: None }))
    }

    /// The sum of the outer products of two columns, whose own types are beside them, in the wider.
    pub fn cross(mut self, columns: [(&References, FloatType); 2]) -> Result<Buffer> {
        let float = columns[0].1.max(columns[1].1);
        let [a, b] = columns.map(|(references, own)| {
            let vectors = self.gathered(references, Role::Vector)?;
            Result::<_>::Ok(if own == float {
                vectors
            } else {
                self.program.push(Node::Cast(vectors, float))
            })
        });
        let product = self.program.push(Node::Cross([a?, b?]));
        Ok(self.run(&[product])?.pop().ok_or_else(no_rows)?.1)
    }

    /// All that `references` refer to.
    fn vectors(&mut self, references: &References, role: Role) -> Result<Value> {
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
                let sparse = self.number(Input::Sparse(
                    groups.sparse[terms.shared_with].clone().ok_or_else(no_rows)?,
                ));
                Ok(self.program.push(Node::Reduce(*reduce, vectors, sparse)))
            }
            (other, _) => internal_err!("{other:?} is not deferred"),
        }
    }

    fn shared_matrix(&self, references: &References, rows: usize) -> Result<ArrayRef> {
        let first = references.source_row(0);
        let is_shared = match &references.index {
            Some(index) => index.is_constant(),
            None => rows == 1,
        };
        let matrices =
            references.stacked(self.task)?.filter(|_| is_shared && references.nulls.is_none());
        matrices.ok_or_else(|| exec_datafusion_err!("the rows share no matrix"))?.row(first)
    }

    fn constant<T: Real>(&self, value: &ArrayRef, role: Role) -> Result<Block> {
        if role == Role::Scalar {
            // The plain function may refuse a number that is too large for its type.
            convert(value, &T::Arrow::DATA_TYPE)?;
        }
        let tensors = Tensors::<T>::new("a tensor program", value)?;
        let (values, width) = match tensors.dense() {
            Some((Shape::Matrix(_, columns), values)) if !values.is_empty() => (values, columns),
            Some((shape, values)) if !values.is_empty() && value.logical_null_count() == 0 => {
                (values, shape.len())
            }
            _ => return exec_err!("a constant is NULL, empty or faulty"),
        };
        let segments = vec![(values.inner().clone(), self.task.kernels.owner_of(values))];
        Ok(Block { float: T::FLOAT_TYPE, width, segments, owner: None })
    }

    fn dense(&mut self, block: Arc<Block>, role: Role) -> Value {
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
