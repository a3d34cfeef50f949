//! One call of the kernel: some of the queries against one share of the items.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use compute_bridge::graph::NO_CODE;
use compute_bridge::{
    Cells, Ending, FlatIndex, FloatType, Formula, Labels, Metric, Neighbour, PairList, Queries,
    SCANNED_QUERIES, Scalar, Search, Selection, steps, with_float,
};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::arrow::row::Rows;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;

use super::indexes::{Vectors, flat_index, part};
use super::items::{ItemLabels, Items};
use super::pairs::PairColumns;
use super::sides::{SortKey, encode, is_lacking, term_values};
use super::{AllPairsSpec, Counting, First, KeyTest};
use crate::exprs::{BoundExpr, CHUNK_ROWS, RowSelection};
use crate::operators::Task;
use crate::operators::keys::KeyColumns;
use crate::operators::lineage::Kept;
use crate::types::tensor::{Real, TensorType};
use crate::types::{OrFail, Tensors};

/// The most pairs that one call is asked for, and the most values of queries that it is given.
const MOST_PAIRS: usize = 1 << 20;
const MOST_QUERY_VALUES: usize = 1 << 22;
/// What the kernel holds for each pair that it is asked for, with room for near-ties.
const BYTES_PER_PAIR: usize = 128;
/// A cell that is only bounded takes this much less.
const BOUNDS_PER_PAIR: usize = 16;
/// One query in a search of its own takes about as long as this many in a product.
const ANSWERS_PER_MISS: usize = 16;
/// A call may hold this many times the pairs that it is expected to give.
const HEADROOM: usize = 4;

/// Some of the items, and how far their search has got.
pub(super) struct Share<T> {
    pub items: Arc<Kept<Items>>,
    query_vectors: ArrayRef,
    /// For each query, the label of the items that have its keys.
    labels: Option<Vec<u32>>,
    /// For each piece, encoded only when a tie needs them.
    tie_keys: Vec<OnceLock<Option<Rows>>>,
    /// Whether the ending's first k will do.
    is_pruned: bool,
    /// Whether all items are here, and meet all queries in one call.
    pub is_whole: bool,
    /// With a cell for each query, it is so unless two of those share a partition.
    pub has_cells_as_partitions: bool,
    vectors: Option<Vectors<T>>,
    /// The calls that are left, from the last: some queries, and their length.
    pending: Vec<(Range<usize>, usize)>,
}

impl<T: Real> Share<T> {
    /// Neither `items` nor `queries` is empty.
    pub fn new(
        spec: &AllPairsSpec,
        task: &Task,
        items: Arc<Kept<Items>>,
        queries: &RowSelection,
        is_only: bool,
    ) -> Result<Self> {
        let query_vectors = spec.queries.vector.on(queries)?;
        let lacks = |expr: &BoundExpr| items.pieces.iter().any(|piece| is_lacking(piece.on(expr)));
        let is_pruned = !spec.items.required.iter().any(lacks)
            && !spec.queries.required.iter().any(|expr| is_lacking(expr.on(queries)));
        let pairs_of_query = match (spec.first().filter(|_| is_pruned), &items.groups) {
            (Some(_), Some(_)) if spec.queries.partition.is_empty() => 0,
            (Some(First { leaders: Some(_), .. }), Some(groups)) => {
                groups.of_item.count() / BOUNDS_PER_PAIR
            }
            (Some(_), Some(groups)) => groups.of_item.count(),
            (Some(first), None) => first.k.min(items.len()),
            (None, _) if spec.cutoff.is_some() || !spec.items.keys.is_empty() => 1,
            (None, _) => items.len(),
        };
        // Each call sorts the items into their groups, so with keys there should be few.
        let is_grouped = !spec.items.keys.is_empty() && spec.key_test.is_equality();
        let most_values = if is_grouped { usize::MAX } else { MOST_QUERY_VALUES };
        let runs = with_float!(dtype_of(&query_vectors), Q => {
            Tensors::<Q>::new(spec.function.name, &query_vectors)?.runs_of_one_length()
        });
        let calls = runs.into_iter().flat_map(|(run, width)| {
            let most = (most_pairs(task) / pairs_of_query.max(1)).min(most_values / width.max(1));
            steps(run.len(), most.max(1))
                .map(move |it| (run.start + it.start..run.start + it.end, width))
        });
        let mut pending = Vec::from_iter(calls);
        pending.reverse();
        Ok(Self {
            query_vectors,
            labels: labels(spec, task, &items, queries)?,
            tie_keys: items.pieces.iter().map(|_| OnceLock::new()).collect(),
            is_pruned,
            is_whole: is_only && pending.len() == 1,
            has_cells_as_partitions: items.groups.is_some()
                && are_distinct(&spec.queries.partition, queries)?,
            vectors: None,
            pending,
            items,
        })
    }

