//! Runs a neighbourhood aggregation: prepares its operands, or finds them kept, and multiplies.

use compute_bridge::with_float;
use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, NullArray, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExpr;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt};

use super::graph::Graph;
use super::operands::{OperandRecipe, Operands};
use super::pipeline::Pipeline;
use super::recipe::{Aggregation, Output, Shortcut};
use super::rows::Tables;
use crate::engine::blocking;
use crate::kernels::Kernels;
use crate::lowering::exec::{Body, Inputs, LoweredExec, Whole, whole};
use crate::settings::Settings;
use crate::tensor::{Real, TensorType};

/// All that depends on the inputs alone. No aggregate's result is part of it.
#[derive(Debug)]
pub(super) struct Prepared {
    group_columns: Vec<ArrayRef>,
    graph: Graph,
    /// Each is `Operands<T>`, in its own precision.
    operands: Vec<Option<Box<dyn Any + Send + Sync>>>,
    pub memory: MemoryReservation,
}

/// An aggregation that is ready to multiply.
struct Ready {
    recipe: Arc<Aggregation>,
    prepared: Arc<Prepared>,
    /// The aggregation that its vectors come from, without being computed first.
    feeder: Option<Box<Ready>>,
}

impl Aggregation {
    fn ready(
        self: Arc<Self>,
        inputs: Inputs,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<Ready>> {
        async move {
            let kept =
                self.cache_key.as_ref().and_then(|key| self.engine.graphs.get::<Prepared>(key));
            let memory = Arc::new(self.engine.memory.open_account());
            let mut edges = None;
            if kept.is_none() {
                edges = Some(whole(inputs[0].clone(), context.clone(), &memory).await?);
            }
            // A plain join does not read one input if the other is empty, and so meets none of its errors.
            let has_edges = edges.as_ref().is_none_or(|edges| edges.rows.num_rows() > 0);
            let mut feeder = None;
            if let (Some(feed), Some((inner, its_inputs)), true) =
                (self.feed, LoweredExec::parts::<Self>(&inputs[1]), has_edges)
            {
                let inner = inner.ready(its_inputs, context.clone()).await?;
                feeder = inner.nulls_of_chain(feed.column).is_some().then(|| Box::new(inner));
            }
            // What is kept for a fed aggregation has no vectors of its own.
            let is_repeatable = self.feed.is_some() == feeder.is_some();
            if let Some(prepared) = kept.filter(|_| is_repeatable) {
                return Ok(Ready { recipe: self, prepared, feeder });
            }
            let edges = match edges {
                Some(edges) => edges,
                None => whole(inputs[0].clone(), context.clone(), &memory).await?,
            };
            let nodes = match feeder.is_none() && has_edges {
                true => whole(inputs[1].clone(), context, &memory).await?,
                false => {
                    Whole { rows: RecordBatch::new_empty(inputs[1].schema()), parts: Vec::new() }
                }
            };
            blocking(move || {
                let prepared = Arc::new(self.prepare(
                    edges.rows,
                    nodes,
                    feeder.as_deref(),
                    memory.split(memory.size()),
                )?);
                if let Some(key) = self.cache_key.as_ref().filter(|_| is_repeatable) {
                    self.engine.graphs.insert(
                        key.clone(),
                        prepared.clone(),
                        prepared.memory.size(),
                    );
                    // A write may have come while this was being built.
                    self.engine.release_stale();
                }
                Ok(Ready { recipe: self, prepared, feeder })
            })
            .await
        }
        .boxed()
    }

    fn prepare(
        &self,
        edges: RecordBatch,
        nodes: Whole,
        feeder: Option<&Ready>,
        memory: MemoryReservation,
    ) -> Result<Prepared> {
        let fed = self.feed.zip(feeder);
        let input_bytes = memory.size();
        let tables = match fed {
            Some((feed, feeder)) => Tables { edges, nodes: feeder.columns_but(feed.column)? },
            None => Tables { edges, nodes: nodes.rows },
        };
        let graph = self.engine.in_parallel(|| self.graph.build(tables, &memory))?;
        memory.try_resize(input_bytes + graph.bytes())?;
        if graph.grouped.matches.edges.is_empty() {
            // With no rows, not even a constant expression may be evaluated.
            return Ok(Prepared { group_columns: Vec::new(), operands: Vec::new(), graph, memory });
        }
        let build = |(position, recipe): (usize, &OperandRecipe)| match fed
            .filter(|(feed, _)| feed.operands == position)
        {
            Some((feed, feeder)) => recipe
                .build_fed(
                    &self.engine,
                    &graph,
                    feeder.nulls_of_chain(feed.column).flatten(),
                    &memory,
                )
                .map(Some),
            None => recipe.build(&self.engine, &graph, &nodes.parts, &memory),
        };
        let operands = self.operands.iter().enumerate().map(build).collect::<Result<_>>()?;
        Ok(Prepared { group_columns: self.graph.group_columns(&graph)?, operands, graph, memory })
    }
}

impl Ready {
    fn result(&self, kernels: &Kernels) -> Result<RecordBatch> {
        let schema = self.recipe.schema.clone();
        if self.prepared.graph.grouped.matches.edges.is_empty() {
            return Ok(RecordBatch::new_empty(schema));
        }
        let columns = (0..schema.fields().len()).map(|column| self.column(column, kernels));
        Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
    }

