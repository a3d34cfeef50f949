//! Result memory that is used again, because touching fresh pages costs more than most kernels.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use platform::Pages;

use crate::{Element, Error, MemoryAccount, Reservation, Result};

/// Below this size the allocator recycles memory well enough.
const SMALLEST_POOLED_BYTES: usize = 1 << 20;
const MOST_IDLE_BYTES: usize = 1 << 30;

type Idle = Mutex<Vec<Pages>>;

#[derive(Default)]
pub(crate) struct HostPool {
    /// Oldest first.
    idle: Arc<Idle>,
    account: Option<Arc<dyn MemoryAccount>>,
}

impl HostPool {
    pub fn new(account: Option<Arc<dyn MemoryAccount>>) -> Self {
        Self { account, ..Self::default() }
    }

    /// Addresses for `len` values that will never be written, and so take no memory.
    pub fn placeholder<T: Element>(len: usize) -> Result<HostBuffer<T>> {
        Self::default().take(len)
    }

    pub fn release_idle(&self) {
        self.idle.lock().clear();
    }

    /// Room for `len` values, holding whatever its last user left.
    pub fn take<T: Element>(&self, len: usize) -> Result<HostBuffer<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let reservation = self.account.as_ref().map(|account| account.reserve(bytes));
        let _reservation = reservation.transpose().map_err(Error::TooLarge)?;
        let recycles = !self.account.as_ref().is_some_and(|account| account.is_limited());
        if !recycles {
            self.release_idle();
        }
        if bytes < SMALLEST_POOLED_BYTES {
            return Ok(HostBuffer { storage: Storage::Heap(vec![T::zero(); len]), _reservation });
        }
        let recycled = {
            let mut idle = self.idle.lock();
            let fits =
                |pages: &Pages| (bytes..=bytes.saturating_add(bytes / 4)).contains(&pages.len());
            idle.iter().rposition(fits).map(|index| idle.remove(index))
        };
        let pages = recycled.map_or_else(|| Pages::new(bytes), Ok).map_err(|cause| {
            Error::TooLarge(format!("cannot allocate {len} {} values: {cause}", T::DTYPE))
        })?;
        let pool = if recycles { Arc::downgrade(&self.idle) } else { Weak::new() };
        Ok(HostBuffer { storage: Storage::Pooled { pages, bytes, pool }, _reservation })
    }
}

/// The values of a result. It dereferences to a slice; dropping it lets a later result use the memory.
pub struct HostBuffer<T> {
    storage: Storage<T>,
    _reservation: Option<Reservation>,
}

enum Storage<T> {
    Heap(Vec<T>),
    Pooled { pages: Pages, bytes: usize, pool: Weak<Idle> },
}

impl<T: Element> Deref for HostBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.storage {
            Storage::Heap(values) => values,
            Storage::Pooled { pages, bytes, .. } => bytemuck::cast_slice(&pages[..*bytes]),
        }
    }
}

impl<T: Element> DerefMut for HostBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.storage {
            Storage::Heap(values) => values,
            Storage::Pooled { pages, bytes, .. } => bytemuck::cast_slice_mut(&mut pages[..*bytes]),
        }
    }
}

impl<T: Element> fmt::Debug for HostBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}

impl<T> Drop for HostBuffer<T> {
    fn drop(&mut self) {
        if let Storage::Pooled { pages, pool, .. } =
            std::mem::replace(&mut self.storage, Storage::Heap(Vec::new()))
            && let Some(idle) = pool.upgrade()
        {
            let mut idle = idle.lock();
            idle.push(pages);
            while idle.iter().map(|pages| pages.len()).sum::<usize>() > MOST_IDLE_BYTES {
                idle.remove(0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_reused_only_after_its_buffer_is_dropped() {
        let pool = HostPool::default();
        let mut first = pool.take::<f32>(1 << 20).unwrap();
        first[0] = 7.0;
        assert_eq!(pool.take::<f32>(1 << 20).unwrap()[0], 0.0);
        drop(first);
        assert_eq!(pool.take::<f32>(1 << 20).unwrap()[0], 7.0);
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        let refusal = HostPool::default().take::<f64>(usize::MAX / 2);
        assert!(matches!(refusal, Err(Error::TooLarge(_))));
    }
}
