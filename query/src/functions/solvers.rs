//! Linear systems and decompositions. They compute in f64, and round a FLOAT result once.

use algebra::{Context, Dense};
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;

use super::linear_algebra::{column_of, struct_of};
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
        about: "`{q, r}`, thin, with no negative value on the diagonal of r.",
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
        compute: |call| for_each_row(call, |on, ab| Ok(vec![on.solve(&ab[0], &ab[1])?])),
    },
    Definition {
        name: "inverse",
        parameters: MATRIX,
        returns: |call| Ok(call.input.data_type()),
        compute: |call| for_each_row(call, |on, a| Ok(vec![on.inverse(&a[0])?])),
    },
    Definition {
        name: "det",
        parameters: MATRIX,
        returns: |call| Ok(call.input.element_type()),
        compute: |call| {
            for_each_row(call, |on, a| {
                on.determinant(&a[0]).map(|det| vec![Dense::from_fn(1, 1, |_, _| det)])
            })
        },
    },
    Definition {
        name: "cholesky",
        parameters: MATRIX,
        returns: |call| Ok(call.input.data_type()),
        compute: |call| for_each_row(call, |on, a| Ok(vec![on.cholesky(&a[0])?])),
    },
    Definition {
        name: "qr",
        parameters: MATRIX,
        returns: |call| {
            let [left, _, right] = thin_factors(call.input);
            struct_of([("q", left), ("r", right)])
        },
        compute: |call| for_each_row(call, |on, a| Ok(on.qr(&a[0])?.into())),
    },
    Definition {
        name: "svd",
        parameters: MATRIX,
        returns: |call| {
            let [left, diagonal, right] = thin_factors(call.input);
            struct_of([("u", left), ("s", diagonal), ("vt", right)])
        },
        compute: |call| for_each_row(call, |on, a| Ok(on.svd(&a[0])?.into())),
    },
    Definition {
        name: "eigh",
        parameters: MATRIX,
        returns: |call| {
            let [left, diagonal, _] = thin_factors(call.input);
            struct_of([("values", diagonal), ("vectors", left)])
        },
        compute: |call| for_each_row(call, |on, a| Ok(on.eigh(&a[0])?.into())),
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

/// A vector is given to `solve` as one column.
fn for_each_row(
    call: &Call<'_>,
    solve: fn(Context<'_>, &[Dense]) -> algebra::Result<Vec<Dense>>,
) -> Result<ArrayRef> {
    let arguments =
        call.arguments.iter().map(|argument| Tensors::<f64>::of_argument(call.name, argument));
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    let solvers = call.solvers();
    let dense = |context: Context<'_>, Tensor { shape, values }: &Tensor<'_, f64>| {
        let (rows, columns) = if let Shape::Matrix(rows, columns) = *shape {
            (rows, columns)
        } else {
            (values.len(), 1)
        };
        context.copy(rows, columns, values)
    };
    let solve_row = |row| {
        let given = arguments
            .iter()
            .map(|argument| argument.get(row))
            .collect::<Result<Option<Vec<_>>>>()?;
        let run = |given: Vec<Tensor<'_, f64>>| {
            solvers.run(given[0].values.len(), |context| {
                solve(context, &Vec::from_iter(given.iter().map(|it| dense(context, it))))
            })
        };
        given.map(run).transpose()
    };
    column_of(call.result, &(0..call.rows).map(solve_row).collect::<Result<Vec<_>>>()?)
}
