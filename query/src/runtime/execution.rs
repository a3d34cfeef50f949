//! What one run of a statement has that its plan does not: a snapshot, arguments and a way to stop.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use compute_bridge::{Cancel, Decision};
use core_db::{Name, Snapshot, Table};
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::{ColumnarValue, Expr};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::SessionConfig;
use parking_lot::{Mutex, RwLock};

use super::Engine;
use super::assumptions::Assumption;
use super::settings::Settings;
use crate::types::OrFail;

/// A larger value is neither copied into a plan nor kept to compare with later ones.
pub(crate) const LARGEST_CONSTANT_BYTES: usize = 64 << 10;

/// The value of a parameter.
#[derive(Debug, Clone, PartialEq)]
pub struct Argument {
    /// The value, whose type becomes that of the placeholder.
    pub value: ScalarValue,
    /// Whether its precision was chosen, and is not just that of a literal.
    pub is_typed: bool,
}

type Anything = dyn Any + Send + Sync;

#[derive(Default)]
pub(crate) struct Execution {
    pub engine: Weak<Engine>,
    pub snapshot: Snapshot,
    pub cancel: Cancel,
    /// The values of `$1`, `$2` and so on.
    pub arguments: Arc<[Argument]>,
    /// The values of expressions over the arguments alone, which are numbered after them. An error
    /// counts only if the value is read, as the expression may stand in a branch that no row takes.
    derived: RwLock<Vec<Result<ScalarValue, Arc<DataFusionError>>>>,
    /// The number of each derived parameter. Equal expressions must stay equal, as in a GROUP BY and its ORDER BY.
    numbers: Mutex<HashMap<Expr, usize>>,
    /// The decisions of its kernels, once EXPLAIN ANALYZE has asked for them.
    pub decisions: Mutex<Option<Vec<Decision>>>,
    /// What its expressions have built from their constants, such as a hash table of a list.
    built: Mutex<Vec<(Weak<Anything>, Arc<Anything>)>>,
    /// What its operators have left for those above them, by the address of their spec.
    pub handed_up: Mutex<HashMap<usize, Arc<Anything>>>,
    is_generic: AtomicBool,
    /// `Some` while a plan is being made that will be kept.
    pub(super) assumptions: Mutex<Option<Vec<Assumption>>>,
}

impl Execution {
    pub fn new(
        engine: Weak<Engine>,
        snapshot: Snapshot,
        arguments: Arc<[Argument]>,
        cancel: Cancel,
    ) -> Arc<Self> {
        Arc::new(Self { engine, snapshot, arguments, cancel, ..Self::default() })
    }

    /// Another step of this statement, over other tables.
    pub fn over(&self, snapshot: Snapshot) -> Arc<Self> {
        Self::new(self.engine.clone(), snapshot, self.arguments.clone(), self.cancel.clone())
    }

    /// The execution that a plan with these `options` is being made for, or is running in.
    pub fn of(options: &ConfigOptions) -> Arc<Self> {
        Settings::slot(options).get()
    }

    pub fn table(&self, name: &Name) -> Result<&Arc<Table>> {
        let table = self.snapshot.table(name);
        table.ok_or_else(|| exec_datafusion_err!("table {name} does not exist"))
    }

    /// Asks for a generic plan: one that reads parameters as it runs, and so serves other arguments too.
    pub fn make_generic(&self) {
        self.is_generic.store(true, Relaxed);
    }

    pub fn is_generic(&self) -> bool {
        self.is_generic.load(Relaxed)
    }

    /// The value of parameter `number`. A plan that reads it while it is being made holds for that value alone.
    pub fn parameter(&self, number: usize) -> Result<ScalarValue> {
        let value = self.peek(number);
        let mut assumptions = self.assumptions.lock();
        match (&mut *assumptions, &value) {
            (None, _) => {}
            (Some(list), Ok(value)) if value.size() <= LARGEST_CONSTANT_BYTES => {
                list.push(Assumption::Value { number, value: value.clone() })
            }
            _ => *assumptions = None,
        }
        value
    }

