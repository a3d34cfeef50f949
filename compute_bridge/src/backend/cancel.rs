use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::tensor::{Error, Result};

/// Stops the operations that were given it, or a clone of it, after their current chunks.
#[derive(Debug, Clone, Default)]
pub struct Cancel {
    own: Arc<AtomicBool>,
    parent: Option<Arc<Self>>,
}

impl Cancel {
    /// One that is set with this, but can also be set alone.
    pub fn child(&self) -> Self {
        Self { own: Arc::default(), parent: Some(Arc::new(self.clone())) }
    }

    /// Cancels, for good.
    pub fn set(&self) {
        self.own.store(true, Ordering::Relaxed);
    }

    /// Whether it, or its parent, has been set.
    pub fn is_set(&self) -> bool {
        self.own.load(Ordering::Relaxed) || self.parent.as_deref().is_some_and(Self::is_set)
    }

    /// Fails if it is set.
    pub fn check(&self) -> Result<()> {
        if self.is_set() { Err(Error::Cancelled) } else { Ok(()) }
    }
}
