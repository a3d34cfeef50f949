use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use core_db::Name;
use datafusion::common::{Result, exec_err};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use super::claims::{Claim, Claims, Writer};

/// A statement ends by itself, but a transaction or an append may be waiting for the very caller.
const PATIENCE: Duration = Duration::from_secs(5);

/// The queues of a database's writers: for each name, and for the turn to commit.
#[derive(Debug, Default)]
pub(crate) struct Writers {
    claims: Arc<Claims>,
    turn: Arc<AsyncMutex<()>>,
    asking_callers: AtomicUsize,
}

impl Writers {
    /// Waits until no other writer has `name`, or a name in or around it. `None` if `writer` has it already.
    pub async fn claim(&self, writer: Writer, name: Name) -> Result<Option<Claim>> {
        let Some(claim) = self.claims.request(writer, name)? else { return Ok(None) };
        let is_held_by_transaction = || claim.first_ahead().is_some_and(|it| it.is_transaction);
        self.patiently(claim.granted(), is_held_by_transaction).await?;
        Ok(Some(claim))
    }

    pub fn is_held_by_transaction(&self, name: &Name) -> bool {
        self.claims.first_for(name).is_some_and(|writer| writer.is_transaction)
    }

    /// While it is held, nobody else commits. Its holder waits for no claim.
    pub async fn wait_for_turn(&self) -> Result<OwnedMutexGuard<()>> {
        self.patiently(self.turn.clone().lock_owned(), || false).await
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
                Err(_) if is_held_by_transaction() => {
                    "another handle's transaction is writing the same table"
                }
                Err(_) if self.asking_callers.load(Ordering::Relaxed) > 0 => {
                    "an append is reading its source"
                }
                Err(_) => continue,
            };
            return exec_err!("{holder}, and did not end within {PATIENCE:?}");
        }
    }

    /// Calls `source`, which is the caller's code, while a write is under way.
    pub fn ask_caller<R>(&self, source: impl FnOnce() -> R) -> R {
        self.asking_callers.fetch_add(1, Ordering::Relaxed);
        let answer = source();
        self.asking_callers.fetch_sub(1, Ordering::Relaxed);
        answer
    }
}
