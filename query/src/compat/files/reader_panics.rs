//! The Arrow and Parquet readers panic on many damaged files. This makes an error of that.
//!
//! <https://github.com/apache/arrow-rs/issues/10437>

use std::pin::pin;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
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

/// The `batches` of `operator`, guarded if it scans files.
pub(crate) fn guarded_scan(
    operator: &dyn ExecutionPlan,
    batches: SendableRecordBatchStream,
) -> SendableRecordBatchStream {
    let Some(files) = files_read_by(operator) else { return batches };
    // The stream ends at its first error, so a reader that has panicked is never polled again.
    let batches = stream::try_unfold((batches, files), async |(mut batches, files)| {
        let batch = guarded_future(&files, batches.try_next()).await?;
        Ok(batch.map(|batch| (batch, (batches, files))))
    });
    Box::pin(RecordBatchStreamAdapter::new(operator.schema(), batches))
}

fn files_read_by(plan: &dyn ExecutionPlan) -> Option<String> {
    let scan: &FileScanConfig =
        plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()?;
    let mut files = scan.file_groups.iter().flat_map(|group| group.iter());
    let first = &files.next()?.object_meta;
    Some(match files.all(|file| file.object_meta == *first) {
        true => name_of(first).into(),
        false => format!("{} or a file that is read with it", name_of(first)),
    })
}
