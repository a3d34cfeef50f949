//! Reads the input a share at a time, or finds its pieces kept, and gives their rows.

use std::sync::Arc;

use compute_bridge::Placement;
use core_db::row_bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_err, resources_err};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use rayon::prelude::*;

use super::piece::{Pieces, Prepared};
use super::references::no_rows;
use super::{Role, TensorSpec};
use crate::operators::inputs::{in_memory, is_in_memory};
use crate::operators::lineage::CacheKey;
use crate::operators::{Batches, Operator, Task};

/// How much of its input it reads before it runs the program, if the pieces can be kept and if not.
const KEPT_SHARE_BYTES: usize = 1 << 30;
const SHARE_BYTES: usize = 64 << 20;
/// More than this from files or subqueries is left to the plain plan, which streams.
const MOST_WHOLE_BYTES: usize = 4 << 30;

const PIECES_AT_ONCE: usize = 3;

/// Rows of the input, and the memory that they take.
struct Share {
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
    is_last: bool,
}

impl Operator for TensorSpec {
    fn runs_per_partition(&self) -> bool {
        let stands_alone = self.sources.iter().all(Option::is_none) && self.fallback.0.is_none();
        stands_alone && self.lineage.is_none() && !self.takes_whole_input()
    }

    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let start = async move {
            let batches = self.clone().batches(task.clone()).try_flatten_stream().boxed();
            self.fallback.backing(batches, &task).await
        };
        start.try_flatten_stream().boxed()
    }
}

impl TensorSpec {
    async fn batches(self: Arc<Self>, task: Arc<Task>) -> Result<Batches> {
        let spec = self.clone();
        let most_rows = task.compute(move |task| Ok(spec.most_rows(task))).await?;
        let key = task.cache_key(&self.lineage, most_rows.to_string());
        if let Some(rows) = task.find_kept(&key).and_then(|kept| self.rows_of(&task, kept)) {
            return Ok(rows);
        }
        let key = match self.revise(&task, key).await? {
            Ok(revised) => return self.rows_of(&task, revised).ok_or_else(no_rows),
            Err(key) => key,
        };
        let (is_whole, memory) = (self.takes_whole_input(), &task.engine.memory);
        let most_bytes = match key {
            _ if is_whole => MOST_WHOLE_BYTES,
            Some(_) => memory.share(KEPT_SHARE_BYTES),
            None => memory.share(SHARE_BYTES),
        };
        if is_whole && !is_in_memory(&task.inputs[0]) {
            // Partition after partition, so that the rows of a file get the same numbers each time.
            let memory = Arc::new(memory.open_account());
            let rows = task.whole_within(0, &memory, most_bytes).await?.rows;
            let batches = Vec::from_iter(Some(rows).filter(|rows| rows.num_rows() > 0));
            let share = Share { batches, memory: memory.split(memory.size()), is_last: true };
            return self.rows_of_share(task, share, key, most_rows).await;
        }
        let (schema, input) = (task.inputs[0].schema(), task.read(0).await?);
        let mut input = input.map(move |rows| rows?.selection.gather(schema.clone())).boxed();
        let first = read_share(&task, &mut input, most_bytes).await?;
        if is_whole && !first.is_last {
            return resources_err!("an input is past the limit of {most_bytes} bytes");
        }
        let key = key.filter(|_| first.is_last);
        let next = |(task, input): (Arc<Task>, Option<_>)| async move {
            let Some(mut input) = input else { return Ok(None) };
            let share =
                read_share(&task, &mut input, task.engine.memory.share(SHARE_BYTES)).await?;
            let rest = (!share.is_last).then_some(input);
            Ok(Some(((share, None), (task, rest))))
        };
        let rest = stream::try_unfold((task.clone(), (!first.is_last).then_some(input)), next);
        let shares = stream::iter([Ok((first, key))]).chain(rest);
        let rows = shares.and_then(move |(share, key)| {
            self.clone().rows_of_share(task.clone(), share, key, most_rows)
        });
        Ok(rows.try_flatten().boxed())
    }

