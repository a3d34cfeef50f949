//! `covar_matrix`, `corr_matrix`, `pca`, `lstsq` and `ridge`: their arguments and types.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use compute_bridge::FloatType;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};

use super::observations::Observations;
use crate::functions::linear_algebra::{Solvers, struct_of};
use crate::functions::manual::Entry;
use crate::runtime::{Engine, Kernels};
use crate::types::tensor::{Shape, TensorType, sql_names};

pub(super) const MANUAL: &[Entry] = &[
    Entry {
        call: "covar_matrix(v)",
        about: "The sample covariances, or NULL with fewer than two rows.",
        example: "SELECT covar_matrix(v) AS m FROM (VALUES ([1, 6]), ([3, 2])) t(v)",
    },
    Entry {
        call: "corr_matrix(v)",
        about: "The correlations, or NULL with fewer than two rows. Those of a constant column are NaN.",
        example: "SELECT CAST(corr_matrix(v) AS MATRIX(2, 2, FLOAT)) AS m FROM (VALUES ([1, 6]), ([3, 2])) t(v)",
    },
    Entry {
        call: "pca(v, k)",
        about: "`{mean, components, variance}`, with the k components as rows, the largest variance first, or NULL with fewer than two rows. k must be the same throughout a group.",
        example: "SELECT CAST(pca(v, 1)['variance'] AS FLOAT[1]) AS variance FROM (VALUES ([1, 6]), ([3, 2])) t(v)",
    },
    Entry {
        call: "lstsq(x, y)",
        about: "The coefficients, with no implied intercept: a vector for a scalar y, and a matrix with a row for each column of x for a vector y. Dependent columns are an error.",
        example: "SELECT CAST(lstsq(x, y) AS FLOAT[2]) AS coefficients\nFROM (VALUES ([1, 0], 1), ([1, 1], 3), ([1, 2], 5)) t(x, y)",
    },
    Entry {
        call: "ridge(x, y, lambda)",
        about: "As `lstsq`, with `lambda` times the squared coefficients added to the error. It also takes more columns than rows. `lambda` must be the same throughout a group.",
        example: "SELECT CAST(ridge(x, y, 1) AS FLOAT[2]) AS coefficients\nFROM (VALUES ([1, 0], 1), ([1, 1], 3), ([1, 2], 5)) t(x, y)",
    },
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Covariance,
    Correlation,
    Components,
    LeastSquares,
    Ridge,
}

/// Each with its name, and what it takes.
const KINDS: [(Kind, &str, &str); 5] = [
    (Kind::Covariance, "covar_matrix", "(v) takes one vector"),
    (Kind::Correlation, "corr_matrix", "(v) takes one vector"),
    (Kind::Components, "pca", "(v, k) takes a vector and an integer"),
    (Kind::LeastSquares, "lstsq", "(x, y) takes a vector, and a number or a vector"),
    (Kind::Ridge, "ridge", "(x, y, lambda) takes a vector, a number or a vector, and a number"),
];

#[derive(Debug, Clone)]
pub(crate) struct Statistic {
    pub kind: Kind,
    usage: &'static str,
    /// The k of `pca`, where it is a literal.
    pub components: Option<usize>,
    solvers: Solvers,
    signature: Signature,
}

impl Statistic {
    pub(super) fn all(engine: &Arc<Engine>) -> [Self; KINDS.len()] {
        KINDS.map(|(kind, function, usage)| Self {
            kind,
            usage,
            components: None,
            solvers: Solvers { function, engine: engine.clone(), kernels: Kernels::default() },
            signature: Signature::user_defined(Volatility::Immutable),
        })
    }

    pub fn with_components(&self, k: Option<usize>) -> Self {
        Self { components: k.filter(|_| self.kind == Kind::Components), ..self.clone() }
    }

    /// An accumulator that has seen no rows.
    pub fn start(&self, result: DataType) -> Box<dyn Accumulator> {
        Box::new(Observations::new(self.kind, self.solvers.clone(), result))
    }

    /// An accumulator is not shown the settings, so it has to be given them.
    pub fn with_kernels(&self, kernels: Kernels) -> Self {
        Self { solvers: Solvers { kernels, ..self.solvers.clone() }, ..self.clone() }
    }
}

impl PartialEq for Statistic {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.components) == (other.kind, other.components)
    }
}

impl Eq for Statistic {}

impl Hash for Statistic {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.kind.hash(state);
    }
}

impl AggregateUDFImpl for Statistic {
    fn name(&self) -> &str {
        self.solvers.function
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        use Shape::{Matrix, Scalar, Vector};
        let double = |shape| TensorType { dtype: FloatType::F64, shape };
        let shapes: Option<Vec<_>> =
            types.iter().map(|argument| Some(TensorType::of(argument)?.shape)).collect();
        let shape = match (self.kind, &shapes.unwrap_or_default()[..]) {
            (Kind::Covariance | Kind::Correlation, &[Vector(len)]) => Matrix(len, len),
            (Kind::LeastSquares, &[Vector(len), Scalar])
            | (Kind::Ridge, &[Vector(len), Scalar, Scalar]) => Vector(len),
            (Kind::LeastSquares, &[Vector(len), Vector(targets)])
            | (Kind::Ridge, &[Vector(len), Vector(targets), Scalar]) => Matrix(len, targets),
            (Kind::Components, &[Vector(len), Scalar])
                if types[1].is_integer() || types[1].is_null() =>
            {
                // The accumulator refuses a k that is too large, with a message that says so.
                let k = self.components.filter(|&k| len.is_none_or(|len| k <= len));
                return struct_of([
                    ("mean", double(Vector(len))),
                    ("components", double(Matrix(k, len))),
                    ("variance", double(Vector(k))),
                ]);
            }
            _ => {
                return plan_err!("{}{}, not ({})", self.name(), self.usage, sql_names(types));
            }
        };
        double(shape).checked_data_type()
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        let values = DataType::new_list(DataType::Float64, true);
        Ok(vec![Arc::new(Field::new(format_state_name(call.name, "observations"), values, true))])
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        if call.is_distinct {
            return not_impl_err!("{}(DISTINCT …); apply DISTINCT in a subquery", self.name());
        }
        Ok(self.start(call.return_type().clone()))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}
