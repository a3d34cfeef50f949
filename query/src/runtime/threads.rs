//! Where work that blocks is run.

use std::cell::Cell;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};

thread_local! {
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// Calls `wait`, which does nothing but wait for a statement. Kernels then start on this thread,
/// which saves waking another and being woken by it.
pub fn lending_thread<R>(wait: impl FnOnce() -> R) -> R {
    let before = MAY_BLOCK.replace(true);
    let outcome = wait();
    MAY_BLOCK.set(before);
    outcome
}

/// Runs `work` on a thread that may block.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if MAY_BLOCK.get() { work() } else { in_background(work).await }
}

/// Runs `work` on the blocking pool, even if this thread may block.
pub(crate) async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    outcome_of(SpawnedTask::spawn_blocking(work)).await
}

/// Waits for `task`. Dropping this cancels it.
pub(crate) async fn outcome_of<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    task.join().await.map_err(|cause| DataFusionError::ExecutionJoin(Box::new(cause)))?
}

/// Waits for `work` where DataFusion allows no `await`. It gets a thread and a runtime of its own,
/// as the caller's may have no other thread to make progress on.
pub(crate) fn wait_for<T: Send>(work: impl Future<Output = Result<T>> + Send) -> Result<T> {
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work);
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, run)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