    /// The pairs of the next call, if one is left. Without an ending of the first k, they have yet to pass the conditions.
    pub fn next_pairs(
        &mut self,
        task: &Task,
        columns: PairColumns<'_>,
    ) -> Result<Option<Vec<Neighbour>>> {
        while let Some((own, width)) = self.pending.pop() {
            if let Some(pairs) = self.probe(task, columns.spec, &own, width)? {
                return Ok(Some(pairs));
            }
            let vectors = match self.vectors.take().filter(|vectors| vectors.width == width) {
                Some(vectors) => vectors,
                None => {
                    let is_scan = columns.queries.len() <= SCANNED_QUERIES
                        && columns.spec.function.metric != Metric::L1
                        && self.items.groups.is_none();
                    self.items.vectors(columns.spec, task, width, is_scan)?
                }
            };
            let pairs =
                Call { share: self, task, columns, vectors: &vectors, own: own.clone() }.run()?;
            self.vectors = Some(vectors);
            if pairs.is_some() {
                return Ok(pairs);
            }
            let middle = own.start.midpoint(own.end);
            self.pending.extend([(middle..own.end, width), (own.start..middle, width)]);
            self.is_whole = false;
        }
        Ok(None)
    }

    /// The pairs that an index finds for the queries `own`. The few that it cannot answer are left pending.
    fn probe(
        &mut self,
        task: &Task,
        spec: &AllPairsSpec,
        own: &Range<usize>,
        width: usize,
    ) -> Result<Option<Vec<Neighbour>>> {
        if !self.is_pruned {
            return Ok(None);
        }
        let queries = self.query_vectors.slice(own.start, own.len());
        let Some(answers) = self.items.probe(spec, task, &queries, width)? else { return Ok(None) };
        let left = Vec::from_iter(
            own.clone()
                .zip(&answers)
                .filter(|(_, it)| it.is_none())
                .map(|(query, _)| (query..query + 1, width)),
        );
        if left.len() * ANSWERS_PER_MISS > own.len() {
            return Ok(None);
        }
        self.pending.extend(left);
        let among_all = |pair: Neighbour| Neighbour { query: own.start + pair.query, ..pair };
        Ok(Some(answers.into_iter().flatten().flatten().map(among_all).collect()))
    }

    /// The ending, if the kernel applies it and the conditions.
    pub fn first<'a>(&self, spec: &'a AllPairsSpec) -> Option<&'a First<BoundExpr>> {
        spec.first().filter(|_| self.is_pruned)
    }
}

/// Whether no two of `rows` have the same `keys`, if there are any.
fn are_distinct(keys: &[BoundExpr], rows: &RowSelection) -> Result<bool> {
    let key =
        |expr: &BoundExpr| SortKey { expr: expr.clone(), descending: false, nulls_first: false };
    let encoded = encode(&Vec::from_iter(keys.iter().map(key)), |key| key.on(rows))?;
    Ok(keys.is_empty() || HashSet::<_>::from_iter(&encoded).len() == rows.len())
}

fn dtype_of(vectors: &ArrayRef) -> FloatType {
    TensorType::widest(TensorType::of(vectors.data_type()))
}

fn most_pairs(task: &Task) -> usize {
    task.engine.memory.share(MOST_PAIRS * BYTES_PER_PAIR) / BYTES_PER_PAIR
}

