//! The outer rows of a dependent join, with numbers by which the query and its subquery know the same row.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::{Column, Result};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::subquery_of;
use crate::exprs::any_expression;
use crate::exprs::build::{Build, as_exprs};
use crate::planner::spool::Spool;
use crate::sources::{POSITION_COLUMN, StoredTable};

pub(super) enum Numbered {
    /// Rows of a stored table, with their positions as a last column. Each reader scans them where
    /// they lie, so that a kernel finds their vectors resident.
    Stored(LogicalPlan),
    Spooled(Box<Spool>),
}

impl Numbered {
    pub fn new(rows: &LogicalPlan, options: &ConfigOptions) -> Result<Self> {
        Ok(match with_positions(rows)? {
            Some(plan) => Self::Stored(plan),
            None => Self::Spooled(Box::new(Spool::new(rows.clone(), options)?)),
        })
    }

    /// The rows, with a last column `row` that numbers them.
    pub fn read(&self, row: &Column) -> Result<LogicalPlan> {
        match self {
            Self::Stored(plan) => {
                let mut names = plan.columns();
                names.splice(names.len() - 1.., [row.clone()]);
                plan.clone().rename(&names)
            }
            Self::Spooled(spool) => spool.read_numbered(row),
        }
    }

    /// `body`, with the rows at hand for all that reads them.
    pub fn around(self, body: LogicalPlan) -> Result<LogicalPlan> {
        match self {
            Self::Stored(_) => Ok(body),
            Self::Spooled(spool) => spool.around(body),
        }
    }
}

/// `None` unless `plan` only picks rows and columns of a stored table, cheaply and alike each time.
fn with_positions(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let is_costly = |part: &Expr| {
        matches!(part, Expr::ScalarFunction(_) | Expr::OuterReferenceColumn(..))
            || subquery_of(part).is_some()
    };
    if any_expression(plan, is_costly)
        || plan.schema().has_column_with_unqualified_name(POSITION_COLUMN)
    {
        return Ok(None);
    }
    let numbered = match plan {
        LogicalPlan::TableScan(scan)
            if scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none() =>
        {
            StoredTable::scanned_by(scan).map(|table| {
                let source = provider_as_source(Arc::new(table.with_positions()));
                LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build()
            })
        }
        LogicalPlan::Filter(it) => {
            with_positions(&it.input)?.map(|rows| rows.filter([it.predicate.clone()]))
        }
        LogicalPlan::SubqueryAlias(it) => with_positions(&it.input)?
            .map(|rows| LogicalPlanBuilder::from(rows).alias(it.alias.clone())?.build()),
        LogicalPlan::Projection(it) => with_positions(&it.input)?.map(|rows| {
            let position = as_exprs(rows.columns().last());
            rows.project([it.expr.clone(), position].concat())
        }),
        _ => None,
    };
    numbered.transpose()
}
