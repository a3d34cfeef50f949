//! The last rule of physical planning, which puts every operator under supervision.
//!
//! DataFusion counts a batch in rows, and stops a query only where an operator happens to wait. A
//! [`Supervised`] operator has batches of a size in bytes, and stops when its statement is cancelled.

mod handover;
mod operator;
mod widths;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::replace_children_if_necessary;

use self::handover::Consumer;
use self::operator::Supervised;
use self::widths::Widths;
use super::Plan;
use super::exec::OperatorExec;
use crate::compat::resources;
use crate::runtime::{ExecutionSlot, HostMemory, Settings};

#[derive(Debug)]
pub(crate) struct Supervise(pub Arc<HostMemory>);

impl PhysicalOptimizerRule for Supervise {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let terms = Arc::new(Terms {
            memory: self.0.clone(),
            slot: Settings::slot(options),
            batch_rows: options.execution.batch_size.get(),
            batch_bytes: self.0.batch_bytes(options.execution.target_partitions),
        });
        let plan = resources::repair_operators(plan, terms.batch_bytes, &terms.slot)?;
        let is_final = gives_slices_of_a_result(&plan);
        let (root, widths) = supervise_inputs(plan, &terms, is_final)?;
        let user = if is_final {
            Consumer::user_of_slices(&terms)
        } else {
            Consumer::user(terms.rows_of(widths.own))
        };
        Ok(Arc::new(Supervised::new(root, widths, user, terms)))
    }

    fn name(&self) -> &str {
        "supervise"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// What holds for all operators of one statement.
#[derive(Debug)]
struct Terms {
    memory: Arc<HostMemory>,
    slot: ExecutionSlot,
    batch_rows: usize,
    batch_bytes: usize,
}

impl Terms {
    /// How many rows of `width` bytes make a batch.
    fn rows_of(&self, width: usize) -> usize {
        (self.batch_bytes / width.max(1)).clamp(1, self.batch_rows)
    }
}

/// Whether `plan` only picks rows and columns of what one of our operators gives.
fn gives_slices_of_a_result(plan: &Plan) -> bool {
    let picks_columns =
        |it: &ProjectionExec| it.expr().iter().all(|column| column.expr.is::<Column>());
    let only_picks = plan.downcast_ref().is_some_and(picks_columns)
        || plan.is::<GlobalLimitExec>()
        || plan.is::<LocalLimitExec>();
    plan.is::<OperatorExec>() || (only_picks && gives_slices_of_a_result(plan.children()[0]))
}

/// `operator` over supervised inputs, and the widths of its rows. It `is_final` if its batches reach the user as they are.
fn supervise_inputs(operator: Plan, terms: &Arc<Terms>, is_final: bool) -> Result<(Plan, Widths)> {
    let is_final = is_final && !operator.is::<OperatorExec>();
    let inputs =
        operator.children().into_iter().map(|it| supervise_inputs(it.clone(), terms, is_final));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let widths = Widths::of(&operator, inputs.iter().map(|(_, widths)| widths))?;
    // A filter alone fixes the size of its batches as it is planned.
    let operator = match operator.downcast_ref::<FilterExec>() {
        Some(filter) => Arc::new(filter.with_batch_size(terms.rows_of(widths.own))?),
        None => operator,
    };
    let held_row = Arc::default();
    let supervise = |(position, (input, its_widths))| -> Plan {
        let consumer = match is_final {
            true => Consumer::user_of_slices(terms),
            false => {
                Consumer::of(&operator, position, terms.rows_of(widths.per_input_row), &held_row)
            }
        };
        Arc::new(Supervised::new(input, its_widths, consumer, terms.clone()))
    };
    let inputs = inputs.into_iter().enumerate().map(supervise).collect();
    Ok((replace_children_if_necessary(operator, inputs)?, widths))
}
