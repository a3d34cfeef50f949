//! The likest sources that have been seen for one source.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

/// The likest comes first, and of equals the smallest node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Candidate {
    pub node: u32,
    /// The destinations that both have.
    pub overlap: u32,
    /// The destinations that either has.
    pub union: u32,
}

impl Ord for Candidate {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let crossed = |a: &Self, b: &Self| u64::from(a.overlap) * u64::from(b.union);
        crossed(other, self).cmp(&crossed(self, other)).then(self.node.cmp(&other.node))
    }
}

impl PartialOrd for Candidate {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

pub(super) struct Best {
    heap: BinaryHeap<Candidate>,
    capacity: usize,
}

impl Best {
    pub fn new(capacity: usize) -> Self {
        Self { heap: BinaryHeap::with_capacity(capacity), capacity }
    }

    #[inline]
    pub fn would_take(&self, candidate: Candidate) -> bool {
        self.heap.len() < self.capacity || self.heap.peek().is_some_and(|worst| candidate < *worst)
    }

    #[inline]
    pub fn offer(&mut self, candidate: Candidate) {
        if self.would_take(candidate) {
            if self.heap.len() == self.capacity {
                self.heap.pop();
            }
            self.heap.push(candidate);
        }
    }

    /// Each slot gets a node and its overlap, or zeros.
    pub fn write(self, slots: &mut [[u32; 2]]) {
        slots.fill([0; 2]);
        let sorted = self.heap.into_sorted_vec();
        slots.iter_mut().zip(sorted).for_each(|(slot, it)| *slot = [it.node, it.overlap]);
    }
}
