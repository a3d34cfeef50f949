//! Checks a program against its inputs. Shaders check no bounds, so every later step relies on this.

use algebra::SMALL_SIDE;

use super::node::{Node, Program, Value};
use crate::ops::Reduce;
use crate::tensor::{Data, Dtype, Error, FloatType, Result, with_matrix};

/// The type and sizes of a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    /// The type of its elements.
    pub dtype: Dtype,
    /// Its number of rows.
    pub rows: usize,
    /// The elements of each row.
    pub width: usize,
    /// Whether each row is a number, which goes with vectors of any width.
    pub is_scalar: bool,
}

impl Shape {
    /// The type of its elements, unless they are positions.
    pub fn float(&self) -> FloatType {
        self.dtype.as_float().unwrap_or(FloatType::F32)
    }

    /// Its width, unless its rows are scalars.
    pub fn columns(&self) -> Option<usize> {
        (!self.is_scalar).then_some(self.width)
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.width.saturating_mul(self.dtype.bytes())
    }

    pub(crate) fn bytes(&self) -> usize {
        self.rows.saturating_mul(self.row_bytes())
    }
}

impl Program {
    /// The shape of each node on `data`, or why they do not fit. No value may be empty.
    pub(super) fn shapes(&self, data: &[Data<'_>], outputs: &[Value]) -> Result<Vec<Shape>> {
        let mut shapes = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let operands = node.operands().iter().map(|operand| shapes.get(operand.0).copied());
            let operands: Option<Vec<Shape>> = operands.collect();
            let floats =
                operands.as_ref().filter(|all| all.iter().all(|it| it.dtype.as_float().is_ok()));
            let shape = floats.and_then(|operands| shape_of(node, operands, data));
            match shape.filter(|shape| shape.bytes() > 0) {
                Some(shape) if shape.bytes() < isize::MAX as usize => shapes.push(shape),
                Some(_) => {
                    return Err(Error::TooLarge(format!("the result of {node:?} is too large")));
                }
                None => return Err(Error::Invalid(format!("{node:?} cannot take {operands:?}"))),
            }
        }
        if outputs.is_empty() || outputs.iter().any(|output| output.0 >= shapes.len()) {
            return Err(Error::Invalid("a program needs outputs from among its values".into()));
        }
        Ok(shapes)
    }
}

