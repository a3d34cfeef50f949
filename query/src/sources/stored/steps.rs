//! Filters and projections that a scan applies itself, without moving a vector.
//!
//! A filter only narrows the row selection, so the operator above still knows which stored rows it has.

use datafusion::common::tree_node::TreeNode;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use serde::Serialize;

use super::spec::InputRows;
use crate::exprs::{Attached, BoundExpr, RowSelection};
use crate::runtime::ExecutionSlot;

#[derive(Debug, Clone, Serialize)]
pub(super) enum Step {
    Filter(BoundExpr),
    Project(Vec<BoundExpr>, Attached<SchemaRef>),
}

impl Step {
    /// What `operator` does to its input, if that takes little memory for a whole table at once.
    pub fn of(operator: &Arc<dyn ExecutionPlan>, slot: &ExecutionSlot) -> Option<Self> {
        let visible = operator.children().first()?.schema();
        // A step's operands are gathered for a whole segment, which must not copy or compute its vectors.
        let is_wide = |part: &Arc<dyn PhysicalExpr>| {
            Ok(match part.data_type(&visible)? {
                _ if collect_columns(part).is_empty() => false,
                DataType::FixedSizeList(..) => true,
                other => other.is_nested() && !part.is::<Column>(),
            })
        };
        let is_light = |expr: &Arc<dyn PhysicalExpr>| {
            let is_small = expr
                .data_type(&visible)
                .is_ok_and(|it| it.is_primitive() || it == DataType::Boolean);
            expr.is::<Column>() || (is_small && expr.exists(is_wide).is_ok_and(|found| !found))
        };
        let bind = |expr| {
            is_light(expr).then(|| BoundExpr::narrowed(expr, &visible, slot.clone()).ok())?
        };
        if let Some(filter) = operator.downcast_ref::<FilterExec>() {
            let is_plain = filter.projection().is_none() && operator.fetch().is_none();
            return bind(filter.predicate()).filter(|_| is_plain).map(Self::Filter);
        }
        let exprs =
            operator.downcast_ref::<ProjectionExec>()?.expr().iter().map(|it| bind(&it.expr));
        Some(Self::Project(exprs.collect::<Option<_>>()?, Attached(operator.schema())))
    }

    /// The columns that it gives, if it changes them.
    pub fn schema(&self) -> Option<&SchemaRef> {
        if let Self::Project(_, schema) = self { Some(schema) } else { None }
    }

    pub fn apply(&self, rows: InputRows) -> Result<InputRows> {
        let exprs = match self {
            Self::Filter(condition) => {
                return Ok(InputRows { selection: condition.filter(rows.selection)?, ..rows });
            }
            Self::Project(exprs, _) => exprs,
        };
        let selection = &rows.selection;
        let column = |expr: &BoundExpr| match expr.as_column() {
            Some(position) => Ok(("", selection.batch.column(position).clone(), true)),
            None => Ok(("", selection.scatter(expr.on(selection)?)?, true)),
        };
        let columns = exprs.iter().map(column).collect::<Result<Vec<_>>>()?;
        let batch = match columns.is_empty() {
            true => selection.batch.project(&[])?,
            false => RecordBatch::try_from_iter_with_nullable(columns)?,
        };
        let chunks = exprs.iter().map(|expr| rows.chunk(expr.as_column()?).cloned()).collect();
        Ok(InputRows {
            selection: RowSelection { batch, rows: rows.selection.rows },
            chunks,
            ..rows
        })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Filter(condition) => write!(f, "filter={condition}"),
            Self::Project(exprs, _) => {
                write!(
                    f,
                    "projection=[{}]",
                    Vec::from_iter(exprs.iter().map(ToString::to_string)).join(", ")
                )
            }
        }
    }
}
