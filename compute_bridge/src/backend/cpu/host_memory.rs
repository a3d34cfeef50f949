//! Result memory that is used again, because touching fresh pages costs more than most kernels.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use platform::Pages;

use crate::tensor::{Error, Result, Scalar};

/// Below this size the allocator recycles memory well enough.
const SMALLEST_POOLED_BYTES: usize = 1 << 20;
const MOST_IDLE_BYTES: usize = 1 << 30;

type Idle = Mutex<Vec<Pages>>;

/// Memory that is accounted for until this is dropped.
pub type Reservation = Box<dyn Any + Send + Sync>;

/// A limit on host memory that is shared with the caller.
pub trait MemoryAccount: fmt::Debug + Send + Sync {
    /// Reserves `bytes`, or says why they cannot be had.
    fn reserve(&self, bytes: usize) -> Result<Reservation, String>;

    /// Whether memory is scarce, or the user has set a limit. It is then neither kept idle nor spent on measuring.
    fn is_limited(&self) -> bool;
}

#[derive(Default)]
pub(crate) struct HostPool {
    /// Oldest first.
    idle: Arc<Idle>,
    /// The same for placeholders. Mapping one takes as long as a small kernel does.
    idle_addresses: Arc<Idle>,
    account: Option<Arc<dyn MemoryAccount>>,
}

impl HostPool {
    pub fn new(account: Option<Arc<dyn MemoryAccount>>) -> Self {
        Self { account, ..Self::default() }
    }

    /// Addresses for `bytes` that will never be written, and so take no memory.
    pub fn placeholder(&self, bytes: usize) -> Result<RawBuffer> {
        let words = self.take_from(&self.idle_addresses, bytes.div_ceil(size_of::<u64>()), None)?;
        Ok(RawBuffer { words, bytes })
    }

    pub fn take_raw(&self, bytes: usize) -> Result<RawBuffer> {
        Ok(RawBuffer { words: self.take(bytes.div_ceil(size_of::<u64>()))?, bytes })
    }

    /// Whether memory is too scarce to keep idle, or to spend on measurements.
    pub fn is_limited(&self) -> bool {
        self.account.as_ref().is_some_and(|account| account.is_limited())
    }

    pub fn release_idle(&self) {
        self.idle.lock().clear();
        self.idle_addresses.lock().clear();
    }

    /// Room for `len` values, holding whatever its last user left.
    pub fn take<T: Scalar>(&self, len: usize) -> Result<HostBuffer<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let reservation = self.account.as_ref().map(|account| account.reserve(bytes));
        self.take_from(&self.idle, len, reservation.transpose().map_err(Error::TooLarge)?)
    }

    fn take_from<T: Scalar>(
        &self,
        idle: &Arc<Idle>,
        len: usize,
        _reservation: Option<Reservation>,
    ) -> Result<HostBuffer<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let recycles = !self.is_limited();
        if !recycles {
            self.release_idle();
        }
        if bytes < SMALLEST_POOLED_BYTES {
            return Ok(HostBuffer { storage: Storage::Heap(vec![T::zeroed(); len]), _reservation });
        }
        let recycled = {
            let mut idle = idle.lock();
            let fits =
                |pages: &Pages| (bytes..=bytes.saturating_add(bytes / 4)).contains(&pages.len());
            idle.iter().rposition(fits).map(|index| idle.remove(index))
        };
        let pages = recycled.map_or_else(|| Pages::new(bytes), Ok).map_err(|cause| {
            Error::TooLarge(format!("cannot allocate {len} {} values: {cause}", T::DTYPE))
        })?;
        let pool = if recycles { Arc::downgrade(idle) } else { Weak::new() };
        Ok(HostBuffer { storage: Storage::Pooled { pages, bytes, pool }, _reservation })
    }
}

/// Room for the values of a type that is only known at run time.
pub(crate) struct RawBuffer {
    /// Words, so that it is aligned for any type.
    words: HostBuffer<u64>,
    bytes: usize,
}

impl RawBuffer {
    pub fn into_words(self) -> HostBuffer<u64> {
        self.words
    }
}

impl Deref for RawBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.bytes]
    }
}

impl DerefMut for RawBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.bytes]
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

impl<T: Scalar> Deref for HostBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.storage {
            Storage::Heap(values) => values,
            Storage::Pooled { pages, bytes, .. } => bytemuck::cast_slice(&pages[..*bytes]),
        }
    }
}

impl<T: Scalar> DerefMut for HostBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.storage {
            Storage::Heap(values) => values,
            Storage::Pooled { pages, bytes, .. } => bytemuck::cast_slice_mut(&mut pages[..*bytes]),
        }
    }
}

impl<T: Scalar> fmt::Debug for HostBuffer<T> {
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
