//! Which calls a program can compute.

use compute_bridge::{Function, Metric, RowFunction, SMALL_SIDE};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::formula::{is_formula, tensor_type};
use crate::exprs::as_call;
use crate::functions::{Concat, Distance, Elementwise, GemmFunction, SimpleFunction, Slice};
use crate::operators::tensor::Role;
use crate::types::tensor::Shape;

/// A larger product for each row is faster in tiles, as one batch.
const MOST_MULTIPLICATIONS: usize = 1 << 12;

pub(super) enum Operation {
    Apply(Function),
    Row(RowFunction),
    Distance(Metric),
    Slice(std::ops::Range<usize>),
    Concat,
    /// Which argument is the matrix, and whether the vector is multiplied by its transpose.
    Product(usize, bool),
    /// The sizes m, k and n, and whether each operand is transposed first.
    Matmul([usize; 3], [bool; 2]),
    /// Of a matrix with this many rows.
    Transpose(usize),
    Solve,
    /// Of a matrix of this side.
    Inverse(usize),
}

pub(super) fn role(expr: &Expr, columns: &DFSchema) -> Option<Role> {
    Some(match tensor_type(expr, columns)?.shape {
        Shape::Scalar => Role::Scalar,
        Shape::Vector(_) => Role::Vector,
        Shape::Matrix(..) => Role::Matrix,
    })
}

/// The operation of `expr`, and the role of each of its arguments.
pub(super) fn operation<'e>(
    expr: &'e Expr,
    columns: &DFSchema,
) -> Option<(Operation, Vec<(&'e Expr, Role)>)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let roles = || call.args.iter().map(|it| role(it, columns)).collect::<Option<Vec<_>>>();
    let (operation, roles) = match on_small_matrices(expr, &call.args, columns) {
        _ if let Some(side) = shared_system(expr, columns) => {
            (Operation::Solve, vec![Role::System { side }, Role::Vector])
        }
        Some(operation) => {
            let as_row = |role| if role == Role::Scalar { role } else { Role::Vector };
            (operation, roles()?.into_iter().map(as_row).collect())
        }
        None => {
            let (operation, roles) = (on_vectors(expr, columns)?, roles()?);
            takes(&operation, &roles).then_some((operation, roles))?
        }
    };
    expr.get_type(columns).is_ok().then(|| (operation, call.args.iter().zip(roles).collect()))
}

/// The side of the matrix, if `expr` solves for a vector, and no program computes that matrix for each row.
fn shared_system(expr: &Expr, columns: &DFSchema) -> Option<usize> {
    let (_, [a, b]) = as_call::<SimpleFunction>(expr).filter(|(it, _)| it.is("solve"))? else {
        return None;
    };
    let [matrix, vector] = [a, b].map(|it| tensor_type(it, columns)?.shape.fixed());
    let Shape::Vector(side @ 1..) = vector? else { return None };
    (matrix? == Shape::Matrix(side, side) && !is_formula(a, columns)).then_some(side)
}

/// Which argument is the matrix, if `expr` multiplies a vector by one, or solves for a vector.
pub(super) fn matrix_beside_vector(expr: &Expr, columns: &DFSchema) -> Option<usize> {
    let solve = as_call::<SimpleFunction>(expr).filter(|(it, _)| it.is("solve"));
    let arguments = solve.map(|it| it.1).or(as_call::<GemmFunction>(expr).map(|it| it.1))?;
    match [role(arguments.first()?, columns)?, role(arguments.get(1)?, columns)?] {
        [Role::Matrix, Role::Vector] => Some(0),
        [Role::Vector, Role::Matrix] => Some(1),
        _ => None,
    }
}

fn on_vectors(expr: &Expr, columns: &DFSchema) -> Option<Operation> {
    Some(if let Some((it, _)) = as_call::<Elementwise>(expr) {
        Operation::Apply(it.function)
    } else if let Some((it, _)) = as_call::<SimpleFunction>(expr) {
        Operation::Row(*RowFunction::ALL.iter().find(|function| it.is(function.name()))?)
    } else if let Some((it, _)) = as_call::<Distance>(expr) {
        Operation::Distance(it.metric)
    } else if let Some((it, _)) = as_call::<Slice>(expr) {
        Operation::Slice(it.range.clone())
    } else if as_call::<Concat>(expr).is_some() {
        Operation::Concat
    } else {
        let (it, arguments) = as_call::<GemmFunction>(expr)?;
        let matrix = usize::from(role(arguments.first()?, columns)? == Role::Vector);
        Operation::Product(matrix, it.transposed[matrix] == (matrix == 1))
    })
}

fn takes(operation: &Operation, roles: &[Role]) -> bool {
    use Role::{Matrix, Vector};
    match (operation, roles) {
        (Operation::Apply(_), roles) => roles.contains(&Vector) && !roles.contains(&Matrix),
        (Operation::Product(..), [Vector, Matrix, rest @ ..] | [Matrix, Vector, rest @ ..]) => {
            rest.iter().all(|it| *it == Vector)
        }
        (Operation::Product(..), _) => false,
        (_, roles) => roles.iter().all(|it| *it == Vector),
    }
}

/// For `arguments` whose sizes are all fixed and small. A program holds such a matrix as one long row.
fn on_small_matrices(expr: &Expr, arguments: &[Expr], columns: &DFSchema) -> Option<Operation> {
    use Shape::{Matrix, Vector};
    let shapes = || {
        let is_small = |it: &Shape| it.sizes().iter().all(|size| (1..=SMALL_SIDE).contains(size));
        let shape = |it: &Expr| tensor_type(it, columns)?.shape.fixed().filter(is_small);
        arguments.iter().map(shape).collect::<Option<Vec<_>>>()
    };
    if let Some((it, _)) = as_call::<Elementwise>(expr) {
        let shapes = shapes()?;
        let fits = shapes.iter().any(|it| matches!(it, Matrix(..)))
            && !shapes.iter().any(|it| matches!(it, Vector(_)));
        return fits.then_some(Operation::Apply(it.function));
    } else if let Some((it, _)) = as_call::<SimpleFunction>(expr) {
        let name = ["transpose", "inverse", "solve"].into_iter().find(|name| it.is(name))?;
        return match (name, &shapes()?[..]) {
            ("transpose", &[Matrix(rows, _)]) => Some(Operation::Transpose(rows)),
            ("inverse", &[Matrix(m, n)]) if m == n => Some(Operation::Inverse(m)),
            ("solve", &[Matrix(m, n), Vector(k) | Matrix(k, _)]) if m == n && n == k => {
                Some(Operation::Solve)
            }
            _ => None,
        };
    }
    let (&GemmFunction { transposed, .. }, _) = as_call(expr)?;
    let mut shapes = shapes()?;
    for (shape, _) in shapes.iter_mut().zip(transposed).filter(|it| it.1) {
        *shape = shape.transposed();
    }
    let is_computed = |side: usize| is_formula(&arguments[side], columns);
    // Beside a vector, any other matrix may be one that many rows share.
    let (sizes, transposed) = match shapes[..] {
        [Matrix(m, k), Matrix(_, n)] | [Matrix(m, k), Matrix(_, n), Matrix(..)] => {
            ([m, k, n], transposed)
        }
        [Matrix(m, k), Vector(_), ..] if is_computed(0) => ([m, k, 1], [transposed[0], false]),
        [Vector(_), Matrix(k, n), ..] if is_computed(1) => ([1, k, n], [false, transposed[1]]),
        _ => return None,
    };
    (sizes.iter().product::<usize>() <= MOST_MULTIPLICATIONS)
        .then_some(Operation::Matmul(sizes, transposed))
}
