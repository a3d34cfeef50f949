//! Searches whose answers are known from sorting every pair.

use compute_bridge::{
    Bridge, Device, Element, FilteredLists, FlatIndex, GpuOptions, InvertedLists, Labels, Metric,
    Order, Part, Placement, Probing, RowList, Search, Selection, norm,
};

use crate::conformance::Table;
use crate::support::{Random, gpu_bridge};

pub const METRICS: [Metric; 4] = [Metric::L2, Metric::L1, Metric::Cosine, Metric::InnerProduct];

/// A query, a position, and the bits of their distance.
pub type Found = (usize, usize, Option<u64>);

pub fn found<T: Element>(search: &Search<'_, T>, result: &[u64]) -> Vec<Found> {
    search
        .neighbours(result)
        .map(|one| (one.query, one.position, one.distance.map(f64::to_bits)))
        .collect()
}

#[derive(Debug, Clone, Copy)]
pub struct SearchCase {
    metric: Metric,
    order: Order,
    /// The numbers of queries and of items, their length, and k.
    sizes: [usize; 4],
    /// With awkward vectors, a filter, labels and a tie-break.
    is_awkward: bool,
}

pub fn search_cases() -> Vec<SearchCase> {
    let sizes = [[1, 2100, 12, 10], [7, 600, 5, 3], [131, 150, 36, 2], [2, 20, 33, 50]];
    let case = |number: usize| SearchCase {
        metric: METRICS[number % 4],
        order: Order {
            descending: number.is_multiple_of(3),
            nulls_first: number.is_multiple_of(5),
            nan_is_least: number % 4 > 1,
        },
        sizes: sizes[(number + number / 4) % 4],
        is_awkward: number >= 4,
    };
    (0..12).map(case).collect()
}

pub fn index<T: Element>(vectors: &[Option<Vec<T>>], width: usize) -> FlatIndex<T> {
    let part = |vectors: &[Option<Vec<T>>]| Part {
        values: Box::new(Vec::from_iter(
            vectors.iter().flat_map(|vector| vector.clone().unwrap_or(vec![T::one(); width])),
        )),
        rows: vectors.len(),
        nulls: (0..vectors.len()).filter(|&row| vectors[row].is_none()).collect(),
    };
    FlatIndex::new(width, vectors.chunks(250).map(part).collect()).unwrap().lasting()
}

/// Awkward ones have NULLs, NaNs, twins and extreme magnitudes among them.
pub fn vectors<T: Element>(
    random: &mut Random,
    [count, width]: [usize; 2],
    is_awkward: bool,
) -> Vec<Option<Vec<T>>> {
    let common: Vec<T> = Random(5).values(width);
    let scaled = |values: &[T], scale: T| Some(values.iter().map(|&value| value * scale).collect());
    let vector =
        |_| match (random.values::<T>(width), if is_awkward { random.below(40) } else { 39 }) {
            (_, 0) => None,
            (values, 1) => scaled(&values, T::zero()),
            (values, 2) => scaled(&values, T::nan()),
            (values, 3) => scaled(&values, T::infinity()),
            (values, 4) => scaled(&values, T::max_value()),
            (values, 5) => scaled(&values, T::min_positive_value()),
            (values, 6) => scaled(&values, T::rounded(1e10)),
            (_, 7..12) => Some(common.clone()),
            (values, 12..25) => Some(
                common.iter().zip(values).map(|(&x, noise)| x + noise * T::epsilon()).collect(),
            ),
            (values, 25..30) => Some(
                common.iter().zip(values).map(|(&x, noise)| x + noise * T::rounded(0.02)).collect(),
            ),
            (values, _) => Some(values),
        };
    (0..count).map(vector).collect()
}

