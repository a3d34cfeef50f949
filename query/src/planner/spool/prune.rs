//! Drops the columns of a spool that nothing reads.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::{With, spool_of};
use crate::exprs::build::{Build, extension};

/// It runs after the scans have had their projections pushed into them.
#[derive(Debug)]
pub(crate) struct PruneSpools;

impl OptimizerRule for PruneSpools {
    fn name(&self) -> &str {
        "prune_spools"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let Some(with) = With::of(&plan) else { return Ok(Transformed::no(plan)) };
        let mut read = HashSet::new();
        with.body.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && spool_of(scan) == Some(&with.name)
            {
                read.extend(
                    scan.projected_schema.fields().iter().map(|field| field.name().clone()),
                );
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let mut columns = with.definition.columns();
        if columns.extract_if(.., |column| !read.contains(&column.name)).count() == 0 {
            return Ok(Transformed::no(plan));
        }
        // Spools within the definition are visited next, and should see what is left of it.
        let definition = OptimizeProjections::new()
            .rewrite(with.definition.clone().keep(&columns)?, config)?
            .data;
        Ok(Transformed::yes(extension(With { definition, ..with.clone() })))
    }
}
