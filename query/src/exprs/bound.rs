//! Expressions that are evaluated on just the rows and columns that they need.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::prep_null_mask_filter;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use serde::Serialize;

use super::attached::{Attached, AttachedExpr};
use super::selection::RowSelection;
use crate::runtime::ExecutionSlot;

/// How many rows are gathered at a time on each thread, vectors and all.
pub(crate) const CHUNK_ROWS: usize = 8192;

/// The columns that one expression reads.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Reads {
    /// Among the columns that it could have read, in rising order.
    positions: Vec<usize>,
    schema: Attached<SchemaRef>,
}

impl Reads {
    pub fn new(positions: impl IntoIterator<Item = usize>, visible: &Schema) -> Self {
        let positions = Vec::from_iter(BTreeSet::from_iter(positions));
        // An outer join makes any column nullable.
        let fields = positions.iter().map(|&at| visible.field(at).clone().with_nullable(true));
        Self { schema: Attached(Arc::new(Schema::new(Vec::from_iter(fields)))), positions }
    }

    /// The columns that `expr` reads, and their schema with their tables' names.
    pub fn of(expr: &Expr, visible: &DFSchema) -> Result<(Self, DFSchema)> {
        let positions = expr.column_refs().into_iter().map(|it| visible.index_of_column(it));
        let reads = Self::new(positions.collect::<Result<Vec<_>>>()?, visible.as_arrow());
        let tables = reads.positions.iter().map(|&at| visible.qualified_field(at).0.cloned());
        let schema =
            DFSchema::from_field_specific_qualified_schema(tables.collect(), &reads.schema)?;
        Ok((reads, schema))
    }

    /// `column` gives `rows` values of the visible column at a position.
    pub fn gather(
        &self,
        rows: usize,
        column: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        let columns = self.positions.iter().copied().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.schema.0.clone(), columns, &options)?)
    }
}

/// A physical expression over the columns that it reads, and no others.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct BoundExpr {
    reads: Reads,
    expr: AttachedExpr,
    slot: Attached<ExecutionSlot>,
}

impl BoundExpr {
    pub fn new(expr: Arc<dyn PhysicalExpr>, reads: Reads, slot: ExecutionSlot) -> Self {
        Self { reads, expr: Attached(expr), slot: Attached(slot) }
    }

    /// For an `expr` that was compiled over all of `visible`, and has no lambda.
    pub fn narrowed(
        expr: &Arc<dyn PhysicalExpr>,
        visible: &Schema,
        slot: ExecutionSlot,
    ) -> Result<Self> {
        let reads = Reads::new(collect_columns(expr).iter().map(Column::index), visible);
        let renumber = |part: Arc<dyn PhysicalExpr>| {
            let Some(column) = part.downcast_ref::<Column>() else {
                return Ok(Transformed::no(part));
            };
            let index = reads.positions.partition_point(|&at| at < column.index());
            Ok(Transformed::yes(Arc::new(Column::new(column.name(), index)) as _))
        };
        Ok(Self::new(expr.clone().transform_up(renumber).data()?, reads, slot))
    }

    /// The position of the visible column that it is, if it is no more than that.
    pub fn as_column(&self) -> Option<usize> {
        self.reads.positions.first().copied().filter(|_| self.expr.is::<Column>())
    }

    /// Its values for `rows` rows, of which `column` gives the visible column at a position.
    pub fn evaluate(
        &self,
        rows: usize,
        column: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        self.slot.check_cancelled()?;
        self.expr.evaluate(&self.reads.gather(rows, column)?)?.into_array(rows)
    }

    pub fn on(&self, selection: &RowSelection) -> Result<ArrayRef> {
        self.evaluate(selection.len(), |position| selection.column(position))
    }

    /// The rows of `selection` for which this condition is true.
    pub fn filter(&self, selection: RowSelection) -> Result<RowSelection> {
        if selection.len() == 0 {
            return Ok(selection);
        }
        Ok(match self.on(&selection)?.as_boolean_opt() {
            Some(verdicts) if verdicts.true_count() == selection.len() => selection,
            Some(verdicts) if verdicts.null_count() == 0 => {
                selection.only(verdicts.values().set_indices())
            }
            Some(verdicts) => {
                selection.only(prep_null_mask_filter(verdicts).values().set_indices())
            }
            None => selection.only(0..0),
        })
    }
}

impl std::fmt::Display for BoundExpr {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.expr.fmt_sql(f)
    }
}
