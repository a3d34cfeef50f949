//! Runs a graph function: evaluates its arguments, finds its graph kept or builds it, and computes.

mod analytics;
mod gcn;
mod gcn_training;
mod graph;
mod model;
mod neighbourhoods;
mod numbering;

use std::any::Any;
use std::sync::Arc;

use compute_bridge::with_float;
use compute_bridge::{Data, Program, Value};
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{FutureExt, StreamExt};
use serde::Serialize;

use self::analytics::Analysis;
use self::graph::{Duplicates, Graph};
pub(crate) use self::neighbourhoods::Hops;
use self::neighbourhoods::{Neighbourhoods, Weighting};
use super::arguments::Arguments;
use super::inputs::Whole;
use super::lineage::{AttachedLineage, Kept};
use super::{Batches, Operator, Task};
use crate::exprs::{Attached, BoundExpr};
use crate::functions::table_functions::Function;
use crate::runtime::{Engine, Kernels};
use crate::types::tensor::{Real, TensorType};

/// Its codes, and its entries in both directions while they are sorted.
const BUILDING_BYTES_PER_EDGE: usize = 64;

#[derive(Debug, Serialize)]
pub(crate) struct GraphFunctionSpec {
    pub function: Function,
    pub scalars: Vec<(String, BoundExpr)>,
    pub id_type: Attached<DataType>,
    /// How many of the inputs make the graph: the edges, and any nodes.
    pub graph_inputs: usize,
    /// Of those.
    pub lineage: AttachedLineage,
}

/// One run of a function.
struct Call {
    pub engine: Arc<Engine>,
    pub kernels: Kernels,
    pub arguments: Arguments,
    pub id_type: DataType,
    pub schema: SchemaRef,
}

impl Call {
    /// The one output of a program.
    fn values_of<T: Real>(
        &self,
        (program, output): (&Program, Value),
        data: &[Data<'_>],
    ) -> Result<ScalarBuffer<T>> {
        Ok(self.kernels.run_program(&self.engine, (program, &[output]), data)?.remove(0).1.into())
    }

    /// Names the function in a message from the bridge.
    pub fn check<T>(&self, outcome: compute_bridge::Result<T>) -> Result<T> {
        outcome.map_err(|cause| exec_datafusion_err!("{}: {cause}", self.arguments.function.name()))
    }
}

impl GraphFunctionSpec {
    async fn columns(&self, task: &Arc<Task>) -> Result<Vec<ArrayRef>> {
        let call = Arc::new(Call {
            engine: task.engine.clone(),
            kernels: task.kernels.clone(),
            arguments: Arguments::new(self.function, &self.scalars)?,
            id_type: self.id_type.0.clone(),
            schema: task.schema.clone(),
        });
        if self.function.takes_vectors() {
            let last =
                task.schema.fields().last().and_then(|field| TensorType::of(field.data_type()));
            return with_float!(TensorType::widest(last), T => self.with_vectors::<T>(call, task).await);
        }
        let has_weights = task.inputs[0].schema().fields().len() > 2;
        let (duplicates, builder) = (Duplicates::of(&call.arguments, has_weights)?, call.clone());
        let build = move |tables: &[RecordBatch], _: &[Whole], memory: &MemoryReservation| {
            let graph = Graph::new(&builder, tables, duplicates, memory)?;
            let bytes = graph.bytes();
            Ok((graph, bytes))
        };
        let graph = self.graph(format!("{duplicates:?}"), task, build).await?;
        let memory = Arc::new(task.engine.memory.open_account());
        let listed = self.further_input(task, &memory).await?;
        task.compute(move |_| {
            let columns =
                Analysis { call: &call, graph: &graph, listed, memory: &memory }.columns();
            // The algorithm may have added another form of the graph, which is kept with it.
            memory.free();
            graph.memory().try_resize(graph.bytes()).and(columns)
        })
        .await
    }

    /// The rows of the relation that is no part of the graph, if there is one.
    async fn further_input(
        &self,
        task: &Arc<Task>,
        memory: &Arc<MemoryReservation>,
    ) -> Result<Option<RecordBatch>> {
        Ok(match task.inputs.get(self.graph_inputs) {
            Some(_) => Some(task.whole(self.graph_inputs, memory).await?.rows),
            None => None,
        })
    }

    async fn with_vectors<T: Real>(
        &self,
        call: Arc<Call>,
        task: &Arc<Task>,
    ) -> Result<Vec<ArrayRef>> {
        let weighting = Weighting::of(&call.arguments)?;
        let builder = call.clone();
        let build = move |tables: &[RecordBatch], inputs: &[Whole], memory: &MemoryReservation| {
            Neighbourhoods::<T>::new(&builder, tables, &inputs[1], weighting, memory)
        };
        let kept = self.graph(format!("{weighting:?} {}", T::DTYPE), task, build).await?;
        let memory = Arc::new(task.engine.memory.open_account());
        let model = self.further_input(task, &memory).await?;
        task.compute(move |_| match (call.arguments.function, model) {
            (Function::Propagate, _) => kept.propagate(&call),
            (_, Some(model)) => gcn::predict(&call, &*kept, &model),
            (_, None) => gcn_training::train(&call, &*kept),
        })
        .await
    }

    /// `build` runs on the kernels' threads, and gives a graph with its size.
    async fn graph<G: Any + Send + Sync>(
        &self,
        variant: String,
        task: &Arc<Task>,
        build: impl FnOnce(&[RecordBatch], &[Whole], &MemoryReservation) -> Result<(G, usize)>
        + Send
        + 'static,
    ) -> Result<Arc<Kept<G>>> {
        let key = task.cache_key(&self.lineage, variant);
        if let Some(kept) = task.find_kept(&key) {
            return Ok(kept);
        }
        let memory = Arc::new(task.engine.memory.open_account());
        let mut inputs = Vec::new();
        for input in 0..self.graph_inputs {
            inputs.push(task.whole(input, &memory).await?);
        }
        task.compute(move |task| {
            let tables = Vec::from_iter(inputs.iter().map(|input| input.rows.clone()));
            memory.try_grow(
                tables.iter().map(|table| table.num_rows() * BUILDING_BYTES_PER_EDGE).sum(),
            )?;
            let (graph, bytes) = task.engine.in_parallel(|| build(&tables, &inputs, &memory))?;
            memory.try_resize(bytes)?;
            Ok(task.keep(key, graph, memory.split(bytes)))
        })
        .await
    }
}

impl Operator for GraphFunctionSpec {
    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let rows = async move {
            Ok(RecordBatch::try_new(task.schema.clone(), self.columns(&task).await?)?)
        };
        rows.into_stream().boxed()
    }
}
