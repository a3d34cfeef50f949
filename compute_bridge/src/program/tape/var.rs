//! The arithmetic of a tape's values.

use std::ops::{Add, Div, Mul, Neg, Range, Sub};
use std::sync::Arc;

use super::{Constant, Index, Input, Role, Tape};
use crate::ops::Reduce;
use crate::program::{Node, Shape, Value};
use crate::tensor::{Csr, Element, FloatType, Function, Result, RowFunction, Symbol};

/// A value on a tape: a vector or a scalar for each of some rows. A lone row stands for every row.
#[derive(Clone, Copy)]
pub struct Var<'t> {
    pub(super) tape: &'t Tape,
    pub(super) value: Value,
}

/// A matrix that is mostly zero, as the values that are not.
#[derive(Clone, Copy)]
pub struct Entries<'t> {
    /// A scalar for each.
    pub values: Var<'t>,
    places: [Index; 2],
}

impl<'t> Entries<'t> {
    /// The matrix times `other`.
    pub fn times(self, other: Var<'t>) -> Var<'t> {
        let [rows, columns] = self.places;
        (self.values * other.gather(columns)).scatter(Reduce::Sum, rows)
    }
}

impl<'t> Var<'t> {
    /// Its type and sizes.
    pub fn shape(self) -> Shape {
        self.tape.record.lock().shapes[self.value.0]
    }

    /// The type of its elements.
    pub fn float(self) -> FloatType {
        self.shape().float()
    }

    /// A parameter that it is computed from.
    pub fn parameter(self) -> Option<usize> {
        let record = self.tape.record.lock();
        record.program.inputs_of(self.value).into_iter().find_map(|number| {
            match record.inputs[number] {
                Input::State(Role::Parameter(number)) => Some(number),
                _ => None,
            }
        })
    }

    /// A scalar of its type.
    pub fn number(self, number: f64) -> Self {
        self.tape.number(number, self.float())
    }

    /// The nearest values of `float`.
    pub fn cast(self, float: FloatType) -> Self {
        match self.as_number() {
            _ if float == self.float() => self,
            Some(number) => self.tape.number(number, float),
            None => self.tape.push(Node::Cast(self.value, float)),
        }
    }

    /// The same values, through which no derivative passes. On the tape that is a cast to its own type.
    pub fn detached(self) -> Self {
        self.tape.push(Node::Cast(self.value, self.float()))
    }

    pub(super) fn as_number(self) -> Option<f64> {
        let record = self.tape.record.lock();
        let (&(bits, float), _) = record.numbers.iter().find(|(_, value)| **value == self.value)?;
        let number = f64::from_bits(bits);
        Some(if float == FloatType::F32 { f64::from(number as f32) } else { number })
    }

    fn in_one_type(self, other: Self) -> [Value; 2] {
        [self, other].map(|it| it.cast(self.float().max(other.float())).value)
    }

    /// A `function` of one argument.
    pub fn map(self, function: Function) -> Self {
        self.apply(function, self)
    }

    /// A `function` of two arguments, in the wider of their types.
    pub fn apply(self, function: Function, other: Self) -> Self {
        if function == Function::Power && other.as_number() == Some(2.0) {
            let base = self.cast(self.float().max(other.float()));
            return base * base;
        }
        self.tape.push(Node::Apply(function, self.in_one_type(other)))
    }

    /// Itself where `mask` is 1. Where that is 0 it is 0 too, even in place of a NaN.
    pub fn masked(self, mask: Self) -> Self {
        mask.cast(self.float()).apply(Function::Gate, self)
    }

    /// Any function along its rows that gives no position.
    pub fn along_rows(self, function: RowFunction) -> Self {
        use RowFunction::{LogSoftmax, Max, Norm, Normalize, Softmax, Sum};
        if function == Normalize {
            return self / self.along_rows(Norm);
        } else if !matches!(function, Softmax | LogSoftmax) {
            return self.tape.push(Node::Row(function, self.value));
        }
        let shifted = self - self.along_rows(Max).detached();
        let grown = shifted.map(Function::Exp);
        match function {
            Softmax => grown / grown.along_rows(Sum),
            _ => shifted - grown.along_rows(Sum).map(Function::Ln),
        }
    }

    /// Some columns.
    pub fn slice(self, columns: Range<usize>) -> Self {
        self.tape.push(Node::Slice(self.value, columns))
    }

