//! A stack of projections, filters and aliases, told in terms of the plan below it.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::inspect::varies_between_calls;

/// Each projection can double an expression, so inlining stops at this many parts.
const MOST_PARTS: usize = 2000;

pub(crate) struct Flat<'a> {
    pub schema: &'a DFSchema,
    /// What each column at the top is.
    pub columns: Vec<Expr>,
    /// From the lowest up.
    pub filters: Vec<Expr>,
    pub base: &'a LogicalPlan,
}

impl<'a> Flat<'a> {
    pub fn of(plan: &'a LogicalPlan) -> Result<Self> {
        let schema = plan.schema().as_ref();
        let own = || plan.expressions();
        if let Some(input) =
            input_of_a_step(plan).filter(|_| !own().iter().any(varies_between_calls))
        {
            let mut flat = Self::of(input)?;
            let inlined =
                own().into_iter().map(|expr| flat.inline(expr)).collect::<Result<Vec<_>>>()?;
            if inlined.iter().all(is_modest) {
                match plan {
                    LogicalPlan::Projection(_) => flat.columns = inlined,
                    _ => flat.filters.extend(inlined),
                }
                return Ok(Self { schema, ..flat });
            }
        }
        Ok(Self::bare(plan))
    }

    pub fn bare(plan: &'a LogicalPlan) -> Self {
        let columns = plan.schema().columns().into_iter().map(Expr::Column).collect();
        Self { schema: plan.schema(), columns, filters: Vec::new(), base: plan }
    }

    /// `expr` over the base. Columns that the top lacks stay as they are.
    pub fn inline(&self, expr: Expr) -> Result<Expr> {
        let substitute = |part: Expr| match part
            .try_as_col()
            .and_then(|column| self.schema.maybe_index_of_column(column))
        {
            Some(position) => Ok(Transformed::yes(self.columns[position].clone())),
            None => Ok(Transformed::no(part)),
        };
        expr.unalias_nested().data.transform_up(substitute).data()
    }
}

/// What the base of `plan` would be at best.
pub(crate) fn below_steps(plan: &LogicalPlan) -> &LogicalPlan {
    input_of_a_step(plan).map_or(plan, below_steps)
}

fn input_of_a_step(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::Projection(projection) => Some(&projection.input),
        LogicalPlan::Filter(filter) => Some(&filter.input),
        LogicalPlan::SubqueryAlias(alias) => Some(&alias.input),
        _ => None,
    }
}

pub(crate) fn is_modest(expr: &Expr) -> bool {
    let mut parts = 0;
    let walk = expr.apply(|_| {
        parts += 1;
        Ok(if parts < MOST_PARTS { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    walk.is_ok() && parts < MOST_PARTS
}
