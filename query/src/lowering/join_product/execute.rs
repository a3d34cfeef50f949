//! Runs a join product, and gives it SQL's rows: one for each cell in which two entries meet.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, UInt32Array,
};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt};

use super::entries::{Operands, SideRecipe};
use super::strategy::{Multiplier, Strategy, Weights};
use super::{JoinProduct, Output, Side};
use crate::compat::resources::wrapping_take::take;
use crate::engine::{Engine, blocking};
use crate::kernels::Kernels;
use crate::lowering::exec::{Body, Compiler, Inputs, LoweredExec, pieces, whole_within};
use crate::lowering::fallback::Fallback;
use crate::lowering::formula::Formula;
use crate::settings::Settings;
use crate::tensor::shared_buffer;

/// Its keys and codes while they are sorted, and its two indices.
const BYTES_PER_ROW: usize = 48;
/// More than this from files or subqueries is left to the plain plan, which streams.
const MOST_COPIED_BYTES: usize = 2 << 30;

#[derive(Debug)]
struct Recipe {
    engine: Arc<Engine>,
    sides: [SideRecipe; 2],
    outputs: Vec<Output>,
    schema: SchemaRef,
    fallback: Fallback,
}

/// The result, with its keys still as indices.
struct Cells {
    /// The outer index of each cell, on either side.
    indices: [UInt32Array; 2],
    keys: [Vec<ArrayRef>; 2],
    sums: Vec<ArrayRef>,
    counts: Option<ArrayRef>,
}

impl JoinProduct {
    pub(in crate::lowering) fn plan(
        &self,
        engine: &Arc<Engine>,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let side = |Side { input, join_keys, group_keys, factors }: &Side| -> Result<_> {
            let compile = |exprs| Formula::all(exprs, input.schema(), compiler);
            Ok(SideRecipe {
                join_keys: compile(join_keys)?,
                group_keys: compile(group_keys)?,
                factors: compile(factors)?,
            })
        };
        let sides = [side(&self.sides[0])?, side(&self.sides[1])?];
        let schema = self.schema.inner().clone();
        let recipe = Recipe {
            engine: engine.clone(),
            sides,
            outputs: self.outputs.clone(),
            schema: schema.clone(),
            fallback: Fallback::new(&self.plain, engine, compiler),
        };
        Ok(LoweredExec::plan("JoinProductExec", self.description(), recipe, inputs, schema))
    }
}

impl Recipe {
    fn compute(
        &self,
        tables: [RecordBatch; 2],
        kernels: &Kernels,
        memory: &MemoryReservation,
    ) -> Result<Option<Cells>> {
        memory.try_grow(tables.iter().map(|table| table.num_rows() * BYTES_PER_ROW).sum())?;
        let Some(operands) = self.engine.in_parallel(|| Operands::new(&self.sides, tables))? else {
            return Ok(None);
        };
        let multiplier = Multiplier { engine: &self.engine, kernels, operands: &operands, memory };
        let strategy = multiplier.choose()?;
        let multiply = |weights| multiplier.multiply(&strategy, weights);

        let may_lack_cells =
            !matches!(strategy, Strategy::Sparse(_)) && !multiplier.is_one_side_full();
        let counts = (may_lack_cells || self.outputs.contains(&Output::CountRows))
            .then(|| multiply([Weights::Ones; 2]))
            .transpose()?;
        let exists: Option<BooleanArray> = counts
            .as_ref()
            .filter(|_| may_lack_cells)
            .map(|counts| BooleanArray::from_iter(counts.iter().map(|&count| count > 0.0)));
        let existing = |values: ArrayRef| {
            exists.as_ref().map_or(Ok(values.clone()), |exists| filter(&values, exists))
        };
        let mut sums = Vec::new();
        for (a, b) in operands.sides[0].factors.iter().zip(&operands.sides[1].factors) {
            let terms = (a.null_count() + b.null_count() > 0)
                .then(|| multiply([a, b].map(Weights::OnesUnlessNull)))
                .transpose()?;
            let nulls = terms.map(|terms| terms.iter().map(|&count| count > 0.0).collect());
            sums.push(existing(Arc::new(Float64Array::new(
                shared_buffer(multiply([a, b].map(Weights::Values))?),
                nulls,
            )))?);
        }
        let counts = counts.filter(|_| self.outputs.contains(&Output::CountRows));
        let counts = counts
            .map(|counts| {
                existing(Arc::new(Int64Array::from_iter_values(
                    counts.iter().map(|&count| count as i64),
                )))
            })
            .transpose()?;

        memory.try_grow(sums[0].len() * 8 * (2 + sums.len()))?;
        let grid = |rows: usize| {
            let [height, width] = [rows, 1 - rows].map(|side| operands.sides[side].outer_len);
            let mut indices = [(); 2].map(|()| Vec::with_capacity(sums[0].len()));
            for row in 0..height {
                let is_there = |&column: &u32| {
                    exists.as_ref().is_none_or(|exists| exists.value(row * width + column as usize))
                };
                indices[1 - rows].extend((0..width as u32).filter(is_there));
                let len = indices[1 - rows].len();
                indices[rows].resize(len, row as u32);
            }
            indices
        };
        let indices = match strategy {
            Strategy::Dense => grid(0),
            Strategy::SparseByDense { sparse } => grid(sparse),
            Strategy::Sparse(pattern) => pattern.into_cells(),
        };
        Ok(Some(Cells {
            indices: indices.map(UInt32Array::from),
            keys: operands.sides.map(|side| side.keys),
            sums,
            counts,
        }))
    }

    fn batch(&self, cells: &Cells, (start, len): (usize, usize)) -> Result<RecordBatch> {
        let column = |output: &Output| match *output {
            Output::Key { side, index } => {
                Some(take(&cells.keys[side][index], &cells.indices[side].slice(start, len)))
            }
            Output::Sum(index) => Some(Ok(cells.sums[index].slice(start, len))),
            Output::CountRows => cells.counts.as_ref().map(|counts| Ok(counts.slice(start, len))),
        };
        Ok(RecordBatch::try_new(
            self.schema.clone(),
            self.outputs.iter().filter_map(column).collect::<Result<_, _>>()?,
        )?)
    }
}

impl Body for Recipe {
    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        let formulas = self
            .sides
            .iter()
            .flat_map(|side| [&side.join_keys, &side.group_keys, &side.factors])
            .flatten();
        formulas.map(|formula| &formula.expr).collect()
    }

    fn run(
        self: Arc<Self>,
        inputs: Inputs,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (recipe, task) = (self.clone(), context.clone());
        let lowered = async move {
            let config = task.session_config();
            let memory = Arc::new(recipe.engine.memory.open_account());
            let kernels = Settings::kernels(config.options());
            let batch_size = config.batch_size();
            let read = |side: usize| {
                whole_within(inputs[side].clone(), task.clone(), &memory, MOST_COPIED_BYTES)
            };
            let tables = [read(0).await?.rows, read(1).await?.rows];
            blocking(move || {
                let Some(cells) = recipe.compute(tables, &kernels, &memory)? else {
                    return Ok(stream::empty().boxed());
                };
                let count = cells.indices[0].len();
                memory.try_resize(count * 2 * size_of::<u32>())?;
                let batch = move |piece| {
                    let _held = &memory;
                    recipe.batch(&cells, piece)
                };
                Ok(stream::iter(pieces(count, batch_size).map(batch)).boxed())
            })
            .await
        };
        lowered
            .or_else(move |failure| async move { self.fallback.run(failure, context).await })
            .try_flatten_stream()
            .boxed()
    }
}
