//! A neighbourhood aggregation, compiled: how to make its graph, its operands and each column.

use std::sync::Arc;

use compute_bridge::Reduce;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;

use super::NeighbourAggregate;
use super::cache::key_of;
use super::graph::GraphRecipe;
use super::layers::{Layer, peel};
use super::operands::OperandRecipe;
use super::pattern::Term;
use super::rowwise::Rowwise;
use crate::engine::Engine;
use crate::lowering::cache::CacheKey;
use crate::lowering::exec::{Compiler, LoweredExec};
use crate::lowering::inspect::is_call_to;
use crate::tensor::TensorType;

#[derive(Debug)]
pub(super) struct Aggregation {
    pub engine: Arc<Engine>,
    pub schema: SchemaRef,
    pub cache_key: Option<CacheKey>,
    pub graph: GraphRecipe,
    pub operands: Vec<OperandRecipe>,
    /// How to compute each aggregate, and how if that is not possible.
    pub aggregates: Vec<(Option<Shortcut>, Rowwise)>,
    pub outputs: Vec<Output>,
    pub feed: Option<Feed>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Shortcut {
    Kernel { reduce: Reduce, operands: usize },
    CountRows,
}

#[derive(Debug)]
pub(super) struct Output {
    /// Among the group keys followed by the aggregates.
    pub source: usize,
    pub layers: Vec<Layer<Arc<dyn PhysicalExpr>>>,
    /// The layers as an expression over the source alone.
    pub plain: Arc<dyn PhysicalExpr>,
}

/// A column of the nodes that can come straight from the kernel of the aggregation that makes it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Feed {
    pub column: usize,
    pub operands: usize,
}

impl NeighbourAggregate {
    pub fn plan(
        &self,
        engine: &Arc<Engine>,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let sides = &self.sides;
        let joined = sides.edges.schema().join(sides.nodes.schema())?;
        let (mut terms, mut operands, mut aggregates) = (Vec::new(), Vec::new(), Vec::new());
        for (aggregate, field) in
            self.aggregates.iter().zip(&self.aggregated.fields()[self.groups.len()..])
        {
            let shortcut =
                match (Term::of(aggregate, sides, &joined), TensorType::of(field.data_type())) {
                    (Some((reduce, term)), Some(result)) => {
                        // `sum(x)` and `vec_max(x)` share their operands.
                        let position =
                            terms.iter().position(|known| *known == term).unwrap_or(terms.len());
                        if position == terms.len() {
                            operands.push(OperandRecipe::new(
                                &term,
                                result.dtype,
                                sides,
                                compiler,
                            )?);
                            terms.push(term);
                        }
                        Some(Shortcut::Kernel { reduce, operands: position })
                    }
                    _ => counts_rows(aggregate).then_some(Shortcut::CountRows),
                };
            aggregates.push((shortcut, Rowwise::new(aggregate, sides, compiler)?));
        }
        let feed =
            self.fed_column().and_then(|(column, aggregate)| match aggregates[aggregate].0? {
                Shortcut::Kernel { operands, .. } => Some(Feed { column, operands }),
                Shortcut::CountRows => None,
            });
        let body = Aggregation {
            engine: engine.clone(),
            schema: self.schema.inner().clone(),
            cache_key: key_of(self)?,
            graph: GraphRecipe::new(self, compiler)?,
            outputs: self
                .outputs
                .iter()
                .map(|expr| self.output(expr, compiler))
                .collect::<Result<_>>()?,
            operands,
            aggregates,
            feed,
        };
        Ok(LoweredExec::plan(
            "NeighbourAggregateExec",
            self.description(),
            body,
            inputs,
            self.schema.inner().clone(),
        ))
    }

    fn output(&self, expr: &Expr, compiler: &Compiler<'_>) -> Result<Output> {
        let (source, layers) = peel(expr, &self.aggregated)
            .ok_or_else(|| internal_datafusion_err!("{expr} is no chain"))?;
        let (qualifier, field) = self.aggregated.qualified_field(source);
        let alone = DFSchema::new_with_metadata(
            vec![(qualifier.cloned(), field.clone())],
            Default::default(),
        )?;
        let compile =
            |layer: &Layer<&Expr>| layer.try_map(|operand| compiler.compile(operand, &alone));
        Ok(Output {
            source,
            layers: layers.iter().map(compile).collect::<Result<_>>()?,
            plain: compiler.compile(expr, &alone)?,
        })
    }
}

fn counts_rows(aggregate: &Expr) -> bool {
    let Expr::AggregateFunction(call) = aggregate else { return false };
    let is_of_a_constant =
        matches!(&call.params.args[..], [Expr::Literal(value, _)] if !value.is_null());
    is_call_to::<Count>(aggregate)
        && is_of_a_constant
        && !call.params.distinct
        && call.params.filter.is_none()
}