fn labels(
    spec: &AllPairsSpec,
    task: &Task,
    items: &Items,
    queries: &RowSelection,
) -> Result<Option<Vec<u32>>> {
    let Some(ItemLabels { keys: known, .. }) = &items.labels else { return Ok(None) };
    let own = spec.queries.keys.iter().map(|key| key.on(queries)).collect::<Result<_>>()?;
    let (keys, memory) = ([known.clone(), own], task.engine.memory.open_account());
    let number = || KeyColumns::joined(&keys)?.codes(spec.key_test.matches_null(), &memory);
    let (codes, count) = (task.engine.in_parallel(number)?, known[0].len());
    // The known keys come first, in the order of their labels.
    if let KeyTest::Ordered { is_greater, or_equal } = spec.key_test {
        let (known, own) = codes.of_row.split_at(count);
        let meets = |item: u32, query: u32| {
            if item == query { or_equal } else { (item > query) == is_greater }
        };
        let label = |&query: &u32| known.partition_point(|&item| meets(item, query)) as u32;
        return Ok(Some(own.iter().map(label).collect()));
    }
    // No item has the label `count`.
    let label = |&code: &u32| match code {
        NO_CODE => count as u32,
        _ => codes.first_rows[code as usize].min(count as u32),
    };
    Ok(Some(codes.of_row[count..].iter().map(label).collect()))
}

struct Call<'a, T> {
    share: &'a Share<T>,
    task: &'a Task,
    columns: PairColumns<'a>,
    vectors: &'a Vectors<T>,
    /// Its queries. The kernel counts from the first of these.
    own: Range<usize>,
}