    /// The value of parameter `number`, for a use that cannot change a plan's answers.
    pub fn peek(&self, number: usize) -> Result<ScalarValue> {
        let (index, derived) = (number.wrapping_sub(1), self.derived.read());
        let later = || derived.get(index - self.arguments.len());
        match self
            .arguments
            .get(index)
            .map(|it| Ok(&it.value))
            .or_else(|| later().map(Result::as_ref))
        {
            Some(value) => value.cloned().map_err(|cause| DataFusionError::Shared(cause.clone())),
            None => Err(exec_datafusion_err!("no value was given for ${number}")),
        }
    }

    /// The number of the parameter that stands for `expr`, which reads nothing but other parameters.
    pub fn number_of_derived(
        &self,
        expr: Expr,
        compile: impl FnOnce(Expr) -> Result<Arc<dyn PhysicalExpr>>,
    ) -> Result<usize> {
        if let Some(&number) = self.numbers.lock().get(&expr) {
            return Ok(number);
        }
        let number = self.derive(&compile(expr.clone())?);
        self.numbers.lock().insert(expr, number);
        Ok(number)
    }

    /// Adds the value of `expr` as the next parameter, and gives its number.
    pub(super) fn derive(&self, expr: &Arc<dyn PhysicalExpr>) -> usize {
        // Each later execution evaluates it again, so what it reads is not assumed.
        let assumptions = self.assumptions.lock().take();
        let value = evaluate_constant(expr).and_then(|value| match value {
            ColumnarValue::Scalar(value) => Ok(value),
            ColumnarValue::Array(values) => ScalarValue::try_from_array(&values, 0),
        });
        *self.assumptions.lock() = assumptions;
        self.assume(|| Assumption::Derived(expr.clone()));
        let mut derived = self.derived.write();
        derived.push(value.map_err(Arc::new));
        self.arguments.len() + derived.len()
    }

    /// What `build` makes of `constant`. All batches share it, and no kept plan holds on to it.
    pub fn once_for<T: Any + Send + Sync>(
        &self,
        constant: &Arc<impl Any + Send + Sync>,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let (mut built, key): (_, Weak<Anything>) =
            (self.built.lock(), Arc::downgrade(constant) as _);
        built.retain(|(source, _)| source.strong_count() > 0);
        let mut known = built.iter().filter(|(source, _)| source.ptr_eq(&key));
        if let Some(found) = known.find_map(|(_, it)| it.clone().downcast().ok()) {
            return Ok(found);
        }
        let new = Arc::new(build()?);
        built.push((key, new.clone()));
        Ok(new)
    }

    /// Notes what the plan that is being made relies on, if that plan will be kept.
    pub fn assume(&self, assumption: impl FnOnce() -> Assumption) {
        if let Some(list) = &mut *self.assumptions.lock() {
            list.push(assumption());
        }
    }
}

/// The value of an expression that reads no column.
fn evaluate_constant(expr: &Arc<dyn PhysicalExpr>) -> Result<ColumnarValue> {
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    expr.evaluate(&RecordBatch::try_new_with_options(Schema::empty().into(), Vec::new(), &one_row)?)
}

/// Where the parts of a plan find their current [`Execution`]. DataFusion gives an expression
/// nothing when it runs but the options that it was planned with, so this is one of those.
#[derive(Clone, Default)]
pub(crate) struct ExecutionSlot(Arc<RwLock<Arc<Execution>>>);

impl ExecutionSlot {
    pub fn get(&self) -> Arc<Execution> {
        self.0.read().clone()
    }

    pub fn set(&self, execution: Arc<Execution>) {
        *self.0.write() = execution;
    }

    pub fn check_cancelled(&self) -> Result<()> {
        self.0.read().cancel.check().or_fail()
    }
}

impl fmt::Debug for ExecutionSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExecutionSlot").finish_non_exhaustive()
    }
}

/// A context for a plan that holds its functions itself. Copying the session's lists of them takes longer than a small query.
pub(crate) fn bare_context(config: SessionConfig, runtime: Arc<RuntimeEnv>) -> Arc<TaskContext> {
    let (session, scalar, higher_order, aggregate, window) = Default::default();
    Arc::new(TaskContext::new(
        None,
        session,
        config,
        scalar,
        higher_order,
        aggregate,
        window,
        runtime,
    ))
}
