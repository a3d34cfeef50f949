//! The two inputs of a search: how large they may be, and how their expressions reach their rows.

use datafusion::common::{DFSchemaRef, JoinType, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator};

use crate::exprs::any_node;
use crate::exprs::build::Build;
use crate::operators::search::Side;
use crate::planner::lowering::flat::{Flat, below_steps};
use crate::planner::lowering::positions::by_position;
use crate::sources::StoredTable;

const UNKNOWN_ROWS: usize = 1 << 30;

/// A side with the plan that it reads.
pub(super) struct Input {
    pub side: Side<Expr>,
    pub plan: LogicalPlan,
    /// What the expressions of `side` see.
    pub visible: DFSchemaRef,
    /// The column of `plan` that holds positions instead of vectors, and the scan of those vectors.
    pub stored: Option<(usize, LogicalPlan)>,
}

impl Input {
    /// Takes the projections and filters on top of `plan` into `side`, so that no vector is copied for them.
    pub fn new(plan: &LogicalPlan, mut side: Side<Expr>) -> Result<Self> {
        let flat = Flat::of(plan)?;
        let Side { filters, vector, keys, terms, partition, ties, required, outputs } = &mut side;
        let lists = [filters, keys, terms, partition, required, outputs].into_iter().flatten();
        for expr in lists.chain([vector]).chain(ties.iter_mut().map(|key| &mut key.expr)) {
            *expr = flat.inline(std::mem::take(expr))?;
        }
        side.filters.splice(..0, flat.filters);
        Ok(Self {
            side,
            plan: flat.base.clone(),
            visible: flat.base.schema().clone(),
            stored: None,
        })
    }

    /// Lets the vectors stay in their table, if they only pass through the joins of the plan.
    pub fn leaving_vectors_stored(mut self) -> Result<Self> {
        let Some(vector) = self.side.vector.try_as_col().cloned() else { return Ok(self) };
        if matches!(self.plan, LogicalPlan::TableScan(_)) {
            return Ok(self);
        }
        let filtered = self
            .side
            .filters
            .iter()
            .try_fold(self.plan.clone(), |rows, it| rows.filter([it.clone()]))?;
        let (plan, mut stored) = by_position(&filtered, std::slice::from_ref(&vector))?;
        let Some(stored) = stored.remove(&vector) else { return Ok(self) };
        let mut table = None;
        any_node(&self.plan, |node| match node {
            LogicalPlan::TableScan(scan)
                if StoredTable::scanned_by(scan).is_some_and(|it| it.name == stored.table) =>
            {
                table = Some(scan.clone());
                true
            }
            _ => false,
        });
        let Some(table) = table else { return Ok(self) };
        let scan =
            LogicalPlanBuilder::scan(table.table_name, table.source, Some(vec![stored.column]))?;
        self.side.filters.clear();
        Ok(Self {
            stored: Some((self.visible.index_of_column(&vector)?, scan.build()?)),
            plan,
            ..self
        })
    }
}

/// An input of unknown size is taken to be large, and a join to be as large as its larger input.
pub(super) fn likely_rows(plan: &LogicalPlan) -> usize {
    let rows = match below_steps(plan) {
        LogicalPlan::TableScan(scan) => StoredTable::scanned_by(scan).map(|table| table.rows),
        LogicalPlan::Join(join) => Some(match join.join_type {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => likely_rows(&join.left),
            _ => likely_rows(&join.left).max(likely_rows(&join.right)),
        }),
        _ => None,
    };
    let divisor = |condition: &Expr| match condition {
        Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }) | Expr::InList(_) => 1000,
        _ => 2,
    };
    let filters = Flat::of(plan).map(|flat| flat.filters).unwrap_or_default();
    let rows = rows.or(plan.max_rows()).unwrap_or(UNKNOWN_ROWS);
    filters
        .iter()
        .flat_map(split_conjunction)
        .fold(rows, |rows, condition| rows / divisor(condition))
}

/// The rows of the largest stored table that `plan` reads.
pub(super) fn largest_table(plan: &LogicalPlan) -> usize {
    let own = match plan {
        LogicalPlan::TableScan(scan) => StoredTable::scanned_by(scan).map_or(0, |table| table.rows),
        _ => 0,
    };
    plan.inputs().into_iter().map(largest_table).fold(own, usize::max)
}
