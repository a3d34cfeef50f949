//! Result memory that is used again, because touching fresh pages costs more than most kernels.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use platform::Pages;

use crate::{Element, Error, Result};

/// Below this size the allocator recycles memory well enough.
const SMALLEST_POOLED_BYTES: usize = 1 << 20;
const MOST_IDLE_BYTES: usize = 1 << 30;

type Idle = Mutex<Vec<Pages>>;

#[derive(Default)]
pub(crate) struct HostPool {
    /// Oldest first.
    idle: Arc<Idle>,
}

impl HostPool {
    /// Room for `len` values, holding whatever its last user left.
    pub fn take<T: Element>(&self, len: usize) -> Result<HostBuffer<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        if bytes < SMALLEST_POOLED_BYTES {
            return Ok(HostBuffer(Storage::Heap(vec![T::zero(); len])));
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
        Ok(HostBuffer(Storage::Pooled { pages, bytes, pool: Arc::downgrade(&self.idle) }))
    }
}

/// The values of a result. It dereferences to a slice; dropping it lets a later result use the memory.
pub struct HostBuffer<T>(Storage<T>);

enum Storage<T> {
    Heap(Vec<T>),
    Pooled { pages: Pages, bytes: usize, pool: Weak<Idle> },
}

impl<T: Element> Deref for HostBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.0 {
            Storage::Heap(values) => values,
            Storage::Pooled { pages, bytes, .. } => bytemuck::cast_slice(&pages[..*bytes]),
        }
    }
}

impl<T: Element> DerefMut for HostBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.0 {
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
            std::mem::replace(&mut self.0, Storage::Heap(Vec::new()))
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
