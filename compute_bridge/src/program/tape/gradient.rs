//! Reverse-mode differentiation, from nodes to nodes.
//!
//! The adjoint of a value is the loss's derivative by it. It may be a lone row or a scalar where all
//! rows or all columns have the same. It is multiplied through a gate, so that a row which the loss
//! does not use adds nothing, even if it holds a NaN.

use super::{Constant, Index, Input, Role, Tape, Var};
use crate::ops::Reduce;
use crate::program::gathers::hoist;
use crate::program::{Node, Shape, Value};
use crate::tensor::{Error, Function, Result, RowFunction, Symbol};

/// A sparse product of all rows beats a dense one of more than this share of them.
const LEAST_SPARSE_SHARE: usize = 8;

impl Tape {
    /// `loss` in the form that is cheapest to differentiate: products come before the gathers that
    /// repeat their rows, and are sparse where the rows are. Runs on the current rayon pool.
    pub(super) fn simplified(&self, loss: Var<'_>) -> Result<Var<'_>> {
        let (program, outputs) = {
            let record = self.record.lock();
            hoist(&record.program, &record.shapes, &[loss.value])
        };
        let mut values = Vec::<Value>::new();
        for (node, is_needed) in program.nodes.iter().zip(program.needed_for(&outputs)) {
            values.push(match node.on(|operand| values[operand.0]) {
                _ if !is_needed => loss.value,
                input @ (Node::Vectors(_) | Node::Scalars(_)) => {
                    self.record.lock().program.push(input)
                }
                Node::Product(pair, is_transposed) => {
                    self.product(pair.map(|it| self.var(it)), is_transposed)?.value
                }
                node => self.push(node).value,
            });
        }
        Ok(self.var(values[outputs[0].0]))
    }

    fn product<'t>(&'t self, [rows, matrix]: [Var<'t>; 2], is_transposed: bool) -> Result<Var<'t>> {
        let (mut source, mut index) = (rows, None);
        if let Node::Gather(whole, number) = self.node(rows.value)
            && rows.shape().rows * LEAST_SPARSE_SHARE >= self.var(whole).shape().rows
        {
            (source, index) = (self.var(whole), Some(Index(number)));
        }
        let Some(entries) = source.entries().filter(|_| source.shape().rows > 1) else {
            return Ok(rows.times(matrix, is_transposed));
        };
        let product = entries.times(if is_transposed { matrix.transposed()? } else { matrix });
        Ok(index.map_or(product, |index| product.gather(index)))
    }

    /// The derivative of `loss` by each parameter. Runs on the current rayon pool.
    pub(crate) fn gradients(&self, loss: Var<'_>) -> Result<Vec<Var<'_>>> {
        let Shape { rows: 1, is_scalar: true, .. } = loss.shape() else {
            return Err(Error::Invalid("a loss must be one number".into()));
        };
        let parameters = Vec::from_iter((0..self.parameters.len()).map(|it| self.parameter(it)));
        let nodes = self.record.lock().program.nodes.clone();
        let mut is_trained = Vec::<bool>::new();
        for (at, node) in nodes.iter().enumerate() {
            let is_flat = match *node {
                Node::Apply(function, _) => !function.is_differentiable(),
                Node::Cast(x, float) => self.var(x).float() == float,
                _ => false,
            };
            let is_parameter = parameters.iter().any(|it| it.value.0 == at);
            is_trained.push(
                is_parameter || (!is_flat && node.operands().iter().any(|it| is_trained[it.0])),
            );
        }
        let mut adjoints = vec![None; nodes.len()];
        adjoints[loss.value.0] = Some(self.number(1.0, loss.float()));
        for (at, node) in nodes.iter().enumerate().rev().filter(|(at, _)| is_trained[*at]) {
            let Some(adjoint) = adjoints[at] else { continue };
            for (side, operand) in
                node.operands().iter().enumerate().filter(|(_, it)| is_trained[it.0])
            {
                if let Some(term) = self.pulled_back(node, side, self.var(Value(at)), adjoint)? {
                    adjoints[operand.0] =
                        Some(adjoints[operand.0].map_or(term, |known| known + term));
                }
            }
        }
        let whole = |it: &Var<'_>| {
            adjoints[it.value.0].unwrap_or_else(|| self.number(0.0, it.float())).in_full(it.shape())
        };
        Ok(parameters.iter().map(whole).collect())
    }

    /// What operand `side` of `node` gets of the `adjoint` of its result `y`.
    fn pulled_back<'t>(
        &'t self,
        node: &Node,
        side: usize,
        y: Var<'t>,
        adjoint: Var<'t>,
    ) -> Result<Option<Var<'t>>> {
        let operands = Vec::from_iter(node.operands().iter().map(|&it| self.var(it)));
        let (x, own, full) = (operands[side], operands[side].shape(), y.shape());
        let zeros = |width| self.constant(&Constant::zeros(Shape { rows: 1, width, ..own }));
        Ok(Some(match *node {
            Node::Cast(..) => adjoint.cast(x.float()),
            Node::Apply(function, _) => {
                let Some(&slope) = function.slopes([operands[0], operands[1]], y).get(side) else {
                    return Ok(None);
                };
                adjoint.chained(slope).summed(full, own)
            }
            Node::Row(RowFunction::Sum, _) => adjoint,
            Node::Row(RowFunction::Mean, _) => adjoint / y.number(own.width as f64),
            // As in PyTorch, the norm of zeros has the slope 0, and equal extremes share theirs.
            Node::Row(RowFunction::Norm, _) => {
                adjoint.chained((y.number(1.0) / y).masked(y.above(y.number(0.0)))).chained(x)
            }
            Node::Row(RowFunction::Min | RowFunction::Max, _) => {
                let is_extreme = x.apply(Function::Equal, y);
                (adjoint / is_extreme.along_rows(RowFunction::Sum)).masked(is_extreme)
            }
            Node::Slice(_, ref columns) => {
                let mut padded = adjoint.widen(full.columns());
                if columns.start > 0 {
                    padded = zeros(columns.start).concat(padded);
                }
                if columns.end < own.width {
                    padded.concat(zeros(own.width - columns.end))
                } else {
                    padded
                }
            }
            Node::Concat(_) => {
                let start = side * operands[0].shape().width;
                let part = adjoint.widen(full.columns()).slice(start..start + own.width);
                part.summed(Shape { width: own.width, ..full }, own)
            }
            Node::Product(_, is_transposed) if side == 0 => {
                let adjoint = adjoint.widen(full.columns());
                let product = adjoint.times(operands[1], !is_transposed);
                if self.is_finite(operands[1].value) {
                    product
                } else {
                    product.masked(adjoint.is_used())
                }
            }
            Node::Product(_, is_transposed) => {
                let (adjoint, mut rows) = (adjoint.in_full(full), operands[0]);
                if !self.is_finite(rows.value) {
                    rows = rows.masked(adjoint.is_used());
                }
                let pair = if is_transposed { [adjoint, rows] } else { [rows, adjoint] };
                self.push(Node::Cross(pair.map(|it| it.value)))
            }
            Node::Gather(_, index) => adjoint.scatter(Reduce::Sum, Index(index)),
            Node::Scatter(Reduce::Sum, _, index) => adjoint.gather(Index(index)),
            Node::Scatter(_, _, index) => {
                let index = Index(index);
                let is_extreme = x.apply(Function::Equal, y.gather(index));
                (adjoint / is_extreme.scatter(Reduce::Sum, index)).gather(index).masked(is_extreme)
            }
            Node::Reduce(Reduce::Sum, _, matrix) => {
                self.push(Node::Reduce(Reduce::Sum, adjoint.in_full(full).value, matrix + 1))
            }
            Node::Reshape(..) => adjoint.in_full(full).reshape(own.columns()),
            _ => return Err(Error::Invalid(format!("{node:?} has no derivative"))),
        }))
    }

