//! A window computes the results of all the rows that it holds in one step. Dropping the query does
//! not stop that, and lists or texts that grow with their frames can take any amount of memory.
//!
//! <https://github.com/apache/datafusion/pull/23206>

use std::sync::Arc;

use compute_bridge::Cancel;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, Expr, LogicalPlan, WindowFunctionDefinition};

use crate::exprs::wrapped::with_accumulators;
use crate::runtime::ExecutionSlot;
use crate::types::{OrFail, check_room};

/// A window that streams has handed its results on after about this many.
const BATCH_ROWS: usize = 8192;

/// `plan`, with an eye on the aggregates of its windows.
pub(crate) fn watch_windows(plan: LogicalPlan, slot: &ExecutionSlot) -> Result<LogicalPlan> {
    let watch = |mut expr: Expr| {
        if let Expr::WindowFunction(call) = &mut expr
            && let WindowFunctionDefinition::AggregateUDF(aggregate) = &mut call.fun
        {
            let slot = slot.clone();
            *aggregate = Arc::new(with_accumulators(aggregate.clone(), move |call, make| {
                let is_open = !call.return_type().is_primitive();
                let results = is_open.then(Results::default);
                Ok(Box::new(Watched {
                    accumulator: make(call)?,
                    cancel: slot.get().cancel.clone(),
                    results,
                }))
            }));
            return Ok(Transformed::yes(expr));
        }
        Ok(Transformed::no(expr))
    };
    let watch_all = |plan: LogicalPlan| match plan {
        LogicalPlan::Window(_) => plan.map_expressions(|expr| expr.transform_up(watch)),
        _ => Ok(Transformed::no(plan)),
    };
    plan.transform_up_with_subqueries(watch_all).data()
}

#[derive(Debug)]
struct Watched {
    accumulator: Box<dyn Accumulator>,
    cancel: Cancel,
    /// `None` if they are plain numbers.
    results: Option<Results>,
}

/// The latest results, which the window is yet to join into one array.
#[derive(Debug, Default)]
struct Results {
    count: usize,
    bytes: usize,
    checked_bytes: usize,
    /// How many rows entered the frame together, and so may each get a copy of the next result.
    peers: usize,
}

impl Results {
    fn add(&mut self, bytes: usize) -> Result<()> {
        if self.count == BATCH_ROWS {
            *self = Self { peers: self.peers, ..Self::default() };
        }
        self.count += 1;
        self.bytes += bytes;
        let joined = self.bytes.max(bytes.saturating_mul(std::mem::take(&mut self.peers)));
        if joined <= self.checked_bytes {
            return check_room("a window", bytes);
        }
        self.checked_bytes = joined.saturating_add(joined / 4);
        check_room("a window", joined.saturating_mul(2))
    }
}

impl Accumulator for Watched {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.cancel.check().or_fail()?;
        let result = self.accumulator.evaluate()?;
        if let Some(results) = &mut self.results {
            results.add(match &result {
                // Its `size` would count the whole of an array that it is a slice of.
                nested if nested.data_type().is_nested() => {
                    core_db::value_bytes(&nested.to_array()?)
                }
                other => other.size(),
            })?;
        }
        Ok(result)
    }

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        if let Some(results) = &mut self.results {
            results.peers = values.first().map_or(0, |column| column.len());
        }
        self.accumulator.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.accumulator.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.accumulator.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.accumulator.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.accumulator.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.accumulator.size()
    }
}