    async fn rows_of_share(
        self: Arc<Self>,
        task: Arc<Task>,
        share: Share,
        key: Option<CacheKey>,
        most_rows: usize,
    ) -> Result<Batches> {
        let (spec, Share { batches, memory, .. }) = (self.clone(), share);
        if batches.is_empty() && self.keys.as_ref().is_some_and(Vec::is_empty) {
            return exec_err!("an aggregate of no rows is left to the plain plan");
        }
        let is_in_place = is_in_memory(&task.inputs[0]);
        let cut = move |task: &Task| {
            let is_joined = !is_in_place && batches.len() > 1;
            let cut = || {
                let batches = if is_joined { vec![spec.joined(task, batches)?] } else { batches };
                spec.cut(task, batches, most_rows)
            };
            Ok((task.engine.in_parallel(cut)?, memory))
        };
        let (cut, memory) = task.compute(cut).await?;
        // Pieces that hold vectors are prepared one at a time.
        let is_at_once = self.takes_whole_input() || cut.len() == 1 || self.is_light();
        let rounds = match is_at_once {
            true => vec![(cut, key, memory.split(memory.size()))],
            false => cut.into_iter().map(|piece| (vec![piece], None, memory.new_empty())).collect(),
        };
        let prepare =
            move |(cut, key, own): (Vec<Vec<RecordBatch>>, Option<CacheKey>, MemoryReservation)| {
                let (spec, task, _held) = (self.clone(), task.clone(), &memory);
                async move {
                    let (preparing, is_lasting) = (spec.clone(), key.is_some());
                    let prepared = task.compute(move |task| {
                        let input_bytes = own.size();
                        let prepare = |batches| preparing.prepare(task, batches, is_lasting, &own);
                        let pieces = task.engine.in_parallel(|| {
                            // The first finds the stored vectors, which the others then share.
                            let mut cut = cut.into_iter();
                            let mut pieces: Vec<_> =
                                cut.next().map(prepare).into_iter().collect::<Result<_>>()?;
                            pieces.extend(
                                Vec::from_iter(cut)
                                    .into_par_iter()
                                    .map(prepare)
                                    .collect::<Result<Vec<_>>>()?,
                            );
                            Ok(pieces)
                        })?;
                        own.shrink(if preparing.keys.is_some() && preparing.is_light() {
                            input_bytes
                        } else {
                            0
                        });
                        let keep = if preparing.is_revisable() {
                            Task::keep_revisable
                        } else {
                            Task::keep
                        };
                        Ok(keep(task, key, Pieces { pieces }, own))
                    });
                    spec.rows_of(&task, prepared.await?).ok_or_else(no_rows)
                }
            };
        Ok(stream::iter(rounds).then(prepare).try_flatten().boxed())
    }

    /// Whether its pieces hold no vector.
    fn is_light(&self) -> bool {
        self.leaves
            .iter()
            .all(|it| it.is_constant || it.role == Role::Scalar || self.references_of(it).is_some())
    }

    /// `None` if the cache has dropped rows that `prepared` refers to.
    fn rows_of(self: &Arc<Self>, task: &Arc<Task>, prepared: Arc<Prepared>) -> Option<Batches> {
        let mut pins = vec![prepared.clone()];
        prepared.pin(&mut pins).then_some(())?;
        let (spec, task, pins) = (self.clone(), task.clone(), Arc::new(pins));
        if self.defers() {
            task.kernels.slot.get().handed_up.lock().insert(Arc::as_ptr(self).addr(), pins.clone());
        }
        // While the GPU has one piece, the host readies the next and finishes the last.
        let has_room = task.engine.memory.setting().is_none() && task.engine.bridge.is_gpu_open();
        let at_once = if has_room && task.kernels.placement != Placement::Cpu {
            PIECES_AT_ONCE.min(prepared.pieces.len()).max(1)
        } else {
            1
        };
        let of_piece = move |at: usize| {
            let (spec, task, pins) = (spec.clone(), task.clone(), pins.clone());
            let compute = {
                let (spec, pins) = (spec.clone(), pins.clone());
                move |task: &Task| {
                    let computed = spec.compute(task, &pins[0].pieces[at])?;
                    Ok((spec.slices(task, &pins[0].pieces[at], &computed)?, Arc::new(computed)))
                }
            };
            async move {
                let (slices, computed) = match at_once {
                    1 => task.compute(compute).await,
                    _ => task.compute_in_background(compute).await,
                }?;
                Ok::<_, DataFusionError>(stream::iter(slices).then(move |slice| {
                    let (spec, task, pins, computed) =
                        (spec.clone(), task.clone(), pins.clone(), computed.clone());
                    async move {
                        task.compute(move |task| {
                            spec.batch(task, &pins[0].pieces[at], &computed, slice)
                        })
                        .await
                    }
                }))
            }
        };
        Some(
            stream::iter(0..prepared.pieces.len())
                .map(of_piece)
                .buffered(at_once)
                .try_flatten()
                .boxed(),
        )
    }
}

impl Task {
    /// The rows that `spec`, which is below this operator, has deferred.
    pub(super) fn handed_up(&self, spec: &TensorSpec) -> Result<Arc<Prepared>> {
        let pins =
            self.kernels.slot.get().handed_up.lock().get(&std::ptr::from_ref(spec).addr()).cloned();
        let pins = pins.and_then(|pins| pins.downcast::<Vec<Arc<Prepared>>>().ok());
        pins.map(|pins| pins[0].clone()).ok_or_else(no_rows)
    }
}

/// The next batches of `input`, up to about `most_bytes` of them.
async fn read_share(
    task: &Task,
    input: &mut BoxStream<'static, Result<RecordBatch>>,
    most_bytes: usize,
) -> Result<Share> {
    let (mut batches, memory) = (Vec::new(), task.engine.memory.open_account());
    // A registered table takes no memory of the query's.
    let is_free = in_memory(task.inputs[0].as_ref()).is_some();
    while memory.size() <= most_bytes {
        let Some(batch) = input.try_next().await? else {
            return Ok(Share { batches, memory, is_last: true });
        };
        memory.try_grow(if is_free { 0 } else { row_bytes(&batch) })?;
        batches.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
    }
    Ok(Share { batches, memory, is_last: false })
}