fn shape_of(node: &Node, operands: &[Shape], data: &[Data<'_>]) -> Option<Shape> {
    if let Node::Vectors(number) | Node::Scalars(number) = node {
        let Data::Dense(dense) = data.get(*number)? else { return None };
        let is_scalar = matches!(node, Node::Scalars(_));
        let is_plain = with_matrix!(dense, it => it.count == 1 && !it.transposed);
        let shape = Shape {
            dtype: dense.float().into(),
            rows: dense.rows(),
            width: dense.columns(),
            is_scalar,
        };
        return (is_plain && (!is_scalar || shape.width == 1)).then_some(shape);
    }
    result_of(node, operands, |number| data.get(number).copied())
}

/// The shape of a `node` that is no input. `data` gives its index or sparse matrix.
pub(super) fn result_of<'a>(
    node: &Node,
    operands: &[Shape],
    data: impl Fn(usize) -> Option<Data<'a>>,
) -> Option<Shape> {
    let (a, b) = (*operands.first()?, *operands.last()?);
    let rows = || (a.rows == b.rows || a.rows.min(b.rows) == 1).then_some(a.rows.max(b.rows));
    let scalars = |dtype, rows| Shape { dtype, rows, width: 1, is_scalar: true };
    let (are_vectors, is_one_type) = (!a.is_scalar && !b.is_scalar, a.dtype == b.dtype);
    match node {
        Node::Cast(_, float) => Some(Shape { dtype: (*float).into(), ..a }),
        Node::Apply(..) if is_one_type && (!are_vectors || a.width == b.width) => {
            Some(Shape { rows: rows()?, ..if a.is_scalar { b } else { a } })
        }
        Node::Row(function, _) if are_vectors => {
            Some(scalars(if function.is_position() { Dtype::U32 } else { a.dtype }, a.rows))
        }
        Node::Distance(..) if are_vectors && a.width == b.width => {
            Some(scalars(Dtype::F64, rows()?))
        }
        Node::Slice(_, columns) if are_vectors && columns.end <= a.width => {
            Some(Shape { width: columns.len(), ..a })
        }
        Node::Concat(_) if are_vectors && is_one_type => {
            Some(Shape { rows: rows()?, width: a.width.checked_add(b.width)?, ..a })
        }
        Node::Product(_, is_transposed) if are_vectors && is_one_type => {
            let (depth, width) = if *is_transposed { (b.width, b.rows) } else { (b.rows, b.width) };
            (depth == a.width).then_some(Shape { width, ..a })
        }
        Node::GroupedProduct(pair, is_transposed, index) => {
            let Data::Index(index) = data(*index)? else { return None };
            let height = b.rows.checked_div(index.source_rows)?;
            let fits = height * index.source_rows == b.rows && index.rows.len() == a.rows;
            let operands = [a, Shape { rows: height, ..b }];
            result_of(&Node::Product(*pair, *is_transposed), &operands, data).filter(|_| fits)
        }
        &Node::Matmul(_, [m, k, n]) if are_vectors && is_one_type => {
            let fits = (m.checked_mul(k)?, k.checked_mul(n)?) == (a.width, b.width);
            fits.then_some(Shape { rows: rows()?, width: m.checked_mul(n)?, ..a })
        }
        Node::Transpose(_, height) if are_vectors && a.width.checked_rem(*height)? == 0 => Some(a),
        Node::Solve(_) if are_vectors && is_one_type => {
            let side = a.width.isqrt();
            let fits = side * side == a.width && side <= SMALL_SIDE && b.width % side == 0;
            fits.then_some(Shape { rows: rows()?, ..b })
        }
        Node::GroupCross(_, _, sparse) if are_vectors && a.rows == b.rows => {
            let (dtype, rows, columns) = shape_of_sparse(data(*sparse)?)?;
            let width = a.width.checked_mul(b.width)?;
            (columns == a.rows).then_some(Shape { dtype, rows, width, ..a })
        }
        Node::Gather(_, index) => match data(*index)? {
            Data::Index(index) if index.source_rows == a.rows => {
                Some(Shape { rows: index.rows.len(), ..a })
            }
            _ => None,
        },
        Node::Scatter(reduce, _, index) => match data(*index)? {
            Data::Index(index) if index.rows.len() == a.rows && *reduce != Reduce::Mean => {
                Some(Shape { rows: index.source_rows, ..a })
            }
            _ => None,
        },
        Node::Cross(_) if are_vectors && is_one_type && a.rows == b.rows => {
            Some(Shape { rows: a.width, ..b })
        }
        Node::Reshape(_, columns) => {
            let (len, width) = (a.rows * a.width, columns.unwrap_or(1));
            let rows = len.checked_div(width).filter(|rows| rows * width == len)?;
            Some(Shape { rows, width, is_scalar: columns.is_none(), ..a })
        }
        Node::Reduce(_, _, sparse) => {
            let (dtype, rows, columns) = shape_of_sparse(data(*sparse)?)?;
            (dtype == a.dtype && columns == a.rows).then_some(Shape { rows, ..a })
        }
        _ => None,
    }
}

/// Its type, its rows and its columns.
fn shape_of_sparse(data: Data<'_>) -> Option<(Dtype, usize, usize)> {
    match data {
        Data::SparseF32(csr) => Some((Dtype::F32, csr.rows(), csr.column_count)),
        Data::SparseF64(csr) => Some((Dtype::F64, csr.rows(), csr.column_count)),
        Data::Dense(_) | Data::Index(_) => None,
    }
}
