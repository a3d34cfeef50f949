//! Who may write, and what each statement sees.
//!
//! Readers never wait. A statement on its own has the turn to commit from its start, and so cannot
//! conflict. A transaction works on a snapshot, and commits if no table that it has read has changed
//! since. So every history is serialisable. Writers of one table wait for each other's claims.

use std::sync::Arc;

use core_db::Snapshot;
use datafusion::common::{Result, exec_err};
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard, OwnedMutexGuard};

use super::Aim;
use super::workspace::Workspace;
use crate::runtime::{Claim, Engine, Writer};
use crate::types::OrFail;

/// One session's transaction, or its lack of one. Dropping it rolls back.
#[derive(Debug)]
pub(crate) struct Transaction {
    engine: Arc<Engine>,
    state: Mutex<State>,
    /// Its temporary tables and views, as of its last commit.
    temporary: Arc<Mutex<Snapshot>>,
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
    /// From its first statement on.
    workspace: Option<Workspace>,
    claims: Vec<Claim>,
}

/// The right to make one statement's changes to `snapshot`. They count only after [`Self::finish`].
pub(crate) struct Write<'a> {
    pub snapshot: Snapshot,
    pub is_in_transaction: bool,
    workspace: Workspace,
    transaction: &'a Transaction,
    _turn: Option<OwnedMutexGuard<()>>,
    claims: Vec<Claim>,
    _order: MutexGuard<'a, ()>,
}

impl Transaction {
    pub fn new(engine: Arc<Engine>) -> Self {
        let (state, temporary, order) = Default::default();
        Self { engine, state, temporary, order }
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

    /// Ends the transaction, even if its commit fails.
    pub async fn end(&self, commits: bool) -> Result<()> {
        let _order = self.next_in_order().await?;
        let has_written = self.workspace_so_far().is_some_and(|it| it.has_written());
        let _turn = match commits && has_written {
            true => Some(self.engine.writers.wait_for_turn().await?),
            false => None,
        };
        let ended = std::mem::take(&mut *self.state.lock());
        let outcome = match ended {
            State::Closed => exec_err!("no transaction is open"),
            State::Failed if commits => {
                exec_err!(
                    "the transaction was rolled back, as an error kept some of its statements from running"
                )
            }
            State::Open(Open { workspace: Some(workspace), claims: _claims, .. }) if commits => {
                self.commit(workspace)
            }
            _ => Ok(()),
        };
        self.engine.release_stale();
        outcome
    }

    /// If `workspace` has written, the caller has the turn.
    fn commit(&self, mut workspace: Workspace) -> Result<()> {
        if workspace.has_written() {
            workspace.rebase(self.engine.catalog.snapshot())?;
            self.engine.catalog.commit(&workspace.base, workspace.stored).or_fail()?;
        }
        if !workspace.temporary.is_same_version(&self.temporary.lock()) {
            *self.temporary.lock() = workspace.temporary;
            self.engine.watch(&self.temporary);
        }
        Ok(())
    }

    /// Undoes an open transaction's writes, and lets it do nothing more but end.
    pub fn fail(&self) {
        if let state @ State::Open(_) = &mut *self.state.lock() {
            *state = State::Failed;
        }
    }

    fn workspace_on(&self, commit: Snapshot) -> Workspace {
        Workspace::new(commit, self.temporary.lock().clone())
    }

    fn workspace_so_far(&self) -> Option<Workspace> {
        if let State::Open(open) = &*self.state.lock() { open.workspace.clone() } else { None }
    }

    /// What the next query sees.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let latest = self.engine.latest()?;
        match &mut *self.state.lock() {
            State::Closed => Ok(latest.behind(&self.temporary.lock())),
            State::Failed => has_failed(),
            State::Open(open) => {
                let workspace =
                    open.workspace.get_or_insert_with(|| self.workspace_on(latest.clone()));
                if workspace.has_written() {
                    // An old version of a table that it has yet to read would doom it. A conflict is left to COMMIT.
                    let _ = workspace.rebase(latest);
                }
                Ok(workspace.view())
            }
        }
    }

    /// What the last query saw. Unlike [`Self::snapshot`], it does not fix the snapshot of a new transaction.
    pub fn snapshot_so_far(&self) -> Snapshot {
        self.workspace_or_latest().glance()
    }

    fn workspace_or_latest(&self) -> Workspace {
        self.workspace_so_far().unwrap_or_else(|| self.workspace_on(self.engine.catalog.snapshot()))
    }

    pub async fn write(&self, mut aim: Aim) -> Result<Write<'_>> {
        let (Engine { writers, catalog, .. }, _order) =
            (&*self.engine, self.next_in_order().await?);
        let is_in_transaction = match &*self.state.lock() {
            State::Closed => false,
            State::Failed => return has_failed(),
            State::Open(open) if open.is_read_only => {
                return exec_err!("the transaction is READ ONLY");
            }
            State::Open(_) => true,
        };
        let is_private = {
            let workspace = self.workspace_or_latest();
            aim.resolve(&workspace);
            aim.is_private(&workspace.temporary)
        };
        let (mut claims, mut _turn) = (Vec::new(), None);
        if !is_private {
            if catalog.is_read_only() {
                return Err(core_db::Error::ReadOnly).or_fail();
            }
            let writer =
                Writer { id: std::ptr::from_ref(self).addr(), is_transaction: is_in_transaction };
            for name in aim.names {
                claims.extend(writers.claim(writer, name).await?);
            }
            if !is_in_transaction {
                _turn = Some(writers.wait_for_turn().await?);
            }
        }
        let latest = self.engine.latest()?;
        let workspace = match &mut *self.state.lock() {
            State::Closed => self.workspace_on(latest),
            State::Failed => return has_failed(),
            State::Open(open) => {
                let workspace =
                    open.workspace.get_or_insert_with(|| self.workspace_on(latest.clone()));
                if !is_private {
                    workspace.rebase(latest)?;
                }
                workspace.clone()
            }
        };
        let snapshot = workspace.view();
        Ok(Write {
            snapshot,
            is_in_transaction,
            workspace,
            transaction: self,
            _turn,
            claims,
            _order,
        })
    }
}

impl Write<'_> {
    /// Commits the changes, or adds them to the open transaction.
    pub fn finish(self) -> Result<()> {
        let Self { transaction, mut workspace, snapshot, .. } = self;
        workspace.apply(&workspace.glance(), &snapshot);
        drop(snapshot);
        if !self.is_in_transaction {
            transaction.commit(workspace)?;
            transaction.engine.release_stale();
            return Ok(());
        }
        let State::Open(open) = &mut *transaction.state.lock() else { return has_failed() };
        open.workspace = Some(workspace);
        open.claims.extend(self.claims);
        Ok(())
    }
}

fn has_failed<T>() -> Result<T> {
    exec_err!("an error kept some statements of this transaction from running; ROLLBACK it")
}
