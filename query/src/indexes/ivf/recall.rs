//! How many probes find what share of a query's first k, measured with some of the table's own rows as queries.
//!
//! The first 10 of every hundredth row lie about where the first 1,000 of all rows do, and are far cheaper to find.

use compute_bridge::{
    FlatIndex, Metric, Order, RowList, Search, Selection, ranked_centroids, remoteness, steps,
};
use core_db::{Index, Table};
use datafusion::common::Result;
use rayon::prelude::*;

use super::vectors::Vectors;
use super::{Model, lists_of, rows_per_part};
use crate::indexes::Builder;
use crate::types::OrFail;

pub(super) const QUERIES: usize = 512;
/// Each takes one row in this many.
const THINNINGS: [usize; 3] = [1, 10, 100];
const NEIGHBOURS: usize = 32;
/// For each curve, its thinning and its number of neighbours. Their product is the k that it stands for.
const LEVELS: [(usize, usize); 8] =
    [(0, 1), (0, 3), (0, 10), (0, 32), (1, 10), (1, 32), (2, 10), (2, 32)];
/// A curve lies this many standard errors below the mean of the sample.
const CAUTION: f64 = 1.5;
/// A query may be more remote than all of the sample by this share of the gap between their median and their last.
const MARGIN: f32 = 0.5;

/// For each level, the recall after each number of probes.
#[derive(Clone, Copy)]
pub(crate) struct Curves<'a>(pub(super) &'a [f32]);

impl Curves<'_> {
    /// The fewest probes that find the share `recall` of a query's first `k`, if that was measured.
    pub fn probes_for(&self, k: f64, recall: f64) -> Option<usize> {
        let lists = self.0.len() / LEVELS.len();
        let at = |level: usize| {
            let probes =
                1 + self.0[level * lists..][..lists].partition_point(|&it| f64::from(it) < recall);
            (probes <= lists)
                .then(|| (probes as f64, (THINNINGS[LEVELS[level].0] * LEVELS[level].1) as f64))
        };
        let level = LEVELS
            .iter()
            .position(|&(thinning, count)| (THINNINGS[thinning] * count) as f64 >= k)?;
        let ((below, from), (above, to)) = (at(level.saturating_sub(1))?, at(level)?);
        let share = if to > from { (k / from).ln() / (to / from).ln() } else { 1.0 };
        Some((below + share * (above - below)).ceil() as usize)
    }
}

/// For each query, the key and the list of its first neighbours.
type Neighbours = Vec<Vec<(f64, u32)>>;

