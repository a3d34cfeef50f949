//! From the logical node to the operator's spec.

use std::sync::Arc;

use core_db::Name;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, lit};
use datafusion::physical_plan::ExecutionPlan;

use super::formula::{Compilation, is_formula};
use super::node::{Delivery, Tensor};
use super::reduction::{Reduction, Summarising, WeightedVectors};
use crate::exprs::build::extension;
use crate::exprs::{Attached, any_node};
use crate::operators::tensor::{Leaf, Output, Role, Source, Summary, TensorSpec, Terms};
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
                (Some(_), ..) => self.aggregate(at, &mut compilation, compiler)?,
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
        // A window passes references on as keys.
        let key = |(key, _): &(Expr, _)| compiler.bind(key, self.input.schema());
        let keys = self.keys.map(|keys| self.outputs[..keys].iter().map(key).collect());
        let spec = TensorSpec {
            id: self.id,
            lineage: self.lineage()?,
            is_linear: !any_node(&self.input, |node| !is_linear(node))
                && !self.outputs.iter().any(|(expr, _)| has_subquery(expr)),
            sources: self.sources.clone(),
            columns: Attached(self.columns.inner().clone()),
            keys: keys.transpose()?,
            frame: self.frame.clone(),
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
        at: usize,
        compilation: &mut Compilation<'_>,
        compiler: &Compiler<'_>,
    ) -> Result<Output> {
        let (aggregate, bind) = (&self.outputs[at].0, |expr| compiler.bind(expr, &self.columns));
        if let Some(Summarising { summary, terms }) = Summarising::of(aggregate, &self.columns) {
            let summary = match summary {
                Summary::Products(other, is_mean) => {
                    Summary::Products(leaf_of(compilation, other)?, is_mean)
                }
                Summary::Covariance => Summary::Covariance,
                Summary::Ridge(penalty) => Summary::Ridge(penalty.map(bind).transpose()?),
            };
            return Ok(Output::Summarised(summary, self.terms(&terms, at, compilation, compiler)?));
        }
        let Some(reduction) = Reduction::of(aggregate, &self.columns) else {
            return compiler.aggregate(aggregate, &self.columns).map(Output::Aggregated);
        };
        let has_same_terms = |(other, _): &(Expr, _)| {
            Reduction::of(other, &self.columns).is_some_and(|it| it.terms == reduction.terms)
        };
        let shared_with = self.outputs.iter().position(has_same_terms).unwrap_or(at);
        let terms = self.terms(&reduction.terms, shared_with, compilation, compiler)?;
        Ok(match reduction.reduce {
            Some(reduce) => Output::Reduced(reduce, terms),
            None => Output::Counted(terms),
        })
    }

    fn terms(
        &self,
        terms: &WeightedVectors<'_>,
        shared_with: usize,
        compilation: &mut Compilation<'_>,
        compiler: &Compiler<'_>,
    ) -> Result<Terms> {
        let bind = |expr: &Expr| compiler.bind(expr, &self.columns);
        let factor = |&(scalar, divides): &(&Expr, bool)| Ok((bind(scalar)?, divides));
        Ok(Terms {
            vectors: leaf_of(compilation, terms.vectors)?,
            factors: terms.factors.iter().map(factor).collect::<Result<_>>()?,
            filter: terms.filter.map(bind).transpose()?,
            float: terms.float,
            shared_with,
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
            let computes = node.keys.is_none() && node.outputs.iter().any(is_result);
            reads_results |= node.id != self.id && (computes || node.checks_summaries());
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

fn leaf_of(compilation: &mut Compilation<'_>, vectors: &Expr) -> Result<usize> {
    let float = compilation.float_of(vectors, Role::Vector)?;
    Ok(compilation.leaf(vectors, Role::Vector, float))
}

fn is_linear(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => true,
        LogicalPlan::Join(join) => join.join_type == JoinType::Inner,
        LogicalPlan::TableScan(scan) => scan.fetch.is_none(),
        _ => false,
    }
}
