//! The meaning of a program: node after node and element after element, with nothing fused.

use super::node::{Node, Program, Value};
use crate::ops::{NO_COSINE, Reduce};
use crate::tensor::{Csr, Data, Dtype, Element, FloatType, Result, with_float, with_matrix};

type Rows = Vec<Vec<f64>>;

/// The rows of `output`, widened to f64. It is slow, and there to test the kernels against.
pub fn interpret(program: &Program, data: &[Data<'_>], output: Value) -> Result<Rows> {
    let shapes = program.shapes(data, &[output])?;
    let mut values = Vec::<Rows>::new();
    for (node, shape) in program.nodes.iter().zip(&shapes).take(output.0 + 1) {
        let arithmetic = if let Node::Row(_, x) = node { shapes[x.0].dtype } else { shape.dtype };
        let float = if arithmetic == Dtype::F64 { FloatType::F64 } else { FloatType::F32 };
        let row = |row| with_float!(float, T => row_of::<T>(node, row, shape.width, &values, data));
        values.push((0..shape.rows).map(row).collect());
    }
    Ok(values.swap_remove(output.0))
}

fn row_of<T: Element>(
    node: &Node,
    row: usize,
    width: usize,
    values: &[Rows],
    data: &[Data<'_>],
) -> Vec<f64> {
    let of = |value: &Value| &values[value.0][row.min(values[value.0].len() - 1)][..];
    let at = |value: &Value, column: usize| T::rounded(of(value)[column.min(of(value).len() - 1)]);
    let each =
        |element: &dyn Fn(usize) -> T| (0..width).map(|column| element(column).widened()).collect();
    match node {
        Node::Cast(x, _) => each(&|column| at(x, column)),
        Node::Apply(function, [a, b]) => each(&|column| function.at(at(a, column), at(b, column))),
        Node::Row(function, x) => {
            vec![function.reduce(&Vec::from_iter(of(x).iter().map(|&it| T::rounded(it))))]
        }
        Node::Distance(metric, [a, b]) => vec![metric.between(of(a), of(b)).unwrap_or(NO_COSINE)],
        Node::Slice(x, columns) => of(x)[columns.clone()].to_vec(),
        Node::Concat([a, b]) => [of(a), of(b)].concat(),
        Node::Product([a, b], is_transposed) => each(&|column| {
            let b = |k: usize| {
                if *is_transposed { values[b.0][column][k] } else { values[b.0][k][column] }
            };
            T::rounded(of(a).iter().enumerate().fold(0.0, |sum, (k, a)| sum + a * b(k)))
        }),
        Node::Cross([a, b]) => each(&|column| {
            T::rounded(values[a.0].iter().zip(&values[b.0]).map(|(a, b)| a[row] * b[column]).sum())
        }),
        Node::Reshape(x, _) => {
            values[x.0].iter().flatten().skip(row * width).take(width).copied().collect()
        }
        Node::Vectors(input)
        | Node::Scatter(_, _, input)
        | Node::Scalars(input)
        | Node::Gather(_, input)
        | Node::Reduce(_, _, input) => match (node, data[*input]) {
            (_, Data::Dense(dense)) => {
                with_matrix!(dense, it => it.row(row).iter().map(|x| x.widened()).collect())
            }
            (Node::Gather(x, _), Data::Index(index)) => {
                values[x.0][index.rows[row] as usize].clone()
            }
            (Node::Scatter(reduce, x, _), Data::Index(index)) => each(&|column| {
                let own = index.rows.iter().zip(&values[x.0]).filter(|it| *it.0 as usize == row);
                let total =
                    own.map(|it| T::rounded(it.1[column])).reduce(|a, b| reduce.combine(a, b));
                total.unwrap_or(T::zero()).canonical()
            }),
            (Node::Reduce(reduce, x, _), Data::SparseF32(csr)) => {
                reduced(csr, row, *reduce, &values[x.0])
            }
            (Node::Reduce(reduce, x, _), Data::SparseF64(csr)) => {
                reduced(csr, row, *reduce, &values[x.0])
            }
            _ => Vec::new(),
        },
    }
}

fn reduced<T: Element>(csr: &Csr<T>, row: usize, reduce: Reduce, x: &Rows) -> Vec<f64> {
    let entries = csr.entries_of(row);
    let column = |column: usize| {
        let term = |entry| csr.weight(entry) * T::rounded(x[csr.columns[entry] as usize][column]);
        let total =
            entries.clone().map(term).reduce(|a, b| reduce.combine(a, b)).unwrap_or(T::zero());
        let divisor = if reduce == Reduce::Mean { entries.len().max(1) } else { 1 };
        (total / T::rounded(divisor as f64)).canonical().widened()
    };
    (0..x[0].len()).map(column).collect()
}