impl SearchCase {
    pub fn with<T: Element>(&self, check: impl FnOnce(&Search<'_, T>, &[Found])) {
        let Self { metric, order, sizes: [queries, items, width, k], is_awkward } = *self;
        let random = &mut Random(77);
        let items = vectors::<T>(random, [items, width], is_awkward);
        let queries = vectors::<f64>(random, [queries, width], is_awkward);
        let (front, back) = items.split_at(items.len() / 3 * 2);
        let rows: Vec<u32> =
            (0..front.len() as u32).filter(|_| !is_awkward || random.below(4) > 0).collect();
        let selected: Vec<_> = rows.iter().map(|&row| &front[row as usize]).chain(back).collect();
        let labels = |len: usize| Vec::from_iter((0..len as u32).map(|row| row % 7));
        let (query_labels, item_labels) = (labels(queries.len()), labels(selected.len()));
        let later_first = |a: usize, b: usize| b.cmp(&a);

        let mut expected = Vec::new();
        for (query, vector) in queries.iter().enumerate() {
            let distance =
                |position: usize| metric.between(selected[position].as_ref()?, vector.as_ref()?);
            let admitted = (0..selected.len())
                .filter(|&position| !is_awkward || item_labels[position] != query_labels[query]);
            let mut pairs: Vec<_> =
                admitted.map(|position| (position, distance(position))).collect();
            if is_awkward {
                pairs.reverse();
            }
            let key = |&it: &f64| if it.is_nan() && order.nan_is_least { -it } else { it };
            pairs.sort_by(|(_, a), (_, b)| match (a, b) {
                (Some(a), Some(b)) if order.descending => key(b).total_cmp(&key(a)),
                (Some(a), Some(b)) => key(a).total_cmp(&key(b)),
                _ => (a.is_some() == order.nulls_first).cmp(&(b.is_some() == order.nulls_first)),
            });
            expected.extend(
                pairs
                    .into_iter()
                    .take(k)
                    .map(|(position, distance)| (query, position, distance.map(f64::to_bits))),
            );
        }

        let front = index(front, width);
        front.add_codes();
        let back = index(back, width);
        let queries = index(&queries, width);
        let rows = RowList::new(rows).unwrap();
        let items = [
            Selection { index: &front, rows: is_awkward.then_some(&rows) },
            Selection { index: &back, rows: None },
        ];
        let search = Search::new(metric, order, k, &queries, &items).unwrap();
        let labels = is_awkward.then_some(Labels {
            queries: &query_labels,
            items: &item_labels,
            owner: None,
            test: compute_bridge::LabelTest::Unequal,
        });
        check(
            &search.breaking_ties(is_awkward.then_some(&later_first)).labelled(labels).unwrap(),
            &expected,
        );
    }
}

#[test]
fn distances_neither_overflow_nor_underflow_on_the_way() {
    for scale in [2f64.powi(-1000), 2f64.powi(-530), 1.0, 2f64.powi(1000)] {
        let [a, b] = [[3.0 * scale, 0.0], [0.0, 4.0 * scale]];
        assert_eq!(Metric::L2.between(&a, &b), Some(5.0 * scale));
        assert_eq!(Metric::L1.between(&a, &b), Some(7.0 * scale));
        assert_eq!(Metric::Cosine.between(&[3.0 * scale, 4.0 * scale], &[1.0f32, 0.0]), Some(0.4));
        assert_eq!(Metric::InnerProduct.between(&[scale, scale], &[scale, -scale]), Some(0.0));
    }
    let tiny = [2f64.powi(-540); 64];
    assert_eq!(Metric::InnerProduct.between(&tiny, &tiny), Some(f64::from_bits(1)));
}

/// Here every row is a hit in every round, so the device's list overflows and the host's is crowded.
#[test]
fn rows_that_all_tie_are_ranked_and_stay_on_the_device() {
    let Some(bridge) =
        gpu_bridge(GpuOptions { max_binding_bytes: Some(32 << 10), ..Default::default() })
    else {
        return;
    };
    let items = index(&vec![Some(vec![1.0f32]); 4000], 1);
    let queries = index(&vec![Some(vec![3.0]); 5], 1);
    let (items, by_remainder) =
        ([Selection { index: &items, rows: None }], |a: usize, b: usize| {
            ((a + 1) % 1999).cmp(&((b + 1) % 1999))
        });
    let search = Search::new(Metric::L2, Order::default(), 2, &queries, &items)
        .unwrap()
        .breaking_ties(Some(&by_remainder));
    let expected: Vec<Found> = (0..5)
        .flat_map(|query| [1998, 3997].map(|position| (query, position, Some(2f64.to_bits()))))
        .collect();
    assert_eq!(
        found(&search, &Bridge::default().run(&search, Placement::Cpu).unwrap().0),
        expected
    );
    for uploaded in [32_020, 20] {
        let (result, decision) = bridge.run(&search, Placement::Gpu).unwrap();
        assert_eq!((decision.device, decision.phases.bytes_uploaded), (Device::Gpu, uploaded));
        assert_eq!(found(&search, &result), expected);
    }
}

#[test]
fn codes_are_read_until_they_fail_to_tell_the_rows_apart() {
    let Some(bridge) = gpu_bridge(GpuOptions::default()) else { return };
    for (offset, placement) in
        [0.0, 300.0].into_iter().flat_map(|it| [(it, Placement::Gpu), (it, Placement::Cpu)])
    {
        let mut rows = vectors::<f32>(&mut Random(4), [5000, 60], false);
        rows.iter_mut().flatten().flatten().for_each(|value| *value += offset);
        let (plain, coded, query) = (index(&rows, 60), index(&rows, 60), index(&rows[..1], 60));
        coded.add_codes();
        let run = |index, placement| {
            let items = [Selection { index, rows: None }];
            let search = Search::new(Metric::L2, Order::default(), 5, &query, &items).unwrap();
            let (result, decision) = bridge.run(&search, placement).unwrap();
            (found(&search, &result), decision)
        };
        let (expected, (pairs, first)) = (run(&plain, Placement::Cpu).0, run(&coded, placement));
        assert_eq!((pairs, first.device == Device::Gpu), (expected, placement == Placement::Gpu));
        assert!(first.shape.contains("in 8 bits"));
        assert!(offset > 0.0 || first.phases.bytes_uploaded < 5000 * 70);
        assert_eq!(run(&coded, placement).1.shape.contains("in 8 bits"), offset == 0.0);
    }
}

/// With all lists probed, the few candidates hold the first k of the rows that pass.
pub fn check_probing(table: &mut Table<'_>) {
    let (rows, width, lists, k) = (900, 21, 6, 4);
    for (metric, queries) in [(Metric::L2, 11), (Metric::Cosine, 2), (Metric::InnerProduct, 2)] {
        let mut values = Random(3).values::<f32>((rows + queries) * width);
        for vector in values.chunks_mut(width).filter(|_| metric == Metric::Cosine) {
            let length = norm(vector) as f32;
            vector.iter_mut().for_each(|value| *value /= length);
        }
        let (vector, centroids) =
            (|row: u32| &values[row as usize * width..][..width], &values[..lists * width]);
        let members = (0..rows as u32).map(|row| (row % lists as u32, row)).collect();
        let own = InvertedLists::new(metric, (centroids, width), members, vector);
        let (even_rows, found, queries) =
            (vec![0x55; rows], Default::default(), &values[rows * width..]);
        let parts =
            [FilteredLists { lists: own.borrowed(), passing: Some(&even_rows[..]), owner: None }];
        let probing = Probing {
            metric,
            width,
            centroids,
            parts: &parts,
            queries,
            k,
            probes_for: &|_| Some(lists),
            most_remote: f32::INFINITY,
            found: &found,
        };
        table.judge(&probing.checked().unwrap(), metric, |_, label| {
            for (query, candidates) in queries.chunks(width).zip(found.lock().iter()) {
                let sign = if metric == Metric::InnerProduct { -1.0 } else { 1.0 };
                let key = |row: &u32| sign * metric.between(vector(*row), query).unwrap();
                let mut ranked = Vec::from_iter((0..rows as u32).step_by(2));
                ranked.sort_by(|a, b| key(a).total_cmp(&key(b)));
                let candidates = candidates.as_ref().unwrap();
                assert!(ranked[..k].iter().all(|&row| candidates.contains(&(0, row))), "{label}");
                assert!(
                    candidates.len() < 5 * k && candidates.iter().all(|it| it.1 % 2 == 0),
                    "{label}"
                );
            }
        });
    }
}
