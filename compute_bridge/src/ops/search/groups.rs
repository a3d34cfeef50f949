//! Where only equal labels meet, the CPU searches each group by itself. Time then follows the pairs that meet.

use rayon::prelude::*;

use super::cpu::CpuScreen;
use super::ending::Labels;
use super::rounds::Course;
use super::shortlist::Shortlist;
use crate::tensor::{Element, Result};

/// The positions of each label that a query has.
struct Groups {
    /// Where each label's positions start, and then their number.
    starts: Vec<usize>,
    positions: Vec<u32>,
}

impl Groups {
    fn new(labels: Labels<'_>) -> Self {
        let mut starts = group_sizes(labels);
        starts.push(0);
        let total = starts.iter_mut().fold(0, |start, size| start + std::mem::replace(size, start));
        let (mut next, mut positions) = (starts.clone(), vec![0; total]);
        for (position, &label) in (0..).zip(labels.items) {
            let label = label as usize;
            if starts.get(label + 1).is_some_and(|&end| next[label] < end) {
                positions[next[label]] = position;
                next[label] += 1;
            }
        }
        Self { starts, positions }
    }

    fn members(&self, label: u32) -> &[u32] {
        &self.positions[self.starts[label as usize]..self.starts[label as usize + 1]]
    }
}

/// The number of items with each label, up to the largest of a query.
fn group_sizes(labels: Labels<'_>) -> Vec<usize> {
    let mut sizes = vec![0; labels.queries.iter().max().map_or(0, |&most| most as usize + 1)];
    for &label in labels.items {
        if let Some(size) = sizes.get_mut(label as usize) {
            *size += 1;
        }
    }
    sizes
}

/// The number of pairs with equal labels.
pub(super) fn pairs_that_meet(labels: Labels<'_>) -> usize {
    let sizes = group_sizes(labels);
    labels.queries.iter().map(|&label| sizes[label as usize]).sum()
}

/// The finished lists of all queries, in order.
pub(super) fn run<T: Element>(
    course: &Course<'_, T>,
    labels: Labels<'_>,
) -> Result<Vec<Shortlist>> {
    let groups = Groups::new(labels);
    let mut queries = Vec::from_iter(0..labels.queries.len());
    queries.par_sort_by_key(|&query| labels.queries[query]);
    let of_group = |queries: &[usize]| {
        let members = groups.members(labels.queries[queries[0]]);
        let mut screen = CpuScreen::new(course.search, course.throttle);
        course.run(&mut screen, queries.to_vec(), Some(members))
    };
    let by_label = queries.par_chunk_by(|&a, &b| labels.queries[a] == labels.queries[b]);
    let lists: Vec<_> = by_label.map(of_group).collect::<Result<_>>()?;
    let mut lists = Vec::from_iter(lists.into_iter().flatten());
    lists.par_sort_unstable_by_key(|list| list.query);
    Ok(lists)
}
