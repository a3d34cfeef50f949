//! Who may write, and what each statement sees.
//!
//! One writer works at a time, on a snapshot of its own. Readers never wait. A transaction takes
//! its snapshot at its first statement and the turn to write at its first write, which fails if
//! another commit has come between the two. So every history is serialisable.

use std::sync::Arc;

use core_db::Snapshot;
use datafusion::common::{Result, exec_err};
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard, OwnedMutexGuard};

use crate::runtime::Engine;
use crate::types::OrFail;

/// One session's transaction, or its lack of one. Dropping it rolls back.
#[derive(Debug)]
pub(crate) struct Transaction {
    engine: Arc<Engine>,
    state: Mutex<State>,
    /// Threads may share a session. Its writes and its BEGIN and COMMIT do not overlap.
    order: AsyncMutex<()>,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Closed,
    Open(Open),
    /// Some of its statements never ran, so it must not commit.
    Failed,
}

#[derive(Debug, Default)]
struct Open {
    is_read_only: bool,
    /// The committed snapshot that it started from.
    base: Option<Snapshot>,
    /// With the turn to write, `base` and its writes so far.
    written: Option<(OwnedMutexGuard<()>, Snapshot)>,
}

/// The right to make one statement's changes to `snapshot`. They count only after [`Self::finish`].
pub(crate) struct Write<'a> {
    pub snapshot: Snapshot,
    transaction: &'a Transaction,
    /// Outside a transaction, the turn to write and the snapshot to replace.
    alone: Option<(OwnedMutexGuard<()>, Snapshot)>,
    _order: MutexGuard<'a, ()>,
}

impl Transaction {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, state: Mutex::default(), order: AsyncMutex::default() }
    }

    async fn next_in_order(&self) -> Result<MutexGuard<'_, ()>> {
        self.engine.writers.patiently(self.order.lock(), || false).await
    }

    pub fn is_open(&self) -> bool {
        !matches!(*self.state.lock(), State::Closed)
    }

    pub async fn begin(&self, is_read_only: bool) -> Result<()> {
        let _order = self.next_in_order().await?;
        match &mut *self.state.lock() {
            state @ State::Closed => *state = State::Open(Open { is_read_only, ..Open::default() }),
            _ => return exec_err!("a transaction is open already; COMMIT or ROLLBACK it first"),
        }
        Ok(())
    }

    /// Ends the transaction, even if it fails.
    pub async fn end(&self, commits: bool) -> Result<()> {
        let _order = self.next_in_order().await?;
        let ended = std::mem::take(&mut *self.state.lock());
        let outcome = match ended {
            State::Closed => exec_err!("no transaction is open"),
            State::Failed if commits => {
                exec_err!(
                    "the transaction was rolled back, as an error kept some of its statements from running"
                )
            }
            State::Open(Open { base: Some(base), written: Some((_turn, next)), .. }) if commits => {
                self.engine.catalog.commit(&base, next).or_fail()
            }
            _ => Ok(()),
        };
        self.engine.release_stale();
        outcome
    }

    /// Undoes an open transaction's writes, and lets it do nothing more but end.
    pub fn fail(&self) {
        if let state @ State::Open(_) = &mut *self.state.lock() {
            *state = State::Failed;
        }
    }

    /// What the next query sees.
    pub fn snapshot(&self) -> Result<Snapshot> {
        match &mut *self.state.lock() {
            State::Closed => Ok(self.engine.catalog.snapshot()),
            State::Failed => has_failed(),
            State::Open(Open { written: Some((_, snapshot)), .. }) => Ok(snapshot.clone()),
            State::Open(open) => {
                Ok(open.base.get_or_insert_with(|| self.engine.catalog.snapshot()).clone())
            }
        }
    }

    /// What the last query saw. Unlike [`Self::snapshot`], it does not fix the snapshot of a new transaction.
    pub fn snapshot_so_far(&self) -> Snapshot {
        match &*self.state.lock() {
            State::Open(
                Open { written: Some((_, snapshot)), .. } | Open { base: Some(snapshot), .. },
            ) => snapshot.clone(),
            _ => self.engine.catalog.snapshot(),
        }
    }

    pub async fn write(&self) -> Result<Write<'_>> {
        let order = self.next_in_order().await?;
        let write = |snapshot, alone| Write { snapshot, transaction: self, alone, _order: order };
        let is_open = match &*self.state.lock() {
            State::Closed => false,
            State::Failed => return has_failed(),
            State::Open(Open { is_read_only: true, .. }) => {
                return exec_err!("the transaction is READ ONLY");
            }
            State::Open(Open { written: Some((_, snapshot)), .. }) => {
                return Ok(write(snapshot.clone(), None));
            }
            State::Open(_) => true,
        };
        let turn = self.engine.writers.wait_for_turn(is_open).await?;
        let current = self.engine.catalog.snapshot();
        match &mut *self.state.lock() {
            State::Closed => Ok(write(current.clone(), Some((turn, current)))),
            State::Failed => has_failed(),
            State::Open(open) => {
                if !open.base.get_or_insert_with(|| current.clone()).is_same_version(&current) {
                    return Err(core_db::Error::Conflict).or_fail();
                }
                open.written = Some((turn, current.clone()));
                Ok(write(current, None))
            }
        }
    }
}

impl Write<'_> {
    pub fn is_in_transaction(&self) -> bool {
        self.alone.is_none()
    }

    /// Commits the changes, or adds them to the open transaction.
    pub fn finish(self) -> Result<()> {
        let Transaction { engine, state, .. } = self.transaction;
        if let Some((turn, base)) = self.alone {
            engine.catalog.commit(&base, self.snapshot).or_fail()?;
            drop((base, turn));
            engine.release_stale();
            return Ok(());
        }
        match &mut *state.lock() {
            State::Open(Open { written: Some((_, snapshot)), .. }) => *snapshot = self.snapshot,
            _ => return has_failed(),
        }
        Ok(())
    }
}

fn has_failed<T>() -> Result<T> {
    exec_err!("an error kept some statements of this transaction from running; ROLLBACK it")
}
