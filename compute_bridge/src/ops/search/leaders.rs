//! The first groups by the sum of their cells' best distances, as late interaction ranks documents.
//!
//! One pass bounds every cell, and so every sum. Only the groups that may be among the first then get
//! exact distances.

use super::bounds::Key;
use super::cells::{self, Next, in_rounds};
use super::cpu::CpuScreen;
use super::ending::{Cells, Ending, Grouping, Leaders};
use super::interval::{Interval, LARGEST};
use super::probes::Probes;
use super::round::{Screen, key_of};
use super::rounds::Course;
use super::{Neighbour, RowList, Search, Selection};
use crate::tensor::{Element, Result};

/// It pays if at most one group in this many is left.
const LEAST_GAIN: usize = 16;
/// Covers the rounding of a limit to f32, and that of the sums on both sides.
const MARGIN: f64 = 1.0 / (1 << 20) as f64;
const DROPPED: u32 = u32::MAX;

/// From the limits of a group's cells to bounds on the sum of their best distances.
pub(super) struct Summing {
    pub groups: usize,
    pub key: Key,
    /// For each query, how far a limit can lie above the best key.
    pub spreads: Vec<f64>,
}

impl Summing {
    /// `None` if a cell has no limit. `sums.wgsl` is the GPU's version.
    pub fn sum(&self, merits: impl Iterator<Item = u32>) -> Option<Interval> {
        let (mut low, mut high, mut size) = (0.0, 0.0, 0.0);
        for (merit, spread) in merits.zip(&self.spreads) {
            let ceiling =
                Some(f64::from(key_of(merit))).filter(|it| merit != 0 && it.abs() < LARGEST)?;
            let rounding = MARGIN * ceiling.abs() + f64::from(f32::MIN_POSITIVE);
            let keys = Interval { low: ceiling - spread - rounding, high: ceiling + rounding };
            let best = self.key.distances(keys);
            (low, high, size) =
                (low + best.low, high + best.high, size + best.low.abs() + best.high.abs());
        }
        Interval::new(low - MARGIN * size, high + MARGIN * size)
    }
}

/// As [`cells::run`], but perhaps without the groups that are no `leaders`.
pub(super) fn run<T: Element>(
    course: &Course<'_, T>,
    screen: &mut dyn Screen<T>,
    cells: Cells<'_>,
    most: usize,
) -> Result<Option<Vec<Neighbour>>> {
    let search = course.search;
    let is_worthwhile =
        |it: &Leaders| cells.is_per_query && (1..=cells.groups.count / LEAST_GAIN).contains(&it.k);
    let Some(leaders) = cells.leaders.filter(is_worthwhile) else {
        return cells::run(course, screen, cells, most);
    };
    let (numbers, group_count) = number_contenders(&sums(course, screen, cells)?, leaders);
    if group_count > cells.groups.count / LEAST_GAIN + leaders.k {
        return cells::run(course, screen, cells, most);
    }

    let number = |position: usize| numbers[cells.groups.of_item[position] as usize];
    let (members, contenders) =
        (cells.groups.members(), (0..numbers.len()).filter(|&it| numbers[it] != DROPPED));
    let mut positions =
        Vec::from_iter(contenders.flat_map(|it| members.row(it)).map(|&it| it as usize));
    positions.sort_unstable();
    let rows_of = |(selection, start): (Selection<'_, T>, usize)| {
        let before = |end: usize| positions.partition_point(|&it| it < end);
        let own = &positions[before(start)..before(start + selection.len())];
        RowList::new(own.iter().map(|it| selection.row_at(it - start) as u32).collect())
    };
    let rows = search.selections().map(rows_of).collect::<Result<Vec<_>>>()?;
    let items =
        search.items.iter().zip(&rows).map(|(it, rows)| Selection { rows: Some(rows), ..*it });
    let (items, groups) =
        (Vec::from_iter(items), Vec::from_iter(positions.iter().map(|&it| number(it))));
    let cells = Cells { groups: &Grouping::new(groups), leaders: None, ..cells };
    let ending = search.ending.map(|(_, list)| (Ending::Cells(cells), list));
    let among_few = Search { items: &items, positions: positions.len(), ending, ..*search };
    let course = Course::new(&among_few, CpuScreen::<T>::ROOM, course.throttle);
    let pairs = cells::run(&course, &mut CpuScreen::new(&among_few, course.throttle), cells, most)?;
    let among_all = |pair: Neighbour| Neighbour { position: positions[pair.position], ..pair };
    Ok(pairs.map(|pairs| pairs.into_iter().map(among_all).collect()))
}

/// Bounds on the sum of each group, or `None` if it has a pair that screening knows nothing of.
fn sums<T: Element>(
    course: &Course<'_, T>,
    screen: &mut dyn Screen<T>,
    cells: Cells<'_>,
) -> Result<Vec<Option<Interval>>> {
    let (search, queries) = (course.search, course.search.queries.rows());
    let probes = Probes::new(search, (0..queries).collect(), course.room.coarseness);
    let largest = search.items.iter().map(|it| it.index.largest_norm).fold(0.0, f64::max);
    let spreads = probes.each.iter().map(|probe| probe.map(|it| it.floor.spread(largest)));
    let Some(spreads) = spreads.collect::<Option<Vec<_>>>() else {
        return Ok(vec![None; cells.groups.count]);
    };
    in_rounds(course, &probes, 0, |round| screen.lower_limits(round, cells).map(|()| Next::GoOn))?;
    let mut sums =
        screen.sums_of_limits(&Summing { groups: cells.groups.count, key: probes.key, spreads })?;
    for position in search.keyless_rows(&probes.key, None).concat() {
        sums[cells.groups.of_item[position] as usize] = None;
    }
    Ok(sums)
}

/// A new number for each group that may be among the `leaders`, and how many those are.
fn number_contenders(sums: &[Option<Interval>], leaders: Leaders) -> (Vec<u32>, usize) {
    let signed = |sum: Interval| if leaders.descending { sum.negated() } else { sum };
    let mut ceilings =
        Vec::from_iter(sums.iter().map(|sum| sum.map_or(f64::INFINITY, |it| signed(it).high)));
    let (_, &mut limit, _) = ceilings.select_nth_unstable_by(leaders.k - 1, f64::total_cmp);
    let mut count = 0;
    let number = |sum: &Option<Interval>| {
        let contends = sum.is_none_or(|it| signed(it).low <= limit);
        count += u32::from(contends);
        if contends { count - 1 } else { DROPPED }
    };
    (sums.iter().map(number).collect(), count as usize)
}
