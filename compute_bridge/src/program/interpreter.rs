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
        Node::Product([a, b], is_transposed) => {
            each(&|column| T::rounded(times(of(a), &values[b.0], *is_transposed, column)))
        }
        Node::Cross([a, b]) => each(&|column| {
            T::rounded(values[a.0].iter().zip(&values[b.0]).map(|(a, b)| a[row] * b[column]).sum())
        }),
        Node::Matmul([a, b], [_, k, n]) => each(&|cell| {
            T::rounded((0..*k).map(|it| of(a)[cell / n * k + it] * of(b)[it * n + cell % n]).sum())
        }),
        Node::Transpose(x, height) => {
            each(&|cell| at(x, cell % height * (width / height) + cell / height))
        }
        Node::Solve([a, b]) => {
            let found = solved(of(a), of(b));
            each(&|cell| T::rounded(found[cell]))
        }
        Node::Reshape(x, _) => {
            values[x.0].iter().flatten().skip(row * width).take(width).copied().collect()
        }
        Node::Vectors(input)
        | Node::Scatter(_, _, input)
        | Node::Scalars(input)
        | Node::Gather(_, input)
        | Node::GroupedProduct(_, _, input)
        | Node::GroupCross(_, _, input)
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
            (Node::GroupedProduct([a, b], is_transposed, _), Data::Index(index)) => {
                let height = values[b.0].len() / index.source_rows;
                let matrix = &values[b.0][index.rows[row] as usize * height..];
                each(&|column| T::rounded(times(of(a), matrix, *is_transposed, column)))
            }
            (Node::GroupCross(pair, is_mean, _), Data::SparseF32(csr)) => {
                crossed(csr, row, *is_mean, pair.map(|it| &values[it.0]))
            }
            (Node::GroupCross(pair, is_mean, _), Data::SparseF64(csr)) => {
                crossed(csr, row, *is_mean, pair.map(|it| &values[it.0]))
            }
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

/// One `column` of `row` times `matrix`.
fn times(row: &[f64], matrix: &[Vec<f64>], is_transposed: bool, column: usize) -> f64 {
    let b = |k: usize| if is_transposed { matrix[column][k] } else { matrix[k][column] };
    row.iter().enumerate().fold(0.0, |sum, (k, a)| sum + a * b(k))
}

fn crossed<T: Element>(csr: &Csr<T>, row: usize, is_mean: bool, [x, y]: [&Rows; 2]) -> Vec<f64> {
    let (entries, width) = (csr.entries_of(row), y[0].len());
    let cell = |cell: usize| {
        let term = |entry: usize| {
            let member = csr.columns[entry] as usize;
            csr.weight(entry).widened() * x[member][cell / width] * y[member][cell % width]
        };
        let divisor = if is_mean { entries.len().max(1) } else { 1 };
        T::rounded(entries.clone().map(term).sum::<f64>() / divisor as f64).canonical().widened()
    };
    (0..x[0].len() * width).map(cell).collect()
}

/// By Gauss-Jordan elimination. It gives NaNs only for a pivot of 0.
fn solved(a: &[f64], b: &[f64]) -> Vec<f64> {
    let side = a.len().isqrt();
    let sides = a.chunks(side).zip(b.chunks(b.len() / side));
    let mut rows = Vec::from_iter(sides.map(|(a, b)| [a, b].concat()));
    for k in 0..side {
        rows[k..].sort_by(|a, b| b[k].abs().total_cmp(&a[k].abs()));
        if rows[k][k] == 0.0 {
            return vec![f64::NAN; b.len()];
        }
        let unit = Vec::from_iter(rows[k].iter().map(|it| it / rows[k][k]));
        for row in &mut rows {
            let multiple = row[k];
            row.iter_mut().zip(&unit).for_each(|(value, it)| *value -= multiple * it);
        }
        rows[k] = unit;
    }
    rows.iter().flat_map(|row| &row[side..]).copied().collect()
}
