//! Runs a neighbourhood aggregation: prepares its operands, or finds them kept, and multiplies.

use std::any::Any;
use std::sync::Arc;

use compute_bridge::with_float;
use datafusion::arrow::array::{ArrayRef, Int64Array, NullArray, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};

use super::graph::Graph;
use super::operands::{OperandSpec, Operands};
use super::pipeline::Pipeline;
use super::rows::Tables;
use super::{AggregationSpec, Output, Shortcut};
use crate::operators::exec::OperatorExec;
use crate::operators::inputs::Whole;
use crate::operators::lineage::Kept;
use crate::operators::{Batches, Operator, Task};
use crate::runtime::Engine;
use crate::types::tensor::{Real, TensorType};

/// All that depends on the inputs alone. No aggregate's result is part of it.
#[derive(Debug)]
pub(super) struct Prepared {
    group_columns: Vec<ArrayRef>,
    graph: Graph,
    /// Each is `Operands<T>`, in its own precision.
    operands: Vec<Option<Box<dyn Any + Send + Sync>>>,
}

/// An aggregation that is ready to multiply.
struct Ready {
    spec: Arc<AggregationSpec>,
    task: Arc<Task>,
    prepared: Arc<Kept<Prepared>>,
    /// The aggregation that its vectors come from, without being computed first.
    feeder: Option<Box<Ready>>,
}

impl AggregationSpec {
    fn ready(self: Arc<Self>, task: Arc<Task>) -> BoxFuture<'static, Result<Ready>> {
        async move {
            let key = task.cache_key(&self.lineage, String::new());
            let kept = task.find_kept::<Prepared>(&key);
            let memory = Arc::new(task.engine.memory.open_account());
            let mut edges = None;
            if kept.is_none() {
                edges = Some(task.whole(0, &memory).await?);
            }
            // A plain join does not read one input if the other is empty, and so meets none of its errors.
            let has_edges = edges.as_ref().is_none_or(|edges| edges.rows.num_rows() > 0);
            let mut feeder = None;
            if let Some(feed) = self.feed.filter(|_| has_edges)
                && let Some((inner, its_task)) =
                    OperatorExec::open::<Self>(&task.inputs[1], &task.context)?
            {
                let inner = inner.ready(its_task).await?;
                feeder = inner.nulls_of_chain(feed.column).is_some().then(|| Box::new(inner));
            }
            // What is kept for a fed aggregation has no vectors of its own.
            let is_repeatable = self.feed.is_some() == feeder.is_some();
            if let Some(prepared) = kept.filter(|_| is_repeatable) {
                return Ok(Ready { spec: self, task, prepared, feeder });
            }
            let edges = match edges {
                Some(edges) => edges,
                None => task.whole(0, &memory).await?,
            };
            let nodes = match feeder.is_none() && has_edges {
                true => task.whole(1, &memory).await?,
                false => Whole::not_stored(RecordBatch::new_empty(task.inputs[1].schema())),
            };
            let own = task.clone();
            own.compute(move |_| {
                let memory = memory.split(memory.size());
                let prepared =
                    self.prepare(&task.engine, edges.rows, nodes, feeder.as_deref(), &memory)?;
                let prepared = task.keep(key.filter(|_| is_repeatable), prepared, memory);
                Ok(Ready { spec: self, task, prepared, feeder })
            })
            .await
        }
        .boxed()
    }

    fn prepare(
        &self,
        engine: &Engine,
        edges: RecordBatch,
        nodes: Whole,
        feeder: Option<&Ready>,
        memory: &MemoryReservation,
    ) -> Result<Prepared> {
        let fed = self.feed.zip(feeder);
        let input_bytes = memory.size();
        let tables = match fed {
            Some((feed, feeder)) => Tables { edges, nodes: feeder.columns_but(feed.column)? },
            None => Tables { edges, nodes: nodes.rows.clone() },
        };
        let graph = engine.in_parallel(|| self.graph.build(tables, memory))?;
        memory.try_resize(input_bytes + graph.bytes())?;
        if graph.grouped.matches.edges.is_empty() {
            // With no rows, not even a constant expression may be evaluated.
            return Ok(Prepared { group_columns: Vec::new(), operands: Vec::new(), graph });
        }
        let build = |(position, spec): (usize, &OperandSpec)| match fed
            .filter(|(feed, _)| feed.operands == position)
        {
            Some((feed, feeder)) => spec
                .build_fed(engine, &graph, feeder.nulls_of_chain(feed.column).flatten(), memory)
                .map(Some),
            None => spec.build(engine, &graph, &nodes, memory),
        };
        let operands = self.operands.iter().enumerate().map(build).collect::<Result<_>>()?;
        Ok(Prepared { group_columns: self.graph.group_columns(&graph)?, operands, graph })
    }
}

