//! The conformance table's cases on the structure of graphs, each against its definition.

use compute_bridge::{Betweenness, Jaccard, KCore, Leiden, Network, Scc, ShortestPaths, Triangles};
use rayon::prelude::*;

use crate::cases::Expected;
use crate::conformance::Table;
use crate::support::Random;

/// A graph as a matrix, in which infinity is no edge.
struct Graph {
    network: Network,
    weights: Vec<Vec<f64>>,
}

impl Graph {
    fn new(nodes: usize, edges: &[[usize; 2]], weights: Option<&[f64]>) -> Self {
        let mut matrix = vec![vec![f64::INFINITY; nodes]; nodes];
        for (at, &[from, to]) in edges.iter().enumerate() {
            matrix[from][to] = matrix[from][to].min(weights.map_or(1.0, |it| it[at]));
        }
        let [from, to] = [0, 1].map(|end| Vec::from_iter(edges.iter().map(|it| it[end] as u32)));
        Self { network: Network::new(nodes, &from, &to, weights).unwrap(), weights: matrix }
    }

    fn nodes(&self) -> std::ops::Range<usize> {
        0..self.weights.len()
    }

    fn has(&self, from: usize, to: usize) -> bool {
        self.weights[from][to].is_finite()
    }

    fn neighbours(&self, node: usize) -> Vec<usize> {
        self.nodes()
            .filter(|&it| it != node && (self.has(node, it) || self.has(it, node)))
            .collect()
    }

    /// The distance between each pair, and its number of shortest paths, after Floyd and Warshall.
    fn paths(&self) -> Vec<Vec<(f64, f64)>> {
        let edge = |&weight: &f64| (weight, f64::from(weight.is_finite()));
        let mut paths =
            Vec::from_iter(self.weights.iter().map(|row| Vec::from_iter(row.iter().map(edge))));
        self.nodes().for_each(|node| paths[node][node] = (0.0, 0.0));
        for via in self.nodes() {
            for from in self.nodes() {
                for to in self.nodes() {
                    let (first, second) = (paths[from][via], paths[via][to]);
                    let (offer, known) =
                        ((first.0 + second.0, first.1 * second.1), &mut paths[from][to]);
                    if offer.0 < known.0 {
                        *known = offer;
                    } else if offer.0 == known.0 {
                        known.1 += offer.1;
                    }
                }
            }
        }
        paths
    }
}

/// Low nodes have the most edges. The last `tail` nodes are a chain, and some others have no edge.
fn skewed(random: &mut Random, nodes: usize, tail: usize) -> Vec<[usize; 2]> {
    let head = nodes - tail;
    let mut end = || random.below(head).min(random.below(2 * head)) * 9 / 10;
    let edges = Vec::from_iter((0..3 * head).map(|_| [end(), end()]));
    edges.into_iter().chain([[0, head]]).chain((head + 1..nodes).map(|it| [it - 1, it])).collect()
}

pub fn check_structure(table: &mut Table<'_>) {
    let random = &mut Random(11);
    let shapes = if table.is_cramped { &[(24, 3)][..] } else { &[(100, 3), (110, 70)] };
    for &(nodes, tail) in shapes {
        let edges = skewed(random, nodes, tail);
        let weights = Vec::from_iter(edges.iter().map(|_| 1.0 + random.below(3) as f64));
        check_paths(table, &Graph::new(nodes, &edges, None));
        if !table.is_gpu() {
            check_paths(table, &Graph::new(nodes, &edges, Some(&weights)));
        }
    }
    let (nodes, tail) = if table.is_cramped { (24, 3) } else { (900, 200) };
    let mut edges = skewed(random, nodes, tail);
    edges.extend(
        (0..4 * nodes).map(|_| [random.below(nodes / 20 + 4), random.below(nodes / 20 + 4)]),
    );
    check_neighbourhoods(table, &Graph::new(nodes, &edges, None));
    for hub in 0..3 {
        edges.extend((0..nodes).filter(|_| random.below(10) < 7).map(|node| [node, hub]));
    }
    check_likeness(table, &Graph::new(nodes, &edges, None));

    let is_edge = |&[from, to]: &[usize; 2]| from / 4 == to / 4 || to == from + 1;
    let edges = (0..12).flat_map(|from| (from + 1..12).map(move |to| [from, to])).filter(is_edge);
    let cliques = Graph::new(13, &Vec::from_iter(edges), None);
    let communities = Vec::from_iter((0..13).map(|node| node / 4 * 4));
    table.check_exactly(&Leiden::new(&cliques.network, 1.0, 0).unwrap(), &communities, "cliques");
}

