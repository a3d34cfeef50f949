//! Writes a loss on a tape, by running its plan on references in place of the trained values.
//!
//! A reference is the number of a row of a value on the tape. Joins, filters and sorts move
//! references like any other column. An expression gathers by them, and a GROUP BY scatters.
//!
//! Where the plan itself needs a trained value, as a filter on it does, the tape is run that far.
//! Such a trace holds for one step only.

mod calls;
mod conditions;
mod expressions;
mod graphs;
mod groups;
mod matrices;
mod relations;
mod rows;
mod scans;
mod term;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use compute_bridge::{Descent, Tape, Var};
use core_db::{Name, Table, row_bytes};
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use tokio::runtime::Handle;

use self::rows::Rows;
use self::term::Halt;
use super::TrainedColumn;
use super::operand::Operand;
use crate::exprs::{any_node, is_volatile};
use crate::runtime::{Engine, Execution, Kernels, Settings};
use crate::sources::StoredTable;
use crate::types::tensor::{sql_name, sql_names};

/// A query that gives one number, and what its traces share. It blocks, and needs a thread that may.
pub(crate) struct Loss {
    pub(super) plan: LogicalPlan,
    pub columns: Vec<TrainedColumn>,
    state: SessionState,
    context: Arc<TaskContext>,
    pub(super) engine: Arc<Engine>,
    pub(super) kernels: Kernels,
    memory: MemoryReservation,
    /// By table and column: the live values, or else where they lie.
    values: RefCell<HashMap<(Name, usize), ArrayRef>>,
    operands: RefCell<HashMap<(Name, usize), Option<Operand>>>,
    /// Of each part of the plan that no step changes.
    constants: RefCell<HashMap<LogicalPlan, ConstantRows>>,
}

/// Rows, and what each column of references refers to.
type ConstantRows = (RecordBatch, Vec<Option<Operand>>);

pub(super) struct Traced<'t> {
    /// `None` for a NULL.
    pub value: Option<Var<'t>>,
    /// Whether the same tape serves later steps.
    pub is_lasting: bool,
}

/// One trace.
struct Tracer<'a, 'b, 't> {
    loss: &'a Loss,
    tape: &'t Tape,
    descent: RefCell<&'a mut Descent<'b>>,
    /// The table that is read in batches, and the rows of this one among its live rows.
    batch: Option<(&'a Name, Vec<u32>)>,
    spools: RefCell<HashMap<String, Rows<'t>>>,
    has_read_trained: Cell<bool>,
    memory: MemoryReservation,
}

/// Whether `plan` reads the stored `table`, or that `column` of it.
pub(super) fn scans(plan: &LogicalPlan, table: &Name, column: Option<usize>) -> bool {
    any_node(plan, |node| {
        let LogicalPlan::TableScan(scan) = node else { return false };
        StoredTable::scanned_by(scan).is_some_and(|it| {
            it.name == *table
                && column
                    .is_none_or(|column| it.columns(scan.projection.as_ref()).contains(&column))
        })
    })
}

impl Loss {
    /// `plan` is optimised. Its parts run in `context`, and `memory` holds the `columns`.
    pub fn new(
        plan: LogicalPlan,
        columns: Vec<TrainedColumn>,
        (mut state, context): (SessionState, Arc<TaskContext>),
        memory: MemoryReservation,
    ) -> Result<Self> {
        match &Vec::from_iter(plan.schema().fields().iter().map(|it| it.data_type().clone()))[..] {
            [only] if only.is_numeric() || only.is_null() => {}
            [only] => return plan_err!("the loss must be one number, not {}", sql_name(only)),
            all => {
                return plan_err!(
                    "the loss must be one number, not {} columns ({})",
                    all.len(),
                    sql_names(all)
                );
            }
        }
        // On one thread the rows come in one order, and so do the terms of every sum.
        state.config_mut().options_mut().execution.target_partitions = 1;
        let (engine, kernels) =
            (Settings::engine(state.config_options())?, Settings::kernels(state.config_options()));
        let (values, operands, constants) = Default::default();
        Ok(Self {
            plan,
            columns,
            state,
            context,
            engine,
            kernels,
            memory,
            values,
            operands,
            constants,
        })
    }

    pub(super) fn reads(&self, table: &Name, column: Option<usize>) -> bool {
        scans(&self.plan, table, column)
    }

    pub(super) fn table(&self, name: &Name) -> Result<Arc<Table>> {
        Execution::of(self.state.config_options()).table(name).cloned()
    }

    pub(super) fn trace<'t>(
        &self,
        tape: &'t Tape,
        descent: &mut Descent<'_>,
        batch: Option<(&Name, Vec<u32>)>,
    ) -> Result<Traced<'t>> {
        let (spools, has_read_trained) = Default::default();
        let (descent, memory) = (RefCell::new(descent), self.memory.new_empty());
        let tracer = Tracer { loss: self, tape, descent, batch, spools, has_read_trained, memory };
        let rows = tracer.rows(&self.plan)?;
        if rows.len() != 1 {
            return exec_err!(
                "the loss must be one number, but its query gives {} rows; aggregate them with sum or avg",
                rows.len()
            );
        }
        let column = Expr::Column(self.plan.schema().columns().swap_remove(0));
        let term = match tracer.over(&rows).term(&column) {
            Ok(term) => term,
            Err(Halt::Failed(cause)) => return Err(cause),
            Err(Halt::NoDerivative(blame)) => {
                let (column, cause) = (&self.columns[blame.parameter].label, blame.cause);
                return plan_err!("{column} passes through {cause}, which has no derivative");
            }
        };
        let is_lasting =
            !tracer.has_read_trained.get() && tracer.batch.is_none() && !is_volatile(&self.plan);
        let is_valid = term.valid.map(|valid| tracer.is_true(valid, 1)).transpose()?;
        // A loss that its parameters make NULL at a later step becomes NaN.
        let value = term.valid.map_or(term.values, |valid| term.values.masked(valid) / valid);
        Ok(Traced { value: is_valid.is_none_or(|it| it.value(0)).then_some(value), is_lasting })
    }

    /// All the rows of `plan`, which is not optimised again.
    fn run(&self, plan: &LogicalPlan, memory: &MemoryReservation) -> Result<RecordBatch> {
        Handle::current().block_on(async {
            let plan = self.state.query_planner().create_physical_plan(plan, &self.state).await?;
            let (mut rows, mut batches) = (execute_stream(plan, self.context.clone())?, Vec::new());
            while let Some(batch) = rows.try_next().await? {
                memory.try_grow(2 * row_bytes(&batch))?;
                batches.push(batch);
            }
            let whole = concat_batches(&rows.schema(), &batches)?;
            memory.shrink(batches.iter().map(row_bytes).sum());
            Ok(whole)
        })
    }
}
