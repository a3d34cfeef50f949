use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use datafusion::common::{Result, exec_err};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

/// A statement ends by itself, but a transaction or an append may be waiting for the very caller.
const PATIENCE: Duration = Duration::from_secs(5);

/// The queue of a database's writers.
#[derive(Debug, Default)]
pub(crate) struct Writers {
    turn: Arc<AsyncMutex<()>>,
    is_held_by_transaction: AtomicBool,
    is_asking_caller: AtomicBool,
}

impl Writers {
    pub async fn wait_for_turn(&self, for_transaction: bool) -> Result<OwnedMutexGuard<()>> {
        let is_held_by_transaction = || self.is_held_by_transaction.load(Ordering::Relaxed);
        let turn = self.patiently(self.turn.clone().lock_owned(), is_held_by_transaction).await?;
        self.is_held_by_transaction.store(for_transaction, Ordering::Relaxed);
        Ok(turn)
    }

    pub async fn patiently<G>(
        &self,
        lock: impl Future<Output = G>,
        is_held_by_transaction: impl Fn() -> bool,
    ) -> Result<G> {
        let mut waiting = pin!(lock);
        loop {
            let holder = match tokio::time::timeout(PATIENCE, &mut waiting).await {
                Ok(guard) => return Ok(guard),
                Err(_) if is_held_by_transaction() => "another handle's transaction is writing",
                Err(_) if self.is_asking_caller.load(Ordering::Relaxed) => {
                    "an append is reading its source"
                }
                Err(_) => continue,
            };
            return exec_err!("{holder}, and did not end within {PATIENCE:?}");
        }
    }

    /// Calls `source`, which is the caller's code, while a write is under way.
    pub fn ask_caller<R>(&self, source: impl FnOnce() -> R) -> R {
        self.is_asking_caller.store(true, Ordering::Relaxed);
        let answer = source();
        self.is_asking_caller.store(false, Ordering::Relaxed);
        answer
    }
}
