//! Runs a graph function: evaluates its arguments, finds its graph kept or builds it, and computes.

use compute_bridge::with_float;
use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err, internal_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};

use super::arguments::Arguments;
use super::neighbourhoods::{Neighbourhoods, Weighting};
use super::planner::id_type;
use super::signatures::Function;
use super::{GraphFunction, analytics, gcn};
use crate::engine::{Engine, blocking};
use crate::kernels::Kernels;
use crate::lowering::cache::CacheKey;
use crate::lowering::exec::{Body, Compiler, Inputs, LoweredExec, whole};
use crate::lowering::formula::Formula;
use crate::settings::Settings;
use crate::tensor::{Real, TensorType};

/// Its codes, and its entries in both directions while they are sorted.
const BUILDING_BYTES_PER_EDGE: usize = 64;

#[derive(Debug)]
struct Recipe {
    engine: Arc<Engine>,
    function: Function,
    scalars: Vec<(&'static str, Formula)>,
    id_type: DataType,
    /// Of the edges and the nodes.
    cache_key: Option<CacheKey>,
    schema: SchemaRef,
}

/// One run of a function.
pub(super) struct Call {
    pub engine: Arc<Engine>,
    pub kernels: Kernels,
    pub arguments: Arguments,
    pub id_type: DataType,
    pub schema: SchemaRef,
}

impl Call {
    /// Names the function in a message from the bridge.
    pub fn check<T>(&self, outcome: compute_bridge::Result<T>) -> Result<T> {
        outcome.map_err(|cause| exec_datafusion_err!("{}: {cause}", self.arguments.function.name()))
    }
}

/// What is built from the edges and the nodes, and can be kept.
struct Kept<G> {
    graph: G,
    _memory: MemoryReservation,
}

impl GraphFunction {
    pub(crate) fn plan(
        &self,
        engine: &Arc<Engine>,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scalars = self
            .scalars
            .iter()
            .map(|(name, value)| Ok((*name, Formula::new(value, &DFSchema::empty(), compiler)?)));
        let recipe = Recipe {
            engine: engine.clone(),
            function: self.function,
            scalars: scalars.collect::<Result<_>>()?,
            id_type: id_type(self.function, &self.relations)?,
            cache_key: CacheKey::new(&Vec::from_iter(self.relations.iter().take(2)), |_| false)?,
            schema: self.schema.inner().clone(),
        };
        Ok(LoweredExec::plan(
            "GraphFunctionExec",
            self.description(),
            recipe,
            inputs,
            self.schema.inner().clone(),
        ))
    }
}

impl Recipe {
    async fn columns(&self, inputs: &Inputs, context: &Arc<TaskContext>) -> Result<Vec<ArrayRef>> {
        let value = |formula: &Formula| {
            ScalarValue::try_from_array(
                &formula.evaluate(1, |_| internal_err!("an argument names a column"))?,
                0,
            )
        };
        let given = self
            .scalars
            .iter()
            .map(|(name, formula)| Ok((*name, value(formula)?)))
            .collect::<Result<_>>()?;
        let call = Arc::new(Call {
            engine: self.engine.clone(),
            kernels: Settings::kernels(context.session_config().options()),
            arguments: Arguments { function: self.function, given },
            id_type: self.id_type.clone(),
            schema: self.schema.clone(),
        });
        if self.function.takes_vectors() {
            let last =
                self.schema.fields().last().and_then(|field| TensorType::of(field.data_type()));
            return with_float!(TensorType::widest(last), T => self.with_vectors::<T>(call, inputs, context).await);
        }
        let (reading, builder) = (analytics::Reading::of(&call.arguments)?, call.clone());
        let build = move |tables: &[RecordBatch], _: &MemoryReservation| {
            analytics::Graph::new(&builder, tables, reading)
        };
        let kept = self.graph(format!("{reading:?}"), inputs, context, build).await?;
        blocking(move || kept.graph.analyse(&call)).await
    }

    async fn with_vectors<T: Real>(
        &self,
        call: Arc<Call>,
        inputs: &Inputs,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<ArrayRef>> {
        let weighting = Weighting::of(&call.arguments)?;
        let builder = call.clone();
        let build = move |tables: &[RecordBatch], memory: &MemoryReservation| {
            Neighbourhoods::<T>::new(&builder, tables, weighting, memory)
        };
        let kept =
            self.graph(format!("{weighting:?} {}", T::DTYPE), inputs, context, build).await?;
        let memory = Arc::new(self.engine.memory.open_account());
        let model = match inputs.get(2) {
            Some(model) => Some(whole(model.clone(), context.clone(), &memory).await?.rows),
            None => None,
        };
        blocking(move || match (call.arguments.function, model) {
            (Function::Propagate, _) => kept.graph.propagate(&call),
            (_, Some(model)) => gcn::predict(&call, &kept.graph, &model),
            (_, None) => gcn::train(&call, &kept.graph, &memory),
        })
        .await
    }

    /// `build` runs on the kernels' threads, and gives a graph with its size.
    async fn graph<G: Any + Send + Sync>(
        &self,
        variant: String,
        inputs: &Inputs,
        context: &Arc<TaskContext>,
        build: impl FnOnce(&[RecordBatch], &MemoryReservation) -> Result<(G, usize)> + Send + 'static,
    ) -> Result<Arc<Kept<G>>> {
        let key = self.cache_key.clone().map(|key| key.for_variant(variant));
        if let Some(kept) = key.as_ref().and_then(|key| self.engine.graphs.get(key)) {
            return Ok(kept);
        }
        let engine = self.engine.clone();
        let memory = Arc::new(self.engine.memory.open_account());
        let mut tables = Vec::new();
        for input in inputs.iter().take(2) {
            tables.push(whole(input.clone(), context.clone(), &memory).await?.rows);
        }
        blocking(move || {
            memory.try_grow(
                tables.iter().map(|table| table.num_rows() * BUILDING_BYTES_PER_EDGE).sum(),
            )?;
            let (graph, bytes) = engine.in_parallel(|| build(&tables, &memory))?;
            memory.try_resize(bytes)?;
            let kept = Arc::new(Kept { graph, _memory: memory.split(bytes) });
            if let Some(key) = key {
                engine.graphs.insert(key, kept.clone(), bytes);
                // A write may have come while this was being built.
                engine.release_stale();
            }
            Ok(kept)
        })
        .await
    }
}

impl Body for Recipe {
    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.scalars.iter().map(|(_, formula)| &formula.expr).collect()
    }

    fn run(
        self: Arc<Self>,
        inputs: Inputs,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let rows = async move {
            Ok(RecordBatch::try_new(self.schema.clone(), self.columns(&inputs, &context).await?)?)
        };
        rows.into_stream().boxed()
    }
}
