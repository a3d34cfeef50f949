//! A short cut past DataFusion's physical planner, which takes longer than a warm search does.
//!
//! It is for a lowered node that reads stored tables as they are, and whose rows go almost straight
//! to the user. Such a plan has one partition throughout, so there is nothing to optimise.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, Extension, FetchType, LogicalPlan, SkipType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::LoweringPlanner;
use super::exec::{Compiler, LoweredExec};
use super::inspect::has_subqueries;
use super::nearest::NearestNeighbours;
use crate::tables::StoredTable;

type Planned = Option<Arc<dyn ExecutionPlan>>;

impl LoweringPlanner {
    /// `None` for any other plan.
    pub(super) async fn plan_directly(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Planned> {
        let (mut steps, mut below) = (Vec::new(), plan);
        while let Some(input) = input_of_a_light_step(below) {
            steps.push(std::mem::replace(&mut below, input));
        }
        let LogicalPlan::Extension(Extension { node }) = below else { return Ok(None) };
        if !node.inputs().into_iter().all(is_bare)
            || steps.iter().chain([&below]).any(|step| has_subqueries(step))
        {
            return Ok(None);
        }
        let compiler = Compiler { session, subqueries: &PhysicalPlanningContext::default() };
        let mut inputs = Vec::new();
        for input in node.inputs() {
            inputs.push(read(input, session).await?);
        }
        let Some(lowered) = self.plan_node(node.as_ref(), &inputs, &compiler)? else {
            return Ok(None);
        };
        let lowered = LoweredExec::with_large_batches(lowered);
        steps.into_iter().try_rfold(lowered, |input, step| apply(step, input, &compiler)).map(Some)
    }
}

fn input_of_a_light_step(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    let is_column = |expr: &Expr| {
        matches!(expr, Expr::Column(_))
            || matches!(expr, Expr::Alias(alias) if matches!(*alias.expr, Expr::Column(_)))
    };
    let is_search = |plan: &LogicalPlan| match plan {
        LogicalPlan::Extension(Extension { node }) => node.as_any().is::<NearestNeighbours>(),
        _ => false,
    };
    match plan {
        LogicalPlan::Projection(projection) if projection.expr.iter().all(is_column) => {
            Some(&projection.input)
        }
        LogicalPlan::SubqueryAlias(alias) => Some(&alias.input),
        LogicalPlan::Limit(limit) if bounds(plan).is_some() => Some(&limit.input),
        // These two come from the search's own rule. Its rows are in the sort's order already.
        LogicalPlan::Filter(filter) if is_search(&filter.input) => Some(&filter.input),
        LogicalPlan::Sort(sort) if is_search(&sort.input) => Some(&sort.input),
        _ => None,
    }
}

fn bounds(plan: &LogicalPlan) -> Option<(usize, Option<usize>)> {
    let LogicalPlan::Limit(limit) = plan else { return None };
    let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
        (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?)
    else {
        return None;
    };
    Some((skip, fetch))
}

fn is_bare(input: &LogicalPlan) -> bool {
    match input {
        LogicalPlan::SubqueryAlias(alias) => is_bare(&alias.input),
        LogicalPlan::TableScan(scan) => {
            StoredTable::scanned_by(scan).is_some() && !has_subqueries(input)
        }
        LogicalPlan::EmptyRelation(empty) => {
            empty.produce_one_row && empty.schema.fields().is_empty()
        }
        _ => false,
    }
}

async fn read(mut input: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
    while let LogicalPlan::SubqueryAlias(alias) = input {
        input = &alias.input;
    }
    if let LogicalPlan::TableScan(scan) = input
        && let Some(table) = StoredTable::scanned_by(scan)
    {
        return table
            .scan(
                session,
                scan.projection.as_ref(),
                &unnormalize_cols(scan.filters.iter().cloned()),
                scan.fetch,
            )
            .await;
    }
    let schema = input.schema().inner().clone();
    let one = RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(schema.clone(), Vec::new(), &one)?;
    Ok(MemorySourceConfig::try_new_exec(&[vec![row]], schema, None)?)
}

fn apply(
    step: &LogicalPlan,
    input: Arc<dyn ExecutionPlan>,
    compiler: &Compiler<'_>,
) -> Result<Arc<dyn ExecutionPlan>> {
    Ok(match (step, bounds(step)) {
        (LogicalPlan::Projection(projection), _) => {
            let named = projection.expr.iter().zip(projection.schema.fields());
            let named = named.map(|(expr, field)| {
                Ok((compiler.compile(expr, projection.input.schema())?, field.name().clone()))
            });
            Arc::new(ProjectionExec::try_new(named.collect::<Result<Vec<_>>>()?, input)?)
        }
        (LogicalPlan::Filter(filter), _) => Arc::new(FilterExec::try_new(
            compiler.compile(&filter.predicate, filter.input.schema())?,
            input,
        )?),
        (_, Some((skip, fetch))) => Arc::new(GlobalLimitExec::new(input, skip, fetch)),
        _ => input,
    })
}