fn check_paths(table: &mut Table<'_>, graph: &Graph) {
    let (paths, nodes) = (graph.paths(), graph.weights.len());
    let pairs = || graph.nodes().flat_map(|from| graph.nodes().map(move |to| [from, to]));
    let is_mutual = |a: usize, b: usize| (paths[a][b].0 + paths[b][a].0).is_finite();
    let name = |node| graph.nodes().position(|other| is_mutual(node, other)).unwrap() as u32;
    table.check_exactly(&Scc(&graph.network), &Vec::from_iter(graph.nodes().map(name)), nodes);

    let centrality = |via: usize| {
        let share = |[from, to]: [usize; 2]| {
            let (first, second, whole) = (paths[from][via], paths[via][to], paths[from][to]);
            (whole.1 > 0.0 && first.0 + second.0 == whole.0).then(|| first.1 * second.1 / whole.1)
        };
        let value: f64 = pairs().filter_map(share).sum();
        Expected { value, tolerance: 1e-12 * value }
    };
    let op = Betweenness::new(&graph.network, usize::MAX, 0).unwrap();
    table.check(&&op, &Vec::from_iter(graph.nodes().map(centrality)), nodes);

    for (sources, targets) in [(1, 1), (2, nodes), (nodes, 2), (nodes, nodes)] {
        let asked = pairs().filter(|[from, to]| *from < sources && nodes - to <= targets);
        let asked = Vec::from_iter(asked.map(|pair| pair.map(|end| end as u32)));
        let distance = |&[from, to]: &[u32; 2]| paths[from as usize][to as usize].0;
        let op = ShortestPaths::new(&graph.network, &asked, usize::MAX).unwrap();
        table.check_exactly(&&op, &Vec::from_iter(asked.iter().map(distance)), (sources, targets));
        for (path, pair) in op.into_paths().unwrap().iter().zip(&asked).filter(|_| !table.is_gpu())
        {
            let Some(path) = path else { continue };
            let steps = path.windows(2).map(|it| graph.weights[it[0] as usize][it[1] as usize]);
            assert_eq!(([path[0], path[path.len() - 1]], steps.sum()), (*pair, distance(pair)));
        }
    }
}

fn check_neighbourhoods(table: &mut Table<'_>, graph: &Graph) {
    let neighbours = Vec::from_iter(graph.nodes().map(|node| graph.neighbours(node)));
    let mut cores = vec![0; neighbours.len()];
    let mut members = Vec::from_iter(graph.nodes().map(|_| true));
    for core in 1.. {
        let degree = |members: &[bool], node: usize| {
            neighbours[node].iter().filter(|&&it| members[it]).count()
        };
        while let Some(weak) = graph.nodes().find(|&it| members[it] && degree(&members, it) < core)
        {
            members[weak] = false;
        }
        if !members.contains(&true) {
            break;
        }
        graph.nodes().filter(|&node| members[node]).for_each(|node| cores[node] = core as u32);
    }
    table.check_exactly(&KCore::new(&graph.network), &cores, "cores");

    for is_directed in [false, true] {
        let is_link = |a, b| match is_directed {
            true => a != b && graph.has(a, b),
            false => a < b && (graph.has(a, b) || graph.has(b, a)),
        };
        let links = |around: &Vec<usize>| {
            around.iter().map(|&a| around.iter().filter(|&&b| is_link(a, b)).count() as u32).sum()
        };
        let counts = Vec::from_iter(neighbours.iter().map(links));
        let op = Triangles::new(&graph.network, is_directed);
        table.check_exactly(&op, &counts, is_directed);
        let pairs =
            neighbours[0].len() * (neighbours[0].len() - 1) / (2 - usize::from(is_directed));
        assert_eq!(op.coefficients(&counts)[0], f64::from(counts[0]) / pairs as f64);
    }
}

fn check_likeness(table: &mut Table<'_>, graph: &Graph) {
    let leads_to = |from| Vec::from_iter(graph.nodes().filter(|&to| graph.has(from, to)));
    let sets = Vec::from_iter(graph.nodes().map(leads_to));
    let ranking = |node: usize| {
        let pair = |other: usize| {
            let overlap = sets[node].iter().filter(|&&to| graph.has(other, to)).count();
            let union = sets[node].len() + sets[other].len() - overlap;
            (other != node && overlap > 0)
                .then(|| ((node as u32, other as u32), overlap as f64 / union as f64))
        };
        let mut pairs = Vec::from_iter(graph.nodes().filter_map(pair));
        pairs.sort_by(|a, b| b.1.total_cmp(&a.1));
        pairs
    };
    let rankings = Vec::from_iter(graph.nodes().map(ranking));
    for k in [1, 5] {
        let expected = rankings.iter().flat_map(|pairs| pairs.iter().copied().take(k));
        let op = Jaccard::new(&graph.network, k).unwrap();
        table.judge(&&op, k, |out, label| {
            assert!(op.pairs(out).collect::<Vec<_>>().into_iter().eq(expected.clone()), "{label}")
        });
    }
}
