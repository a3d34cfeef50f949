//! Runs a sum of products over joined tables, without forming the join.
//!
//! Each table becomes a relation: cells at the codes of its keys, with a weight in each measure. The
//! relations are multiplied in pairs until one is left, whose cells are the groups of the result.

mod chain;
mod encode;
mod measures;
mod multiply;
mod operand;
mod order;
mod relation;
mod results;
mod sample;

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryFutureExt, stream};
use serde::Serialize;

use self::encode::Encoded;
use self::multiply::Multiplier;
use super::lineage::Kept;
use super::{AttachedLineage, Batches, Fallback, Operator, Task};
use crate::exprs::BoundExpr;

/// The number of a set of keys that the joins make equal, or of a GROUP BY key that joins nothing.
pub(crate) type Variable = usize;

#[derive(Debug, Serialize)]
pub(crate) struct SumProductSpec {
    /// One for each input.
    pub tables: Vec<Table<BoundExpr>>,
    /// The first columns of the result. The totals are the rest.
    pub group_keys: Vec<Variable>,
    /// Over the keys of the result.
    pub conditions: Vec<BoundExpr>,
    pub totals: Vec<Total<BoundExpr>>,
    pub lineage: AttachedLineage,
    pub fallback: Fallback,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Table<E> {
    /// They also drop each row with a NULL in a key that joins.
    pub filters: Vec<E>,
    /// In the order of their variables.
    pub keys: Vec<(Variable, E)>,
    /// Whether its first rows come cheaply, and can be read again.
    pub may_be_sampled: bool,
}

/// An aggregate of the product of `factors`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Total<E> {
    pub function: Function,
    pub factors: Vec<Factor<E>>,
    /// The runs of factors that SQL multiplies as integers, each with the most that their type holds.
    pub limits: Vec<(Range<usize>, u64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub(crate) enum Function {
    Sum,
    IntegerSum,
    Avg,
    Count,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Factor<E> {
    pub table: usize,
    pub value: E,
    pub is_divisor: bool,
    /// Whether SQL multiplies it by a sum, not by each of its terms. For an infinity that differs.
    pub is_distributed: bool,
}

impl SumProductSpec {
    /// Any error but the GPU's sends the query to the plain plan.
    async fn answer(self: Arc<Self>, task: Arc<Task>) -> Result<Batches> {
        let key = task.cache_key(&self.lineage, String::new());
        let is_kept = key.is_some();
        let encoded = match task.find_kept(&key) {
            Some(found) => found,
            None => {
                let (spec, scratch) = (self.clone(), task.engine.memory.open_account());
                let rows = self.read(&task, &scratch).await?;
                task.compute(move |task| {
                    let memory = task.engine.memory.open_account();
                    let encode = || Encoded::new(&spec, rows, &memory, &scratch);
                    let encoded = task.engine.in_parallel(encode)?;
                    Ok(task.keep(key, encoded, memory))
                })
                .await?
            }
        };
        task.compute(move |task| {
            let memory = task.engine.memory.open_account();
            let batches = self.contract(task, &encoded, is_kept, &memory)?;
            let held = move |batch| {
                let _until_the_last = &memory;
                Ok(batch)
            };
            Ok(stream::iter(batches).map(held).boxed())
        })
        .await
    }

    /// The result, which is added to `memory`.
    fn contract(
        &self,
        task: &Task,
        encoded: &Kept<Encoded>,
        is_kept: bool,
        memory: &MemoryReservation,
    ) -> Result<Vec<RecordBatch>> {
        let multiplier = Multiplier {
            task,
            domains: &encoded.domains,
            scratch: task.engine.memory.open_account(),
            cache: is_kept.then(|| encoded.memory()),
        };
        let groups = multiplier.multiply_all(encoded.relations.clone(), &self.group_keys)?;
        if let Some(grid) = self.whole_grid(task, encoded, &groups, is_kept, memory)? {
            return Ok(vec![grid]);
        }
        task.engine.in_parallel(|| self.batches(&task.schema, encoded, &groups, memory))
    }
}

impl Operator for SumProductSpec {
    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let lowered = self.clone().answer(task.clone());
        let or_fallback =
            move |failure| std::future::ready(self.fallback.take_over(failure, &task));
        lowered.or_else(or_fallback).try_flatten_stream().boxed()
    }
}
