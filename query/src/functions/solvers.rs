//! Linear systems and decompositions. They compute in f64, and round a FLOAT result once.

use algebra::{Context, Dense, Error, Goal, System, determinant};
use compute_bridge::Scalar;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;

use super::linear_algebra::{Solved, Solvers, column_of, struct_of};
use super::manual::Entry;
use super::simple::{Accepts, Call, Definition, Planned};
use crate::types::tensor::{Shape, TensorType};
use crate::types::{Tensor, Tensors};

pub(super) const MANUAL: &[Entry] = &[
    Entry {
        call: "solve(a, b)",
        about: "The x of a·x = b, by LU. b is a vector or a matrix. A singular a is an error. A NaN or an infinity in a gives NaNs.",
        example: "SELECT solve([[2, 0], [0, 4]], [2, 2]) AS x",
    },
    Entry {
        call: "inverse(a)",
        about: "The inverse, under the same rules as `solve`.",
        example: "SELECT inverse([[2, 1], [1, 1]]) AS m",
    },
    Entry {
        call: "det(a)",
        about: "The determinant, which is 0 for a singular a.",
        example: "SELECT det([[2, 1], [1, 3]]) AS determinant",
    },
    Entry {
        call: "cholesky(a)",
        about: "The lower factor. An a that is not symmetric, to 10⁻⁵ of its largest value, or not positive definite is an error.",
        example: "SELECT cholesky([[4, 2], [2, 10]]) AS lower",
    },
    Entry {
        call: "qr(a)",
        about: "`{q, r}`, thin, with no negative value on the diagonal of r. A NaN or an infinity in a gives NaNs.",
        example: "SELECT CAST(qr([[3], [4]])['r'] AS MATRIX(1, 1, FLOAT)) AS r",
    },
    Entry {
        call: "svd(a)",
        about: "`{u, s, vt}`, thin, with s descending.",
        example: "SELECT svd([[2, 0], [0, 4]])['s'] AS s",
    },
    Entry {
        call: "eigh(a)",
        about: "`{values, vectors}` of a symmetric a: values ascending, and vectors as columns.",
        example: "SELECT CAST(eigh([[2, 1], [1, 2]])['values'] AS FLOAT[2]) AS spectrum",
    },
];

const MATRIX: &[(&str, Accepts)] = &[("a", Accepts::Matrix)];

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        name: "solve",
        parameters: &[("a", Accepts::Matrix), ("b", Accepts::VectorOrMatrix)],
        returns: |Planned { input, last, .. }| {
            Ok(TensorType { dtype: TensorType::widest([input, last]), ..last }.data_type())
        },
        compute: |call| eliminate(call, |ab| Goal::Solution(ab[1].values, sides(&ab[1]))),
    },
    Definition {
        name: "inverse",
        parameters: MATRIX,
        returns: |call| Ok(call.input.data_type()),
        compute: |call| eliminate(call, |_| Goal::Inverse),
    },
    Definition {
        name: "det",
        parameters: MATRIX,
        returns: |call| Ok(call.input.element_type()),
        compute: |call| eliminate(call, |_| Goal::Pivots),
    },
    Definition {
        name: "cholesky",
        parameters: MATRIX,
        returns: |call| Ok(call.input.data_type()),
        compute: |call| eliminate(call, |_| Goal::Cholesky),
    },
    Definition {
        name: "qr",
        parameters: MATRIX,
        returns: |call| {
            let [left, _, right] = thin_factors(call.input);
            struct_of([("q", left), ("r", right)])
        },
        compute: |call| {
            let solvers = call.solvers();
            for_each_row(call, &arguments_of(call)?, |context, given| {
                solvers.qr(context, given[0].values, sides(&given[0]))
            })
        },
    },
    Definition {
        name: "svd",
        parameters: MATRIX,
        returns: |call| {
            let [left, diagonal, right] = thin_factors(call.input);
            struct_of([("u", left), ("s", diagonal), ("vt", right)])
        },
        compute: |call| decompose(call, |on, a| Ok(on.svd(a)?.into())),
    },
    Definition {
        name: "eigh",
        parameters: MATRIX,
        returns: |call| {
            let [left, diagonal, _] = thin_factors(call.input);
            struct_of([("values", diagonal), ("vectors", left)])
        },
        compute: |call| decompose(call, |on, a| Ok(on.eigh(a)?.into())),
    },
];

