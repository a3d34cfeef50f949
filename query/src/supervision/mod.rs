//! The last rule of physical planning, which puts every operator under supervision.
//!
//! DataFusion counts a batch in rows, and stops a query only where an operator happens to wait. A
//! [`Supervised`] operator has batches of a size in bytes, and stops when its statement is cancelled.

mod handover;
mod operator;
mod widths;

use std::sync::Arc;

use compute_bridge::Cancel;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};

use self::handover::Consumer;
use self::operator::Supervised;
use self::widths::Widths;
pub(crate) use self::widths::width;
use crate::compat::resources;
use crate::memory::HostMemory;
use crate::settings::Settings;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct Supervise(pub Arc<HostMemory>);

impl PhysicalOptimizerRule for Supervise {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let terms = Arc::new(Terms {
            memory: self.0.clone(),
            cancel: Settings::kernels(options).cancel,
            batch_rows: options.execution.batch_size.get(),
            batch_bytes: self.0.batch_bytes(options.execution.target_partitions),
        });
        let plan = resources::repair_operators(plan, terms.batch_bytes, &terms.cancel)?;
        let (root, widths) = supervise_inputs(plan, &terms)?;
        let user = Consumer::user(terms.rows_of(widths.own));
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
    cancel: Cancel,
    batch_rows: usize,
    batch_bytes: usize,
}

impl Terms {
    /// How many rows of `width` bytes make a batch.
    fn rows_of(&self, width: usize) -> usize {
        (self.batch_bytes / width.max(1)).clamp(1, self.batch_rows)
    }
}

/// `operator` over supervised inputs, and the widths of its rows.
fn supervise_inputs(operator: Plan, terms: &Arc<Terms>) -> Result<(Plan, Widths)> {
    let inputs = operator.children().into_iter().map(|it| supervise_inputs(it.clone(), terms));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let widths = Widths::of(&operator, inputs.iter().map(|(_, widths)| widths))?;
    // A filter alone fixes the size of its batches as it is planned.
    let operator = match operator.downcast_ref::<FilterExec>() {
        Some(filter) => Arc::new(filter.with_batch_size(terms.rows_of(widths.own))?),
        None => operator,
    };
    let held_row = Arc::default();
    let supervise = |(position, (input, its_widths))| -> Plan {
        let consumer =
            Consumer::of(&operator, position, terms.rows_of(widths.per_input_row), &held_row);
        Arc::new(Supervised::new(input, its_widths, consumer, terms.clone()))
    };
    let inputs = inputs.into_iter().enumerate().map(supervise).collect();
    Ok((replace_children_if_necessary(operator, inputs)?, widths))
}
