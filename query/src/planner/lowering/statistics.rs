//! Recognises the statistics of whole stored columns: `pca`, `lstsq` and their kin, and sums of outer products.

use std::sync::Arc;

use compute_bridge::Function;
use datafusion::common::{DFSchema, DFSchemaRef, Result, internal_datafusion_err};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, expr_vec_fmt};
use datafusion::physical_plan::ExecutionPlan;

use super::node::{Slots, logical_node};
use super::planned_input::over_inputs;
use crate::exprs::{Attached, StateOf, as_call};
use crate::functions::aggregates::{ReduceTensors, Statistic};
use crate::functions::{Elementwise, SimpleFunction};
use crate::operators::statistics::{StatisticsSpec, Summary};
use crate::operators::{Fallback, OperatorExec};
use crate::planner::compiler::Compiler;
use crate::sources::StoredTable;
use crate::types::tensor::{Shape, TensorType};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Statistics {
    input: LogicalPlan,
    aggregates: Vec<Expr>,
    schema: DFSchemaRef,
    /// The plan that it replaces, over a stand-in for its input.
    pub plain: LogicalPlan,
}

logical_node!(Statistics);

pub(super) fn recognise(plan: &LogicalPlan) -> Result<Option<Statistics>> {
    let LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, schema, .. }) = plan
    else {
        return Ok(None);
    };
    if !group_expr.is_empty() || !is_stored(input) {
        return Ok(None);
    }
    let aggregates = Vec::from_iter(aggr_expr.iter().map(|it| it.clone().unalias_nested().data));
    let summaries = aggregates.iter().map(|aggregate| summary(aggregate, input.schema()));
    let Some(summaries) = summaries.collect::<Option<Vec<_>>>() else { return Ok(None) };
    // Weighted sums of vectors, by themselves, are a tensor program's.
    let is_weighted_sum = |(summary, arguments): &(Summary, &[Expr])| {
        matches!(summary, Summary::OuterProducts)
            && arguments.iter().any(|it| shape_of(it, input.schema()) == Some(Shape::Scalar))
    };
    if summaries.iter().all(is_weighted_sum) {
        return Ok(None);
    }
    let (input, plain) = (LogicalPlan::clone(input), over_inputs(plan, &[input])?);
    Ok(Some(Statistics { input, aggregates, schema: schema.clone(), plain }))
}

fn is_stored(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(it) => {
            it.expr.iter().all(|it| it.try_as_col().is_some()) && is_stored(&it.input)
        }
        LogicalPlan::SubqueryAlias(alias) => is_stored(&alias.input),
        LogicalPlan::TableScan(scan) => StoredTable::scanned_by(scan).is_some(),
        _ => false,
    }
}

/// The shape of `expr`, if it is a column of numbers or of vectors of one size.
fn shape_of(expr: &Expr, columns: &DFSchema) -> Option<Shape> {
    let (_, field) = columns.qualified_field_from_column(expr.try_as_col()?).ok()?;
    TensorType::of(field.data_type())?.shape.fixed().filter(|it| !matches!(it, Shape::Matrix(..)))
}

/// What `aggregate` computes, and of which arguments. None of those computes a vector, which would copy a whole segment.
fn summary<'a>(aggregate: &'a Expr, columns: &DFSchema) -> Option<(Summary, &'a [Expr])> {
    let Expr::AggregateFunction(call) = aggregate else { return None };
    let state = call.func.inner().downcast_ref::<StateOf>();
    let (function, arguments) =
        (state.map_or(&call.func, |it| &it.0).inner(), &call.params.args[..]);
    if call.params.distinct || call.params.filter.is_some() {
        return None;
    } else if let Some(statistic) = function.downcast_ref::<Statistic>() {
        let is_number = |it: &Expr| it.as_literal().is_some_and(|it| it.data_type().is_numeric());
        let is_plain = arguments.iter().all(|it| shape_of(it, columns).is_some() || is_number(it));
        let summary = if state.is_some() { Summary::State } else { Summary::Statistic };
        return is_plain.then(|| (summary(Attached(statistic.clone())), arguments));
    }
    function
        .downcast_ref::<ReduceTensors>()
        .filter(|it| it.reduce == compute_bridge::Reduce::Sum)?;
    let term = arguments.first()?;
    let (operands, scalars) = match (as_call::<SimpleFunction>(term), as_call::<Elementwise>(term))
    {
        (Some((simple, operands)), _) if simple.is("outer_product") => (operands, 0),
        (_, Some((Elementwise { function: Function::Multiply, .. }, operands))) => (operands, 1),
        _ => return None,
    };
    let shapes: Vec<_> = operands.iter().map(|it| shape_of(it, columns)).collect::<Option<_>>()?;
    let is_outer = shapes.iter().filter(|it| **it == Shape::Scalar).count() == scalars;
    is_outer.then_some((Summary::OuterProducts, operands))
}

impl Statistics {
    fn children(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn slots(&mut self) -> Slots<'_> {
        (vec![&mut self.input], Vec::new())
    }

    fn description(&self) -> String {
        format!("kernel=gram or group_gram, of [{}]", expr_vec_fmt!(self.aggregates))
    }

    pub fn plan(
        &self,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
        fallback: Fallback,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = self.input.schema();
        let compile = |aggregate| {
            let (summary, arguments) = summary(aggregate, columns)
                .ok_or_else(|| internal_datafusion_err!("{aggregate} is no statistic"))?;
            Ok((summary, compiler.bind_all(arguments, columns)?))
        };
        let summaries = self.aggregates.iter().map(compile).collect::<Result<_>>()?;
        let spec = StatisticsSpec { summaries, fallback };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }
}
