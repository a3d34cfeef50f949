//! A column times a matrix as one product.
//!
//! DataFusion would call `gemm` on 8,192 rows at a time, and would copy a matrix that comes from a
//! cross join once for each row. So the calls move into a node of their own, which evaluates them
//! on as many rows as it can gather, with the joined row as a constant.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, JoinType, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder, expr_vec_fmt,
};
use datafusion::physical_plan::ExecutionPlan;

use super::inspect::{below_column_choices, down_to_join, varies_between_calls};
use super::node::{Slots, logical_node};
use crate::exprs::build::extension;
use crate::exprs::{Attached, as_call};
use crate::functions::GemmFunction;
use crate::operators::{OperatorExec, WideProjectionSpec};
use crate::planner::compiler::Compiler;
use crate::types::tensor::{Shape, TensorType};

/// A projection over its one input, or over the cross join of its two.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct WideProjection {
    inputs: Vec<LogicalPlan>,
    exprs: Vec<Expr>,
    schema: DFSchemaRef,
}

/// Moves the products of a projection or an aggregate into a [`WideProjection`] below it.
pub(super) fn hoist(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let input = match &plan {
        LogicalPlan::Projection(projection) if !is_ordered(&projection.input) => {
            projection.input.clone()
        }
        LogicalPlan::Aggregate(aggregate) if !is_ordered(&aggregate.input) => {
            aggregate.input.clone()
        }
        _ => return Ok(Transformed::no(plan)),
    };
    let name_of = |position: usize| format!("__product_{}", position + 1);
    let names = NamePreserver::new(&plan);
    let mut products = Vec::new();
    let rewritten = plan.map_expressions(|expr| {
        if !expr.exists(|part| Ok(is_product_of_a_column(part)))? {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        let hoisted = expr.transform_down(|part| {
            if is_product_of_a_column(&part) {
                let column = Column::new_unqualified(name_of(products.len()));
                products.push(part);
                return Ok(Transformed::yes(Expr::Column(column)));
            }
            let next = if shields_its_parts(&part) {
                TreeNodeRecursion::Jump
            } else {
                TreeNodeRecursion::Continue
            };
            Ok(Transformed::new(part, false, next))
        })?;
        Ok(hoisted.update_data(|expr| name.restore(expr)))
    })?;
    if products.is_empty() {
        return Ok(rewritten);
    }

    let remaining = rewritten.data.expressions();
    let is_still_read =
        |column: &Column| remaining.iter().any(|expr| expr.column_refs().contains(column));
    let passed_on = input.schema().columns().into_iter().filter(is_still_read).map(Expr::Column);

    let named_products = products
        .into_iter()
        .enumerate()
        .map(|(position, product)| product.alias(name_of(position)));
    let exprs: Vec<_> = passed_on.chain(named_products).collect();
    let fields = exprs.iter().map(|expr| expr.to_field(input.schema())).collect::<Result<_>>()?;
    let schema = Arc::new(DFSchema::new_with_metadata(fields, input.schema().metadata().clone())?);
    // A cross join is worth finding even inside a view or a subquery.
    let (exprs, input) = match down_to_join(exprs.clone(), &input)? {
        Some((inlined, join)) if is_cross(join) && !inlined.iter().any(varies_between_calls) => {
            (inlined, LogicalPlan::Join(join.clone()))
        }
        _ => (exprs, Arc::unwrap_or_clone(input)),
    };
    let node =
        extension(WideProjection { inputs: rows_and_matrices(&input, &exprs)?, exprs, schema });
    rewritten.data.map_children(|_| Ok(Transformed::yes(node.clone())))
}

/// Whether the parts of `expr` are evaluated on only some rows, or cannot be given another name.
fn shields_its_parts(expr: &Expr) -> bool {
    match expr {
        Expr::AggregateFunction(call) => call.params.filter.is_some(),
        Expr::HigherOrderFunction(_) | Expr::GroupingSet(_) => true,
        other => other.short_circuits(),
    }
}

fn is_product_of_a_column(expr: &Expr) -> bool {
    as_call::<GemmFunction>(expr).is_some() && expr.any_column_refs()
}

/// Whether the rows of `plan` come in an order that the user asked for.
fn is_ordered(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(_) => true,
        LogicalPlan::Aggregate(_) | LogicalPlan::Join(_) => false,
        other => matches!(other.inputs()[..], [input] if is_ordered(input)),
    }
}

/// Splits a cross join into the tables that supply matrices and the rest. Any split is right.
fn rows_and_matrices(input: &LogicalPlan, exprs: &[Expr]) -> Result<Vec<LogicalPlan>> {
    let mut matrix_columns = Vec::new();
    for expr in exprs {
        expr.apply(|part| {
            if let Some((_, [a, b, ..])) = as_call::<GemmFunction>(part) {
                let b_is_a_matrix = matches!(
                    TensorType::of(&b.get_type(input.schema())?),
                    Some(TensorType { shape: Shape::Matrix(..), .. })
                );
                matrix_columns.extend(if b_is_a_matrix { b } else { a }.column_refs());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    let supplies_a_matrix = |table: &&LogicalPlan| {
        matrix_columns.iter().any(|column| table.schema().has_column(column))
    };
    let (matrices, rows): (Vec<_>, Vec<_>) =
        cross_joined(input).into_iter().partition(supplies_a_matrix);
    if matrices.is_empty() || rows.is_empty() {
        return Ok(vec![input.clone()]);
    }
    let cross_join = |tables: Vec<&LogicalPlan>| {
        let first = LogicalPlanBuilder::from(tables[0].clone());
        tables[1..]
            .iter()
            .try_fold(first, |joined, &table| joined.cross_join(table.clone()))?
            .build()
    };
    Ok(vec![cross_join(rows)?, cross_join(matrices)?])
}

fn is_cross(join: &Join) -> bool {
    join.join_type == JoinType::Inner && join.on.is_empty() && join.filter.is_none()
}

fn cross_joined(plan: &LogicalPlan) -> Vec<&LogicalPlan> {
    match below_column_choices(plan) {
        LogicalPlan::Join(join) if is_cross(join) => {
            [cross_joined(&join.left), cross_joined(&join.right)].concat()
        }
        _ => vec![plan],
    }
}

impl WideProjection {
    pub(in crate::planner) fn plan(
        &self,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = self
            .inputs
            .iter()
            .try_fold(DFSchema::empty(), |columns, input| columns.join(input.schema()))?;
        let exprs = self.exprs.iter().map(|expr| compiler.compile(expr, &columns).map(Attached));
        let spec = WideProjectionSpec { exprs: exprs.collect::<Result<_>>()? };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }

    fn children(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn slots(&mut self) -> Slots<'_> {
        (self.inputs.iter_mut().collect(), self.exprs.iter_mut().collect())
    }

    fn description(&self) -> String {
        format!("kernel=gemm, expr=[{}]", expr_vec_fmt!(self.exprs))
    }
}

logical_node!(WideProjection);