impl<T: Real> Call<'_, T> {
    /// `None` if there are too many pairs, which is never so for one query.
    fn run(&self) -> Result<Option<Vec<Neighbour>>> {
        let memory = self.task.engine.memory.open_account();
        let pairs = with_float!(dtype_of(&self.share.query_vectors), Q => {
            self.search((&self.probes::<Q>(&memory)?).into(), &memory)
        })?;
        Ok(pairs.map(|pairs| self.among_all(pairs)))
    }

    fn among_all(&self, mut pairs: Vec<Neighbour>) -> Vec<Neighbour> {
        if self.own.start > 0 {
            pairs.iter_mut().for_each(|pair| pair.query += self.own.start);
        }
        pairs
    }

    fn labels(&self) -> Option<Labels<'_>> {
        let Share { items, labels, .. } = self.share;
        Some(Labels {
            queries: &labels.as_ref()?[self.own.clone()],
            items: &items.labels.as_ref()?.of_item,
            owner: items.owner.as_ref(),
            test: self.columns.spec.key_test.of_labels(),
        })
    }

    /// Fails as the function would, if a pair that the plain plan scores has two lengths.
    fn probes<Q: Real>(&self, memory: &MemoryReservation) -> Result<FlatIndex<Q>> {
        let (spec, Vectors { width, misfits, .. }) = (self.columns.spec, self.vectors);
        let vectors = self.share.query_vectors.slice(self.own.start, self.own.len());
        let vectors = Tensors::<Q>::new(spec.function.name, &vectors)?;
        for query in
            (0..vectors.len()).filter(|&it| !misfits.is_empty() && vectors.if_sound(it).is_some())
        {
            let meets = |(position, _): &&(usize, usize)| {
                self.labels().is_none_or(|it| it.admit(query, *position))
            };
            for misfits in Vec::from_iter(misfits.iter().filter(meets)).chunks(CHUNK_ROWS) {
                let pair = |&&(position, _): &&(usize, usize)| Neighbour {
                    query,
                    position,
                    distance: None,
                };
                let pairs = self.among_all(misfits.iter().map(pair).collect());
                let conditions = &spec.conditions[..spec.plain_conditions];
                if let Some(&at) = self
                    .task
                    .engine
                    .in_parallel(|| self.columns.passing(conditions, &pairs))?
                    .first()
                {
                    return Err(spec.function.unequal_lengths(misfits[at].1, *width));
                }
            }
        }
        flat_index(&self.task.engine, *width, vec![part(vectors.packed(*width, memory)?)], memory)
    }

    fn search(
        &self,
        probes: Queries<'_>,
        memory: &MemoryReservation,
    ) -> Result<Option<Vec<Neighbour>>> {
        let Self { share, task, columns, .. } = self;
        let (spec, items, first) = (columns.spec, &share.items, share.first(columns.spec));
        let k = first.map_or(1, |first| first.k.clamp(1, items.len()));
        memory.try_grow(self.own.len() * k * BYTES_PER_PAIR)?;
        let selections = self
            .vectors
            .indexes
            .iter()
            .map(|(index, rows)| Selection { index, rows: rows.as_deref() });
        let selections = Vec::from_iter(selections);
        let values = |term: &BoundExpr| {
            term_values(term.on(&columns.queries.only(self.own.clone())), self.own.len())
        };
        let query_terms = Vec::from_iter(spec.queries.terms.iter().map(values));
        let formula = |score| Formula { score, items: &items.terms, queries: &query_terms };

        // The kernel goes on after a failure, with no answers from here.
        let failure = Mutex::new(None);
        let fail = |cause| {
            failure.lock().get_or_insert(cause);
        };
        let condition = |pairs: &[Neighbour]| {
            columns
                .passing(&spec.conditions, &self.among_all(pairs.to_vec()))
                .map_err(fail)
                .unwrap_or_default()
        };
        let score = first.and_then(|first| first.score.as_ref());
        let exact_scores = |pairs: &[Neighbour]| {
            let scores = score.and_then(|(_, it)| {
                columns.evaluate(it, &self.among_all(pairs.to_vec())).map_err(fail).ok()
            });
            scores.iter().flat_map(|scores| scores.as_primitive::<Float64Type>()).collect()
        };
        let tie_key = |position| {
            let (piece, index) = items.find(position);
            let encoded =
                || encode(&spec.items.ties, |key| items.pieces[piece].on(key)).map_err(fail).ok();
            share.tie_keys[piece].get_or_init(encoded).as_ref().map(|keys| keys.row(index).data())
        };
        let ties = |a, b| -> Ordering { tie_key(a).cmp(&tie_key(b)) };

        let expected =
            items.groups.as_ref().map_or(0, |groups| groups.of_item.count()).max(most_pairs(task));
        let list = PairList::new(if self.own.len() > 1 { HEADROOM * expected } else { usize::MAX });
        let ending = self.ending();
        let build = |k| {
            let order = first.map(|first| first.order).unwrap_or_default();
            let mut search = Search::new(spec.function.metric, order, k, probes, &selections)?
                .labelled(self.labels())?
                .cut_off(spec.cutoff.as_ref().map(formula))?
                .filtered((first.is_some() && !spec.conditions.is_empty()).then_some(&condition))?
                .breaking_ties((!spec.items.ties.is_empty()).then_some(&ties));
            if let Some((score, _)) = score {
                search = search.scored(formula(score), &exact_scores)?;
            }
            ending.map_or(Ok(search), |ending| search.ending(ending, &list))
        };
        let is_dense =
            first.and(spec.numbering()).is_some_and(|it| it.counting == Counting::DenseRank);
        let mut wanted = k;
        loop {
            let search = build(wanted).or_fail()?;
            let result = task.kernels.run(&task.engine, &search)?;
            let pairs = match ending {
                Some(_) => list.take(),
                None => Some(search.neighbours(&result).collect()),
            };
            // A dense rank counts values, so ties call for more pairs.
            let lacks_values = |own: &[Neighbour]| {
                let mut values = match score {
                    Some(_) => exact_scores(own),
                    None => own.iter().map(|pair| pair.distance).collect(),
                };
                values.dedup_by_key(|value| value.map(|it| it.canonical().to_bits()));
                own.len() >= wanted && own.len() < items.len() && values.len() < k
            };
            let lists = pairs.iter().filter(|_| is_dense && k > 1);
            let lists = lists.flat_map(|pairs| pairs.chunk_by(|a, b| a.query == b.query));
            let longest = lists.filter(|own| lacks_values(own)).map(<[_]>::len).max();
            let failure = failure.lock().take();
            match (failure, longest) {
                (None, Some(longest)) => wanted = HEADROOM * longest,
                (failure, _) => return failure.map_or(Ok(pairs), Err),
            }
        }
    }

    /// `None` for each query's first k.
    fn ending(&self) -> Option<Ending<'_>> {
        let (spec, items) = (self.columns.spec, &self.share.items);
        let Some(first) = self.share.first(spec) else { return Some(Ending::Threshold) };
        let Some(groups) = &items.groups else {
            return first.keeps_ties.then_some(Ending::WithTies);
        };
        Some(Ending::Cells(Cells {
            groups: &groups.of_item,
            is_per_query: !spec.queries.partition.is_empty(),
            keeps_ties: first.keeps_ties,
            needs_distances: first.shows_distance || first.keeps_ties || !self.share.is_whole,
            leaders: first
                .leaders
                .filter(|_| self.share.is_whole && self.share.has_cells_as_partitions),
        }))
    }
}
