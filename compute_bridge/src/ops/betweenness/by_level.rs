//! The dependencies of one source in a graph without weights, by a breadth-first search.
//!
//! Most edges lie on no shortest path. A bit for each node tells which do, and those bits stay in the
//! cache where the counts of a large graph do not.

use fixedbitset::FixedBitSet;

use super::paths::Paths;
use crate::tensor::Csr;

/// How many turns before its use a count is asked of the memory.
const AHEAD: usize = 16;

pub(super) struct ByLevel<'a> {
    lists: &'a Csr<f64>,
    /// The nodes of the level in hand, and of those before it.
    near: FixedBitSet,
    /// With a count of 0 until a node is reached.
    paths: Vec<Paths>,
    /// Level after level.
    reached: Vec<u32>,
    /// Room for the longest list.
    onward: Vec<u32>,
}

impl<'a> ByLevel<'a> {
    pub fn new(lists: &'a Csr<f64>) -> Self {
        Self {
            lists,
            near: FixedBitSet::with_capacity(lists.rows()),
            paths: vec![Paths::default(); lists.rows()],
            reached: Vec::new(),
            onward: vec![0; lists.longest_row],
        }
    }

    pub fn add(&mut self, source: u32, sums: &mut [u128]) {
        let starts = self.count_paths(source);
        for level in starts[1..].windows(2).rev().map(|it| it[0]..it[1]) {
            for turn in level.clone().rev() {
                let later = |turns| turn.checked_sub(turns);
                later(AHEAD).inspect(|&at| platform::prefetch(&sums[self.node(at)..][..1]));
                let (node, len) = self.look_onward(turn, later);
                let onward = self.onward[..len].iter().map(|&next| self.paths[next as usize]);
                let (own, dependency) = self.paths[node].loaded(onward);
                self.paths[node] = own;
                sums[node] += dependency;
            }
            self.reached[level].iter().for_each(|&node| self.near.remove(node as usize));
        }
        self.near.remove(source as usize);
        self.reached.drain(..).for_each(|node| self.paths[node as usize].count = 0.0);
    }

    /// Gives where each level starts in `reached`, and then where the last ends.
    fn count_paths(&mut self, source: u32) -> Vec<usize> {
        self.paths[source as usize] = Paths::one();
        self.reached.push(source);
        let (mut starts, mut level) = (vec![0], 0..1);
        while !level.is_empty() {
            self.reached[level.clone()].iter().for_each(|&node| self.near.insert(node as usize));
            for turn in level.clone() {
                let (node, len) = self.look_onward(turn, |turns| Some(turn + turns));
                let own = self.paths[node].settle();
                for &next in &self.onward[..len] {
                    let paths = &mut self.paths[next as usize];
                    if paths.count == 0.0 {
                        *paths = own;
                        self.reached.push(next);
                    } else {
                        paths.add(own);
                    }
                }
            }
            starts.push(level.end);
            level = level.end..self.reached.len();
        }
        starts
    }

    #[inline]
    fn node(&self, turn: usize) -> usize {
        self.reached[turn] as usize
    }

    /// Gives the node of `turn`, and how many of its neighbours are of the next level. Those go in `onward`.
    #[inline]
    fn look_onward(
        &mut self,
        turn: usize,
        later: impl Fn(usize) -> Option<usize>,
    ) -> (usize, usize) {
        let later = |turns| self.reached.get(later(turns)?).copied();
        self.lists.prefetch(later);
        later(AHEAD).inspect(|&node| platform::prefetch(&self.paths[node as usize..][..1]));
        let (node, mut len) = (self.node(turn), 0);
        // A branch here would be mispredicted at every other edge.
        for &next in self.lists.row(node) {
            self.onward[len] = next;
            len += usize::from(!self.near.contains(next as usize));
        }
        for &next in &self.onward[..len] {
            platform::prefetch(&self.paths[next as usize..][..1]);
        }
        (node, len)
    }
}
