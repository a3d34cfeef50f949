//! The graph algorithms and the sampled product on both devices, against plain references.

use std::collections::BTreeMap;

use compute_bridge::analytics::{Bfs, Network, PageRank, Sssp, UNREACHED, Wcc, whole_numbers};
use compute_bridge::{Bridge, BridgeOptions, Device, Matrix, Op, PairProducts, Placement};

use crate::support::{Random, gpu_bridge};

/// The CPU, the GPU, and the GPU with bounds checks and short dispatches.
pub fn bridges() -> Vec<(Bridge, Device)> {
    let checked =
        BridgeOptions { checked_shaders: true, max_workgroups: Some(3), ..Default::default() };
    let on_gpu = [BridgeOptions::default(), checked].into_iter().filter_map(gpu_bridge);
    [(Bridge::default(), Device::Cpu)]
        .into_iter()
        .chain(on_gpu.map(|bridge| (bridge, Device::Gpu)))
        .collect()
}

pub fn run<O: Op>((bridge, device): &(Bridge, Device), op: O) -> Vec<O::Element> {
    let (values, decision) = bridge
        .run(&op, if *device == Device::Gpu { Placement::Gpu } else { Placement::Cpu })
        .unwrap();
    assert_eq!(decision.device, *device, "{decision}");
    values.to_vec()
}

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
fn lollipop(nodes: usize) -> (Vec<u32>, Vec<u32>, Vec<f64>) {
    let (random, head) = (&mut Random(3), nodes / 2);
    let within_head: Vec<_> = (0..6 * head)
        .map(|edge| (random.below(head), if edge < 600 { 1 } else { random.below(head) }))
        .collect();
    let tail = (head..head + 100).map(|node| (node - 1, node));
    let strays = (0..nodes / 4)
        .map(|_| (head + 100 + random.below(head - 100), head + 100 + random.below(head - 100)));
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

#[test]
fn searches_components_and_ranks_match_their_definitions() {
    let (nodes, bridges) = (3000, bridges());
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
            hops.iter().any(|&level| (100.0..200.0).contains(&level))
                && hops.contains(&f64::INFINITY)
        );

        let mut degrees = vec![0.0; nodes];
        edges.keys().for_each(|&(from, _)| degrees[from] += 1.0);
        let iterate = |ranks: &Vec<f64>| {
            let dangling: f64 =
                (0..nodes).filter(|&node| degrees[node] == 0.0).map(|node| ranks[node]).sum();
            let mut next = vec![(0.2 + 0.8 * dangling) / nodes as f64; nodes];
            edges.keys().for_each(|&(from, to)| next[to] += 0.8 * ranks[from] / degrees[from]);
            Some(next)
        };
        let ranks: Vec<_> = std::iter::successors(Some(vec![1.0 / nodes as f64; nodes]), iterate)
            .take(30)
            .collect();
        let change = |step: usize| {
            ranks[step].iter().zip(&ranks[step - 1]).map(|(a, b)| (a - b).abs()).sum::<f64>()
        };
        let settled = (1..).find(|&step| change(step) < 0.01).unwrap();

        let [plain, weighted] = [None, Some(&weights[..])]
            .map(|weights| Network::new(nodes, &sources, &targets, weights, undirected).unwrap());
        for bridge in &bridges {
            let whole = |result: Vec<f32>| {
                Vec::from_iter(
                    whole_numbers(&result)
                        .iter()
                        .map(|&n| if n == UNREACHED { f64::INFINITY } else { n.into() }),
                )
            };
            assert!(whole(run(bridge, Bfs::new(&plain, source).unwrap())) == hops);
            assert!(whole(run(bridge, Wcc(&plain))) == components);
            assert!(run(bridge, Sssp::new(&weighted, source).unwrap()) == distances);
            assert!(run(bridge, Sssp::new(&plain, source).unwrap()) == hops);
            for (iterations, tolerance, expected) in
                [(0, 0.0, 0), (3, 0.0, 3), (1000, 0.01, settled)]
            {
                let found = run(bridge, PageRank::new(&plain, 0.8, iterations, tolerance).unwrap());
                assert!(
                    found.iter().zip(&ranks[expected]).all(|(a, b)| (a / b - 1.0).abs() < 1e-12),
                    "{iterations} iterations"
                );
            }
        }
    }
}

#[test]
fn weighted_ranks_add_duplicates_and_count_a_self_loop_once() {
    let (nodes, bridges) = (400, bridges());
    let (mut sources, mut targets, mut weights) = lollipop(nodes);
    sources.push(7);
    targets.push(7);
    weights.push(0.5);
    for undirected in [false, true] {
        let mut edges = Vec::new();
        for ((&from, &to), &weight) in sources.iter().zip(&targets).zip(&weights) {
            edges.push((from as usize, to as usize, weight));
            edges.extend((undirected && from != to).then_some((
                to as usize,
                from as usize,
                weight,
            )));
        }
        let mut totals = vec![0.0; nodes];
        edges.iter().for_each(|&(from, _, weight)| totals[from] += weight);
        let mut ranks = vec![1.0 / nodes as f64; nodes];
        for _ in 0..5 {
            let dangling: f64 =
                (0..nodes).filter(|&at| totals[at] == 0.0).map(|at| ranks[at]).sum();
            let mut next = vec![(0.2 + 0.8 * dangling) / nodes as f64; nodes];
            for &(from, to, weight) in edges.iter().filter(|edge| edge.2 > 0.0) {
                next[to] += 0.8 * ranks[from] * weight / totals[from];
            }
            ranks = next;
        }
        let network =
            Network::adding_weights(nodes, &sources, &targets, Some(&weights), undirected).unwrap();
        for bridge in &bridges {
            let found = run(bridge, PageRank::new(&network, 0.8, 5, 0.0).unwrap());
            assert!(found.iter().zip(&ranks).all(|(a, b)| (a / b - 1.0).abs() < 1e-12));
        }
    }
}

#[test]
fn pair_products_keep_f64_accuracy() {
    let random = &mut Random(9);
    let (single, mut double) = (random.values::<f32>(50 * 21), random.values::<f64>(50 * 21));
    double[..2].copy_from_slice(&[1e200, 1e200]);
    double[21..23].copy_from_slice(&[1e200, -1e200]);
    let rows = [0, 1].map(|first| {
        Vec::from_iter([first].into_iter().chain((0..200).map(|_| 2 + random.below(48) as u32)))
    });
    let widened: Vec<f64> = single.iter().map(|&value| value.into()).collect();
    let single = Matrix::new(&single, 50, 21).unwrap();
    let wide = Matrix::new(&double, 50, 21).unwrap();
    for bridge in &bridges() {
        let rows = [&rows[0][..], &rows[1]];
        let of_double = run(bridge, PairProducts::new([wide; 2], rows).unwrap());
        assert!(of_double[0].abs() < 21.0, "{}", of_double[0]);
        for (values, found) in [
            (&widened, run(bridge, PairProducts::new([single; 2], rows).unwrap())),
            (&double, of_double),
        ] {
            for pair in 1..found.len() {
                let expected: f64 = (0..21)
                    .map(|at| {
                        values[rows[0][pair] as usize * 21 + at]
                            * values[rows[1][pair] as usize * 21 + at]
                    })
                    .sum();
                assert!((found[pair] - expected).abs() < 1e-14);
            }
        }
    }
}
