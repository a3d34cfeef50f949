//! APPROX: an IVF index proposes rows, and they get their exact distances.

use std::ops::Range;

use compute_bridge::{FilteredLists, Metric, Neighbour, Probing, with_float};
use core_db::{Chunk, Index};
use datafusion::arrow::array::{ArrayRef, BooleanBufferBuilder};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use rayon::prelude::*;

use super::items::{Items, Piece};
use super::{AllPairsSpec, First};
use crate::exprs::BoundExpr;
use crate::indexes::ivf::{self, Model};
use crate::operators::Task;
use crate::runtime::Settings;
use crate::types::{OrFail, Tensors};

/// Past one list in this many, an exact search is faster: for a few queries, and for those that make a matrix product.
const LISTS_PER_PROBE: [usize; 2] = [3, 10];
/// With more rows than this outside the index, as in a fresh backup, the search is exact.
const MOST_UNINDEXED: usize = 4096;
const MEASURED_AT_ONCE: usize = 1024;

/// The items that lie in one chunk.
pub(super) struct ChunkItems {
    piece: usize,
    positions: Range<usize>,
    /// Which of the chunk's rows they are, unless all are.
    passing: Option<BooleanBuffer>,
}

/// For each query its pairs, or `None` if it needs an exact search.
pub(super) type Answers = Vec<Option<Vec<Neighbour>>>;

impl AllPairsSpec {
    /// Its ending, if that is APPROX and asks just for each query's nearest.
    fn approximate(&self) -> Option<&First<BoundExpr>> {
        let is_plain = self.conditions.is_empty()
            && self.items.keys.is_empty()
            && self.items.partition.is_empty();
        let wants_nearest = |it: &First<_>| {
            it.order.descending == (self.function.metric == Metric::InnerProduct)
                && !it.order.nulls_first
        };
        self.first().filter(|it| {
            it.is_approximate && is_plain && it.score.is_none() && it.k > 0 && wants_nearest(it)
        })
    }
}

impl Items {
    /// `None` if no index suits.
    pub fn probe(
        &self,
        spec: &AllPairsSpec,
        task: &Task,
        queries: &ArrayRef,
        width: usize,
    ) -> Result<Option<Answers>> {
        let execution = task.kernels.slot.get();
        let table = self.table.as_ref().and_then(|name| execution.snapshot.table(name));
        let Some((first, table)) = spec.approximate().zip(table) else { return Ok(None) };
        for index in table
            .indexes
            .iter()
            .filter(|it| self.chunks().any(|chunk| !it.parts_of(chunk).is_empty()))
        {
            if let Some(model) = Model::of(index)?
                .filter(|it| (it.metric, it.width) == (spec.function.metric, width))
            {
                return self.probe_index(spec, task, (index, model), queries, first.k);
            }
        }
        Ok(None)
    }

    fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.pieces.iter().filter_map(|piece| Some(&*piece.chunk.as_ref()?.0))
    }

    fn probe_index(
        &self,
        spec: &AllPairsSpec,
        task: &Task,
        (index, model): (&Index, Model<'_>),
        queries: &ArrayRef,
        k: usize,
    ) -> Result<Option<Answers>> {
        let (mut parts, mut owners, mut unindexed) =
            (Vec::<FilteredLists<'_>>::new(), Vec::new(), Vec::new());
        for own in self.by_chunk.get_or_init(|| self.by_chunk()) {
            let stored = self.pieces[own.piece]
                .chunk
                .as_ref()
                .map_or(&[][..], |(chunk, _)| index.parts_of(chunk));
            unindexed.extend(stored.is_empty().then(|| own.positions.clone()));
            for part in stored {
                let passing = own.passing.as_ref().map(|it| it.values());
                parts.push(FilteredLists {
                    lists: ivf::lists_of(part)?,
                    passing,
                    owner: Some(part.clone()),
                });
                owners.push(own);
            }
        }
        let (Model { metric, width, centroids, curves, most_remote }, recall) =
            (model, Settings::recall(task.context.session_config().options()));
        let most = centroids.len()
            / width
            / LISTS_PER_PROBE[usize::from(queries.len() > compute_bridge::SCANNED_QUERIES)];
        let probes_for =
            |k: f64| curves.probes_for(k, recall).filter(|&probes| probes <= most.max(1));
        let rows: usize = parts.iter().map(|it| it.lists.rows.len()).sum();
        let thinning = (rows as f64 / self.len() as f64).max(1.0);
        if probes_for(k as f64 * thinning).is_none()
            || unindexed.iter().map(Range::len).sum::<usize>() > MOST_UNINDEXED
        {
            return Ok(None);
        }

        let queries = Tensors::<f64>::new(spec.function.name, queries)?;
        let mut values = vec![0.0; queries.len() * width];
        values
            .chunks_mut(width)
            .enumerate()
            .for_each(|(query, out)| _ = ivf::prepared(metric, queries.if_sound(query), out));
        let found = Default::default();
        let probing = Probing {
            metric,
            width,
            centroids,
            parts: &parts,
            queries: &values,
            k,
            probes_for: &probes_for,
            most_remote,
            found: &found,
        };
        task.kernels.run(&task.engine, &probing.checked().or_fail()?)?;
        let answer = |(query, candidates): (usize, Option<Vec<(usize, u32)>>)| {
            let Some((candidates, vector)) = candidates.zip(queries.if_sound(query)) else {
                return Ok(None);
            };
            let positions = candidates
                .into_iter()
                .flat_map(|(part, row)| self.positions_of(owners[part], row as usize));
            let positions = Vec::from_iter(positions.chain(unindexed.iter().cloned().flatten()));
            task.kernels.check_cancelled()?;
            self.first_of(spec, (query, vector), &positions, k).map(Some)
        };
        let found = found.into_inner();
        match found.len() {
            1 => found.into_iter().enumerate().map(answer).collect::<Result<_>>().map(Some),
            _ => task
                .engine
                .in_parallel(|| found.into_par_iter().enumerate().map(answer).collect())
                .map(Some),
        }
    }

    /// The pairs of a query with the first `k` of `positions`, and with their peers.
    fn first_of(
        &self,
        spec: &AllPairsSpec,
        (query, vector): (usize, &[f64]),
        positions: &[usize],
        k: usize,
    ) -> Result<Vec<Neighbour>> {
        let (mut pairs, order) = (Vec::new(), spec.first().map(|it| it.order).unwrap_or_default());
        for positions in positions.chunks(MEASURED_AT_ONCE) {
            let items = self.fetch(&spec.items.vector, positions.iter().copied())?;
            with_float!(spec.dtype, T => {
                let items = Tensors::<T>::new(spec.function.name, &items)?;
                let distance = |at| spec.function.metric.between(items.if_sound(at)?, vector);
                pairs.extend(positions.iter().enumerate().map(|(at, &position)| Neighbour { query, position, distance: distance(at) }));
            });
        }
        pairs.sort_by_key(|pair| (order.rank(pair.distance), pair.position));
        let last = pairs.get(k - 1).map_or(u64::MAX, |pair| order.rank(pair.distance));
        pairs.retain(|pair| order.rank(pair.distance) <= last);
        Ok(pairs)
    }

    fn by_chunk(&self) -> Vec<ChunkItems> {
        let (id, mut next) = (|piece: &Piece| piece.chunk.as_ref().map(|(chunk, _)| chunk.id()), 0);
        let of_run = |run: &[Piece]| {
            let (piece, last) = (next, &run[run.len() - 1]);
            next += run.len();
            let positions = run[0].start..last.start + last.len();
            let rows = run[0]
                .chunk
                .as_ref()
                .and_then(|(chunk, _)| chunk.values().ok())
                .map_or(0, |it| it.len());
            // Only a join can repeat a row.
            let passing = (positions.len() != rows || last.fetched.is_some()).then(|| {
                let mut bits = BooleanBufferBuilder::new(rows);
                bits.append_n(rows, false);
                let own = run
                    .iter()
                    .flat_map(|piece| (0..piece.len()).filter_map(|at| piece.row_of_chunk(at)));
                own.filter(|&row| row < rows).for_each(|row| bits.set_bit(row, true));
                bits.finish()
            });
            ChunkItems { piece, positions, passing }
        };
        self.pieces.chunk_by(|a, b| id(a) == id(b)).map(of_run).collect()
    }

    /// The items that are `row` of their chunk. Those of a chunk are in the order of their rows.
    fn positions_of(&self, own: &ChunkItems, row: usize) -> Range<usize> {
        if own.passing.is_none() {
            return own.positions.start + row..own.positions.start + row + 1;
        }
        let before = |row: usize| {
            let Range { start: mut low, end: mut high } = own.positions;
            while low < high {
                let (middle, (piece, at)) = (low.midpoint(high), self.find(low.midpoint(high)));
                if self.pieces[piece].row_of_chunk(at) < Some(row) {
                    low = middle + 1
                } else {
                    high = middle
                }
            }
            low
        };
        before(row)..before(row + 1)
    }
}

impl Piece {
    fn row_of_chunk(&self, index: usize) -> Option<usize> {
        Some(self.chunk.as_ref()?.1 + self.vector_rows().row(index))
    }
}
