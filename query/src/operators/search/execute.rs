//! Runs a search: over a stored column at once, and over any other input a share at a time.

use std::sync::Arc;

use compute_bridge::with_float;
use core_db::row_bytes;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use futures::stream::{self, BoxStream, Fuse};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::items::Items;
use super::progress::{Arrival, Progress};
use super::{AllPairsSpec, ITEMS, QUERIES};
use crate::exprs::CHUNK_ROWS;
use crate::operators::inputs::is_in_memory;
use crate::operators::{Batches, Operator, Plan, Task};
use crate::sources::{InputRows, SegmentScanExec};
use crate::types::tensor::{Real, holds_halves};

/// How much of an input that is not stored is searched at once. A memory limit makes it less.
const SHARE_BYTES: usize = 128 << 20;

impl Operator for AllPairsSpec {
    fn takes_rows_in_any_order(&self) -> bool {
        true
    }

    fn gives_few_rows(&self, inputs: &[Plan]) -> bool {
        let is_single = inputs[QUERIES].is::<PlaceholderRowExec>();
        let most_queries = match inputs[QUERIES].downcast_ref::<SegmentScanExec>() {
            Some(scan) => scan.size().rows,
            None => {
                if is_single {
                    1
                } else {
                    CHUNK_ROWS
                }
            }
        };
        match self.first() {
            Some(first) if let Some(leaders) = first.leaders => leaders.k < CHUNK_ROWS,
            Some(first) => {
                self.items.partition.is_empty() && first.k < CHUNK_ROWS / most_queries.max(1)
            }
            None => is_single && self.cutoff.is_some(),
        }
    }

    fn ordering(&self) -> Vec<PhysicalSortExpr> {
        let keys =
            self.numbering().into_iter().flat_map(|it| it.partition.iter().chain(&it.ranking));
        let keys = self.sorted_by.iter().zip(keys);
        keys.map(|(expr, key)| PhysicalSortExpr::new(expr.0.clone(), key.options())).collect()
    }

    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        with_float!(self.dtype, T => batches::<T>(self, task))
    }
}

fn batches<T: Real>(spec: Arc<AllPairsSpec>, task: Arc<Task>) -> Batches {
    let started = async move {
        let progress = Progress::<T>::new(spec.clone(), &task).await?;
        let shares = Shares { spec, task, rest: None, is_over: progress.needs_no_items() };
        let steps =
            stream::try_unfold((progress, shares), |(mut progress, mut shares)| async move {
                if progress.is_finished() {
                    return Ok(None);
                }
                let arrival = if progress.is_waiting() { Some(shares.next().await?) } else { None };
                let step = move |task: &Task| Ok((progress.step(task, arrival)?, progress));
                let (batches, progress) = shares.task.compute(step).await?;
                Result::<_>::Ok(Some((stream::iter(batches).map(Ok), (progress, shares))))
            });
        Ok(steps.try_flatten())
    };
    started.try_flatten_stream().boxed()
}

/// Reads the items, unless the cache has them.
struct Shares {
    spec: Arc<AllPairsSpec>,
    task: Arc<Task>,
    rest: Option<Fuse<BoxStream<'static, Result<InputRows>>>>,
    is_over: bool,
}

impl Shares {
    async fn next(&mut self) -> Result<Arrival> {
        let (task, is_first) = (&self.task, self.rest.is_none());
        if self.is_over {
            return Ok(Arrival::End);
        }
        let key = task.cache_key(&self.spec.lineage, String::new()).filter(|_| is_first);
        if let Some(items) = key.is_some().then(|| task.find_kept::<Items>(&key)).flatten() {
            self.is_over = true;
            return Ok(Arrival::Kept(items));
        }
        let rest = match &mut self.rest {
            Some(rest) => rest,
            unread => unread.insert(task.read(ITEMS).await?.fuse()),
        };
        let is_streamed = !is_in_memory(&task.inputs[ITEMS]) || is_too_large_to_widen(task);
        let most_bytes = is_streamed.then(|| task.engine.memory.share(SHARE_BYTES));
        let (mut rows, mut held) = (Vec::new(), 0);
        while most_bytes.is_none_or(|most| held <= most)
            && let Some(part) = rest.try_next().await?
        {
            held += most_bytes.map_or(0, |_| row_bytes(&part.selection.batch));
            rows.push(part);
        }
        self.is_over = rest.is_done();
        let stored = match self.spec.positions {
            Some(_) => task.read(task.inputs.len() - 1).await?.try_collect().await?,
            None => Vec::new(),
        };
        let is_only = is_first && self.is_over;
        Ok(Arrival::Read {
            rows,
            stored,
            key: key.filter(|key| is_only && key.note_recurrence()),
            is_only,
            is_last: self.is_over,
        })
    }
}

/// Stored HALF vectors are searched as a copy of twice their size.
fn is_too_large_to_widen(task: &Task) -> bool {
    let input = &task.inputs[ITEMS];
    let size = input.downcast_ref::<SegmentScanExec>().map(SegmentScanExec::size);
    input.schema().fields().iter().any(|it| holds_halves(it.data_type()))
        && size
            .is_some_and(|it| it.rows.saturating_mul(4 * it.row_bytes) > task.engine.memory.limit())
}
