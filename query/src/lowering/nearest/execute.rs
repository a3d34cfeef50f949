//! Runs a search: over a stored column at once, and over any other input a share at a time.

use compute_bridge::with_float;
use std::ops::Range;
use std::sync::Arc;

use compute_bridge::{Labels, Neighbour, Search, Selection, steps};
use core_db::row_bytes;
use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};

use super::items::{Items, Vectors};
use super::recipe::Recipe;
use super::shelves::{part, shelf_of};
use crate::engine::{OrFail, blocking};
use crate::kernels::Kernels;
use crate::lowering::exec::{Body, Inputs, is_stored, large_batches, whole};
use crate::lowering::formula::Chosen;
use crate::lowering::keys::KeyColumns;
use crate::settings::Settings;
use crate::tensor::{Real, TensorType, Tensors};

/// Of an input that is not stored. A memory limit makes it less.
const SHARE_BYTES: usize = 128 << 20;
/// In one call of the kernel, of neighbours and of the queries' values.
const MOST_PAIRS: usize = 1 << 20;
const MOST_QUERY_VALUES: usize = 1 << 22;
/// What the kernel holds for each neighbour that it is asked for, with room for near-ties.
const BYTES_PER_PAIR: usize = 128;

impl Body for Recipe {
    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        let formulas = self.items.formulas().chain(self.queries.formulas()).chain(
            [&self.ties, &self.partition, &self.ranking].into_iter().flatten().map(|(key, _)| key),
        );
        formulas.map(|formula| &formula.expr).collect()
    }

    fn takes_rows_in_any_order(&self) -> bool {
        true
    }

    fn run(
        self: Arc<Self>,
        inputs: Inputs,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let results = async move {
            let memory = Arc::new(self.engine.memory.open_account());
            let kernels = Settings::kernels(context.session_config().options());
            let queries = self.queries.passing(Chosen::all(
                whole(inputs[1].clone(), context.clone(), &memory).await?.rows,
            ))?;
            let share_bytes = match is_stored(&inputs[0]) {
                true => usize::MAX,
                false => self.engine.memory.share(SHARE_BYTES),
            };
            let items = if queries.len() > 0 {
                large_batches(inputs[0].clone(), context)?
            } else {
                stream::empty().boxed()
            };
            let mut shares = shares(items, share_bytes);
            let mut rows = RecordBatch::new_empty(self.schema.clone());
            let held = self.engine.memory.open_account();
            while let Some(batches) = shares.try_next().await? {
                let recipe = self.clone();
                let queries = queries.clone();
                let kernels = kernels.clone();
                rows = blocking(move || recipe.improve(rows, &batches, &queries, &kernels)).await?;
                held.try_resize(row_bytes(&rows))?;
            }
            Ok(rows)
        };
        results.into_stream().boxed()
    }
}

fn shares(
    batches: BoxStream<'static, Result<RecordBatch>>,
    bytes: usize,
) -> BoxStream<'static, Result<Vec<RecordBatch>>> {
    let next = move |mut batches: stream::Fuse<BoxStream<'static, Result<RecordBatch>>>| async move {
        let (mut share, mut held) = (Vec::new(), 0);
        while held <= bytes
            && let Some(batch) = batches.try_next().await?
        {
            held += if bytes == usize::MAX { 0 } else { row_bytes(&batch) };
            share.push(batch);
        }
        Ok((!share.is_empty()).then_some((share, batches)))
    };
    stream::try_unfold(batches.fuse(), next).boxed()
}

