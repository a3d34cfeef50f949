//! Runs a tensor program on the rows of a plan that holds keys, and references in place of vectors.
//!
//! A reference is the position of a stored row, or the number of a row of an operator like this one
//! further down. That operator computes nothing itself: the one on top runs both programs as one.
//! All that follows from the keys alone is a `Piece`, which is kept while the tables stand.

mod assembly;
mod cutting;
mod execute;
mod frames;
mod groups;
mod matrices;
mod piece;
mod references;
mod results;
mod revision;
mod stacked;
mod stored;
mod summaries;
mod systems;

use compute_bridge::{FloatType, Program, Reduce, Value};
use datafusion::arrow::datatypes::SchemaRef;
use serde::Serialize;

pub(crate) use self::frames::Frame;
pub(crate) use self::summaries::Summary;
use super::{AttachedLineage, Fallback, ScalarAggregate};
use crate::exprs::{Attached, BoundExpr};

#[derive(Debug, Serialize)]
pub(crate) struct TensorSpec {
    /// What a [`Source`] calls it.
    pub id: usize,
    pub lineage: AttachedLineage,
    /// Whether its input only filters, computes and joins, so that each row of a table adds rows of its own to that.
    pub is_linear: bool,
    /// For each column of the input that holds references, what they refer to.
    pub sources: Vec<Option<Source>>,
    /// The columns of the input, with the types that references stand for.
    pub columns: Attached<SchemaRef>,
    /// With a GROUP BY, its keys. The result then has a row for each group.
    pub keys: Option<Vec<BoundExpr>>,
    /// With this, each row is a group of its own, and its terms are the rows of its frame.
    pub frame: Option<Frame>,
    /// Its inputs are the `leaves`.
    pub program: Program,
    pub leaves: Vec<Leaf>,
    pub outputs: Vec<Output>,
    /// The most bytes in one value of one row, as far as the types tell.
    pub widest_bytes: usize,
    pub fallback: Fallback,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) enum Source {
    Stored {
        table: Vec<String>,
        column: usize,
    },
    /// An output of the operator with this id. Unless it `is_computed`, that only holds the vectors.
    Deferred {
        id: usize,
        output: usize,
        is_computed: bool,
    },
}

impl Source {
    pub fn is_computed(&self) -> bool {
        matches!(self, Self::Deferred { is_computed: true, .. })
    }
}

/// An operand that DataFusion evaluates, or a column of references.
#[derive(Debug, Serialize)]
pub(crate) struct Leaf {
    pub expr: BoundExpr,
    pub role: Role,
    pub float: FloatType,
    pub is_constant: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum Role {
    Scalar,
    /// Or a small matrix, as one long row.
    Vector,
    /// What vectors are multiplied by. Rows that share it are multiplied together.
    Matrix,
    /// What vectors are solved against, which is square. Rows that share it share its elimination.
    System {
        side: usize,
    },
}

impl Role {
    pub fn is_matrix(self) -> bool {
        matches!(self, Self::Matrix | Self::System { .. })
    }
}

#[derive(Debug, Serialize)]
pub(crate) enum Output {
    /// A column of the input as it is, be it of references.
    Column(usize),
    /// What DataFusion evaluates on the input's columns. It fetches stored vectors for that.
    Plain(BoundExpr),
    /// A value of the program. `plain` takes over if a vector is ragged or has a NULL element.
    Computed {
        formula: Formula,
        plain: BoundExpr,
    },
    /// The numbers of the rows, as references to a value of the program.
    Deferred(Value),
    /// One of the keys.
    Key(usize),
    /// The numbers of the groups, as references to their reduced terms.
    Reduced(Reduce, Terms),
    /// Computed at each run and given as values, unless the summary is deferred as a reduction is.
    Summarised(Summary<usize, BoundExpr>, Terms),
    /// How many terms each group has.
    Counted(Terms),
    Aggregated(ScalarAggregate),
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Formula {
    pub value: Value,
    /// It is NULL wherever one of these values is the number beside it.
    pub nulls_at: Vec<(Value, f64)>,
    /// Scalars that are finite in each row that is not NULL, or else only the plain functions know the answer.
    pub finite: Vec<Value>,
}

impl Formula {
    /// Its value, and then those that are checked.
    fn values(&self) -> impl Iterator<Item = Value> {
        let checked = self.nulls_at.iter().map(|it| it.0).chain(self.finite.iter().copied());
        [self.value].into_iter().chain(checked)
    }
}

impl Output {
    fn is_deferred(&self) -> bool {
        match self {
            Self::Summarised(it, terms) => it.is_deferred(terms.float, !terms.factors.is_empty()),
            other => matches!(other, Self::Deferred(_) | Self::Reduced(..)),
        }
    }
}

/// The rows of `a * vectors / b FILTER (WHERE filter)` that are not NULL.
#[derive(Debug, Serialize)]
pub(crate) struct Terms {
    /// The leaf that has the vectors.
    pub vectors: usize,
    /// Each scalar, and whether it divides.
    pub factors: Vec<(BoundExpr, bool)>,
    pub filter: Option<BoundExpr>,
    /// The type of the terms, and of the result.
    pub float: FloatType,
    /// The first output that has the same terms, and so the same sparse matrix.
    pub shared_with: usize,
}

impl TensorSpec {
    fn defers(&self) -> bool {
        self.outputs.iter().any(Output::is_deferred)
    }

    /// Whether no plain function can take over, since some vectors exist only in a program.
    fn needs_program(&self) -> bool {
        self.sources.iter().flatten().any(Source::is_computed)
    }

    /// Whether it needs all its rows before it gives any. If it then fails, a fallback can still take over.
    fn takes_whole_input(&self) -> bool {
        self.keys.is_some() || self.defers() || self.needs_program()
    }
}
