//! Weighted ranks and the sampled product, on both devices.

use compute_bridge::{Bridge, Device, Op, Placement};
use compute_bridge::{GpuOptions, Network, PageRank};

use crate::graph_cases::lollipop;
use crate::support::gpu_bridge;

/// The CPU, the GPU, and the GPU with bounds checks and short dispatches.
pub fn bridges() -> Vec<(Bridge, Device)> {
    let checked =
        GpuOptions { checked_shaders: true, max_workgroups: Some(3), ..Default::default() };
    let on_gpu = [GpuOptions::default(), checked].into_iter().filter_map(gpu_bridge);
    [(Bridge::default(), Device::Cpu)]
        .into_iter()
        .chain(on_gpu.map(|bridge| (bridge, Device::Gpu)))
        .collect()
}

pub fn run<O: Op>((bridge, device): &(Bridge, Device), op: O) -> Vec<O::Output> {
    let (values, decision) = bridge
        .run(&op, if *device == Device::Gpu { Placement::Gpu } else { Placement::Cpu })
        .unwrap();
    assert_eq!(decision.device, *device, "{decision}");
    values.to_vec()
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
        let network = Network::adding_weights(nodes, &sources, &targets, Some(&weights)).unwrap();
        let network = if undirected { network.undirected() } else { &network };
        for bridge in &bridges {
            let found = run(bridge, PageRank::new(network, 0.8, 5, 0.0).unwrap());
            assert!(found.iter().zip(&ranks).all(|(a, b)| (a / b - 1.0).abs() < 1e-12));
        }
    }
}
