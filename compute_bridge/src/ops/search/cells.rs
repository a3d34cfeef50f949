//! The best pair of each cell, such as each stored row's nearest centre.
//!
//! A device finds each cell's lowest ceiling and lists the pairs whose floors reach it. Mostly that
//! is one pair, and the host computes distances only for the cells that have more.

use rayon::prelude::*;

use super::Neighbour;
use super::ending::Cells;
use super::probes::Probes;
use super::round::{Round, Screen, Stripe};
use super::rounds::{Course, MOST_MULTIPLICATIONS};
use crate::tensor::graph::{pieces, sorted};
use crate::tensor::{Element, Result};

/// A pair, which sorts by its cell.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Contender {
    cell: usize,
    query: u32,
    position: u32,
}

/// `None` if more than `most` pairs are in contention. Runs on the current rayon pool.
pub(super) fn run<T: Element>(
    course: &Course<'_, T>,
    screen: &mut dyn Screen<T>,
    cells: Cells<'_>,
    most: usize,
) -> Result<Option<Vec<Neighbour>>> {
    let Some(mut contenders) = contenders(course, screen, cells, most)? else { return Ok(None) };
    contenders = sorted(contenders.len(), |at| contenders[at]);
    let search = course.search;
    // A row without a key contends once for each query, so one that is alone has a distance.
    let may_skip = !cells.needs_distances && !cells.is_per_query && search.queries.rows() > 1;
    let add_winners = |mut winners: Vec<Neighbour>, rivals: &[Contender]| {
        let (start, mut best) = (winners.len(), u64::MAX);
        let is_plain = rivals.len() == 1 && may_skip;
        for rival in rivals.iter().take_while(|_| !course.throttle.cancel.is_set()) {
            let (query, position) = (rival.query as usize, rival.position as usize);
            let distance = if is_plain { Some(f64::NAN) } else { search.distance(query, position) };
            let rank = search.order.rank(distance);
            if rank < best {
                winners.truncate(start);
                best = rank;
            }
            if rank == best && (cells.keeps_ties || winners.len() == start) {
                winners.push(Neighbour { query, position, distance });
            }
        }
        winners
    };
    let by_cell = contenders.par_chunk_by(|a, b| a.cell == b.cell);
    let winners = concatenated(&by_cell.fold(Vec::new, add_winners).collect::<Vec<_>>());
    course.throttle.cancel.check().map(|()| Some(winners))
}

/// Unlike `concat`, it copies on all threads.
fn concatenated(parts: &[Vec<Neighbour>]) -> Vec<Neighbour> {
    let blank = Neighbour { query: 0, position: 0, distance: None };
    let mut all: Vec<_> = rayon::iter::repeat_n(blank, parts.iter().map(Vec::len).sum()).collect();
    let places = pieces(&mut all, parts.iter().map(Vec::len));
    places.into_par_iter().zip(parts).for_each(|(place, part)| place.copy_from_slice(part));
    all
}

fn contenders<T: Element>(
    course: &Course<'_, T>,
    screen: &mut dyn Screen<T>,
    cells: Cells<'_>,
    most: usize,
) -> Result<Option<Vec<Contender>>> {
    let Course { search, room, .. } = *course;
    let queries = 0..search.queries.rows();
    let probes = Probes::new(search, queries.clone().collect(), room.rounds_to_f16);
    let contender = |query: usize, position: usize| Contender {
        cell: cells.of(query, position, queries.len()),
        query: query as u32,
        position: position as u32,
    };

    // Screening knows nothing of the pairs with a row or a query that has no key.
    let keyless = search.keyless_rows(&probes.key, None).concat();
    let count =
        |query: usize| if probes.each[query].is_some() { keyless.len() } else { search.positions };
    if queries.clone().map(count).sum::<usize>() > most {
        return Ok(None);
    }
    let mut contenders = Vec::new();
    for query in queries.clone() {
        match probes.each[query] {
            Some(_) => contenders.extend(keyless.iter().map(|&it| contender(query, it))),
            None => contenders.extend((0..search.positions).map(|it| contender(query, it))),
        }
    }

    let limits = vec![[f64::INFINITY; 2]; queries.len()];
    let widest = (MOST_MULTIPLICATIONS / (queries.len() * search.width()).max(1)).max(1);
    for block in search.blocks(room.vectors, None) {
        let (mut done, mut allowed) = (0, widest);
        while done < block.len() {
            course.throttle.cancel.check()?;
            let end = block.len().min(done + allowed);
            let round = Round {
                block: &block,
                stripes: &[Stripe::new(done..end, block.len(), block.len())],
                sifts: true,
                queries: queries.clone(),
                probes: probes.values(&queries),
                terms: probes.terms(&queries, &limits),
                capacity: room.hits.min(most).min((end - done) * queries.len()),
            };
            match screen.best_of_cells(&round, cells)? {
                Some(pairs) if contenders.len() + pairs.len() <= most => {
                    let pairs = pairs.into_par_iter();
                    contenders.par_extend(pairs.map(|[query, place]| {
                        contender(query as usize, block.position(place as usize))
                    }));
                    done = end;
                }
                None if end - done > 1 && round.capacity < most => {
                    allowed = (end - done).div_ceil(4)
                }
                _ => return Ok(None),
            }
        }
    }
    Ok(Some(contenders))
}
