//! A program that is built together with its inputs, so that every shape is known at once.
//!
//! A loss is written on a tape with the arithmetic of `var`. `gradient` adds its derivatives as more
//! nodes, and `optimizer` the next value of each parameter.

mod constant;
mod gradient;
mod optimizer;
mod var;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::constant::Constant;
pub use self::optimizer::{Method, Optimizer, Parameter};
pub(crate) use self::optimizer::{Pass, StepProgram};
pub use self::var::{Entries, Var};
use super::shapes::result_of;
use super::{Node, Program, Shape, Value};
use crate::tensor::{Csr, Data, Element, Error, FloatType, Matrix, Result, RowIndex};

/// A program and its inputs. The first node that does not fit is reported when the program runs.
pub struct Tape {
    record: Mutex<Record>,
    /// The values of the parameters when training began.
    parameters: Vec<Arc<Constant>>,
}

/// Row numbers on a tape, to gather or scatter by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Index(usize);

#[derive(Default)]
struct Record {
    program: Program,
    shapes: Vec<Shape>,
    inputs: Vec<Input>,
    /// What a step reads and replaces.
    states: Vec<(Role, Shape)>,
    numbers: HashMap<(u64, FloatType), Value>,
    fault: Option<String>,
}

#[derive(Clone)]
enum Input {
    Dense(Arc<Constant>),
    State(Role),
    Index(Arc<RowIndex>),
    /// Its transpose is the next input.
    Sparse(Arc<dyn SparseMatrix>),
}

/// Names a state, so that the tapes of different steps find the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Parameter(usize),
    /// Of a parameter: its velocity, or one of Adam's two averages.
    Moment(usize, usize),
    /// What one of those averages would be if every gradient were 1.
    Correction(usize, FloatType),
    Steps,
    /// The latest losses.
    History,
}

trait SparseMatrix: Send + Sync {
    fn data(&self) -> Data<'_>;
    fn bytes(&self) -> usize;
}

impl<T: Element> SparseMatrix for Csr<T> {
    fn data(&self) -> Data<'_> {
        self.into()
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.offsets[..])
            + self.inputs().iter().map(|it| it.addresses.len()).sum::<usize>()
    }
}

impl Input {
    fn unless_dense(&self) -> Option<Data<'_>> {
        match self {
            Self::Index(index) => Some(Data::Index(index)),
            Self::Sparse(matrix) => Some(matrix.data()),
            Self::Dense(_) | Self::State(_) => None,
        }
    }
}

impl Record {
    fn add(&mut self, node: Node, shape: Shape) -> Value {
        let value = self.program.push(node);
        self.shapes.resize(self.program.nodes.len(), shape);
        value
    }

    fn number_of(&mut self, input: Input, is_same: impl Fn(&Input) -> bool) -> usize {
        self.inputs.iter().position(is_same).unwrap_or_else(|| {
            self.inputs.push(input);
            self.inputs.len() - 1
        })
    }

    fn dense(&mut self, input: Input, shape: Shape, is_same: impl Fn(&Input) -> bool) -> Value {
        let number = self.number_of(input, is_same);
        self.add(if shape.is_scalar { Node::Scalars(number) } else { Node::Vectors(number) }, shape)
    }
}

impl Tape {
    pub(crate) fn new(parameters: Vec<Arc<Constant>>) -> Self {
        let program = Program { is_relaxed: true, ..Program::default() };
        Self { record: Mutex::new(Record { program, ..Record::default() }), parameters }
    }