impl Ready {
    fn result(&self) -> Result<RecordBatch> {
        let schema = self.task.schema.clone();
        if self.prepared.graph.grouped.matches.edges.is_empty() {
            return Ok(RecordBatch::new_empty(schema));
        }
        let columns = (0..schema.fields().len()).map(|column| self.column(column));
        Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
    }

    /// The result, with nothing in place of the one column that needs a kernel.
    fn columns_but(&self, skipped: usize) -> Result<RecordBatch> {
        let rows = self.prepared.graph.grouped.offsets.len() - 1;
        let column = |column| {
            if column == skipped {
                Ok(Arc::new(NullArray::new(rows)) as _)
            } else {
                self.column(column)
            }
        };
        let columns = (0..self.spec.outputs.len()).map(|position| Ok(("", column(position)?)));
        Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
    }

    fn column(&self, column: usize) -> Result<ArrayRef> {
        let Output { source, layers, plain } = &self.spec.outputs[column];
        let Task { engine, kernels, .. } = &*self.task;
        let Some(aggregate) = source.checked_sub(self.prepared.group_columns.len()) else {
            return Ok(self.prepared.group_columns[*source].clone());
        };
        let graph = &self.prepared.graph;
        let (shortcut, rowwise) = &self.spec.aggregates[aggregate];
        if let Some(Shortcut::CountRows) = shortcut {
            let counts =
                graph.grouped.offsets.windows(2).map(|group| i64::from(group[1] - group[0]));
            return Ok(Arc::new(Int64Array::from_iter_values(counts)));
        }
        let mut values = None;
        if let Some(result) = TensorType::of(self.task.schema.field(column).data_type()) {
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
        let output = &self.spec.outputs[column];
        let aggregate = output.source.checked_sub(self.prepared.group_columns.len())?;
        let Shortcut::Kernel { reduce, operands } = self.spec.aggregates.get(aggregate)?.0? else {
            return None;
        };
        let operands: &Operands<T> =
            self.prepared.operands.get(operands)?.as_ref()?.downcast_ref()?;
        let start = match &operands.dense {
            Some(dense) => Pipeline::new(dense),
            None => {
                let (feeder, column) = (self.feeder.as_ref()?, self.spec.feed?.column);
                feeder.chain(column, feeder.spec.outputs[column].layers.len())?
            }
        };

        output.layers[..layers]
            .iter()
            .try_fold(start.aggregate(operands, reduce), |chain, layer| {
                chain.apply(layer, &self.task.kernels)
            })
    }

    /// Which rows of `column` are NULL, if one chain gives it.
    fn nulls_of_chain(&self, column: usize) -> Option<Option<NullBuffer>> {
        let result = TensorType::of(self.task.schema.field(column).data_type())?;
        let layers = self.spec.outputs[column].layers.len();
        with_float!(result.dtype, T => self.chain::<T>(column, layers).map(|chain| chain.nulls))
    }
}

impl Operator for AggregationSpec {
    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let result = async move {
            let ready = self.ready(task.clone()).await?;
            task.compute(move |_| ready.result()).await
        };
        result.into_stream().boxed()
    }
}
