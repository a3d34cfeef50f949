//! The Arrow and Parquet readers panic on many damaged files. This makes an error of that.
//!
//! <https://github.com/apache/arrow-rs/issues/10437>

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, future, stream};

use super::name_of;

/// Calls `read`, which reads `file`.
pub(crate) fn guarded<R>(file: &str, read: impl FnOnce() -> R) -> Result<R> {
    platform::catch_panic(read).map_err(|cause| unreadable(file, &cause))
}

/// While it infers a schema, DataFusion also takes some damage for a bug of its own.
pub(crate) async fn guarded_opening<R>(
    file: &str,
    open: impl Future<Output = Result<R>>,
) -> Result<R> {
    guarded_future(file, open).await.map_err(|cause| match cause {
        DataFusionError::Internal(cause) => unreadable(file, &cause),
        other => other,
    })
}

fn unreadable(file: &str, cause: &str) -> DataFusionError {
    exec_datafusion_err!("{file} cannot be read, and may be damaged: {cause}")
}

pub(super) async fn guarded_future<R>(
    file: &str,
    read: impl Future<Output = Result<R>>,
) -> Result<R> {
    let mut read = pin!(read);
    future::poll_fn(|context| guarded(file, || read.as_mut().poll(context))?).await
}

/// It comes after all other rules, none of which could see through a guard.
#[derive(Debug)]
pub(super) struct GuardScans;

impl PhysicalOptimizerRule for GuardScans {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let guard = |scan: Arc<dyn ExecutionPlan>| {
            Ok(match files_read_by(&*scan) {
                Some(files) => Transformed::yes(Arc::new(GuardedScanExec { scan, files }) as _),
                None => Transformed::no(scan),
            })
        };
        plan.transform_up(guard).data()
    }

    fn name(&self) -> &str {
        "guard_scans"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

fn files_read_by(plan: &dyn ExecutionPlan) -> Option<Arc<str>> {
    let scan: &FileScanConfig =
        plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()?;
    let mut files = scan.file_groups.iter().flat_map(|group| group.iter());
    let first = &files.next()?.object_meta;
    Some(match files.all(|file| file.object_meta == *first) {
        true => name_of(first).into(),
        false => format!("{} or a file that is read with it", name_of(first)).into(),
    })
}

#[derive(Debug)]
struct GuardedScanExec {
    scan: Arc<dyn ExecutionPlan>,
    files: Arc<str>,
}

impl DisplayAs for GuardedScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for GuardedScanExec {
    fn name(&self) -> &str {
        "GuardedScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.scan.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.scan]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { scan: children[0].clone(), files: self.files.clone() }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let start = (self.scan.execute(partition, context)?, self.files.clone());
        // The stream ends at its first error, so a reader that has panicked is never polled again.
        let batches = stream::try_unfold(start, async |(mut batches, files)| {
            let batch = guarded_future(&files, batches.try_next()).await?;
            Ok(batch.map(|batch| (batch, (batches, files))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