    /// Whether nothing but overflow could put a NaN or an infinity in `value`.
    fn is_finite(&self, value: Value) -> bool {
        use Function::{Divide, Exp, Ln, Power, Sqrt};
        let program = self.record.lock().program.clone();
        let is_finite = |(node, _): (&Node, bool)| match *node {
            Node::Apply(function, _) => !matches!(function, Divide | Exp | Ln | Power | Sqrt),
            Node::Vectors(number) | Node::Scalars(number) => match self.input(number) {
                Input::Dense(constant) => constant.is_finite(),
                Input::State(Role::Parameter(number)) => self.parameters[number].is_finite(),
                _ => true,
            },
            _ => true,
        };
        program.nodes.iter().zip(program.needed_for(&[value])).filter(|it| it.1).all(is_finite)
    }
}

impl Var<'_> {
    /// Whether each row of an adjoint is not all zeros.
    fn is_used(self) -> Self {
        let largest = self.map(Function::Abs).along_rows(RowFunction::Max);
        largest.above(largest.number(0.0))
    }

    /// An adjoint times a `slope`.
    fn chained(self, slope: Self) -> Self {
        match slope.as_number() {
            Some(1.0) => self,
            Some(-1.0) => -self,
            _ if self.as_number() == Some(1.0) => slope,
            _ => self.apply(Function::Gate, slope),
        }
    }

    /// An adjoint of the shape `full`, added up over the rows and columns that an operand of the shape `own` was repeated along.
    fn summed(mut self, full: Shape, own: Shape) -> Self {
        if own.is_scalar && !full.is_scalar {
            self = self.widen(full.columns()).along_rows(RowFunction::Sum);
        }
        if own.rows < full.rows { self.total(full.rows) } else { self }
    }

    fn in_full(self, shape: Shape) -> Self {
        self.widen(shape.columns()).spread(shape.rows)
    }
}
