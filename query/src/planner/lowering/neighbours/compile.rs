use std::sync::Arc;

use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use datafusion::physical_plan::ExecutionPlan;

use super::NeighbourAggregate;
use super::cache::lineage_of;
use super::layers::peel;
use super::pattern::Term;
use super::sides::Sides;
use crate::compat::values::repair_expr;
use crate::exprs::{Attached, Reads};
use crate::operators::OperatorExec;
use crate::operators::neighbours::{
    AggregationSpec, Feed, GraphSpec, Layer, OperandSpec, Output, Rowwise, Shortcut,
};
use crate::planner::compiler::Compiler;
use crate::planner::lowering::inspect::is_call_to;
use crate::types::tensor::TensorType;

impl NeighbourAggregate {
    pub(in crate::planner) fn plan(
        &self,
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
                            let bind = |expr| compiler.bind(expr, &joined);
                            operands.push(OperandSpec {
                                feature: bind(term.feature)?,
                                weight: term.weight.map(bind).transpose()?,
                                filter: term.filter.map(bind).transpose()?,
                                dtype: result.dtype,
                            });
                            terms.push(term);
                        }
                        Some(Shortcut::Kernel { reduce, operands: position })
                    }
                    _ => counts_rows(aggregate).then_some(Shortcut::CountRows),
                };
            aggregates.push((shortcut, rowwise(aggregate, sides, compiler)?));
        }
        let feed =
            self.fed_column().and_then(|(column, aggregate)| match aggregates[aggregate].0? {
                Shortcut::Kernel { operands, .. } => Some(Feed { column, operands }),
                Shortcut::CountRows => None,
            });
        let spec = AggregationSpec {
            lineage: lineage_of(self),
            graph: self.graph(compiler)?,
            outputs: self
                .outputs
                .iter()
                .map(|expr| self.output(expr, compiler))
                .collect::<Result<_>>()?,
            operands,
            aggregates,
            feed,
        };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }

    fn graph(&self, compiler: &Compiler<'_>) -> Result<GraphSpec> {
        let (sides, joined) = (&self.sides, self.sides.joined()?);
        let bind = |exprs: &[Expr]| compiler.bind_all(exprs, &joined);
        Ok(GraphSpec {
            edge_keys: bind(&sides.edge_keys)?,
            node_keys: bind(&sides.node_keys)?,
            filters: bind(&sides.filters)?,
            groups: bind(&self.groups)?,
            keeps_unmatched: sides.keeps_unmatched,
        })
    }

    fn output(&self, expr: &Expr, compiler: &Compiler<'_>) -> Result<Output> {
        let (source, layers) = peel(expr, &self.aggregated)
            .ok_or_else(|| internal_datafusion_err!("{expr} is no chain"))?;
        let (qualifier, field) = self.aggregated.qualified_field(source);
        let alone = DFSchema::new_with_metadata(
            vec![(qualifier.cloned(), field.clone())],
            Default::default(),
        )?;
        let compile = |layer: &Layer<&Expr>| {
            layer.try_map(|operand| compiler.compile(operand, &alone).map(Attached))
        };
        Ok(Output {
            source,
            layers: layers.iter().map(compile).collect::<Result<_>>()?,
            plain: Attached(compiler.compile(expr, &alone)?),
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

fn rowwise(aggregate: &Expr, sides: &Sides, compiler: &Compiler<'_>) -> Result<Rowwise> {
    let (reads, schema) = Reads::of(aggregate, &sides.joined()?)?;
    let aggregate = repair_expr(aggregate.clone(), &schema)?.data;
    let (props, subqueries) = (compiler.session.execution_props(), compiler.subqueries);
    let built =
        LoweredAggregateBuilder::new(&aggregate, &schema, schema.as_arrow(), props, subqueries)
            .build()?;
    Ok(Rowwise {
        reads,
        arguments: built.aggregate.expressions().into_iter().map(Attached).collect(),
        aggregate: Attached(built.aggregate),
        filter: built.filter.map(Attached),
    })
}
