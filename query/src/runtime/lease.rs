//! Who still uses an engine. Results and cached plans keep it alive, but must not keep its folder locked.

use std::sync::{Arc, Weak};

use super::Engine;

#[derive(Debug, Default)]
pub(super) struct Users {
    leases: usize,
    cache_closer: Weak<CloseCacheOnDrop>,
}

/// Keeps the database open. Dropping the last one closes it.
#[derive(Debug)]
pub(crate) struct Lease {
    pub engine: Arc<Engine>,
    _cache_closer: Arc<CloseCacheOnDrop>,
}

/// Closes the cache when the last configuration of a session or a query lets go of it. Cache keys hold
/// functions that hold the engine, which would otherwise never be dropped.
#[derive(Debug)]
pub(crate) struct CloseCacheOnDrop(Arc<Engine>);

impl Users {
    fn cache_closer(&mut self, engine: &Arc<Engine>) -> Arc<CloseCacheOnDrop> {
        let closer = self.cache_closer.upgrade();
        let closer = closer.unwrap_or_else(|| Arc::new(CloseCacheOnDrop(engine.clone())));
        self.cache_closer = Arc::downgrade(&closer);
        closer
    }

    fn lease(&mut self, engine: &Arc<Engine>) -> Lease {
        self.leases += 1;
        Lease { engine: engine.clone(), _cache_closer: self.cache_closer(engine) }
    }
}

impl Engine {
    pub(crate) fn lease(self: &Arc<Self>) -> Lease {
        self.users.lock().lease(self)
    }

    /// `None` once the last lease has closed the database.
    pub(crate) fn another_lease(self: &Arc<Self>) -> Option<Lease> {
        let mut users = self.users.lock();
        (users.leases > 0).then(|| users.lease(self))
    }

    pub(crate) fn cache_closer(self: &Arc<Self>) -> Arc<CloseCacheOnDrop> {
        self.users.lock().cache_closer(self)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut users = self.engine.users.lock();
        users.leases -= 1;
        if users.leases == 0 {
            self.engine.catalog.close();
            self.engine.bridge.close();
        }
    }
}

impl Drop for CloseCacheOnDrop {
    fn drop(&mut self) {
        self.0.cache.close();
    }
}
