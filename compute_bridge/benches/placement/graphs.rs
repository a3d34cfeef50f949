//! The operations on graphs, with ten edges into each node.

use std::sync::Arc;

use compute_bridge::{Bfs, Network, PageRank, Sssp, Wcc};
use compute_bridge::{Bridge, Data, Matrix, Metric, Node, Owner, Placement, Program, RowIndex};

use crate::Result;
use crate::workloads::{Run, Timed, scrambled, timed, timed_program};

pub const KINDS: [&str; 5] = ["pagerank", "bfs", "sssp", "wcc", "edge scores"];
/// Making a larger graph new for every run would take longer than all the rest.
pub const MOST_BYTES: usize = 32 << 20;

const DEGREE: usize = 10;
const WIDTH: usize = 48;

pub struct GraphWorkload {
    kind: &'static str,
    nodes: usize,
    ends: [Vec<u32>; 2],
    weights: Vec<f64>,
    x: Vec<f32>,
    owner: Owner,
    network: Option<Network>,
    indexes: Vec<RowIndex>,
}

impl GraphWorkload {
    pub fn new(kind: &'static str, bytes: usize) -> Result<Self> {
        let width = if kind == "edge scores" { WIDTH } else { 0 };
        let nodes = bytes / (8 * DEGREE + 4 * width);
        let fraction = |at| f64::from(scrambled(at) % 1000) / 1000.0;
        let edges = 0..nodes * DEGREE;
        let mut workload = Self {
            kind,
            nodes,
            ends: edges
                .clone()
                .map(|edge| (scrambled(edge) % nodes as u32, (edge / DEGREE) as u32))
                .collect::<(Vec<_>, Vec<_>)>()
                .into(),
            weights: edges.map(|edge| fraction(7 * edge)).collect(),
            x: (0..nodes * width).map(|at| fraction(at) as f32).collect(),
            owner: Arc::new(()),
            network: None,
            indexes: Vec::new(),
        };
        workload.reload().map(|()| workload)
    }
}

impl Timed for GraphWorkload {
    fn reload(&mut self) -> Result<()> {
        let ([sources, targets], nodes) = (&self.ends, self.nodes);
        self.owner = Arc::new(());
        match self.kind {
            "edge scores" => {
                self.indexes = vec![
                    RowIndex::new(sources.clone(), nodes)?,
                    RowIndex::new(targets.clone(), nodes)?,
                ]
            }
            kind => {
                self.network = Some(Network::new(
                    nodes,
                    sources,
                    targets,
                    (kind == "sssp").then_some(&self.weights),
                )?)
            }
        }
        Ok(())
    }

    fn run(&self, bridge: &Bridge, placement: Placement) -> Result<Run> {
        let network = self.network.as_ref().ok_or("there is no network");
        let source = &self.ends[0][..1];
        let x = Matrix::new(&self.x, self.nodes, self.x.len() / self.nodes)?
            .owned_by(Some(&self.owner));
        match self.kind {
            "pagerank" => timed(PageRank::new(network?, 0.85, 20, 0.0)?, bridge, placement),
            "bfs" => timed(Bfs::new(network?, source)?, bridge, placement),
            "sssp" => timed(Sssp::new(network?, source)?, bridge, placement),
            "wcc" => timed(Wcc(network?), bridge, placement),
            _ => {
                let data = [
                    Data::Dense(x.into()),
                    Data::Index(&self.indexes[0]),
                    Data::Index(&self.indexes[1]),
                ];
                let mut program = Program::default();
                let x = program.push(Node::Vectors(0));
                let ends = [1, 2].map(|end| program.push(Node::Gather(x, end)));
                let scores = program.push(Node::Distance(Metric::InnerProduct, ends));
                timed_program((&program, scores), &data, bridge, placement)
            }
        }
    }
}
