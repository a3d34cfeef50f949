//! Keeps the plan of the query within a write. Planning it takes longer than changing a row does.

use std::sync::Arc;

use core_db::Name;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;

use crate::exprs::syntax::is_word;
use crate::planner::{PlanCache, PlanKey, PlanSettings, Scope, is_reusable, plan_query};
use crate::runtime::{Assumption, Engine, Execution, Recording, Settings};
use crate::sql::Source;

/// The place in the cache for one statement's query.
pub(crate) struct KeptPlan {
    plans: Arc<PlanCache>,
    key: Arc<PlanKey>,
    settings: PlanSettings,
    scope: Scope,
}

/// What has become of a query.
pub(super) enum Planned {
    Running(SendableRecordBatchStream),
    /// Its plan cannot be kept, and is the caller's to run.
    Once(Box<(SessionState, LogicalPlan)>),
}

impl KeptPlan {
    /// `None` for a statement that is unlikely to come again, or whose DEFAULT may then mean something else.
    pub fn of(
        source: &Source,
        plans: &Arc<PlanCache>,
        context: &SessionContext,
        scope: &Scope,
        engine: &Engine,
    ) -> Option<Self> {
        let has_default = source.tokens.iter().any(|token| is_word(token, "default"));
        (!source.arguments.is_empty() && !has_default).then(|| Self {
            plans: plans.clone(),
            key: PlanKey::of(source, true),
            settings: PlanSettings::of(context, engine),
            scope: scope.clone(),
        })
    }
}

/// Starts the query of a write to `table`, from the plan that is `kept` or else from the one that `bind` makes.
pub(super) async fn start(
    kept: Option<KeptPlan>,
    table: &Name,
    state: &SessionState,
    bind: impl AsyncFnOnce(&mut SessionState) -> Result<LogicalPlan>,
) -> Result<Planned> {
    let own = Execution::of(state.config_options());
    let execution = || Ok(own.over(own.snapshot.clone()));
    if let Some(KeptPlan { plans, key, settings, .. }) = &kept
        && let Some(rows) = plans.run(key, settings, execution)?
    {
        return Ok(Planned::Running(rows));
    }
    // A kept plan takes its slot along, which the statement's other steps still need.
    let (mut state, execution) = (state.clone(), execution()?);
    Settings::start(&mut state, execution.clone());
    let recording = Recording::start(&execution);
    let plan = bind(&mut state).await?;
    let Some(KeptPlan { plans, key, settings, scope }) = kept.filter(|_| is_reusable(&plan)) else {
        return Ok(Planned::Once(Box::new((state, plan))));
    };
    execution.make_generic();
    let tables = scope
        .assumptions()
        .into_iter()
        .chain(Assumption::about(table.clone(), &execution.snapshot));
    tables.for_each(|it| execution.assume(|| it));
    let plan = plan_query(&mut state, &plan).await?;
    plans
        .run_new(plan, &state, recording.finish().map(|it| (key, settings, it)))
        .map(Planned::Running)
}