/// The types of a left factor, of a diagonal and of a right factor.
fn thin_factors(matrix: TensorType) -> [TensorType; 3] {
    let (rows, columns) = match matrix.shape {
        Shape::Matrix(rows, columns) => (rows, columns),
        _ => (None, None),
    };
    let rank = rows.zip(columns).map(|(rows, columns)| rows.min(columns));
    [Shape::Matrix(rows, rank), Shape::Vector(rank), Shape::Matrix(rank, columns)]
        .map(|shape| TensorType { shape, ..matrix })
}

/// A vector is one column.
fn sides(tensor: &Tensor<'_, f64>) -> (usize, usize) {
    match tensor.shape {
        Shape::Matrix(rows, columns) => (rows, columns),
        vector => (vector.len(), 1),
    }
}

type GoalOf = for<'a> fn(&[Tensor<'a, f64>]) -> Goal<'a>;

/// Rows of one shape, all finite, are one batch. Any others are taken one by one.
fn eliminate(call: &Call<'_>, goal: GoalOf) -> Result<ArrayRef> {
    let (arguments, solvers) = (arguments_of(call)?, call.solvers());
    let whole =
        arguments.iter().map(|it| it.dense().map(|(shape, values)| Tensor { shape, values }));
    if let Some(given) = whole.collect::<Option<Vec<_>>>().filter(|_| call.rows > 0) {
        let batch = |context: Context<'_>| {
            let system = System::batch(call.rows, given[0].values, sides(&given[0]), goal(&given))?;
            context.admits(system)?.then(|| results(&solvers, context, system)).transpose()
        };
        if let Some(solved) = solvers.run(given[0].values.len(), batch)? {
            return solved.column(call.result_type()?, call.rows);
        }
    }
    for_each_row(call, &arguments, |context, given| {
        let system = System::new(given[0].values, sides(&given[0]), goal(given))?;
        Ok(vec![match (context.admits(system)?, system.goal(), system.shape()) {
            (true, ..) => results(&solvers, context, system)?,
            (false, Goal::Pivots, _) => Dense::of_nan(1, 1).into(),
            (false, _, (rows, columns)) => Dense::of_nan(rows, columns).into(),
        }])
    })
}

/// What SQL gives for each of the systems, end to end.
fn results(solvers: &Solvers, context: Context<'_>, system: System<'_>) -> algebra::Result<Solved> {
    let ([survivals, values], shape) = (solvers.eliminate(context, system)?, system.shape());
    let mut determinants = Vec::new();
    for index in 0..system.count() {
        let pivots = index * shape.0..(index + 1) * shape.0;
        match (system.goal(), context.is_singular(system.nth(index), &survivals[pivots.clone()])?) {
            (Goal::Pivots, true) => determinants.push(0.0),
            (Goal::Pivots, false) => determinants.push(determinant(&values[pivots]).canonical()),
            (Goal::Cholesky, true) => return Err(Error::NotDefinite),
            (_, true) => return Err(Error::Singular),
            (_, false) => {}
        }
    }
    Ok(match system.goal() {
        Goal::Pivots => Solved { shape: (1, 1), values: determinants.into() },
        _ => Solved { shape, values },
    })
}

fn decompose(
    call: &Call<'_>,
    factors: fn(Context<'_>, &Dense) -> algebra::Result<Vec<Dense>>,
) -> Result<ArrayRef> {
    for_each_row(call, &arguments_of(call)?, |context, given| {
        let (rows, columns) = sides(&given[0]);
        let factors = factors(context, &context.copy(rows, columns, given[0].values))?;
        Ok(factors.into_iter().map(Solved::from).collect())
    })
}

fn arguments_of(call: &Call<'_>) -> Result<Vec<Tensors<f64>>> {
    call.arguments.iter().map(|argument| Tensors::of_argument(call.name, argument)).collect()
}

fn for_each_row(
    call: &Call<'_>,
    arguments: &[Tensors<f64>],
    solve: impl Fn(Context<'_>, &[Tensor<'_, f64>]) -> algebra::Result<Vec<Solved>> + Sync,
) -> Result<ArrayRef> {
    let solvers = call.solvers();
    let solve_row = |row| {
        let given = arguments
            .iter()
            .map(|argument| argument.get(row))
            .collect::<Result<Option<Vec<_>>>>()?;
        let run = |given: Vec<Tensor<'_, f64>>| {
            solvers.run(given[0].values.len(), |context| solve(context, &given))
        };
        given.map(run).transpose()
    };
    column_of(call.result, &(0..call.rows).map(solve_row).collect::<Result<Vec<_>>>()?)
}
