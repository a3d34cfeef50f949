//! Has the workers run a fragment of the query, each on its shard, and gives all their rows.

mod held;
mod manifests;
mod pieces;
mod requests;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use core_db::{Name, Snapshot};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_err};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::Serialize;

use self::held::Held;
pub(crate) use self::manifests::MOST_UNFILED_BYTES;
use self::requests::Requests;
pub(crate) use self::requests::name_on_worker;
use super::{Batches, Fallback, Operator, Plan, Task};
use crate::cluster::{Failure, Shard, Worker, assign, preference};
use crate::exprs::BoundExpr;
use crate::runtime::{Settings, outcome_of};
use crate::sources::files::ParquetFiles;

/// How many tasks of an ordered result are under way for each worker.
const TASKS_AHEAD: usize = 3;

/// Its inputs are computed once, here, and sent to every worker.
#[derive(Debug, Serialize)]
pub(crate) struct GatherSpec {
    #[serde(skip)]
    pub fragment: Arc<Fragment>,
    /// The values of the fragment's parameters.
    pub arguments: Vec<BoundExpr>,
    #[serde(skip)]
    pub settings: BTreeMap<String, String>,
    /// The fragment over all rows, for when the workers cannot be given what it reads.
    pub fallback: Fallback,
}

#[derive(Debug)]
pub(crate) struct Fragment {
    pub plan: Bytes,
    /// The stored tables that it reads whole.
    pub tables: Vec<Name>,
    pub files: Vec<Arc<ParquetFiles>>,
    pub split: Split,
    /// Whether its rows must come in the order of the table that is split.
    pub keeps_order: bool,
    pub gives_few_rows: bool,
}

/// What the workers share out.
#[derive(Debug)]
pub(crate) enum Split {
    Rows(Name),
    /// The bytes of the files with this number.
    Files(usize),
    /// Buckets of keys, which the first parameter names.
    Keys,
}

impl Operator for GatherSpec {
    fn gives_few_rows(&self, _: &[Plan]) -> bool {
        self.fragment.gives_few_rows
    }

    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let start = async move {
            let requests = match Requests::new(&self, &task).await {
                Ok(requests) => Arc::new(requests),
                Err(failure) => return self.fallback.take_over(failure, &task),
            };
            let mut batches = self.gather(&task, requests)?;
            match batches.next().await {
                // A writer knows nothing of those who only read, and may have removed files of their snapshot.
                Some(Err(failure)) if self.is_outdated(&task) => {
                    self.fallback.take_over(failure, &task)
                }
                first => Ok(stream::iter(first).chain(batches).boxed()),
            }
        };
        start.try_flatten_stream().boxed()
    }
}

impl GatherSpec {
    fn gather(&self, task: &Arc<Task>, requests: Arc<Requests>) -> Result<Batches> {
        let all = Settings::workers(task.context.session_config().options());
        let up = Vec::from_iter(all.iter().filter(|worker| worker.is_up()).cloned());
        let asked = if up.is_empty() { all.to_vec() } else { up };
        let pieces = pieces::of(&self.fragment, &task.kernels.slot.get())?;
        let shards = assign(&pieces, &asked, self.fragment.keeps_order);
        let (task, ahead) = (task.clone(), TASKS_AHEAD * asked.len());
        let start = move |shard: Shard| {
            let first = asked[shard.worker].clone();
            let others = preference(&shard.ranges, &all).into_iter().map(|at| all[at].clone());
            let others = others.filter(|other| !Arc::ptr_eq(other, &first));
            let workers = [first.clone()].into_iter().chain(others).collect();
            outcome_of(SpawnedTask::spawn(run_shard(
                task.clone(),
                requests.clone(),
                shard,
                workers,
            )))
        };
        Ok(stream::iter(shards).map(start).buffered(ahead).try_flatten().boxed())
    }

    fn is_outdated(&self, task: &Task) -> bool {
        let own = &task.kernels.slot.get().snapshot;
        let has_changed = |latest: Snapshot| {
            self.fragment.all_tables().any(|name| {
                own.table(name).map(Arc::as_ptr) != latest.table(name).map(Arc::as_ptr)
                    && own.table(name).is_some_and(|table| !table.is_temporary)
            })
        };
        task.engine.catalog.is_read_only() && task.engine.latest().is_ok_and(has_changed)
    }
}

impl Fragment {
    /// The stored tables that it reads. One that is split comes last.
    pub fn all_tables(&self) -> impl Iterator<Item = &Name> {
        self.tables.iter().chain(if let Split::Rows(name) = &self.split {
            Some(name)
        } else {
            None
        })
    }
}

/// The rows of `shard`, from the first of `workers` that gives them all.
async fn run_shard(
    task: Arc<Task>,
    requests: Arc<Requests>,
    shard: Shard,
    mut workers: Vec<Arc<Worker>>,
) -> Result<Batches> {
    let mut silent = Vec::new();
    while !workers.is_empty() {
        let worker = workers.remove(workers.iter().position(Worker::is_up).unwrap_or(0));
        for with_manifests in [false, true] {
            task.kernels.check_cancelled()?;
            let (request, mut held) = (requests.of(&shard, with_manifests)?, Held::new(&task));
            match worker.call(request, &task.context, |batch| held.push(batch)).await {
                Ok(report) => {
                    let record = |it| task.engine.bridge.record_of_worker(it, worker.to_string());
                    task.kernels.note(Vec::from_iter(report.decisions.into_iter().map(record)));
                    return Ok(held.into_batches());
                }
                Err(Failure::LacksTables) => {}
                Err(Failure::Final(cause)) => return Err(cause),
                Err(Failure::Unreachable(cause)) => {
                    silent.push(format!("{worker} ({cause})"));
                    break;
                }
            }
        }
    }
    exec_err!(
        "no worker answers: {}; SET compute.workers = '' to go on without them",
        silent.join(", ")
    )
}
