//! A join that finds few pairs compares a whole batch with all of its other input in one step, which
//! dropping the query does not stop. All that it calls meanwhile is its filter.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-plan/src/joins/nested_loop_join.rs>

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};

use super::Plan;
use crate::runtime::ExecutionSlot;

pub(super) fn repair(operator: Plan, slot: &ExecutionSlot) -> Result<Transformed<Plan>> {
    let watched = |filter: &JoinFilter| {
        let condition = Watched { condition: filter.expression().clone(), slot: slot.clone() };
        let columns = filter.column_indices().to_vec();
        Some(JoinFilter::new(Arc::new(condition), columns, filter.schema().clone()))
    };
    let repaired: Plan = if let Some(join) = operator.downcast_ref::<HashJoinExec>()
        && let Some(filter) = join.filter().cloned().or_else(|| stand_in(*join.join_type()))
    {
        join.builder().with_filter(watched(&filter)).build_exec()?
    } else if let Some(join) = operator.downcast_ref::<NestedLoopJoinExec>()
        && let Some(filter) = join.filter()
    {
        Arc::new(NestedLoopJoinExecBuilder::from(join).with_filter(watched(filter)).build()?)
    } else if let Some(join) = operator.downcast_ref::<SortMergeJoinExec>()
        && let Some(filter) = join.filter()
    {
        let mut join = join.clone();
        join.filter = watched(filter);
        Arc::new(join)
    } else {
        return Ok(Transformed::no(operator));
    };
    Ok(Transformed::yes(repaired))
}

/// A filter for a join that has none, if that goes through its pairs without giving them.
fn stand_in(join_type: JoinType) -> Option<JoinFilter> {
    let gives_pairs = join_type == JoinType::Inner || join_type.is_outer();
    (!gives_pairs).then(|| JoinFilter::new(lit(true), Vec::new(), Arc::new(Schema::empty())))
}

/// A condition that fails once its statement is cancelled.
#[derive(Debug)]
struct Watched {
    condition: PhysicalExprRef,
    slot: ExecutionSlot,
}

impl PhysicalExpr for Watched {
    fn evaluate(&self, pairs: &RecordBatch) -> Result<ColumnarValue> {
        self.slot.check_cancelled()?;
        self.condition.evaluate(pairs)
    }

    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.condition.return_field(schema)
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.condition]
    }

    fn with_new_children(self: Arc<Self>, parts: Vec<PhysicalExprRef>) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self { condition: parts[0].clone(), slot: self.slot.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition.fmt_sql(f)
    }
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition.fmt(f)
    }
}

impl PartialEq for Watched {
    fn eq(&self, other: &Self) -> bool {
        *self.condition == *other.condition
    }
}

impl Eq for Watched {}

impl Hash for Watched {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.condition.hash(state);
    }
}
