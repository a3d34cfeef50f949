//! The conformance table's cases on graphs, and what the definitions give for them.

use std::collections::BTreeMap;

use compute_bridge::{
    Bfs, Cancel, Cdlp, Csr, Element, Network, PageRank, Pattern, Spgemm, Sssp, UNREACHED, Wcc,
};

use crate::cases::Expected;
use crate::conformance::Table;
use crate::support::Random;

/// The lightest of the edges between each pair.
type Edges = BTreeMap<(usize, usize), f64>;

/// Relaxes every edge until nothing changes.
fn fixed_point(mut values: Vec<f64>, edges: &Edges, offer: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    loop {
        let before = values.clone();
        for (&(from, to), &weight) in edges.iter().chain(edges.iter().rev()) {
            values[to] = values[to].min(offer(values[from], weight));
        }
        if values == before {
            return values;
        }
    }
}

/// A dense part with a hub, where BFS pulls; a long tail, where the host takes over; and strays.
pub fn lollipop(nodes: usize) -> (Vec<u32>, Vec<u32>, Vec<f64>) {
    let (random, head, tail_len) = (&mut Random(3), nodes / 2, nodes / 30);
    let within_head: Vec<_> = (0..6 * head)
        .map(|edge| (random.below(head), if edge < nodes / 5 { 1 } else { random.below(head) }))
        .collect();
    let tail = (head..head + tail_len).map(|node| (node - 1, node));
    let strays = (0..nodes / 4).map(|_| {
        (
            head + tail_len + random.below(head - tail_len),
            head + tail_len + random.below(head - tail_len),
        )
    });
    let (sources, targets): (Vec<_>, Vec<_>) = within_head
        .into_iter()
        .chain(tail)
        .chain(strays)
        .map(|(from, to)| (from as u32, to as u32))
        .unzip();
    let weights = random
        .values::<f64>(sources.len())
        .into_iter()
        .map(|weight| weight.max(-0.1).abs() * f64::from(weight > -0.9))
        .collect();
    (sources, targets, weights)
}

fn within(tolerance: f64, values: &[f64]) -> Vec<Expected> {
    values.iter().map(|&value| Expected { value, tolerance }).collect()
}

pub fn check_algorithms(table: &mut Table<'_>, nodes: usize) {
    let (sources, targets, weights) = lollipop(nodes);
    let edges_of = |undirected: bool| {
        let mut edges = Edges::new();
        for ((&from, &to), &weight) in sources.iter().zip(&targets).zip(&weights) {
            for pair in [(from as usize, to as usize)]
                .into_iter()
                .chain(undirected.then_some((to as usize, from as usize)))
            {
                edges.entry(pair).and_modify(|known| *known = known.min(weight)).or_insert(weight);
            }
        }
        edges
    };
    for undirected in [false, true] {
        let edges = edges_of(undirected);
        let source = sources[0] as usize;
        let start = || {
            Vec::from_iter((0..nodes).map(|node| if node == source { 0.0 } else { f64::INFINITY }))
        };
        let distances = fixed_point(start(), &edges, |from, weight| from + weight);
        let hops = fixed_point(start(), &edges, |from, _| from + 1.0);
        let components = fixed_point(
            (0..nodes).map(|node| node as f64).collect(),
            &edges_of(true),
            |from, _| from,
        );
        assert!(
            hops.iter().any(|&level| level.is_finite() && level as usize >= nodes / 30)
                && hops.contains(&f64::INFINITY)
        );

        let mut degrees = vec![0.0; nodes];
        edges.keys().for_each(|&(from, _)| degrees[from] += 1.0);
        let iterate_from = |restarts: &[f64], ranks: &[f64]| {
            let dangling: f64 =
                (0..nodes).filter(|&node| degrees[node] == 0.0).map(|node| ranks[node]).sum();
            let mut next = Vec::from_iter(restarts.iter().map(|it| (0.2 + 0.8 * dangling) * it));
            edges.keys().for_each(|&(from, to)| next[to] += 0.8 * ranks[from] / degrees[from]);
            next
        };
        let even = vec![1.0 / nodes as f64; nodes];
        let iterate = |ranks: &Vec<f64>| Some(iterate_from(&even, ranks));
        let ranks: Vec<_> = std::iter::successors(Some(even.clone()), iterate).take(30).collect();
        let change = |step: usize| {
            ranks[step].iter().zip(&ranks[step - 1]).map(|(a, b)| (a - b).abs()).sum::<f64>()
        };
        let settled = (1..).find(|&step| change(step) < 0.01).unwrap();

        let networks = [None, Some(&weights[..])]
            .map(|weights| Network::new(nodes, &sources, &targets, weights).unwrap());
        let [plain, weighted] =
            networks.each_ref().map(|it| if undirected { it.undirected() } else { it });
        let case = (nodes, undirected);
        let whole = |&value: &f64| if value.is_finite() { value as u32 } else { UNREACHED };
        let [levels, components] =
            [&hops, &components].map(|it| Vec::from_iter(it.iter().map(whole)));
        table.check_exactly(&Bfs::new(plain, &sources[..1]).unwrap(), &levels, case);
        table.check_exactly(&Wcc(plain), &components, case);
        table.check_exactly(&Sssp::new(weighted, &sources[..1]).unwrap(), &distances, case);
        table.check_exactly(&Sssp::new(plain, &sources[..1]).unwrap(), &hops, case);

        let several = [1, 5, nodes as u32 - 1];
        let nearest = |length: fn(f64) -> f64, limit: f64| {
            let start =
                (0..nodes as u32).map(|it| if several.contains(&it) { 0.0 } else { f64::INFINITY });
            let all = fixed_point(start.collect(), &edges, |from, weight| from + length(weight));
            Vec::from_iter(all.into_iter().map(|it| if it > limit { f64::INFINITY } else { it }))
        };
        let levels = Vec::from_iter(nearest(|_| 1.0, 2.0).iter().map(whole));
        table.check_exactly(&Bfs::new(plain, &several).unwrap().within(2.5), &levels, case);
        let search = Sssp::new(weighted, &several).unwrap().within(0.2);
        table.check_exactly(&search, &nearest(|weight| weight, 0.2), case);
        table.check_exactly(&Bfs::new(plain, &[]).unwrap(), &vec![UNREACHED; nodes], case);
        table.check_exactly(&Sssp::new(plain, &[]).unwrap(), &vec![f64::INFINITY; nodes], case);

        let mut restarts = vec![0.0; nodes];
        (restarts[1], restarts[5]) = (0.25, 0.75);
        let personal = (0..4).fold(ranks[0].clone(), |ranks, _| iterate_from(&restarts, &ranks));
        let op = PageRank::new(plain, 0.8, 4, 0.0).unwrap().personalised(&restarts).unwrap();
        table.check(&op, &within(1e-14, &personal), case);
        for (iterations, tolerance, step) in [(0, 0.0, 0), (3, 0.0, 3), (1000, 0.01, settled)] {
            let close = |&value: &f64| Expected { value, tolerance: 1e-12 * value };
            let op = PageRank::new(plain, 0.8, iterations, tolerance).unwrap();
            table.check(&op, &Vec::from_iter(ranks[step].iter().map(close)), (case, iterations));
        }

        let mut ends = vec![Vec::new(); nodes];
        for &(from, to) in edges.keys() {
            ends[from].push(to);
            ends[to].push(from);
        }
        let labels =
            (0..2).fold(Vec::from_iter(0..nodes as u32), |labels, _| voted(&labels, &ends));
        table.check_exactly(&Cdlp { network: plain, iterations: 2 }, &labels, case);
    }
}

