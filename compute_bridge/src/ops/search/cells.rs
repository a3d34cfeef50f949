//! The best pair of each cell, such as each stored row's nearest centre.
//!
//! A device finds each cell's lowest ceiling and gives the pairs whose floors reach it. Mostly that
//! is one pair, and the host computes distances only for the cells that have more.

use rayon::prelude::*;

use super::Neighbour;
use super::ending::Cells;
use super::probes::Probes;
use super::round::{Round, Screen, Stripe};
use super::rounds::{Course, MOST_MULTIPLICATIONS};
use crate::tensor::graph::{concatenated, sorted};
use crate::tensor::{Element, Result};

const CELLS_PER_TASK: usize = 1 << 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pair {
    query: u32,
    position: u32,
}

/// No search has that many items.
const NOBODY: Pair = Pair { query: 0, position: u32::MAX };

/// The pairs that may be the best of their cells.
struct Contest {
    /// One for each cell.
    seated: Vec<Pair>,
    /// The others, each after its cell.
    rivals: Vec<(usize, Pair)>,
}

/// `None` if more than `most` pairs are in contention. Runs on the current rayon pool.
pub(super) fn run<T: Element>(
    course: &Course<'_, T>,
    screen: &mut dyn Screen<T>,
    cells: Cells<'_>,
    most: usize,
) -> Result<Option<Vec<Neighbour>>> {
    let Some(Contest { seated, rivals }) = contest(course, screen, cells, most)? else {
        return Ok(None);
    };
    let (search, rivals) = (course.search, sorted(rivals.len(), |at| rivals[at]));
    // A row without a key contends once for each query, so one that is alone has a distance.
    let may_skip = !cells.needs_distances && !cells.is_per_query && search.queries.rows() > 1;
    let winners_of = |(task, seated): (usize, &[Pair])| {
        let first = task * CELLS_PER_TASK;
        let mut rivals =
            rivals[rivals.partition_point(|&(cell, _)| cell < first)..].iter().peekable();
        let (mut pairs, mut lens) =
            (Vec::with_capacity(seated.len()), Vec::with_capacity(seated.len()));
        let neighbour = |Pair { query, position }| Neighbour {
            query: query as usize,
            position: position as usize,
            distance: None,
        };
        for (cell, &pair) in (first..).zip(seated).filter(|_| !course.throttle.cancel.is_set()) {
            let start = pairs.len();
            pairs.extend((pair != NOBODY).then(|| neighbour(pair)));
            while let Some(&(_, rival)) = rivals.next_if(|&&(it, _)| it == cell) {
                pairs.push(neighbour(rival));
            }
            match &mut pairs[start..] {
                [only] if may_skip => only.distance = Some(f64::NAN),
                own => own.sort_unstable_by_key(|it| (it.query, it.position)),
            }
            lens.push(pairs.len() - start);
        }
        let unmeasured = pairs.iter_mut().filter(|it| it.distance.is_none());
        search.measure(unmeasured.map(|it| (it.query, it.position, &mut it.distance)));

        let (mut winners, mut rest) = (Vec::with_capacity(lens.len()), &pairs[..]);
        for own in lens.into_iter().filter_map(|len| rest.split_off(..len)) {
            let rank = |pair: &Neighbour| search.order.rank(pair.distance);
            let best = own.iter().map(rank).min();
            let first = own.iter().filter(|it| Some(rank(it)) == best);
            winners.extend(first.take(if cells.keeps_ties { usize::MAX } else { 1 }));
        }
        winners
    };
    let winners: Vec<_> = seated.par_chunks(CELLS_PER_TASK).enumerate().map(winners_of).collect();
    course.throttle.cancel.check().map(|()| Some(concatenated(&winners)))
}

