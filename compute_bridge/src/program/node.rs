//! A program as plain data. It knows neither the sizes of its inputs nor where it will run.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::ops::Reduce;
use crate::tensor::{FloatType, Function, Metric, RowFunction};

/// The result of a node: a vector or a scalar for each of some rows. A lone row stands for every row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Value(pub(super) usize);

/// One step of a program. A number names one of the [`Data`](crate::Data) that it runs on.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Node {
    /// The rows of a matrix.
    Vectors(usize),
    /// A matrix of one column, whose values go with vectors of any length.
    Scalars(usize),
    /// The nearest values of another type.
    Cast(Value, FloatType),
    /// Element by element, on operands of one type. A function of one argument has it twice.
    Apply(Function, [Value; 2]),
    /// [`RowFunction::reduce`] of each row. A position is a u32, which no other node takes.
    Row(RowFunction, Value),
    /// In f64, between vectors of any types. A cosine that does not exist is [`NO_COSINE`](crate::NO_COSINE).
    Distance(Metric, [Value; 2]),
    /// Some columns.
    Slice(Value, Range<usize>),
    /// The columns of one, then those of the other.
    Concat([Value; 2]),
    /// Each row of the first times all of the second, or times its transpose if that is `true`.
    Product([Value; 2], bool),
    /// The same with one of the matrices that the second holds, one above another, as an index says for each row.
    GroupedProduct([Value; 2], bool, usize),
    /// Each row of the first as an m × k matrix, times that of the second as a k × n one.
    Matmul([Value; 2], [usize; 3]),
    /// Of each row as a matrix with this many rows.
    Transpose(Value, usize),
    /// In f64, for a square matrix of at most [`SMALL_SIDE`](crate::SMALL_SIDE) and its right sides in each row.
    /// It gives NaNs for a matrix that is not finite, or may be singular.
    Solve([Value; 2]),
    /// The rows that an index names: one side of a join.
    Gather(Value, usize),
    /// For each row of a sparse matrix, the weighted rows that it names, reduced: a GROUP BY.
    Reduce(Reduce, Value, usize),
    /// For each row of a sparse matrix, the sum of the weighted outer products of the rows that it names, or with
    /// `true` their mean. It adds in f64, and its result has the type of the weights.
    GroupCross([Value; 2], bool, usize),
    /// Each row is reduced into the row that an index names: the opposite of a gather. It takes no mean.
    Scatter(Reduce, Value, usize),
    /// The transpose of the first times the second, which has as many rows.
    Cross([Value; 2]),
    /// The same elements as vectors of this width, or as scalars. They must not be stacked.
    Reshape(Value, Option<usize>),
}

/// The operands of a node as a slice, which is mutable if the node is. `one` makes that of a single value.
macro_rules! operands_of {
    ($node:expr, $one:path) => {{
        use Node::*;
        match $node {
            Vectors(_) | Scalars(_) => Default::default(),
            Cast(x, _) | Row(_, x) | Slice(x, _) | Transpose(x, _) | Reshape(x, _) => $one(x),
            Gather(x, _) | Reduce(_, x, _) | Scatter(_, x, _) => $one(x),
            Apply(_, pair) | Distance(_, pair) | Concat(pair) | Solve(pair) => pair,
            Product(pair, _) | GroupedProduct(pair, ..) | Matmul(pair, _) => pair,
            Cross(pair) | GroupCross(pair, ..) => pair,
        }
    }};
}

impl Node {
    /// The values that it reads.
    pub fn operands(&self) -> &[Value] {
        operands_of!(self, std::slice::from_ref)
    }

    /// The same step on other values.
    pub(super) fn on(&self, change: impl Fn(Value) -> Value) -> Self {
        let mut node = self.clone();
        let operands: &mut [Value] = operands_of!(&mut node, std::slice::from_mut);
        operands.iter_mut().for_each(|operand| *operand = change(*operand));
        node
    }
}

/// Nodes, each after those that it reads.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Program {
    pub(super) nodes: Vec<Node>,
    /// Whether its last digits may depend on the device, as in training, which no plain plan has to match.
    /// Then f32 is never widened, and a GPU also takes `exp` and `ln` of f64.
    pub is_relaxed: bool,
}

impl Program {
    /// The value of `node`. Equal nodes are computed once.
    pub fn push(&mut self, node: Node) -> Value {
        // No equal node can come before its operands.
        let earliest = node.operands().iter().map(|value| value.0).max().unwrap_or(0);
        let known = (earliest..self.nodes.len()).find(|&at| self.nodes[at] == node);
        Value(known.unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        }))
    }

    /// Any function along the rows of `x`. One that gives a vector becomes several nodes.
    pub fn along_rows(&mut self, function: RowFunction, x: Value) -> Value {
        use RowFunction::{LogSoftmax, Max, Norm, Normalize, Softmax, Sum};
        if function == Normalize {
            let norm = self.push(Node::Row(Norm, x));
            return self.push(Node::Apply(Function::Divide, [x, norm]));
        } else if !matches!(function, Softmax | LogSoftmax) {
            return self.push(Node::Row(function, x));
        }
        let greatest = self.push(Node::Row(Max, x));
        let shifted = self.push(Node::Apply(Function::Subtract, [x, greatest]));
        let grown = self.push(Node::Apply(Function::Exp, [shifted; 2]));
        let total = self.push(Node::Row(Sum, grown));
        if function == Softmax {
            return self.push(Node::Apply(Function::Divide, [grown, total]));
        }
        let logarithm = self.push(Node::Apply(Function::Ln, [total; 2]));
        self.push(Node::Apply(Function::Subtract, [shifted, logarithm]))
    }

    /// Adds what `value` needs of `other`, and gives its value here. `add` adds each node, whose operands
    /// are already values of this program, and must replace the inputs.
    pub fn splice(
        &mut self,
        other: &Self,
        value: Value,
        mut add: impl FnMut(&mut Self, Node) -> Value,
    ) -> Value {
        let (is_needed, mut values) = (other.needed_for(&[value]), Vec::new());
        for (node, is_needed) in other.nodes[..=value.0].iter().zip(is_needed) {
            values.push(if is_needed { add(self, node.on(|it| values[it.0])) } else { value });
        }
        values[value.0]
    }

    /// The number of the dense input that `value` is, if it is no more than that.
    pub fn input_at(&self, value: Value) -> Option<usize> {
        match self.nodes.get(value.0)? {
            Node::Vectors(number) | Node::Scalars(number) => Some(*number),
            _ => None,
        }
    }

    /// The numbers of the dense inputs that `value` is computed from.
    pub fn inputs_of(&self, value: Value) -> Vec<usize> {
        let is_needed = self.needed_for(&[value]);
        (0..=value.0)
            .filter(|&at| is_needed[at])
            .filter_map(|at| self.input_at(Value(at)))
            .collect()
    }

    /// For each node, whether `outputs` depend on it.
    pub(crate) fn needed_for(&self, outputs: &[Value]) -> Vec<bool> {
        let mut is_needed = vec![false; self.nodes.len()];
        outputs.iter().for_each(|output| is_needed[output.0] = true);
        for (at, node) in self.nodes.iter().enumerate().rev() {
            if is_needed[at] {
                node.operands().iter().for_each(|operand| is_needed[operand.0] = true);
            }
        }
        is_needed
    }
}