impl Recipe {
    /// The result so far, after one more share of the items.
    fn improve(
        &self,
        so_far: RecordBatch,
        batches: &[RecordBatch],
        queries: &Chosen,
        kernels: &Kernels,
    ) -> Result<RecordBatch> {
        let mut found = with_float!(self.dtype, T => self.search::<T>(batches, queries, kernels))?;
        if found.is_empty() {
            return Ok(so_far);
        }
        found.insert(0, so_far.project(&Vec::from_iter(0..self.found_schema.fields().len()))?);
        let (rows, numbers) = self.merge(&found)?;
        let columns =
            rows.columns().iter().cloned().chain([numbers]).take(self.schema.fields().len());
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect())?)
    }

    fn search<T: Real>(
        &self,
        batches: &[RecordBatch],
        queries: &Chosen,
        kernels: &Kernels,
    ) -> Result<Vec<RecordBatch>> {
        let items = Items::new(self, batches)?;
        if items.len() == 0 {
            return Ok(Vec::new());
        }
        let (vectors, labels) = (self.queries.vector.on(queries)?, self.labels(&items, queries)?);
        let (item_labels, query_labels) =
            labels.as_deref().map(|labels| labels.split_at(items.len())).unzip();
        let k = self.k.clamp(1, items.len());
        let mut found = Vec::new();
        let query_dtype = TensorType::widest(TensorType::of(vectors.data_type()));
        let runs = with_float!(query_dtype, Q => {
            Tensors::<Q>::new(self.function.name, &vectors)?.runs_of_one_length()
        });
        let most_pairs = self.engine.memory.share(MOST_PAIRS * BYTES_PER_PAIR) / BYTES_PER_PAIR;
        for (run, width) in runs {
            let memory = self.engine.memory.open_account();
            let Vectors { shelves, misfits } = items.vectors::<T>(width, &memory)?;
            let selections: Vec<_> = shelves
                .iter()
                .map(|(shelf, rows)| Selection { index: shelf, rows: rows.as_deref() })
                .collect();
            for step in
                steps(run.len(), (most_pairs / k).min(MOST_QUERY_VALUES / width.max(1)).max(1))
            {
                let own = run.start + step.start..run.start + step.end;
                let memory = self.engine.memory.open_account();
                memory.try_grow(own.len() * k * BYTES_PER_PAIR)?;
                let labels = item_labels
                    .zip(query_labels)
                    .map(|(items, queries)| Labels { queries: &queries[own.clone()], items });
                let probes =
                    Tensors::<f64>::new(self.function.name, &vectors.slice(own.start, own.len()))?;
                self.check_lengths(&probes, &misfits, labels)?;
                let probes = shelf_of(
                    &self.engine,
                    width,
                    vec![part(probes.packed(width, &memory)?)],
                    &memory,
                )?;
                let ties = |a, b| items.compare(a, b);
                let search = Search::new(self.function.metric, self.order, k, &probes, &selections)
                    .and_then(|search| search.excluding(labels));
                let search =
                    search.or_fail()?.breaking_ties((!self.ties.is_empty()).then_some(&ties));
                let neighbours: Vec<_> =
                    search.neighbours(&kernels.run(&self.engine, &search)?).collect();
                if !neighbours.is_empty() {
                    found.push(self.rows_of(&neighbours, &items, queries, own)?);
                }
            }
        }
        items.check_ties().map(|()| found)
    }

    /// A number for the key of each item, and then of each query.
    fn labels(&self, items: &Items<'_>, queries: &Chosen) -> Result<Option<Vec<u32>>> {
        let Some((item_key, query_key)) = self.items.key.as_ref().zip(self.queries.key.as_ref())
        else {
            return Ok(None);
        };
        let keys = [items.evaluate(item_key)?, vec![query_key.on(queries)?]].concat();
        let keys: Vec<_> = keys.into_iter().map(|key| vec![key]).collect();
        Ok(Some(self.engine.in_parallel(|| KeyColumns::joined(&keys)?.codes(false))?.of_row))
    }

    /// Fails as the function would, if a pair that the plain plan forms has two lengths.
    fn check_lengths(
        &self,
        probes: &Tensors<f64>,
        misfits: &[(usize, usize)],
        labels: Option<Labels<'_>>,
    ) -> Result<()> {
        for (query, probe) in
            (0..probes.len()).filter_map(|query| Some((query, probes.if_sound(query)?)))
        {
            let is_paired = |&&(position, _): &&(usize, usize)| {
                labels.is_none_or(|labels| labels.queries[query] != labels.items[position])
            };
            if let Some((_, len)) = misfits.iter().find(is_paired) {
                return Err(self.function.unequal_lengths(*len, probe.len()));
            }
        }
        Ok(())
    }

    fn rows_of(
        &self,
        neighbours: &[Neighbour],
        items: &Items<'_>,
        queries: &Chosen,
        own: Range<usize>,
    ) -> Result<RecordBatch> {
        let mut columns = items.fetch(neighbours.iter().map(|one| one.position))?;
        let askers = queries.only(neighbours.iter().map(|one| own.start + one.query));
        for output in &self.queries.outputs {
            columns.push(output.on(&askers)?);
        }
        columns.push(Arc::new(neighbours.iter().map(|one| one.distance).collect::<Float64Array>())
            as ArrayRef);
        Ok(RecordBatch::try_new(self.found_schema.clone(), columns)?)
    }
}
