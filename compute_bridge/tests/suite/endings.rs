//! Searches with scores, conditions, groups and other endings, against a sort of every pair.

use compute_bridge::Function::{Add, Exp, Multiply, Subtract};
use compute_bridge::Score::{Call, Distance, Item, Query};
use compute_bridge::{
    Cells, Element, Ending, Formula, Grouping, ItemTerms, Labels, Leaders, Neighbour, Order,
    PairList, Search, Selection,
};

use crate::conformance::Table;
use crate::searches::{Found, METRICS, index, vectors};
use crate::support::Random;

const K: usize = 3;
const GROUPS: usize = 40;

fn sorted(pairs: impl IntoIterator<Item = Neighbour>) -> Vec<Found> {
    let found = |it: Neighbour| (it.query, it.position, it.distance.map(f64::to_bits));
    let mut pairs = Vec::from_iter(pairs.into_iter().map(found));
    pairs.sort();
    pairs
}

/// The first `k` of each partition by `score`, with NULLs last, and with their peers if `has_ties`.
fn first(
    pairs: impl Iterator<Item = Neighbour>,
    partition: impl Fn(&Neighbour) -> usize,
    score: impl Fn(&Neighbour) -> Option<f64>,
    (k, has_ties): (usize, bool),
) -> Vec<Found> {
    let key = |pair: &Neighbour| {
        let bits = score(pair).map(|it| if it.is_nan() { f64::NAN } else { it + 0.0 }.to_bits());
        bits.map_or(u64::MAX, |it| if it >> 63 == 0 { it | 1 << 63 } else { !it })
    };
    let mut pairs = Vec::from_iter(pairs);
    pairs.sort_by_key(|it| (partition(it), key(it), it.query, it.position));
    let partitions = pairs.chunk_by(|a, b| partition(a) == partition(b));
    sorted(partitions.flat_map(|all| {
        let last = k.min(all.len()) - 1;
        let peers = all[last + 1..].iter().take_while(|it| has_ties && key(it) == key(&all[last]));
        all[..=last + peers.count()].iter().copied()
    }))
}

pub fn check_endings<T: Element>(table: &mut Table<'_>, number: usize) {
    let (metric, random) = (METRICS[number % 4], &mut Random(number as u64 + 3));
    let (count, rows, width) = [(2, 700, 8), (9, 300, 5), (37, 200, 12)][number % 3];
    let items = vectors::<T>(random, [rows, width], number > 0);
    let queries = vectors::<f64>(random, [count, width], number > 2);
    let pair = |query: usize, position: usize| {
        let both = items[position].as_ref().zip(queries[query].as_ref());
        Neighbour { query, position, distance: both.and_then(|(a, b)| metric.between(a, b)) }
    };
    let all = || (0..count).flat_map(|query| (0..rows).map(move |position| pair(query, position)));
    let (item_index, query_index) = (index(&items, width), index(&queries, width));
    item_index.add_codes();
    let (selections, list) =
        ([Selection { index: &item_index, rows: None }], PairList::new(1 << 20));
    let search = |k| Search::new(metric, Order::default(), k, &query_index, &selections).unwrap();
    let (by_query, by_distance) = (|it: &Neighbour| it.query, |it: &Neighbour| it.distance);

    let mut check = |name: &str, search: Search<'_, T>, expected: Vec<Found>| {
        table.judge(&search, (name, number), |out, label| {
            let found = list.take().unwrap_or_else(|| search.neighbours(out).collect());
            assert_eq!(sorted(found), expected, "{label}");
        });
        list.take();
    };
    let with_ties = search(K).ending(Ending::WithTies, &list).unwrap();
    check("ties", with_ties, first(all(), by_query, by_distance, (K, true)));

    let groups = Vec::from_iter((0..rows).map(|row| (row / 3 % GROUPS) as u32));
    for is_per_query in [true, false] {
        let cells = Cells {
            groups: &Grouping::new(groups.clone()),
            is_per_query,
            keeps_ties: true,
            needs_distances: true,
            leaders: None,
        };
        let cell = |it: &Neighbour| {
            groups[it.position] as usize + usize::from(is_per_query) * GROUPS * it.query
        };
        let in_cells = search(1).ending(Ending::Cells(cells), &list).unwrap();
        check("cells", in_cells, first(all(), cell, by_distance, (1, true)));
    }

    // Within groups, and under a condition that rejects the very nearest rows.
    let passes = |it: &Neighbour| it.distance.is_some_and(|it| it.abs() > 0.1);
    let condition =
        |pairs: &[Neighbour]| (0..pairs.len()).filter(|&it| passes(&pairs[it])).collect();
    let [of_queries, of_items] =
        [count, rows].map(|len| Vec::from_iter((0..len as u32).map(|it| it % 4)));
    let labels = Labels {
        queries: &of_queries,
        items: &of_items,
        owner: None,
        test: compute_bridge::LabelTest::Equal,
    };
    let meeting = all().filter(|it| labels.admit(it.query, it.position) && passes(it));
    let filtered = search(K).labelled(Some(labels)).unwrap().filtered(Some(&condition)).unwrap();
    check("a condition", filtered, first(meeting, by_query, by_distance, (K, false)));

    // So few pairs pass that a device's first guess keeps too few of them.
    let is_rare = |it: &Neighbour| (it.query + it.position).is_multiple_of(50);
    let condition =
        |pairs: &[Neighbour]| (0..pairs.len()).filter(|&it| is_rare(&pairs[it])).collect();
    let rare = search(K).filtered(Some(&condition)).unwrap();
    check(
        "a picky condition",
        rare,
        first(all().filter(is_rare), by_query, by_distance, (K, false)),
    );

    // A NaN among the terms stands for NULL.
    let mut weights = random.values::<f64>(rows);
    weights[7] = f64::NAN;
    let (item_terms, factors) = (ItemTerms::new(&[weights.clone()]), [random.values::<f64>(count)]);
    let formula = |score| Formula { score, items: &item_terms, queries: &factors };
    let score = Call(Add, vec![Call(Multiply, vec![Distance, Query(0)]), Call(Exp, vec![Item(0)])]);
    let exact = |it: &Neighbour| {
        let weight = Some(weights[it.position]).filter(|it| !it.is_nan())?;
        Some(it.distance? * factors[0][it.query] + weight.exp())
    };
    let exact_scores = |pairs: &[Neighbour]| pairs.iter().map(exact).collect();
    let scored = search(K).scored(formula(&score), &exact_scores).unwrap();
    check("a score", scored, first(all(), by_query, exact, (K, false)));

    for limit in [Query(0), Item(0)] {
        let is_within = |it: &Neighbour| {
            let most = if limit == Item(0) { weights[it.position] } else { factors[0][it.query] };
            it.distance.is_some_and(|distance| distance <= most)
        };
        let cutoff = Call(Subtract, vec![Distance, limit.clone()]);
        let threshold = search(1).cut_off(Some(Formula { score: &cutoff, ..formula(&score) }));
        let threshold = threshold.unwrap().ending(Ending::Threshold, &list).unwrap();
        let expected = sorted(all().filter(is_within));
        table.judge(&threshold, ("a threshold", number), |_, label| {
            let found = list.take().unwrap();
            assert!(found.len() < count * rows, "{label} screens out nothing");
            assert_eq!(sorted(found.into_iter().filter(is_within)), expected, "{label}");
        });
    }
}