fn contest<T: Element>(
    course: &Course<'_, T>,
    screen: &mut dyn Screen<T>,
    cells: Cells<'_>,
    most: usize,
) -> Result<Option<Contest>> {
    let Course { search, room, .. } = *course;
    let queries = 0..search.queries.rows();
    let probes = Probes::new(search, queries.clone().collect(), room.coarseness);
    let rival = |query: usize, position: usize| {
        (
            cells.of(query, position, queries.len()),
            Pair { query: query as u32, position: position as u32 },
        )
    };

    // Screening knows nothing of the pairs with a row or a query that has no key.
    let keyless = search.keyless_rows(&probes.key, None).concat();
    let count =
        |query: usize| if probes.each[query].is_some() { keyless.len() } else { search.positions };
    if cells.len(queries.len()).saturating_add(queries.clone().map(count).sum()) > most {
        return Ok(None);
    }
    let mut rivals = Vec::new();
    for query in queries.clone() {
        match probes.each[query] {
            Some(_) => rivals.extend(keyless.iter().map(|&it| rival(query, it))),
            None => rivals.extend((0..search.positions).map(|it| rival(query, it))),
        }
    }

    let seats = rayon::iter::repeat_n(NOBODY, cells.len(queries.len()));
    let mut seated: Vec<_> = seats.with_min_len(CELLS_PER_TASK).collect();
    let is_whole = in_rounds(course, &probes, room.hits.min(most), |round| {
        let Some(tickets) = screen.best_of_cells(round, cells)? else {
            return Ok(if round.capacity < most { Next::Retry } else { Next::GiveUp });
        };
        let holder = |ticket: u32| {
            let (query, place) = round.holder(ticket);
            rival(query, round.block.position(place))
        };
        let seat = |(seat, &ticket): (&mut Pair, &u32)| {
            let (cell, pair) = (ticket != 0).then(|| holder(ticket))?;
            Some((cell, std::mem::replace(seat, pair))).filter(|&(_, unseated)| unseated != NOBODY)
        };
        let (firsts, others) = tickets.split_at(seated.len());
        rivals.par_extend(
            seated.par_iter_mut().zip(firsts).with_min_len(CELLS_PER_TASK).filter_map(seat),
        );
        rivals.par_extend(others.par_iter().with_min_len(CELLS_PER_TASK).map(|&it| holder(it)));
        Ok(if seated.len() + rivals.len() <= most { Next::GoOn } else { Next::GiveUp })
    })?;
    Ok(is_whole.then_some(Contest { seated, rivals }))
}

/// What follows a round.
pub(super) enum Next {
    GoOn,
    /// With fewer rows.
    Retry,
    GiveUp,
}

/// Gives `take` rounds that hold each pair once, and says whether it has taken them all.
pub(super) fn in_rounds<T: Element>(
    course: &Course<'_, T>,
    probes: &Probes<'_, T>,
    capacity: usize,
    mut take: impl FnMut(&Round<'_, T>) -> Result<Next>,
) -> Result<bool> {
    let (search, queries) = (course.search, 0..probes.queries.len());
    let limits = vec![[f64::INFINITY; 2]; queries.len()];
    let most_pairs = (MOST_MULTIPLICATIONS / search.width().max(1)).min(u32::MAX as usize);
    for block in search.blocks(course.room.vectors, None) {
        let (mut done, mut allowed) = (0, (most_pairs / queries.len()).max(1));
        while done < block.len() {
            course.throttle.cancel.check()?;
            let end = block.len().min(done + allowed);
            let round = Round {
                block: &block,
                stripes: &[Stripe::new(done..end, block.len(), block.len())],
                kept: 0,
                queries: queries.clone(),
                probes: probes.values(&queries),
                coded_probes: probes.codes(&queries),
                terms: probes.terms(&queries, &limits),
                capacity: capacity.min((end - done) * queries.len()),
            };
            match take(&round)? {
                Next::GoOn => done = end,
                Next::Retry if end - done > 1 => allowed = (end - done).div_ceil(4),
                Next::Retry | Next::GiveUp => return Ok(false),
            }
        }
    }
    Ok(true)
}
