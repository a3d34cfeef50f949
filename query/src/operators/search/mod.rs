//! Exact search: the first k items for each query, by a distance.

mod execute;
mod indexes;
mod items;
mod merge;

use compute_bridge::{FloatType, Order};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use crate::exprs::{Attached, AttachedExpr, BoundExpr, RowSelection};
use crate::functions::Distance;

/// Its inputs are the items and the queries. Its columns are the outputs of each, the distance, and any row number.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SearchSpec {
    pub items: SearchSide,
    pub queries: SearchSide,
    pub function: Distance,
    pub order: Order,
    pub k: usize,
    /// Over the items. They decide between equal distances.
    pub ties: Vec<SortKey>,
    /// Over the result. The first k rows by `ranking` are kept of each `partition`.
    pub partition: Vec<SortKey>,
    pub ranking: Vec<SortKey>,
    /// Without partitions, the keys of `ranking` over all of the result's columns.
    pub sorted_by: Vec<AttachedExpr>,
    /// Of the items' vectors.
    pub dtype: FloatType,
    /// The result without the row number.
    pub found_schema: Attached<SchemaRef>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SearchSide {
    pub filters: Vec<BoundExpr>,
    pub vector: BoundExpr,
    /// A pair with equal keys is left out.
    pub key: Option<BoundExpr>,
    pub outputs: Vec<BoundExpr>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SortKey {
    pub expr: BoundExpr,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SearchSide {
    /// Each filter sees only the rows that passed the one before.
    fn passing(&self, rows: RowSelection) -> Result<RowSelection> {
        self.filters.iter().try_fold(rows, |rows, filter| filter.filter(rows))
    }
}

impl SortKey {
    fn options(&self) -> SortOptions {
        SortOptions { descending: self.descending, nulls_first: self.nulls_first }
    }
}
