//! Which worker gets which piece: rendezvous hashing, with bounded loads.
//!
//! A piece goes to the same worker each time, so what that has derived from it stays of use.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::Range;

/// Some positions of a table, bytes of files, or buckets of keys.
#[derive(Debug, Clone)]
pub(crate) struct Piece {
    /// It outlasts changes to the other pieces. Those that share it stay together, as far as loads allow.
    id: u64,
    range: Range<usize>,
}

impl Piece {
    pub fn new(identity: impl Hash, range: Range<usize>) -> Self {
        Self { id: hashed(identity), range }
    }
}

/// The work of one task.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Shard {
    /// The number of the worker that is asked first.
    pub worker: usize,
    pub ranges: Vec<Range<usize>>,
}

fn hashed(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// The numbers of `workers`, in the order in which they get what has this `identity`.
pub(crate) fn preference(identity: impl Hash, workers: &[impl Hash]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..workers.len());
    order.sort_by_cached_key(|&at| hashed((&identity, &workers[at])));
    order
}

/// A shard for each worker that gets anything. If it `keeps_order`, one for each piece.
pub(crate) fn assign(pieces: &[Piece], workers: &[impl Hash], keeps_order: bool) -> Vec<Shard> {
    let mean = pieces.iter().map(|it| it.range.len()).sum::<usize>().div_ceil(workers.len().max(1));
    let (mut loads, mut shards) = (vec![0; workers.len()], Vec::<Shard>::new());
    for Piece { id, range } in pieces {
        let has_room = |&at: &usize| loads[at] < mean || range.is_empty();
        let Some(worker) = preference(id, workers).into_iter().find(has_room) else { break };
        loads[worker] += range.len();
        match shards.iter_mut().find(|shard| !keeps_order && shard.worker == worker) {
            Some(Shard { ranges, .. }) => {
                let start =
                    ranges.pop_if(|it| it.end == range.start).unwrap_or(range.clone()).start;
                ranges.push(start..range.end);
            }
            None => shards.push(Shard { worker, ranges: vec![range.clone()] }),
        }
    }
    shards
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(count: usize) -> Vec<Piece> {
        (0..count).map(|at| Piece::new(at, at..at + 1)).collect()
    }

    fn owners(count: usize, workers: &[&'static str]) -> Vec<&'static str> {
        assign(&pieces(count), workers, true).iter().map(|it| workers[it.worker]).collect()
    }

    #[test]
    fn shards_are_even_and_hold_each_piece_once() {
        let shards = assign(&pieces(48), &["a", "b", "c", "d"], false);
        let own = |shard: &Shard| Vec::from_iter(shard.ranges.iter().cloned().flatten());
        assert_eq!(Vec::from_iter(shards.iter().map(|it| own(it).len())), [12; 4]);
        let mut all = Vec::from_iter(shards.iter().flat_map(own));
        all.sort();
        assert_eq!(all, Vec::from_iter(0..48));
    }

    #[test]
    fn few_segments_are_cut() {
        let pieces = Vec::from_iter((0..23 * 20).map(|at| Piece::new(at / 20, at..at + 1)));
        let shards = assign(&pieces, &["a", "b", "c", "d"], false);
        let ranges = shards.iter().flat_map(|it| &it.ranges);
        assert!(ranges.filter(|it| it.end % 20 != 0).count() <= 3);
    }

    #[test]
    fn one_more_worker_or_piece_moves_little() {
        let before = owners(1000, &["a", "b", "c", "d"]);
        let moved = |after: Vec<_>| before.iter().zip(after).filter(|(a, b)| **a != *b).count();
        assert_eq!(moved(owners(1000, &["d", "c", "b", "a"])), 0);
        assert!((180..260).contains(&moved(owners(1000, &["a", "b", "c", "d", "e"]))));
        assert!(moved(owners(1001, &["a", "b", "c", "d"])) < 5);
    }
}
