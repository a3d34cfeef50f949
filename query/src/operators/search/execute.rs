//! Runs a search: over a stored column at once, and over any other input a share at a time.

use std::ops::Range;
use std::sync::Arc;

use compute_bridge::{Labels, Neighbour, Search, Selection, steps, with_float};
use core_db::row_bytes;
use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalSortExpr;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};

use super::SearchSpec;
use super::indexes::{flat_index, part};
use super::items::{Items, Vectors};
use crate::exprs::RowSelection;
use crate::operators::inputs::is_in_memory;
use crate::operators::keys::KeyColumns;
use crate::operators::{Batches, Operator, Task};
use crate::sources::InputRows;
use crate::types::tensor::{Real, TensorType};
use crate::types::{OrFail, Tensors};

/// How much of an input that is not stored is searched at once. A memory limit makes it less.
const SHARE_BYTES: usize = 128 << 20;
/// The most neighbours, and the most values of queries, in one call of the kernel.
const MOST_PAIRS: usize = 1 << 20;
const MOST_QUERY_VALUES: usize = 1 << 22;
/// What the kernel holds for each neighbour that it is asked for, with room for near-ties.
const BYTES_PER_PAIR: usize = 128;

impl Operator for SearchSpec {
    fn takes_rows_in_any_order(&self) -> bool {
        true
    }

    fn ordering(&self) -> Vec<PhysicalSortExpr> {
        let keys = self.sorted_by.iter().zip(&self.ranking);
        keys.map(|(expr, key)| PhysicalSortExpr::new(expr.0.clone(), key.options())).collect()
    }

    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let results = async move {
            let mut rows = RecordBatch::new_empty(task.schema.clone());
            let memory = Arc::new(task.engine.memory.open_account());
            let queries =
                self.queries.passing(RowSelection::all(task.whole(1, &memory).await?.rows))?;
            if queries.len() == 0 {
                return Ok(rows);
            }
            let share_bytes =
                (!is_in_memory(&task.inputs[0])).then(|| task.engine.memory.share(SHARE_BYTES));
            let (mut items, held) = (task.read(0).await?.fuse(), task.engine.memory.open_account());
            while let Some(share) = next_share(&mut items, share_bytes).await? {
                let (spec, queries) = (self.clone(), queries.clone());
                rows = task.compute(move |task| spec.improve(task, rows, &share, &queries)).await?;
                held.try_resize(row_bytes(&rows))?;
            }
            Ok(rows)
        };
        results.into_stream().boxed()
    }
}

/// The next of `items`, up to about `most_bytes` of them.
async fn next_share(
    items: &mut (impl Stream<Item = Result<InputRows>> + Unpin),
    most_bytes: Option<usize>,
) -> Result<Option<Vec<InputRows>>> {
    let (mut share, mut held) = (Vec::new(), 0);
    while most_bytes.is_none_or(|most| held <= most)
        && let Some(rows) = items.try_next().await?
    {
        held += most_bytes.map_or(0, |_| row_bytes(&rows.selection.batch));
        share.push(rows);
    }
    Ok((!share.is_empty()).then_some(share))
}

impl SearchSpec {
    /// The result so far, after one more share of the items.
    fn improve(
        &self,
        task: &Task,
        so_far: RecordBatch,
        share: &[InputRows],
        queries: &RowSelection,
    ) -> Result<RecordBatch> {
        let mut found = with_float!(self.dtype, T => self.search::<T>(task, share, queries))?;
        if found.is_empty() {
            return Ok(so_far);
        }
        found.insert(0, so_far.project(&Vec::from_iter(0..self.found_schema.fields().len()))?);
        let (rows, numbers) = self.merge(&found)?;
        let columns =
            rows.columns().iter().cloned().chain([numbers]).take(task.schema.fields().len());
        Ok(RecordBatch::try_new(task.schema.clone(), columns.collect())?)
    }

    fn search<T: Real>(
        &self,
        task: &Task,
        share: &[InputRows],
        queries: &RowSelection,
    ) -> Result<Vec<RecordBatch>> {
        let items = Items::new(self, task, share)?;
        if items.len() == 0 {
            return Ok(Vec::new());
        }
        let (vectors, labels) =
            (self.queries.vector.on(queries)?, self.labels(task, &items, queries)?);
        let (item_labels, query_labels) =
            labels.as_deref().map(|labels| labels.split_at(items.len())).unzip();
        let k = self.k.clamp(1, items.len());
        let mut found = Vec::new();
        let query_dtype = TensorType::widest(TensorType::of(vectors.data_type()));
        let runs = with_float!(query_dtype, Q => {
            Tensors::<Q>::new(self.function.name, &vectors)?.runs_of_one_length()
        });
        let most_pairs = task.engine.memory.share(MOST_PAIRS * BYTES_PER_PAIR) / BYTES_PER_PAIR;
        for (run, width) in runs {
            let memory = task.engine.memory.open_account();
            let Vectors { indexes, misfits } = items.vectors::<T>(width, &memory)?;
            let selections: Vec<_> = indexes
                .iter()
                .map(|(index, rows)| Selection { index, rows: rows.as_deref() })
                .collect();
            for step in
                steps(run.len(), (most_pairs / k).min(MOST_QUERY_VALUES / width.max(1)).max(1))
            {
                let own = run.start + step.start..run.start + step.end;
                let memory = task.engine.memory.open_account();
                memory.try_grow(own.len() * k * BYTES_PER_PAIR)?;
                let labels = item_labels
                    .zip(query_labels)
                    .map(|(items, queries)| Labels { queries: &queries[own.clone()], items });
                let probes =
                    Tensors::<f64>::new(self.function.name, &vectors.slice(own.start, own.len()))?;
                self.check_lengths(&probes, &misfits, labels)?;
                let probes = flat_index(
                    &task.engine,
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
                    search.neighbours(&task.kernels.run(&task.engine, &search)?).collect();
                if !neighbours.is_empty() {
                    found.push(self.rows_of(&neighbours, &items, queries, own)?);
                }
            }
        }
        items.check_ties().map(|()| found)
    }

    /// A number for the key of each item, and then of each query.
    fn labels(
        &self,
        task: &Task,
        items: &Items<'_>,
        queries: &RowSelection,
    ) -> Result<Option<Vec<u32>>> {
        let Some((item_key, query_key)) = self.items.key.as_ref().zip(self.queries.key.as_ref())
        else {
            return Ok(None);
        };
        let keys = [items.evaluate(item_key)?, vec![query_key.on(queries)?]].concat();
        let keys: Vec<_> = keys.into_iter().map(|key| vec![key]).collect();
        Ok(Some(task.engine.in_parallel(|| KeyColumns::joined(&keys)?.codes(false))?.of_row))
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
        queries: &RowSelection,
        own: Range<usize>,
    ) -> Result<RecordBatch> {
        let mut columns = items.fetch(neighbours.iter().map(|one| one.position))?;
        let askers = queries.only(neighbours.iter().map(|one| own.start + one.query));
        for output in &self.queries.outputs {
            columns.push(output.on(&askers)?);
        }
        columns.push(Arc::new(neighbours.iter().map(|one| one.distance).collect::<Float64Array>())
            as ArrayRef);
        Ok(RecordBatch::try_new(self.found_schema.0.clone(), columns)?)
    }
}
