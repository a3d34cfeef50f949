use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use roaring::RoaringBitmap;

/// A deletion vector: the rows of a segment that are gone, though its chunks still hold them.
#[derive(Debug)]
pub struct Deletions {
    id: u64,
    /// Each statement asks every segment for it.
    pub(crate) count: usize,
    pub(crate) rows: RoaringBitmap,
}

impl Deletions {
    /// `None` if there are no `rows`.
    pub(crate) fn new(rows: RoaringBitmap) -> Option<Arc<Self>> {
        static VECTORS: AtomicU64 = AtomicU64::new(0);
        let (id, count) = (VECTORS.fetch_add(1, Ordering::Relaxed), rows.len() as usize);
        (count > 0).then(|| Arc::new(Self { id, count, rows }))
    }

    /// No two deletion vectors of a process share it.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether `row` is gone.
    pub fn contains(&self, row: usize) -> bool {
        self.rows.contains(row as u32)
    }

    /// How many of `rows` are gone.
    pub fn count_in(&self, rows: &Range<usize>) -> usize {
        self.rows.range_cardinality(rows.start as u32..rows.end as u32) as usize
    }

    /// Those of `rows` that are gone, counted from the first of `rows`.
    pub(crate) fn within(&self, rows: &Range<usize>) -> impl Iterator<Item = u32> {
        let (start, end) = (rows.start as u32, rows.end as u32);
        self.rows.range(start..end).map(move |row| row - start)
    }

    /// The others, counted likewise.
    pub fn live_in(&self, rows: &Range<usize>) -> Vec<u32> {
        let (live, start) = (all_of(rows) - &self.rows, rows.start as u32);
        let mut list = Vec::with_capacity(live.len() as usize);
        let mut runs = live.iter();
        while let Some(run) = runs.next_range() {
            list.extend(run.start() - start..run.end() - start + 1);
        }
        list
    }
}

pub(crate) fn all_of(rows: &Range<usize>) -> RoaringBitmap {
    let mut all = RoaringBitmap::new();
    all.insert_range(rows.start as u32..rows.end as u32);
    all
}
