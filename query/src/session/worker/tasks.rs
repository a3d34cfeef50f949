//! Plans a fragment as a query of this process, and runs it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use compute_bridge::Cancel;
use core_db::{Name, NewRows, Snapshot};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err, plan_err};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::allowed::Allowed;
use super::tables::Tables;
use crate::cluster::{Handler, Refusal, Reply, Report, Request, Status, batches_from_ipc};
use crate::compat::resources::sliced_batches;
use crate::planner::distribution::{Input, decode, input_name, is_shared_setting};
use crate::planner::{PlanKey, PlanSettings, is_reusable, plan_optimised};
use crate::runtime::{Argument, Assumption, Execution, Recording};
use crate::session::{Session, Shared};
use crate::sources::StoredTable;
use crate::sources::files::ParquetFiles;
use crate::types::OrFail;

/// Each has the settings of some coordinator, and the plans that were made under them.
const MOST_SESSIONS: usize = 16;

pub(super) struct Tasks {
    own: Session,
    sessions: Mutex<LruCache<BTreeMap<String, String>, Session>>,
    tables: Tables,
    allowed: Allowed,
    threads: Handle,
    /// Each task that is running holds a clone.
    running: Arc<()>,
}

impl Tasks {
    pub fn new(own: Session, threads: Handle, allowed: Allowed) -> Self {
        let sessions = Mutex::new(LruCache::new(MOST_SESSIONS));
        Self { own, sessions, tables: Tables::default(), allowed, threads, running: Arc::default() }
    }

    fn status(&self) -> Status {
        let bridge = self.own.engine().bridge();
        let vram = bridge.budgets().into_iter().find(|budget| budget.name == "vram_budget");
        Status {
            adapter: bridge.open_adapter().or_else(|| bridge.adapter()),
            threads: bridge.threads(),
            running_tasks: Arc::strong_count(&self.running) - 1,
            vram_used: vram.and_then(|budget| budget.used),
        }
    }

    fn session(&self, settings: &BTreeMap<String, String>) -> Result<Session> {
        if let Some(known) = self.sessions.lock().get(settings) {
            return Ok(known.clone());
        }
        let mut options =
            Arc::unwrap_or_clone(self.own.shared.context.copied_config().options().clone());
        for (name, value) in settings {
            if !is_shared_setting(name) {
                return plan_err!("{name} is the worker's own setting");
            }
            options.set(name, value)?;
        }
        let session = Session::new(self.own.engine().clone())?;
        *session.shared.context.state_ref().write().config_mut().options_mut() = options;
        self.sessions.lock().insert(settings.clone(), session.clone());
        Ok(session)
    }

    /// The stored tables of `request`, and a table for each of its inputs.
    fn snapshot(&self, request: &Request) -> Result<Snapshot, Refusal> {
        let engine = self.own.engine();
        let mut snapshot = self.tables.snapshot(&request.tables, engine, &self.allowed)?;
        for (number, input) in request.inputs.iter().enumerate() {
            let (schema, batches) = batches_from_ipc(input)?;
            let mut rows = NewRows::new(engine.catalog.store(), schema);
            batches.iter().try_for_each(|batch| rows.push(batch)).or_fail()?;
            snapshot.put_table(input_name(number), rows.into_table().or_fail()?);
        }
        Ok(snapshot)
    }

    /// The rows of the fragment, and the execution that gives them.
    async fn start(
        &self,
        request: &Request,
        snapshot: Snapshot,
        cancel: &Cancel,
    ) -> Result<(SendableRecordBatchStream, Arc<Execution>)> {
        let (session, arguments) = (self.session(&request.settings)?, arguments_of(request)?);
        let Shared { context, plans, .. } = &*session.shared;
        let (key, settings) = (
            PlanKey::of_fragment(&request.plan, &arguments),
            PlanSettings::of(context, session.engine()),
        );
        // A fragment has no derived parameters, so one execution can try each of the kept plans.
        let execution = session.execution(snapshot, arguments, cancel);
        *execution.decisions.lock() = Some(Vec::new());
        if let Some(rows) = plans.run(&key, &settings, || Ok(execution.clone()))? {
            return Ok((rows, execution));
        }
        let (_, mut state) = session.scope(execution.clone(), &Arc::default());
        let recording = Recording::start(&execution);
        let plan = decode(&request.plan, |input| self.open(input, request, &execution), &state)?;
        execution.make_generic();
        let physical = plan_optimised(&mut state, &plan).await?;
        let kept = recording.finish().filter(|_| is_reusable(&plan)).map(|it| (key, settings, it));
        Ok((plans.run_new(physical, &state, kept)?, execution))
    }

    fn open(
        &self,
        input: &Input,
        request: &Request,
        execution: &Execution,
    ) -> Result<Arc<dyn TableProvider>> {
        Ok(match input {
            Input::Stored { name, has_positions } => {
                let name = Name::new(name);
                let table = StoredTable::new(&name, execution.table(&name)?);
                Assumption::about(name, &execution.snapshot)
                    .into_iter()
                    .for_each(|it| execution.assume(|| it));
                Arc::new(if *has_positions { table.with_positions() } else { table })
            }
            Input::Parquet(number) => {
                let scan = request
                    .files
                    .get(*number)
                    .ok_or_else(|| internal_datafusion_err!("files are missing"))?;
                let files = ParquetFiles::decode(scan)?;
                self.allowed.admit_files(&files)?;
                Arc::new(files)
            }
        })
    }
}

fn arguments_of(request: &Request) -> Result<Arc<[Argument]>> {
    if request.arguments.is_empty() {
        return Ok(Arc::default());
    }
    let (_, rows) = batches_from_ipc(&request.arguments)?;
    let argument =
        |column| Ok(Argument { value: ScalarValue::try_from_array(column, 0)?, is_typed: true });
    rows.iter().flat_map(|row| row.columns()).map(|it| argument(it.as_ref())).collect()
}

#[async_trait]
impl Handler for Tasks {
    fn threads(&self) -> &Handle {
        &self.threads
    }

    async fn run(
        &self,
        request: Request,
        reply: &mut Reply,
        cancel: &Cancel,
    ) -> Result<Report, Refusal> {
        if request.plan.is_empty() {
            return Ok(Report { status: Some(self.status()), ..Report::default() });
        }
        let _running = self.running.clone();
        let (mut rows, execution) = self.start(&request, self.snapshot(&request)?, cancel).await?;
        while let Some(batch) = rows.try_next().await? {
            reply.send(sliced_batches::trim(batch)?).await?;
        }
        let decisions = execution.decisions.lock().take().unwrap_or_default();
        Ok(Report { decisions, ..Report::default() })
    }
}

impl fmt::Debug for Tasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks").finish_non_exhaustive()
    }
}
