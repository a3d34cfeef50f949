//! From the logical node to the operator's spec.

use std::sync::Arc;

use core_db::Name;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, lit};
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use datafusion::physical_plan::ExecutionPlan;

use super::formula::{Compilation, is_formula};
use super::node::{Delivery, Tensor};
use super::reduction::Reduction;
use crate::compat::values::repair_expr;
use crate::exprs::build::extension;
use crate::exprs::{Attached, Reads, any_node};
use crate::operators::tensor::{Leaf, Output, Role, ScalarAggregate, Source, TensorSpec, Terms};
use crate::operators::{AttachedLineage, Fallback, Lineage, OperatorExec};
use crate::planner::compiler::Compiler;
use crate::planner::subqueries::has_subquery;

impl Tensor {
    pub(in crate::planner::lowering) fn plan(
        &self,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
        fallback: Fallback,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (mut compilation, bind) =
            (Compilation::new(&self.columns), |expr: &Expr| compiler.bind(expr, &self.columns));
        let mut outputs = Vec::new();
        for (at, (expr, delivery)) in self.outputs.iter().enumerate() {
            let source = self.source_of(expr);
            outputs.push(match (self.keys, delivery, expr) {
                (Some(keys), ..) if at < keys => Output::Key(at),
                (Some(_), ..) => self.aggregate(expr, &mut compilation, compiler)?,
                (_, Delivery::Deferred, _) => Output::Deferred(compilation.formula(expr)?.value),
                (_, _, Expr::Column(column))
                    if source.is_none() || *delivery == Delivery::References =>
                {
                    Output::Column(self.columns.index_of_column(column)?)
                }
                _ if self.runs_kernel(expr) => {
                    Output::Computed { formula: compilation.formula(expr)?, plain: bind(expr)? }
                }
                _ => Output::Plain(bind(expr)?),
            });
        }
        let Compilation { program, leaves, widest_bytes, .. } = compilation;
        let leaf = |(expr, role, float): (Expr, _, _)| {
            Ok(Leaf { expr: bind(&expr)?, role, float, is_constant: !expr.any_column_refs() })
        };
        let keys =
            self.keys.map(|keys| self.outputs[..keys].iter().map(|(key, _)| bind(key)).collect());
        let spec = TensorSpec {
            id: self.id,
            lineage: self.lineage()?,
            is_linear: !any_node(&self.input, |node| !is_linear(node))
                && !self.outputs.iter().any(|(expr, _)| has_subquery(expr)),
            sources: self.sources.clone(),
            columns: Attached(self.columns.inner().clone()),
            keys: keys.transpose()?,
            program,
            leaves: leaves.into_iter().map(leaf).collect::<Result<_>>()?,
            outputs,
            widest_bytes,
            fallback,
        };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }

    /// Whether the values of an output come from a program.
    fn runs_kernel(&self, output: &Expr) -> bool {
        self.source_of(output).is_some_and(Source::is_computed) || is_formula(output, &self.columns)
    }

    fn aggregate(
        &self,
        aggregate: &Expr,
        compilation: &mut Compilation<'_>,
        compiler: &Compiler<'_>,
    ) -> Result<Output> {
        let reduction_of = |expr| Reduction::of(expr, &self.columns);
        let Some(reduction) = reduction_of(aggregate) else {
            let (reads, schema) = Reads::of(aggregate, &self.columns)?;
            let aggregate = repair_expr(aggregate.clone(), &schema)?.data;
            let (props, subqueries) = (compiler.session.execution_props(), compiler.subqueries);
            let built = LoweredAggregateBuilder::new(
                &aggregate,
                &schema,
                schema.as_arrow(),
                props,
                subqueries,
            )
            .build()?;
            return Ok(Output::Aggregated(ScalarAggregate {
                reads,
                arguments: built.aggregate.expressions().into_iter().map(Attached).collect(),
                aggregate: Attached(built.aggregate),
                filter: built.filter.map(Attached),
            }));
        };
        let has_same_terms = |(other, _): &(Expr, _)| {
            Reduction::of(other, &self.columns).is_some_and(|it| it.terms == reduction.terms)
        };
        let bind = |expr: &Expr| compiler.bind(expr, &self.columns);
        let factor = |&(scalar, divides): &(&Expr, bool)| Ok((bind(scalar)?, divides));
        let own = compilation.float_of(reduction.terms.vectors)?;
        let terms = Terms {
            vectors: compilation.leaf(reduction.terms.vectors, Role::Vector, own),
            factors: reduction.terms.factors.iter().map(factor).collect::<Result<_>>()?,
            filter: reduction.terms.filter.map(bind).transpose()?,
            float: reduction.terms.float,
            shared_with: self.outputs.iter().position(has_same_terms).unwrap_or_default(),
        };
        Ok(match reduction.reduce {
            Some(reduce) => Output::Reduced(reduce, terms),
            None => Output::Counted(terms),
        })
    }

    /// What its pieces depend on. That is no constant of a formula, so new weights meet the pieces that were kept.
    fn lineage(&self) -> Result<AttachedLineage> {
        let (mut stored, mut reads_results) = (Vec::new(), false);
        let strip = |plan: LogicalPlan| {
            let Some(node) = Self::at(&plan) else { return Ok(Transformed::no(plan)) };
            let mut node = Self { plain: None, ..node.clone() };
            for source in node.sources.iter().flatten() {
                if let Source::Stored { table, column } = source {
                    stored.push((Name::new(table), vec![*column]));
                }
            }
            // A result of a kernel depends on the device, and on those constants.
            let is_result = |(expr, delivery): &(Expr, _)| {
                *delivery == Delivery::Values && node.runs_kernel(expr)
            };
            reads_results |=
                node.id != self.id && node.keys.is_none() && node.outputs.iter().any(is_result);
            if node.keys.is_none() {
                node.outputs = node.outline()?;
            }
            Ok(Transformed::yes(extension(node)))
        };
        let plan = extension(self.clone()).transform_up(strip).data()?;
        Ok(Lineage::with_columns(stored, &[&plan], |part| Self::at(part).is_some())
            .filter(|_| !reads_results))
    }

    /// Its outputs with the numbers of their leaves in place of formulas, and then the leaves that are no constants.
    fn outline(&self) -> Result<Vec<(Expr, Delivery)>> {
        let (mut compilation, mut outline) = (Compilation::new(&self.columns), Vec::new());
        for (expr, delivery) in &self.outputs {
            let is_compiled = *delivery == Delivery::Deferred
                || (*delivery == Delivery::Values && self.runs_kernel(expr));
            let value =
                is_compiled.then(|| compilation.formula(expr)).transpose()?.map(|it| it.value);
            let leaves =
                value.map(|value| lit(format!("{:?}", compilation.program.inputs_of(value))));
            outline.push((leaves.unwrap_or_else(|| expr.clone()), *delivery));
        }
        let leaves = compilation
            .leaves
            .into_iter()
            .enumerate()
            .filter(|(_, (leaf, ..))| leaf.any_column_refs());
        let leaves = leaves.map(|(at, (leaf, role, float))| {
            (leaf.alias(format!("{at} {role:?} {float:?}")), Delivery::Values)
        });
        Ok(outline.into_iter().chain(leaves).collect())
    }
}

fn is_linear(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => true,
        LogicalPlan::Join(join) => join.join_type == JoinType::Inner,
        LogicalPlan::TableScan(scan) => scan.fetch.is_none(),
        _ => false,
    }
}
