//! Runs a neighbourhood aggregation: prepares its operands, or finds them kept, and multiplies.

use std::sync::Arc;

use compute_bridge::{Placement, Reduce};
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt};

use super::NeighbourAggregate;
use super::cache::CacheKey;
use super::formula::Tables;
use super::graph::{Graph, GraphRecipe};
use super::operands::{OperandRecipe, Operands};
use super::pattern::{Term, is_call_to};
use super::rowwise::Rowwise;
use crate::engine::{Engine, OrFail};
use crate::lowering::exec::{Body, Compiler, LoweredExec, blocking, pieces, whole};
use crate::settings::Settings;
use crate::tensor::TensorType;

#[derive(Debug)]
struct Aggregation {
    engine: Arc<Engine>,
    description: String,
    schema: SchemaRef,
    cache_key: Option<CacheKey>,
    graph: GraphRecipe,
    operands: Vec<OperandRecipe>,
    /// How to compute each aggregate, and how if that is not possible.
    aggregates: Vec<(Option<Shortcut>, Rowwise)>,
}

#[derive(Debug, Clone, Copy)]
enum Shortcut {
    Kernel { reduce: Reduce, operands: usize },
    CountRows,
}

/// All that depends on the inputs alone. No aggregate's result is part of it.
#[derive(Debug)]
pub(super) struct Prepared {
    group_columns: Vec<ArrayRef>,
    graph: Graph,
    operands: Vec<Option<Box<dyn Operands>>>,
}

impl Prepared {
    pub fn bytes(&self) -> usize {
        let Graph { tables, grouped } = &self.graph;
        let operands: usize = self.operands.iter().flatten().map(|operands| operands.bytes()).sum();
        operands
            + 2 * size_of_val(&grouped.matches.edges[..])
            + tables.edges.get_array_memory_size()
    }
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
        for aggregate in &self.aggregates {
            let shortcut = match (
                Term::of(aggregate, sides, &joined),
                TensorType::of(&aggregate.get_type(&joined)?),
            ) {
                (Some((reduce, term)), Some(result)) => {
                    // `sum(x)` and `vec_max(x)` share their operands.
                    let position =
                        terms.iter().position(|known| *known == term).unwrap_or(terms.len());
                    if position == terms.len() {
                        operands.push(OperandRecipe::new(&term, result, sides, compiler)?);
                        terms.push(term);
                    }
                    Some(Shortcut::Kernel { reduce, operands: position })
                }
                _ => counts_rows(aggregate).then_some(Shortcut::CountRows),
            };
            aggregates.push((shortcut, Rowwise::new(aggregate, sides, compiler)?));
        }
        let body = Aggregation {
            engine: engine.clone(),
            description: self.description(),
            schema: self.schema.inner().clone(),
            cache_key: CacheKey::new(self)?,
            graph: GraphRecipe::new(self, compiler)?,
            operands,
            aggregates,
        };
        Ok(LoweredExec::plan(body, inputs, self.schema.inner().clone()))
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

impl Aggregation {
    async fn result(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        context: Arc<TaskContext>,
    ) -> Result<RecordBatch> {
        let placement = Settings::device(context.session_config().options());
        if let Some(prepared) = self.cache_key.as_ref().and_then(|key| self.engine.graphs.get(key))
        {
            return blocking(move || self.compute(&prepared, placement)).await;
        }
        let edges = whole(inputs[0].clone(), context.clone()).await?;
        // A plain join does not read one input if the other is empty, and so meets none of its errors.
        let nodes = match edges.num_rows() {
            0 => RecordBatch::new_empty(inputs[1].schema()),
            _ => whole(inputs[1].clone(), context).await?,
        };
        blocking(move || {
            let prepared = Arc::new(self.prepare(Tables { edges, nodes })?);
            if let Some(key) = &self.cache_key {
                self.engine.graphs.insert(key.clone(), prepared.clone());
                // A write may have come while this was being built.
                self.engine.release_stale();
            }
            self.compute(&prepared, placement)
        })
        .await
    }

    fn prepare(&self, tables: Tables) -> Result<Prepared> {
        let graph = self.engine.bridge.in_parallel(|| self.graph.build(tables)).or_fail()??;
        if graph.grouped.matches.edges.is_empty() {
            // With no rows, not even a constant expression may be evaluated.
            return Ok(Prepared { group_columns: Vec::new(), operands: Vec::new(), graph });
        }
        let operands = self
            .operands
            .iter()
            .map(|recipe| recipe.build(&self.engine, &graph))
            .collect::<Result<_>>()?;
        Ok(Prepared { group_columns: self.graph.group_columns(&graph)?, operands, graph })
    }

    fn compute(&self, prepared: &Prepared, placement: Placement) -> Result<RecordBatch> {
        let Prepared { group_columns, graph, operands } = prepared;
        if graph.grouped.matches.edges.is_empty() {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
        let mut columns = group_columns.clone();
        for (shortcut, rowwise) in &self.aggregates {
            let rowwise =
                || self.engine.bridge.in_parallel(|| rowwise.evaluate(graph)).or_fail()?;
            columns.push(match *shortcut {
                Some(Shortcut::Kernel { reduce, operands: position }) => {
                    match &operands[position] {
                        Some(operands) => operands.multiply(&self.engine, reduce, placement)?,
                        None => rowwise()?,
                    }
                }
                Some(Shortcut::CountRows) => Arc::new(Int64Array::from_iter_values(
                    graph.grouped.offsets.windows(2).map(|group| i64::from(group[1] - group[0])),
                )),
                None => rowwise()?,
            });
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

impl Body for Aggregation {
    fn name(&self) -> &'static str {
        "NeighbourAggregateExec"
    }

    fn description(&self) -> &str {
        &self.description
    }

    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        let aggregates = self.aggregates.iter().flat_map(|(_, rowwise)| rowwise.expressions());
        let formulas =
            self.graph.formulas().chain(self.operands.iter().flat_map(OperandRecipe::formulas));
        formulas.map(|formula| &formula.expr).chain(aggregates).collect()
    }

    fn run(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let batch_size = context.session_config().batch_size();
        let sliced = move |rows: RecordBatch| {
            stream::iter(
                pieces(rows.num_rows(), batch_size)
                    .map(move |(start, len)| Ok(rows.slice(start, len))),
            )
        };
        self.result(inputs, context).map_ok(sliced).try_flatten_stream().boxed()
    }
}