    /// The result, with nothing in place of the one column that needs a kernel.
    fn columns_but(&self, skipped: usize) -> Result<RecordBatch> {
        let rows = self.prepared.graph.grouped.offsets.len() - 1;
        let column = |column| {
            if column == skipped {
                Ok(Arc::new(NullArray::new(rows)) as _)
            } else {
                self.column(column, &Kernels::default())
            }
        };
        let columns = (0..self.recipe.outputs.len()).map(|position| Ok(("", column(position)?)));
        Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
    }

    fn column(&self, column: usize, kernels: &Kernels) -> Result<ArrayRef> {
        let Output { source, layers, plain } = &self.recipe.outputs[column];
        let engine = &self.recipe.engine;
        let Some(aggregate) = source.checked_sub(self.prepared.group_columns.len()) else {
            return Ok(self.prepared.group_columns[*source].clone());
        };
        let graph = &self.prepared.graph;
        let (shortcut, rowwise) = &self.recipe.aggregates[aggregate];
        if let Some(Shortcut::CountRows) = shortcut {
            let counts =
                graph.grouped.offsets.windows(2).map(|group| i64::from(group[1] - group[0]));
            return Ok(Arc::new(Int64Array::from_iter_values(counts)));
        }
        let mut values = None;
        if let Some(result) = TensorType::of(self.recipe.schema.field(column).data_type()) {
            with_float!(result.dtype, T => {
                if let Some(chain) = self.chain::<T>(column, layers.len()) {
                    return chain.run(engine, kernels, result);
                }
                let open = TensorType { shape: result.shape.map(|_| None), ..result };
                values = self.chain::<T>(column, 0).map(|chain| chain.run(engine, kernels, open)).transpose()?;
            });
        }
        let values = values.map_or_else(|| engine.in_parallel(|| rowwise.evaluate(graph)), Ok)?;
        plain
            .evaluate(&RecordBatch::try_from_iter([("", values.clone())])?)?
            .into_array(values.len())
    }

    /// The kernels that give `column`, up to its first `layers`, if it is that regular.
    fn chain<T: Real>(&self, column: usize, layers: usize) -> Option<Pipeline<'_, T>> {
        let output = &self.recipe.outputs[column];
        let aggregate = output.source.checked_sub(self.prepared.group_columns.len())?;
        let Shortcut::Kernel { reduce, operands } = self.recipe.aggregates.get(aggregate)?.0?
        else {
            return None;
        };
        let operands: &Operands<T> =
            self.prepared.operands.get(operands)?.as_ref()?.downcast_ref()?;
        let start = match &operands.dense {
            Some(dense) => Pipeline::new(dense),
            None => {
                let (feeder, column) = (self.feeder.as_ref()?, self.recipe.feed?.column);
                feeder.chain(column, feeder.recipe.outputs[column].layers.len())?
            }
        };

        output.layers[..layers]
            .iter()
            .try_fold(start.aggregate(operands, reduce), |chain, layer| {
                chain.apply(layer, &self.recipe.engine)
            })
    }

    /// Which rows of `column` are NULL, if one chain gives it.
    fn nulls_of_chain(&self, column: usize) -> Option<Option<NullBuffer>> {
        let result = TensorType::of(self.recipe.schema.field(column).data_type())?;
        let layers = self.recipe.outputs[column].layers.len();
        with_float!(result.dtype, T => self.chain::<T>(column, layers).map(|chain| chain.nulls))
    }
}

impl Body for Aggregation {
    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        let aggregates = self.aggregates.iter().flat_map(|(_, rowwise)| rowwise.expressions());
        let formulas =
            self.graph.formulas().chain(self.operands.iter().flat_map(OperandRecipe::formulas));
        formulas
            .map(|formula| &formula.expr)
            .chain(aggregates)
            .chain(self.outputs.iter().map(|output| &output.plain))
            .collect()
    }

    fn run(
        self: Arc<Self>,
        inputs: Inputs,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let kernels = Settings::kernels(context.session_config().options());
        let result =
            self.ready(inputs, context).and_then(|ready| blocking(move || ready.result(&kernels)));
        result.into_stream().boxed()
    }
}
