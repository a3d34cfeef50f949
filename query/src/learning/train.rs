//! The loop of `TRAIN`.

use std::ops::ControlFlow;
use std::sync::Arc;

use bytemuck::cast_slice;
use compute_bridge::{Constant, Optimizer, Parameter, Placement, with_float};
use core_db::Name;
use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::common::{Result, exec_err, plan_err};

use super::Loss;
use crate::types::OrFail;

const ADVICE: &str = "lower the learning_rate, or look for a logarithm, a root or a divisor that \
    reaches 0, such as ln(sigmoid(z)), for which log_softmax([0, z])[2] is safe";

pub(crate) struct Training {
    pub optimizer: Optimizer,
    pub weight_decay: f64,
    pub steps: usize,
    pub batches: Option<Batches>,
}

/// Each step sees only some rows of one table. All rows have their turn before any has another.
pub(crate) struct Batches {
    pub table: Name,
    pub rows: usize,
    pub seed: u64,
}

impl Batches {
    /// The rows of each step, among this many. An epoch's last batch has what is left.
    fn of(&self, rows: usize, loss: &Loss) -> impl Iterator<Item = Vec<u32>> + use<'_> {
        // The order also follows the values at the start, so that training on and on does not repeat its batches.
        let words =
            loss.columns.iter().flat_map(|it| cast_slice::<_, u32>(it.start.values.bytes()));
        let seed = words.fold(self.seed, |sum, &word| sum.wrapping_add(u64::from(word) << 16));
        let (mut random, mut order) = (fastrand::Rng::with_seed(seed), Vec::new());
        std::iter::repeat_with(move || {
            if order.is_empty() {
                order.extend(0..rows as u32);
                random.shuffle(&mut order);
            }
            let mut batch = order.split_off(order.len().saturating_sub(self.rows));
            batch.sort_unstable();
            batch
        })
    }
}

impl Training {
    /// The new values of each trained column, and the loss before each step.
    pub fn run(&self, loss: &Loss) -> Result<(Vec<ArrayRef>, Float64Array)> {
        if let Some(unread) =
            loss.columns.iter().find(|column| !loss.reads(&column.table, Some(column.column)))
        {
            return plan_err!(
                "the loss does not read {}, so nothing would change it",
                unread.label
            );
        } else if let Some(Batches { table, .. }) =
            self.batches.as_ref().filter(|it| !loss.reads(&it.table, None))
        {
            return plan_err!("the loss does not read the batch_table {table}");
        }
        let (ends, losses) = loss
            .kernels
            .on_either_device(&loss.engine, |placement| self.descend(loss, placement))?;
        let mut arrays = Vec::new();
        for (column, end) in loss.columns.iter().zip(ends) {
            let has_diverged = with_float!(end.shape().float(), T => {
                let [start, end] = [&column.start.values, &end].map(|it| cast_slice::<_, T>(it.bytes()));
                start.iter().zip(end).any(|(start, end)| start.is_finite() && !end.is_finite())
            });
            if has_diverged {
                return exec_err!(
                    "{} did not stay finite, so nothing was changed; {ADVICE}",
                    column.label
                );
            }
            arrays.push(column.array(end)?);
        }
        Ok((arrays, losses))
    }

    fn descend(
        &self,
        loss: &Loss,
        placement: Placement,
    ) -> Result<(Vec<Arc<Constant>>, Float64Array)> {
        let parameter = |start: &Arc<Constant>| Parameter {
            start: start.clone(),
            weight_decay: self.weight_decay,
        };
        let parameters = loss.columns.iter().map(|it| parameter(&it.start.values)).collect();
        let mut descent = loss.engine.bridge.descent(
            parameters,
            (self.optimizer, self.steps),
            placement,
            loss.kernels.cancel(),
        );
        let mut batches = match &self.batches {
            Some(batches) => {
                Some((&batches.table, batches.of(loss.table(&batches.table)?.rows(), loss)))
            }
            None => None,
        };
        let (progress, mut losses) = (loss.engine.progress.reporter(self.steps), Vec::new());
        while losses.len() < self.steps {
            loss.kernels.check_cancelled()?;
            let batch = batches.as_mut().and_then(|(table, rows)| Some((*table, rows.next()?)));
            let (tape, is_batch) = (descent.tape(), batch.is_some());
            let traced = loss.trace(&tape, &mut descent, batch)?;
            let Some(value) = traced.value else {
                if !is_batch {
                    return exec_err!("the loss is NULL, as it is when no rows meet");
                }
                losses.push(None);
                continue;
            };
            let count = if traced.is_lasting { self.steps - losses.len() } else { 1 };
            let mut report = |value: f64| {
                losses.push(Some(value));
                progress(losses.len(), value);
                if value.is_finite() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            descent.steps(&tape, value, count, &mut report).or_fail()?;
            if let Some(Some(last)) =
                losses.last().filter(|it| it.is_some_and(|it| !it.is_finite()))
            {
                return match losses.len() {
                    1 => exec_err!(
                        "the loss is not finite at the start, but {last}; look for a NaN, an infinity or a NULL"
                    ),
                    step => exec_err!(
                        "the loss is not finite at step {step}, so nothing was changed; {ADVICE}"
                    ),
                };
            }
        }
        let (ends, decisions) = descent.finish().or_fail()?;
        loss.kernels.note(decisions);
        Ok((ends, losses.into()))
    }
}
