//! What a search computes of each item, and of each query.

use compute_bridge::LabelTest;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use serde::Serialize;

use crate::exprs::{BoundExpr, RowSelection};

/// The items or the queries. All its expressions are over its input.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Side<E> {
    pub filters: Vec<E>,
    pub vector: E,
    /// They are compared with the other side's, as [`KeyTest`] says.
    pub keys: Vec<E>,
    /// The DOUBLEs that the score and the cutoff read.
    pub terms: Vec<E>,
    /// If the items have any, the kernel finds the best pair of each cell instead of each query's.
    pub partition: Vec<E>,
    /// They decide between pairs with equal scores.
    pub ties: Vec<SortKey<E>>,
    /// `arg_min` skips a row in which one of these is NULL, so then the first k are not enough.
    pub required: Vec<E>,
    pub outputs: Vec<E>,
}

/// How the keys of an item and a query compare, if they meet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub(crate) enum KeyTest {
    Equal,
    NotDistinct,
    /// For this and the next, the filters keep NULL keys away.
    Unequal,
    /// Whether the item's key is the greater, and whether equal keys meet.
    Ordered {
        is_greater: bool,
        or_equal: bool,
    },
}

impl KeyTest {
    /// Whether it gathers the pairs in groups, outside of which none meet.
    pub(crate) fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotDistinct)
    }

    pub(super) fn of_labels(self) -> LabelTest {
        match self {
            Self::Equal | Self::NotDistinct => LabelTest::Equal,
            Self::Unequal => LabelTest::Unequal,
            Self::Ordered { .. } => LabelTest::Less,
        }
    }

    pub(super) fn matches_null(self) -> bool {
        self == Self::NotDistinct
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct SortKey<E> {
    pub expr: E,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Side<BoundExpr> {
    /// Each filter sees only the rows that passed the one before.
    pub(super) fn passing(&self, rows: RowSelection) -> Result<RowSelection> {
        self.filters.iter().try_fold(rows, |rows, filter| filter.filter(rows))
    }
}

impl<E> SortKey<E> {
    pub(super) fn options(&self) -> SortOptions {
        SortOptions { descending: self.descending, nulls_first: self.nulls_first }
    }
}

/// Bytes that compare as the keys do.
pub(super) fn encode(
    keys: &[SortKey<BoundExpr>],
    evaluate: impl Fn(&BoundExpr) -> Result<ArrayRef>,
) -> Result<Rows> {
    let columns = keys.iter().map(|key| evaluate(&key.expr)).collect::<Result<Vec<_>>>()?;
    let fields = columns.iter().zip(keys).map(|(column, key)| {
        SortField::new_with_options(column.data_type().clone(), key.options())
    });
    Ok(RowConverter::new(fields.collect())?.convert_columns(&columns)?)
}

/// The `rows` values of a term, with NaN for NULL. A term may fail on a row that meets no other, so
/// a failure only leaves its scores without bounds.
pub(super) fn term_values(values: Result<ArrayRef>, rows: usize) -> Vec<f64> {
    match values.as_ref().ok().and_then(|values| values.as_primitive_opt::<Float64Type>()) {
        Some(values) if values.null_count() == 0 => values.values().to_vec(),
        Some(values) => values.iter().map(|value| value.unwrap_or(f64::NAN)).collect(),
        None => vec![f64::NAN; rows],
    }
}

/// Whether a required value may be NULL.
pub(super) fn is_lacking(values: Result<ArrayRef>) -> bool {
    !values.is_ok_and(|values| values.logical_null_count() == 0)
}
