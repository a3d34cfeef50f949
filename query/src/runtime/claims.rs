//! The names that writers have claimed, so that a second writer of a table waits and need not fail.

use std::sync::Arc;

use core_db::Name;
use datafusion::common::Result;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::types::OrFail;

/// A handle that writes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Writer {
    pub id: usize,
    /// Whether it keeps its claims until its caller says COMMIT.
    pub is_transaction: bool,
}

/// A claim holds once no earlier one of another writer overlaps it, so nobody starves.
#[derive(Debug, Default)]
pub(super) struct Claims {
    queue: Mutex<Vec<(Writer, Name)>>,
    released: Notify,
}

/// A place in the queue, which it leaves when it is dropped.
#[derive(Debug)]
pub(crate) struct Claim {
    claims: Arc<Claims>,
    entry: (Writer, Name),
}

fn covers(outer: &Name, inner: &Name) -> bool {
    inner.parts().starts_with(outer.parts())
}

/// The writers that the entry `at` waits for.
fn ahead_of(queue: &[(Writer, Name)], at: usize) -> impl Iterator<Item = Writer> {
    let (own, name) = &queue[at];
    let overlaps = move |(writer, other): &&(Writer, Name)| {
        writer != own && (covers(other, name) || covers(name, other))
    };
    queue[..at].iter().filter(overlaps).map(|(writer, _)| *writer)
}

/// Whether `writer` waits, through others, for itself.
fn is_deadlocked(queue: &[(Writer, Name)], writer: Writer) -> bool {
    let (mut seen, mut next) = (Vec::new(), vec![writer]);
    while let Some(waiter) = next.pop() {
        let own = (0..queue.len()).filter(|&at| queue[at].0 == waiter);
        for ahead in own.flat_map(|at| ahead_of(queue, at)) {
            if !seen.contains(&ahead) {
                seen.push(ahead);
                next.push(ahead);
            }
        }
    }
    seen.contains(&writer)
}

impl Claims {
    pub fn first_for(&self, name: &Name) -> Option<Writer> {
        self.queue.lock().iter().find(|(_, held)| covers(held, name)).map(|(writer, _)| *writer)
    }

    /// `None` if `writer` has the name already.
    pub fn request(self: &Arc<Self>, writer: Writer, name: Name) -> Result<Option<Claim>> {
        let mut queue = self.queue.lock();
        if queue.iter().any(|(holder, held)| *holder == writer && covers(held, &name)) {
            return Ok(None);
        }
        queue.push((writer, name.clone()));
        if is_deadlocked(&queue, writer) {
            queue.pop();
            return Err(core_db::Error::Conflict).or_fail();
        }
        Ok(Some(Claim { claims: self.clone(), entry: (writer, name) }))
    }
}

impl Claim {
    pub(super) fn first_ahead(&self) -> Option<Writer> {
        let queue = self.claims.queue.lock();
        ahead_of(&queue, queue.iter().position(|entry| *entry == self.entry)?).next()
    }

    pub(super) async fn granted(&self) {
        loop {
            let released = self.claims.released.notified();
            if self.first_ahead().is_none() {
                return;
            }
            released.await;
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claims.queue.lock().retain(|entry| *entry != self.entry);
        self.claims.released.notify_waiters();
    }
}
