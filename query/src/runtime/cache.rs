//! The one cache for what is derived from stored chunks: flat indexes with their norms, key
//! indexes, sparse matrices and graphs.
//!
//! An entry's memory is reserved in the pool, which evicts the least recently used when it needs room.
//! An entry also owns its copies on the GPU, and they go with it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use core_db::Snapshot;
use parking_lot::Mutex;

/// A cache entry. It holds its own key, which names the chunks that it was made from.
pub(crate) trait Derived: Any + Send + Sync {
    /// The memory that it has reserved.
    fn bytes(&self) -> usize;

    /// Whether a query of `tables` could still use it.
    fn is_current(&self, tables: &Snapshot) -> bool;
}

pub(crate) struct Cache {
    /// Least recently used first.
    entries: Mutex<Vec<Arc<dyn Derived>>>,
    capacity: AtomicUsize,
}

fn is_a<T: Derived>(entry: &Arc<dyn Derived>, is_wanted: impl Fn(&T) -> bool) -> bool {
    (&**entry as &dyn Any).downcast_ref().is_some_and(is_wanted)
}

/// Evicting an entry that a query is using frees nothing.
fn is_idle(entry: &Arc<dyn Derived>) -> bool {
    Arc::strong_count(entry) == 1
}

impl Cache {
    pub fn new(capacity: usize) -> Self {
        Self { entries: Mutex::default(), capacity: capacity.into() }
    }

    pub fn capacity(&self) -> usize {
        self.capacity.load(Relaxed)
    }

    /// The entries that are wanted, which become the most recently used.
    pub fn find<T: Derived>(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        let mut entries = self.entries.lock();
        let found = Vec::from_iter(entries.extract_if(.., |entry| is_a(entry, &is_wanted)));
        entries.extend(found.iter().cloned());
        let typed = |entry: Arc<dyn Derived>| (entry as Arc<dyn Any + Send + Sync>).downcast().ok();
        found.into_iter().filter_map(typed).collect()
    }

    /// Adds `entry`, in place of those that it `replaces`.
    pub fn insert<T: Derived>(&self, entry: Arc<T>, replaces: impl Fn(&T) -> bool) {
        let mut entries = self.entries.lock();
        entries.retain(|known| !is_a(known, &replaces));
        entries.push(entry);
        let excess = entries.len().saturating_sub(self.capacity());
        entries.drain(..excess);
    }

    /// The bytes that eviction could free.
    pub fn idle_bytes(&self) -> usize {
        self.entries.lock().iter().filter(|it| is_idle(it)).map(|it| it.bytes()).sum()
    }

    /// Evicts the least recently used entries until at least `bytes` are freed, or none is idle.
    pub fn evict(&self, mut bytes: usize) {
        self.entries.lock().retain(|entry| {
            let stays = bytes == 0 || !is_idle(entry);
            bytes = if stays { bytes } else { bytes.saturating_sub(entry.bytes()) };
            stays
        });
    }

    /// Drops what no query of any of `views` can ask for again.
    pub fn retain_current(&self, views: &[Snapshot]) {
        self.entries.lock().retain(|entry| views.iter().any(|tables| entry.is_current(tables)));
    }

    /// Keeps nothing from now on.
    pub fn close(&self) {
        self.capacity.store(0, Relaxed);
        self.entries.lock().clear();
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Entry(char);

    impl Derived for Entry {
        fn bytes(&self) -> usize {
            10
        }

        fn is_current(&self, _: &Snapshot) -> bool {
            self.0 != 'b'
        }
    }

    fn cache_of(capacity: usize, names: &str) -> Cache {
        let cache = Cache::new(capacity);
        names.chars().for_each(|name| cache.insert(Arc::new(Entry(name)), |it| it.0 == name));
        cache
    }

    fn names(cache: &Cache) -> String {
        cache.find(|_: &Entry| true).iter().map(|entry| entry.0).collect()
    }

    #[test]
    fn eviction_takes_the_least_recently_used_and_no_more_than_it_must() {
        let cache = cache_of(9, "abcd");
        cache.find(|it: &Entry| it.0 == 'a');
        cache.evict(11);
        assert_eq!(names(&cache), "da");
    }

    #[test]
    fn an_entry_in_use_is_neither_counted_nor_evicted() {
        let cache = cache_of(9, "abc");
        let _in_use = cache.find(|it: &Entry| it.0 == 'b');
        assert_eq!(cache.idle_bytes(), 20);
        cache.evict(usize::MAX);
        assert_eq!(names(&cache), "b");
    }

    #[test]
    fn replaced_stale_and_surplus_entries_go() {
        let cache = cache_of(3, "abcbd");
        assert_eq!(names(&cache), "cbd");
        cache.retain_current(&[Snapshot::default()]);
        assert_eq!(names(&cache), "cd");
    }
}