    /// The present value of a parameter.
    pub fn parameter(&self, number: usize) -> Var<'_> {
        self.state(Role::Parameter(number), self.parameters[number].shape)
    }

    /// The number of steps that came before, in f32.
    pub fn steps(&self) -> Var<'_> {
        self.state(Role::Steps, self.number(0.0, FloatType::F32).shape())
    }

    /// Unless it is a parameter, it starts as zeros.
    fn state(&self, role: Role, shape: Shape) -> Var<'_> {
        let mut record = self.record.lock();
        if record.states.iter().all(|(known, _)| *known != role) {
            record.states.push((role, shape));
        }
        self.var(record.dense(
            Input::State(role),
            shape,
            |it| matches!(it, Input::State(it) if *it == role),
        ))
    }

    /// A matrix that no step changes.
    pub fn constant(&self, constant: &Arc<Constant>) -> Var<'_> {
        let is_same = |it: &Input| matches!(it, Input::Dense(it) if Arc::ptr_eq(it, constant));
        self.var(self.record.lock().dense(Input::Dense(constant.clone()), constant.shape, is_same))
    }

    /// A scalar for every row.
    pub fn number(&self, number: f64, float: FloatType) -> Var<'_> {
        let known = self.record.lock().numbers.get(&(number.to_bits(), float)).copied();
        let value =
            known.unwrap_or_else(|| self.constant(&Constant::rounded(float, [number], None)).value);
        self.record.lock().numbers.insert((number.to_bits(), float), value);
        self.var(value)
    }

    /// `rows` of a matrix that has `source_rows`. Equal lists are kept once.
    pub fn index(&self, rows: Vec<u32>, source_rows: usize) -> Result<Index> {
        Ok(self.shared_index(&Arc::new(RowIndex::new(rows, source_rows)?)))
    }

    fn shared_index(&self, index: &Arc<RowIndex>) -> Index {
        let is_same = |it: &Input| matches!(it, Input::Index(it) if it.source_rows == index.source_rows && it.rows == index.rows);
        Index(self.record.lock().number_of(Input::Index(index.clone()), is_same))
    }

    /// The index that names a lone row this many times.
    fn repeating(&self, rows: usize) -> Index {
        let is_it = |it: &Input| matches!(it, Input::Index(it) if (it.source_rows, it.rows.len()) == (1, rows));
        let known = self.record.lock().inputs.iter().position(is_it);
        known.map_or_else(|| self.index(vec![0; rows], 1), |it| Ok(Index(it))).unwrap_or_else(
            |cause| {
                self.record.lock().fault.get_or_insert(cause.to_string());
                Index(0)
            },
        )
    }

    fn var(&self, value: Value) -> Var<'_> {
        Var { tape: self, value }
    }

    fn push(&self, node: Node) -> Var<'_> {
        let record = &mut *self.record.lock();
        let operands = Vec::from_iter(node.operands().iter().map(|it| record.shapes[it.0]));
        let shape = result_of(&node, &operands, |number| record.inputs.get(number)?.unless_dense());
        self.var(match shape {
            Some(shape) => record.add(node, shape),
            None => {
                record.fault.get_or_insert(format!("{node:?} cannot take {operands:?}"));
                node.operands()[0]
            }
        })
    }

    fn node(&self, value: Value) -> Node {
        self.record.lock().program.nodes[value.0].clone()
    }

    fn input(&self, number: usize) -> Input {
        self.record.lock().inputs[number].clone()
    }

    /// The program so far, for `outputs`. Runs on the current rayon pool.
    pub(crate) fn finish(&self, outputs: &[Var<'_>]) -> Result<Recorded> {
        let Record { program, shapes, inputs, states, fault, .. } = &*self.record.lock();
        if let Some(fault) = fault {
            return Err(Error::Invalid(fault.clone()));
        }
        let outputs = Vec::from_iter(outputs.iter().map(|it| it.value));
        // Left until a stage needs them, the groups would be sorted outside the caller's pool.
        for (at, _) in program.needed_for(&outputs).into_iter().enumerate().filter(|it| it.1) {
            if let Node::Scatter(_, _, number) = program.nodes[at]
                && let Input::Index(index) = &inputs[number]
            {
                index.inverse(shapes[at].float());
            }
        }
        let (program, inputs, states) = (program.clone(), inputs.clone(), states.clone());
        Ok(Recorded { program, outputs, inputs, states })
    }
}

/// A tape's program, which can run on any values of its states.
pub struct Recorded {
    pub(crate) program: Program,
    pub(crate) outputs: Vec<Value>,
    inputs: Vec<Input>,
    pub(crate) states: Vec<(Role, Shape)>,
}

impl Recorded {
    /// Lends the program's inputs to `user`. `states` has a value for each of its own.
    pub(crate) fn with_data<R>(
        &self,
        states: &HashMap<Role, Arc<Constant>>,
        user: impl FnOnce(&[Data<'_>]) -> Result<R>,
    ) -> Result<R> {
        let dense = Vec::from_iter(self.inputs.iter().map(|input| match input {
            Input::Dense(constant) => Some(constant),
            Input::State(role) => states.get(role),
            Input::Index(_) | Input::Sparse(_) => None,
        }));
        let segments = Vec::from_iter(
            dense.iter().map(|it| it.map(|it| (it, it.segments::<f32>(), it.segments::<f64>()))),
        );
        let data = self.inputs.iter().zip(&segments).map(|(input, segments)| {
            let Some((constant, narrow, wide)) = segments else {
                return input
                    .unless_dense()
                    .ok_or_else(|| Error::Invalid("a state has no value".into()));
            };
            // A state is new in each step, and not worth keeping on the GPU under its address.
            let owner = match input {
                Input::State(_) => None,
                _ if constant.is_stacked() => Some(&constant.owner),
                _ => narrow.first().map_or_else(|| wide.first()?.owner, |it| it.owner),
            };
            Ok(match constant.shape.float() {
                FloatType::F32 => {
                    Matrix::stacked(narrow, constant.shape.width)?.owned_by(owner).into()
                }
                FloatType::F64 => {
                    Matrix::stacked(wide, constant.shape.width)?.owned_by(owner).into()
                }
            })
        });
        user(&data.collect::<Result<Vec<_>>>()?)
    }

    /// The memory that its inputs take, but for what they share with stored columns.
    pub fn bytes(&self) -> usize {
        let bytes = |input: &Input| match input {
            Input::Dense(constant) => constant.own_bytes,
            // With its inverse.
            Input::Index(index) => (2 * index.rows.len() + index.source_rows) * size_of::<u32>(),
            Input::Sparse(matrix) => matrix.bytes(),
            Input::State(_) => 0,
        };
        self.inputs.iter().map(bytes).sum()
    }

    /// For each node, whether it changes from step to step.
    pub(crate) fn varying(&self) -> Vec<bool> {
        let mut varies = Vec::<bool>::new();
        for (at, node) in self.program.nodes.iter().enumerate() {
            let input = self.program.input_at(Value(at)).map(|number| &self.inputs[number]);
            varies.push(
                matches!(input, Some(Input::State(_)))
                    || node.operands().iter().any(|it| varies[it.0]),
            );
        }
        varies
    }
}
