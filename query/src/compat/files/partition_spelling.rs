//! For `month = 1` on a partition column, DataFusion lists only the folder `month=1`, and misses
//! `month=01`. It compares parsed values for any other operator, so this takes one that means the same.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/catalog-listing/src/helpers.rs>

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct ComparePartitionValues;

impl OptimizerRule for ComparePartitionValues {
    fn name(&self) -> &str {
        "compare_partition_values"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let provider = match &plan {
            LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).ok(),
            _ => None,
        };
        let Some(table) = provider.as_ref().and_then(|it| it.downcast_ref::<ListingTable>()) else {
            return Ok(Transformed::no(plan));
        };
        let partitions = &table.options().table_partition_cols;
        let has_spellings = |column: &Expr, value: &Expr| match (column, value) {
            (Expr::Column(column), Expr::Literal(value, _)) => {
                partitions.iter().any(|(name, _)| *name == column.name)
                    && !value.is_null()
                    && value.try_as_str().is_none()
            }
            _ => false,
        };
        plan.map_expressions(|filter| {
            Ok(match filter {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })
                    if has_spellings(&left, &right) || has_spellings(&right, &left) =>
                {
                    let same = BinaryExpr::new(left, Operator::IsNotDistinctFrom, right);
                    Transformed::yes(Expr::BinaryExpr(same))
                }
                other => Transformed::no(other),
            })
        })
    }
}
