//! Physical plans of queries, and of those within writes, kept by their text and the types of their arguments.
//!
//! A plan's expressions find their snapshot and arguments in its [`ExecutionSlot`], so it is lent to
//! one execution at a time. It comes back when the last stream or task of that execution has gone.

use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, internal_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::{StreamExt, stream};
use hashlink::LruCache;
use parking_lot::Mutex;

use crate::runtime::{
    Argument, Assumption, Engine, Execution, ExecutionSlot, Settings, bare_context,
};
use crate::sql::Source;

/// One statement has several plans if threads run it at once, or if its arguments shape it.
const MOST_PLANS_OF_A_STATEMENT: usize = 16;
/// The plan of a longer statement is mostly literals, which no memory limit counts.
const LONGEST_TEXT_BYTES: usize = 64 << 10;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct PlanKey {
    text: String,
    /// Each with whether its precision was chosen, which decides what a write accepts.
    types: Vec<(DataType, bool)>,
    is_of_write: bool,
}

impl PlanKey {
    pub fn of(source: &Source, is_of_write: bool) -> Arc<Self> {
        let types = source.arguments.iter().map(|it| (it.value.data_type(), it.is_typed));
        Arc::new(Self { text: source.text.clone(), types: types.collect(), is_of_write })
    }

    /// The bytes of a fragment stand for its text.
    pub fn of_fragment(plan: &[u8], arguments: &[Argument]) -> Arc<Self> {
        let types = arguments.iter().map(|it| (it.value.data_type(), it.is_typed)).collect();
        Arc::new(Self {
            text: plan.iter().copied().map(char::from).collect(),
            types,
            is_of_write: false,
        })
    }
}

/// All that a plan depends on besides its tables and its arguments.
#[derive(Clone)]
pub(crate) struct PlanSettings {
    /// While the options and the runtime are held here, SET must copy them. So equal pointers mean equal settings.
    options: Arc<ConfigOptions>,
    runtime: Arc<RuntimeEnv>,
    /// Partitions and batches follow the memory limit, which follows what the process has free.
    memory_limit_log2: u32,
}

impl PlanSettings {
    pub fn of(context: &SessionContext, engine: &Engine) -> Self {
        let state = context.state_ref();
        let state = state.read();
        Self {
            options: state.config_options().clone(),
            runtime: state.runtime_env().clone(),
            memory_limit_log2: engine.memory.limit().max(1).ilog2(),
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.options, &other.options)
            && Arc::ptr_eq(&self.runtime, &other.runtime)
            && self.memory_limit_log2 == other.memory_limit_log2
    }
}

struct KeptPlan {
    /// It is never run itself. Operators keep state, so each execution gets a fresh copy.
    template: Plan,
    /// The copy for the next execution.
    next: Option<Plan>,
    config: SessionConfig,
    slot: ExecutionSlot,
    settings: PlanSettings,
    assumptions: Vec<Assumption>,
}

pub(crate) struct PlanCache(Mutex<LruCache<Arc<PlanKey>, Vec<KeptPlan>>>);

impl PlanCache {
    pub fn new(statements: usize) -> Self {
        Self(Mutex::new(LruCache::new(statements)))
    }

    /// The rows of a kept plan for `key`, if one fits the `execution` that is then made.
    pub fn run(
        self: &Arc<Self>,
        key: &Arc<PlanKey>,
        settings: &PlanSettings,
        execution: impl Fn() -> Result<Arc<Execution>>,
    ) -> Result<Option<SendableRecordBatchStream>> {
        // Each goes back to the cache when its loan is dropped, which must wait until all were tried.
        let mut misfits = Vec::new();
        while let Some(mut loan) = self.lend(key) {
            let Some(kept) = &loan.kept else { continue };
            let execution = execution()?;
            if !kept.settings.is_same(settings)
                || !kept.assumptions.iter().all(|it| it.holds_for_tables(&execution.snapshot))
            {
                loan.kept = None;
                continue;
            }
            kept.slot.set(execution.clone());
            if kept.assumptions.iter().all(|it| it.bind_parameters(&execution)) {
                return loan.run().map(Some);
            }
            misfits.insert(0, loan);
        }
        Ok(None)
    }

    /// Runs a `plan` that `state` has just made, and keeps it afterwards if it comes with a `cache_entry`.
    pub fn run_new(
        self: &Arc<Self>,
        plan: Plan,
        state: &SessionState,
        cache_entry: Option<(Arc<PlanKey>, PlanSettings, Vec<Assumption>)>,
    ) -> Result<SendableRecordBatchStream> {
        let cache_entry = cache_entry.filter(|(key, ..)| key.text.len() <= LONGEST_TEXT_BYTES);
        let Some((key, settings, assumptions)) = cache_entry else {
            return execute_stream(plan, state.task_ctx());
        };
        let (config, slot) = (state.config().clone(), Settings::slot(state.config_options()));
        let kept = KeptPlan { template: plan, next: None, config, slot, settings, assumptions };
        Loan { cache: Arc::downgrade(self), key, kept: Some(kept) }.run()
    }

    fn lend(self: &Arc<Self>, key: &Arc<PlanKey>) -> Option<Loan> {
        let kept = self.0.lock().get_mut(key)?.pop()?;
        Some(Loan { cache: Arc::downgrade(self), key: key.clone(), kept: Some(kept) })
    }

    fn take_back(&self, key: Arc<PlanKey>, kept: KeptPlan) {
        let mut statements = self.0.lock();
        let Some(plans) = statements.get_mut(&key) else {
            statements.insert(key, vec![kept]);
            return;
        };
        plans.push(kept);
        plans.drain(..plans.len().saturating_sub(MOST_PLANS_OF_A_STATEMENT));
    }
}

/// A plan that is out of the cache. It lives in the context of the execution's tasks.
struct Loan {
    cache: Weak<PlanCache>,
    key: Arc<PlanKey>,
    kept: Option<KeptPlan>,
}

impl Loan {
    fn run(mut self) -> Result<SendableRecordBatchStream> {
        let Some(kept) = &mut self.kept else { return internal_err!("a loan has no plan") };
        let plan = kept.next.take().map_or_else(|| reset_plan_states(kept.template.clone()), Ok)?;
        let (config, runtime) = (kept.config.clone(), kept.settings.runtime.clone());
        let context = bare_context(config.with_extension(Arc::new(self)), runtime);
        let rows = execute_stream(plan, context)?;
        // The plan goes back as soon as the rows end, and not when the caller drops them.
        let schema = rows.schema();
        let rows = stream::unfold(rows, |mut rows| async { Some((rows.next().await?, rows)) });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows.fuse())))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(mut kept) = self.kept.take() else { return };
        // Neither the snapshot nor the value of a subquery may outlive the execution.
        kept.slot.set(Arc::default());
        kept.next = kept.next.or_else(|| reset_plan_states(kept.template.clone()).ok());
        if let Some(cache) = self.cache.upgrade() {
            cache.take_back(self.key.clone(), kept);
        }
    }
}