    /// Its columns, and then those of `other`.
    pub fn concat(self, other: Self) -> Self {
        self.tape.push(Node::Concat(self.in_one_type(other)))
    }

    /// The same elements as vectors of `width`, or else as scalars.
    pub fn reshape(self, width: Option<usize>) -> Self {
        let is_stacked = self.as_constant().is_some_and(|it| it.is_stacked());
        match self.tape.node(self.value) {
            _ if self.shape().columns() == width => self,
            Node::Reshape(whole, _) => self.tape.var(whole).reshape(width),
            _ if is_stacked => (self * self.one()).reshape(width),
            _ => self.tape.push(Node::Reshape(self.value, width)),
        }
    }

    /// Each row times all of `matrix`, or times its transpose.
    pub fn times(self, matrix: Self, is_transposed: bool) -> Self {
        self.tape.push(Node::Product(self.in_one_type(matrix), is_transposed))
    }

    /// Its rows as columns.
    pub fn transposed(self) -> Result<Self> {
        let Shape { rows, width, .. } = self.shape();
        let order =
            (0..width).flat_map(|column| (0..rows).map(move |row| (row * width + column) as u32));
        let order = self.tape.index(order.collect(), rows * width)?;
        Ok(self.reshape(None).gather(order).spread(rows * width).reshape(Some(rows)))
    }

    /// The first of `matrices` times it. The second is the transpose of the first.
    pub fn after_sparse<T: Element>(self, matrices: [&Arc<Csr<T>>; 2]) -> Self {
        let number = {
            let inputs = &mut self.tape.record.lock().inputs;
            inputs.extend(matrices.map(|it| Input::Sparse(it.clone())));
            inputs.len() - 2
        };
        self.tape.push(Node::Reduce(Reduce::Sum, self.value, number))
    }

    pub(super) fn as_constant(self) -> Option<Arc<Constant>> {
        let number = self.tape.record.lock().program.input_at(self.value)?;
        if let Input::Dense(constant) = self.tape.input(number) { Some(constant) } else { None }
    }

    /// Its entries, if it is a constant that is mostly zero.
    pub fn entries(self) -> Option<Entries<'t>> {
        let constant = self.as_constant()?;
        let sparse = constant.sparse()?;
        let places = sparse.places.each_ref().map(|it| self.tape.shared_index(it));
        Some(Entries { values: self.tape.constant(&sparse.values), places })
    }

    /// The rows that `index` names. A lone row stays one.
    pub fn gather(self, index: Index) -> Self {
        let (rows, input) = (self.shape().rows, self.tape.input(index.0));
        let is_identity =
            matches!(input, Input::Index(it) if it.rows.iter().copied().eq(0..rows as u32));
        if rows == 1 || is_identity {
            self
        } else {
            self.tape.push(Node::Gather(self.value, index.0))
        }
    }

    /// Reduces each row into the one that `index` names. A row that none reaches is zero.
    pub fn scatter(self, reduce: Reduce, index: Index) -> Self {
        let Input::Index(own) = self.tape.input(index.0) else { return self };
        self.tape.push(Node::Scatter(reduce, self.spread(own.rows.len()).value, index.0))
    }

    /// The sum of its `rows`.
    pub fn total(self, rows: usize) -> Self {
        match self.shape().rows {
            1 if rows == 1 => self,
            1 => self * self.number(rows as f64),
            _ => self.scatter(Reduce::Sum, self.tape.repeating(rows)),
        }
    }

    /// With a lone row repeated to this many.
    pub fn spread(self, rows: usize) -> Self {
        if self.shape().rows == rows {
            return self;
        }
        self.tape.push(Node::Gather(self.value, self.tape.repeating(rows).0))
    }

    /// With a scalar repeated along a vector of `width`, if one is given.
    pub fn widen(self, width: Option<usize>) -> Self {
        let shape = self.shape();
        match width {
            Some(width) if shape.is_scalar => {
                self + self.tape.constant(&Constant::zeros(Shape {
                    rows: 1,
                    width,
                    is_scalar: false,
                    ..shape
                }))
            }
            _ => self,
        }
    }
}

impl Symbol for Var<'_> {
    fn call(self, function: Function, second: Self) -> Self {
        self.apply(function, second)
    }

    fn number(self, value: f64) -> Self {
        Var::number(self, value)
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $Function:ident),*) => {$(
        impl $Trait for Var<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.apply(Function::$Function, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide);

impl Neg for Var<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(Function::Negate)
    }
}
