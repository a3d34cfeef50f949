//! gemmdb's physical operators. Each is a spec that implements [`Operator`], run by an [`OperatorExec`].

mod aggregate;
mod arguments;
mod bm25;
mod concat;
mod exec;
mod fallback;
mod few_rows;
pub(crate) mod gather;
pub(crate) mod graphs;
mod in_order;
mod inputs;
mod join;
mod keys;
mod kmeans;
mod lineage;
mod names;
pub(crate) mod pair_sums;
mod partition_totals;
pub(crate) mod random_matrix;
pub(crate) mod search;
mod spool;
pub(crate) mod statistics;
pub(crate) mod sum_product;
mod supervision;
pub(crate) mod tensor;

use std::any::Any;
use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::Time;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use serde::Serialize;

pub(crate) use self::aggregate::ScalarAggregate;
pub(crate) use self::arguments::Arguments;
pub(crate) use self::bm25::Bm25Spec;
pub(crate) use self::exec::OperatorExec;
pub(crate) use self::fallback::Fallback;
pub(crate) use self::few_rows::KeepFewRowsTogether;
pub(crate) use self::in_order::spread_in_order;
pub(crate) use self::join::JoinSpec;
pub(crate) use self::keys::KeyColumns;
pub(crate) use self::kmeans::KMeansSpec;
pub(crate) use self::lineage::{AttachedLineage, CacheKey, Kept, Lineage};
pub(crate) use self::partition_totals::PartitionTotalsSpec;
pub(crate) use self::spool::{FillSpool, ROW, SpoolTable};
pub(crate) use self::supervision::Supervise;
use crate::exprs::BoundExpr;
use crate::runtime::{Engine, Kernels, blocking, in_background};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What an operator does when it runs. It holds no state and nothing of a session.
pub(crate) trait Operator: ToJson + Any + Debug + Send + Sync {
    /// Whether a file that it reads may be read by all threads.
    fn takes_rows_in_any_order(&self) -> bool {
        false
    }

    /// Whether it may run once for each partition of its only input. Otherwise it runs once, on all rows.
    fn runs_per_partition(&self) -> bool {
        false
    }

    /// Whether its rows are likely to fit one batch.
    fn gives_few_rows(&self, _inputs: &[Plan]) -> bool {
        false
    }

    /// About how many rows it gives, if it can tell. A join builds its table from the smaller side.
    fn expected_rows(&self) -> Option<usize> {
        None
    }

    /// The order of its rows.
    fn ordering(&self) -> Vec<PhysicalSortExpr> {
        Vec::new()
    }

    /// Its batches may be of any size.
    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches;
}

/// `Serialize`, for a trait object.
pub(crate) trait ToJson {
    fn to_json(&self) -> serde_json::Result<String>;
}

impl<T: Serialize> ToJson for T {
    fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(self)
    }
}

/// One run of an operator.
pub(crate) struct Task {
    pub inputs: Vec<Plan>,
    /// For an operator that runs per partition: which of how many.
    pub partition: Option<(usize, usize)>,
    /// The schema of the operator's result.
    pub schema: SchemaRef,
    pub context: Arc<TaskContext>,
    pub engine: Arc<Engine>,
    pub kernels: Kernels,
    compute_time: Time,
    /// By the address of their expression.
    constants: Mutex<HashMap<usize, ArrayRef>>,
}

impl Task {
    /// The value of `expr`, which reads no column. It may be a large product, so it is computed only once.
    fn constant(&self, expr: &BoundExpr) -> Result<ArrayRef> {
        let address = std::ptr::from_ref(expr).addr();
        if let Some(known) = self.constants.lock().get(&address) {
            return Ok(known.clone());
        }
        let value = expr.evaluate(1, |_| internal_err!("a constant reads no column"))?;
        self.constants.lock().insert(address, value.clone());
        Ok(value)
    }

    /// Runs `work` on a thread that may block, and counts its time as the operator's.
    pub async fn compute<R: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        blocking(self.timed(work)).await
    }

    /// The same on another thread in any case, so that this one can go on meanwhile.
    pub async fn compute_in_background<R: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        in_background(self.timed(work)).await
    }

    fn timed<R, W: FnOnce(&Self) -> R>(
        self: &Arc<Self>,
        work: W,
    ) -> impl FnOnce() -> R + use<R, W> {
        let task = self.clone();
        move || {
            let _timer = task.compute_time.timer();
            work(&task)
        }
    }
}
