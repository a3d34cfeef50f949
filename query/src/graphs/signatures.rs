//! What each graph function takes.

use datafusion::common::{DataFusionError, plan_datafusion_err};

pub(super) const RELATIONS: [&str; 3] = ["edges", "nodes", "model"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Function {
    Propagate,
    PageRank,
    Bfs,
    Sssp,
    Wcc,
    Cdlp,
    Lcc,
    TrainGcn,
    PredictGcn,
}

/// Each with its name, the number of arguments that must be given, and all its parameters as a call shows them.
const SIGNATURES: [(Function, &str, usize, &str); 9] = [
    (
        Function::Propagate,
        "propagate",
        2,
        "edges, nodes, hops => 1, reduce => 'sum', normalize => 'none', self_loops => false, undirected => false",
    ),
    (
        Function::PageRank,
        "pagerank",
        1,
        "edges, damping => 0.85, iterations => 100, tolerance => 1e-9, undirected => false, nodes => table",
    ),
    (Function::Bfs, "bfs", 2, "edges, source => id, undirected => false, nodes => table"),
    (Function::Sssp, "sssp", 2, "edges, source => id, undirected => false, nodes => table"),
    (Function::Wcc, "wcc", 1, "edges, undirected => false, nodes => table"),
    (Function::Cdlp, "cdlp", 1, "edges, iterations => 10, undirected => false, nodes => table"),
    (Function::Lcc, "lcc", 1, "edges, undirected => false, nodes => table"),
    (
        Function::TrainGcn,
        "train_gcn",
        2,
        "edges, nodes, hidden => 16, epochs => 200, learning_rate => 0.01, dropout => 0.5, weight_decay => 0.0005, optimizer => 'adam', seed => 0, undirected => false",
    ),
    (Function::PredictGcn, "predict_gcn", 3, "model, edges, nodes, undirected => false"),
];

impl Function {
    pub fn called(name: &str) -> Option<Self> {
        SIGNATURES
            .iter()
            .find(|signature| signature.1.eq_ignore_ascii_case(name))
            .map(|signature| signature.0)
    }

    pub fn name(self) -> &'static str {
        SIGNATURES[self as usize].1
    }

    pub fn parameters(self) -> impl Iterator<Item = &'static str> {
        SIGNATURES[self as usize].3.split(", ").filter_map(|parameter| parameter.split(' ').next())
    }

    pub fn required(self) -> impl Iterator<Item = &'static str> {
        self.parameters().take(SIGNATURES[self as usize].2)
    }

    /// Whether its nodes are `(id, x)`, and the only ones in the graph.
    pub fn takes_vectors(self) -> bool {
        matches!(self, Self::Propagate | Self::TrainGcn | Self::PredictGcn)
    }

    pub fn misuse(self, fault: impl std::fmt::Display) -> DataFusionError {
        plan_datafusion_err!(
            "{fault}; the call is {}({})",
            self.name(),
            SIGNATURES[self as usize].3
        )
    }
}
