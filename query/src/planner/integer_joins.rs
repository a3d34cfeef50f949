//! Gives the joins on one integer key to our own operator, where it takes their rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::subqueries::is_row_number;
use crate::exprs::Attached;
use crate::operators::{JoinSpec, OperatorExec, Plan};
use crate::runtime::Settings;

#[derive(Debug)]
pub(crate) struct JoinByIntegers;

/// The operator for the `wanted` columns of `plan`, if that is such a join.
fn integer_join(plan: &Plan, wanted: &[usize]) -> Result<Option<Plan>> {
    let Some(join) = plan.downcast_ref::<HashJoinExec>() else { return Ok(None) };
    let ([(left, right)], None, None) = (join.on(), join.filter(), join.fetch()) else {
        return Ok(None);
    };
    let keeps = match join.join_type() {
        JoinType::Inner => [false, false],
        JoinType::Left => [true, false],
        JoinType::Right => [false, true],
        JoinType::Full => [true, true],
        _ => return Ok(None),
    };
    let inputs = [join.left().clone(), join.right().clone()];
    let is_plain = |input: &Plan| {
        let has_fixed_size = |it: &DataType| it.is_primitive() || *it == DataType::Boolean;
        !input.boundedness().is_unbounded()
            && input.schema().fields().iter().all(|it| has_fixed_size(it.data_type()))
    };
    let key_type = left.data_type(&inputs[0].schema())?;
    let suits = key_type.is_integer()
        && key_type == right.data_type(&inputs[1].schema())?
        && join.null_equality() == NullEquality::NullEqualsNothing
        && inputs.iter().all(is_plain);
    if !suits {
        return Ok(None);
    }

    let source = |&column: &usize| {
        let column = join.projection.as_ref().map_or(column, |all| all[column]);
        column.checked_sub(inputs[0].schema().fields().len()).map_or((0, column), |at| (1, at))
    };
    let is_number = |key: &Arc<dyn PhysicalExpr>| {
        key.downcast_ref().is_some_and(|it: &Column| is_row_number(it.name()))
    };
    let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new());
    let spec = JoinSpec {
        keys: [left, right].map(|key| Attached(key.clone())),
        keeps,
        emitted: wanted.iter().map(source).collect(),
        numbered: [left, right].into_iter().position(is_number),
        expected_rows: statistics.ok().and_then(|it| it.num_rows.get_value().copied()),
    };
    let schema: Schema = plan.schema().project(wanted)?;
    let description = format!("join_type={}, on=[{left} = {right}]", join.join_type());
    Ok(Some(OperatorExec::plan(spec, description, &inputs, &Arc::new(schema))))
}

/// `projection` over a join that gives only the columns that it reads.
fn narrowed(projection: &ProjectionExec) -> Result<Option<Plan>> {
    let read = projection.expr().iter().flat_map(|it| collect_columns(&it.expr));
    let wanted = Vec::from_iter(BTreeSet::from_iter(read.map(|column| column.index())));
    let Some(join) = integer_join(projection.input(), &wanted)? else { return Ok(None) };
    let renumber = |part: Arc<dyn PhysicalExpr>| {
        let Some(column) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
        let place = wanted.partition_point(|&it| it < column.index());
        Ok(Transformed::yes(Arc::new(Column::new(column.name(), place)) as _))
    };
    let exprs = projection
        .expr()
        .iter()
        .map(|it| Ok((it.expr.clone().transform_up(renumber).data()?, it.alias.clone())));
    Ok(Some(Arc::new(ProjectionExec::try_new(exprs.collect::<Result<Vec<_>>>()?, join)?)))
}

impl PhysicalOptimizerRule for JoinByIntegers {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let replace = |node: Plan| {
            let own = match node.downcast_ref::<ProjectionExec>() {
                Some(projection) => narrowed(projection),
                None => integer_join(&node, &Vec::from_iter(0..node.schema().fields().len())),
            };
            Ok(own?.map_or_else(|| Transformed::no(node), Transformed::yes))
        };
        if Settings::lowering(options) { plan.transform_down(replace).data() } else { Ok(plan) }
    }

    fn name(&self) -> &str {
        "join_by_integers"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