/// The leading groups come whole and exact, and most others are left out.
pub fn check_leaders<T: Element>(table: &mut Table<'_>, number: usize, order: Order) {
    let (metric, random) = (METRICS[number % 4], &mut Random(number as u64 + 9));
    let (count, group_count) =
        if table.is_cramped { (3, 96) } else { [(3, 800), (20, 200), (37, 200)][number % 3] };
    let (rows, width) = (3 * group_count, 8);
    // Groups come in fours that differ only by rounding, so the last leader has a close rival.
    let mut items = Vec::new();
    for vector in vectors::<T>(random, [rows / 4, width], false).into_iter().flatten() {
        items.extend((0..4).map(|_| {
            let noisy = vector.iter().zip(random.values::<T>(width));
            Some(Vec::from_iter(noisy.map(|(&x, noise)| x + noise * T::epsilon())))
        }));
    }
    items[5] = None;
    let queries = vectors::<f64>(random, [count, width], false);
    let groups = Vec::from_iter((0..rows).map(|row| (row % group_count) as u32));
    let pair = |at: usize| {
        let (query, position) = (at / rows, at % rows);
        let both = items[position].as_ref().zip(queries[query].as_ref());
        Neighbour { query, position, distance: both.and_then(|(a, b)| metric.between(a, b)) }
    };
    let cell = |it: &Neighbour| it.position % group_count + group_count * it.query;
    let key = |it: &Neighbour| it.distance.map(|it| if order.descending { -it } else { it });
    let best = first((0..count * rows).map(pair), cell, key, (1, true));
    let of_group = |pairs: &[Found], group| {
        Vec::from_iter(pairs.iter().copied().filter(|it| it.1 % group_count == group))
    };
    let sum = |group| {
        let mut pairs = of_group(&best, group);
        pairs.dedup_by_key(|it| it.0);
        pairs.iter().filter_map(|it| it.2).map(f64::from_bits).sum::<f64>()
    };
    let mut ranking = Vec::from_iter((0..group_count).map(|group| (sum(group), group)));
    ranking.sort_by(|a, b| a.0.total_cmp(&b.0));
    let descending = number >= 2;
    let wanted = if descending { &ranking[group_count - K..] } else { &ranking[..K] };

    // Each selection takes a round of its own, and every group has rows in both.
    let halves = [&items[..rows / 2], &items[rows / 2..]].map(|half| index(half, width));
    let selections = halves.each_ref().map(|index| Selection { index, rows: None });
    let (query_index, list) = (index(&queries, width), PairList::new(1 << 20));
    let leaders = Some(Leaders { k: K, descending });
    let cells = Cells {
        groups: &Grouping::new(groups.clone()),
        is_per_query: true,
        keeps_ties: true,
        needs_distances: true,
        leaders,
    };
    let search = Search::new(metric, order, 1, &query_index, &selections).unwrap();
    table.judge(
        &search.ending(Ending::Cells(cells), &list).unwrap(),
        ("leaders", number, order),
        |_, label| {
            let found = sorted(list.take().unwrap());
            assert!(found.len() < best.len() / 4, "{label} leaves no group out");
            for &(_, group) in wanted {
                assert_eq!(of_group(&found, group), of_group(&best, group), "{label}");
            }
        },
    );
}