/// Each node's commonest label among `ends`, or the smallest of several.
fn voted(labels: &[u32], ends: &[Vec<usize>]) -> Vec<u32> {
    let winner = |(&own, ends): (&u32, &Vec<usize>)| {
        let mut votes = BTreeMap::<u32, usize>::new();
        ends.iter().for_each(|&end| *votes.entry(labels[end]).or_default() += 1);
        votes.into_iter().rev().max_by_key(|&(_, count)| count).map_or(own, |(label, _)| label)
    };
    labels.iter().zip(ends).map(winner).collect()
}

const NODES: usize = 9;

/// The product of row-major matrices, of which `b` has `columns`.
fn times(a: &[f64], b: &[f64], columns: usize) -> Vec<f64> {
    let cell =
        |row: &[f64], column| row.iter().zip(b.chunks(columns)).map(|(a, b)| a * b[column]).sum();
    a.chunks(b.len() / columns)
        .flat_map(|row| (0..columns).map(move |column: usize| cell(row, column)))
        .collect()
}

/// The sparse product of a small graph with itself.
pub fn check_products<T: Element>(table: &mut Table<'_>) {
    let random = &mut Random(5);
    let [from, to] = [(); 2].map(|()| Vec::from_iter((0..25).map(|_| random.below(NODES) as u32)));
    let weights = random.values::<T>(25);
    let mut dense = vec![0.0; NODES * NODES];
    for ((&from, &to), weight) in from.iter().zip(&to).zip(&weights) {
        dense[to as usize * NODES + from as usize] += weight.widened();
    }
    let graph = Csr::from_entries((NODES, NODES), &to, &from, |at| Some(weights[at])).unwrap();
    let rounding = 100.0 * T::epsilon().widened();

    let pattern = || Pattern::of(&graph, &graph, &Cancel::default(), |_| Ok(())).unwrap();
    let (square, [rows, columns]) = (times(&dense, &dense, NODES), pattern().into_cells());
    let cells = Vec::from_iter(
        rows.iter().zip(columns).map(|(&i, j)| square[i as usize * NODES + j as usize]),
    );
    assert_eq!(cells.len(), square.iter().filter(|&&cell| cell != 0.0).count());
    table.check(
        &Spgemm::new(&graph, &graph, Some(&pattern())).unwrap(),
        &within(rounding, &cells),
        T::DTYPE,
    );
    let every_cell = Spgemm::new(&graph, &graph, None).unwrap();
    table.check(&every_cell, &within(rounding, &square), T::DTYPE);
}
