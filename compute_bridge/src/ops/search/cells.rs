//! The best pair of each cell, such as each stored row's nearest centre.
//!
//! A device finds each cell's lowest ceiling and gives the pairs whose floors reach it. Mostly that
//! is one pair, and the host computes distances only for the cells that have more.

use itertools::Itertools;
use rayon::prelude::*;

use super::Neighbour;
use super::ending::Cells;
use super::probes::Probes;
use super::round::{Round, Screen, Stripe};
use super::rounds::{Course, MOST_MULTIPLICATIONS};
use crate::tensor::graph::{Partition, pieces};
use crate::tensor::{Element, Result};

const CELLS_PER_TASK: usize = 1 << 12;
const MOST_TASKS: usize = 256;
const NO_LIMITS: [f64; 2] = [f64::INFINITY; 2];
/// The highest bit of a ticket marks a seat that is contested. See `cells.wgsl`.
const MOST_TICKETS: usize = i32::MAX as usize;

#[derive(Clone, Copy)]
struct Pair {
    query: u32,
    position: u32,
}

/// A pair that has no seat, after its cell.
type Rival = (usize, Pair);

/// No search has that many items.
const NOBODY: Neighbour = Neighbour { query: 0, position: usize::MAX, distance: None };

impl Pair {
    fn at(self, distance: Option<f64>) -> Neighbour {
        Neighbour { query: self.query as usize, position: self.position as usize, distance }
    }
}

fn is_seated(seat: &Neighbour) -> bool {
    seat.position != NOBODY.position
}

/// The pairs that may be the best of their cells.
struct Contest {
    /// After the first round, one for each cell, with NaN for its distance. They become the result where they lie.
    seats: Vec<Neighbour>,
    /// Whether each seat is known to be taken.
    is_full: bool,
    rivals: Vec<Rival>,
}

/// `None` if more than `most` pairs are in contention. Runs on the current rayon pool.
pub(super) fn run<T: Element>(
    course: &Course<'_, T>,
    screen: &mut dyn Screen<T>,
    cells: Cells<'_>,
    most: usize,
) -> Result<Option<Vec<Neighbour>>> {
    let Some(Contest { seats: mut winners, is_full, rivals }) =
        contest(course, screen, cells, most)?
    else {
        return Ok(None);
    };
    let search = course.search;
    // A row without a key contends once for each query, so one that is alone has a distance.
    let may_skip = !cells.needs_distances && !cells.is_per_query && search.queries.rows() > 1;
    // Each task sorts its own rivals.
    let per_task = CELLS_PER_TASK.max(winners.len().div_ceil(MOST_TASKS));
    let tasks = winners.len().div_ceil(per_task);
    let partition = Partition::new(rivals.len(), tasks, |at| Some(rivals[at].0 / per_task));
    let mut rivals = partition.arranged(|at| rivals[at]);
    // Gives the further winners that ties make, each after its cell.
    let decide = |(task, (winners, rivals)): (usize, (&mut [Neighbour], &mut [Rival]))| {
        let (first, mut peers) = (task * per_task, Vec::new());
        if course.throttle.cancel.is_set() {
            return peers;
        }
        rivals.sort_unstable_by_key(|&(cell, _)| cell);
        let mut contested = Vec::new();
        for own in rivals.chunk_by(|a, b| a.0 == b.0) {
            let cell = own[0].0;
            let seat = std::mem::replace(&mut winners[cell - first], NOBODY);
            contested.extend(is_seated(&seat).then_some((cell, seat)));
            contested.extend(own.iter().map(|&(_, pair)| (cell, pair.at(None))));
        }
        let alone = winners.iter_mut().take_while(|_| !may_skip).filter(|it| is_seated(it));
        let measured = alone.chain(contested.iter_mut().map(|(_, pair)| pair));
        search.measure(measured.map(|it| (it.query, it.position, &mut it.distance)));

        let rank = |pair: &Neighbour| search.order.rank(pair.distance);
        for own in contested.chunk_by_mut(|a, b| a.0 == b.0) {
            own.sort_unstable_by_key(|(_, it)| (rank(it), it.query, it.position));
            let (cell, best) = own[0];
            winners[cell - first] = best;
            peers.extend(
                own[1..].iter().take_while(|it| cells.keeps_ties && rank(&it.1) == rank(&best)),
            );
        }
        peers
    };
    let shares =
        winners.par_chunks_mut(per_task).zip(pieces(&mut rivals, partition.lens.into_iter()));
    let peers: Vec<(usize, Neighbour)> = shares.enumerate().flat_map_iter(decide).collect();
    course.throttle.cancel.check()?;
    if peers.is_empty()
        && (is_full || winners.par_iter().with_min_len(CELLS_PER_TASK).all(is_seated))
    {
        return Ok(Some(winners));
    }
    let all = winners.into_iter().enumerate().merge_by(peers, |a, b| a.0 <= b.0);
    Ok(Some(all.map(|(_, pair)| pair).filter(is_seated).collect()))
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
    let unscreened =
        |query: usize| if probes.each[query].is_some() { keyless.len() } else { search.positions };
    if cells.len(queries.len()).saturating_add(queries.clone().map(unscreened).sum()) > most {
        return Ok(None);
    }
    let mut rivals = Vec::new();
    for query in queries.clone() {
        match probes.each[query] {
            Some(_) => rivals.extend(keyless.iter().map(|&it| rival(query, it))),
            None => rivals.extend((0..search.positions).map(|it| rival(query, it))),
        }
    }

    let (count, mut seats, mut is_full) = (cells.len(queries.len()), Vec::new(), false);
    let fine = (room.coarseness > 0.0).then(|| Probes::new(search, queries.clone().collect(), 0.0));
    let fine_terms =
        fine.map(|it| it.terms(&queries, &vec![NO_LIMITS; queries.len()])).unwrap_or_default();
    let is_whole = in_rounds(course, &probes, room.hits.min(most), |round| {
        let Some(tickets) = screen.best_of_cells(round, cells, &fine_terms)? else {
            return Ok(if round.capacity < most { Next::Retry } else { Next::GiveUp });
        };
        let holder = |ticket: u32| {
            let (query, place) = round.holder(ticket);
            rival(query, round.block.position(place))
        };
        let seated = |&ticket: &u32| match ticket {
            0 => NOBODY,
            _ => holder(ticket).1.at(Some(f64::NAN)),
        };
        let unseated = |(cell, (seat, ticket)): (usize, (&mut Neighbour, &u32))| {
            let Neighbour { query, position, .. } = (*ticket != 0)
                .then(|| std::mem::replace(seat, seated(ticket)))
                .filter(is_seated)?;
            Some((cell, Pair { query: query as u32, position: position as u32 }))
        };
        let (firsts, others) = tickets.split_at(count);
        let firsts = firsts.par_iter().with_min_len(CELLS_PER_TASK);
        if seats.is_empty() {
            is_full = !tickets.contains(&0);
            seats = firsts.map(seated).collect();
        } else {
            rivals.par_extend(seats.par_iter_mut().zip(firsts).enumerate().filter_map(unseated));
        }
        rivals.par_extend(others.par_iter().with_min_len(CELLS_PER_TASK).map(|&it| holder(it)));
        Ok(if count + rivals.len() <= most { Next::GoOn } else { Next::GiveUp })
    })?;
    Ok(is_whole.then_some(Contest { seats, is_full, rivals }))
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
    let limits = vec![NO_LIMITS; queries.len()];
    let most_pairs = (MOST_MULTIPLICATIONS / search.width().max(1)).min(MOST_TICKETS);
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