/// The curves of `index`, and its `most_remote`, with the rows at `positions` as queries.
pub(super) fn measure(
    builder: Builder<'_>,
    index: &Index,
    table: &Table,
    positions: &[usize],
) -> Result<[Vec<f32>; 2]> {
    let Some(model) = Model::of(index)? else { return Ok(Default::default()) };
    let (column, lists) = (index.definition.column, model.centroids.len() / model.width);
    let queries = Vectors::at(builder, model.metric, (table, column), positions)?;
    let mut nearest = THINNINGS.map(|_| vec![Vec::new(); positions.len()]);
    let mut random = fastrand::Rng::with_seed(0);
    for (segment, start) in table.segments().iter().zip(table.starts()) {
        let (chunk, mut list_of_row) = (&segment.chunks()[column], vec![None; segment.rows()]);
        for part in index.parts_of(chunk) {
            let own = lists_of(part)?;
            (0..lists).for_each(|list| {
                own.rows[own.entries(list)]
                    .iter()
                    .for_each(|&row| list_of_row[row as usize] = Some(list as u32))
            });
        }
        for rows in steps(segment.rows(), rows_per_part(builder, model.width)) {
            let items = Vectors::new(
                builder,
                model.metric,
                &[chunk.values().or_fail()?.slice(rows.start, rows.len())],
            )?;
            let counts = |&row: &usize| {
                list_of_row[row].is_some() && segment.deletions().is_none_or(|it| !it.contains(row))
            };
            for (thinning, nearest) in THINNINGS.into_iter().zip(&mut nearest) {
                let own = Vec::from_iter(
                    rows.clone().filter(counts).filter(|_| random.usize(..thinning) == 0),
                );
                let list = |query: usize, at: usize| {
                    list_of_row[own[at]].filter(|_| start + own[at] != positions[query])
                };
                let own = RowList::new(own.iter().map(|it| (it - rows.start) as u32).collect())
                    .or_fail()?;
                add_nearest(
                    builder,
                    model.metric,
                    &queries.index,
                    Selection { index: &items.index, rows: Some(&own) },
                    list,
                    nearest,
                )?;
            }
        }
    }

    let places = |&query: &u32| {
        let (vector, mut places) = (queries.index.vector(query as usize), vec![0; lists]);
        let ranked = Vec::from_iter(
            ranked_centroids(model.metric, (model.centroids, model.width), vector).flatten(),
        );
        ranked.iter().enumerate().for_each(|(place, &(_, list))| places[list] = place);
        let of_neighbours = |all: &Neighbours| {
            Vec::from_iter(all[query as usize].iter().map(|&(_, list)| places[list as usize]))
        };
        (nearest.each_ref().map(of_neighbours), remoteness(model.metric, vector, ranked[0].0))
    };
    let (places, mut remote): (Vec<_>, Vec<_>) =
        builder.engine.in_parallel(|| Ok(queries.usable.par_iter().map(places).unzip()))?;
    remote.retain(|it| it.is_finite());
    remote.sort_by(f32::total_cmp);
    let most_remote = remote.last().map(|last| last + MARGIN * (last - remote[remote.len() / 2]));
    let curve = |&(thinning, count): &(usize, usize)| {
        curve(places.iter().map(|it| &it[thinning][..count.min(it[thinning].len())]), lists)
    };
    Ok([LEVELS.iter().flat_map(curve).collect(), Vec::from_iter(most_remote)])
}

/// `list` gives that of a query's neighbour, unless it is the query itself.
fn add_nearest(
    builder: Builder<'_>,
    metric: Metric,
    queries: &FlatIndex<f32>,
    items: Selection<'_, f32>,
    list: impl Fn(usize, usize) -> Option<u32>,
    nearest: &mut Neighbours,
) -> Result<()> {
    let (descending, items) = (metric == Metric::InnerProduct, [items]);
    let search = Search::new(
        metric,
        Order { descending, ..Order::default() },
        NEIGHBOURS + 1,
        queries,
        &items,
    )
    .or_fail()?;
    for pair in search.neighbours(&builder.kernels.run(builder.engine, &search)?) {
        let key = pair.distance.map(|it| if descending { -it } else { it });
        nearest[pair.query].extend(key.zip(list(pair.query, pair.position)));
    }
    for own in nearest {
        own.sort_by(|a, b| a.0.total_cmp(&b.0));
        own.truncate(NEIGHBOURS);
    }
    Ok(())
}

/// `queries` has, for each neighbour of each, how many lists are probed before its own.
fn curve<'a>(queries: impl Iterator<Item = &'a [usize]>, lists: usize) -> Vec<f32> {
    // What each probe adds to the sum of the queries' recalls, and to that of their squares.
    let (mut gains, mut count) = (vec![[0.0; 2]; lists], 0.0);
    for places in queries.filter(|it| !it.is_empty()) {
        let (mut places, step) = (places.to_vec(), 1.0 / places.len() as f64);
        places.sort_unstable();
        for (found, place) in places.into_iter().enumerate() {
            gains[place][0] += step;
            gains[place][1] += (2 * found + 1) as f64 * step * step;
        }
        count += 1.0;
    }
    let (mut mean, mut square, mut best) = (0.0, 0.0, 0f64);
    let point = |[gain, of_squares]: [f64; 2]| {
        (mean, square) = (mean + gain / count, square + of_squares / count);
        // A sample in which nothing was missed still leaves room for one query that misses all.
        best = best
            .max(mean - CAUTION * ((square - mean * mean).max(0.0) / count).sqrt() - 1.0 / count);
        best as f32
    };
    gains.into_iter().map(point).collect()
}
