use rayon::ThreadPool;

use super::Network;
use crate::ops::sample::{Sample, SampleData, SampleUser, scattered};
use crate::tensor::Result;

/// A call on a random graph, in which every node has an edge.
pub(crate) struct GraphSample {
    pub nodes: usize,
    pub is_weighted: bool,
    pub call: fn(&Network, &ThreadPool, &mut SampleUser<'_>) -> Result<()>,
}

impl GraphSample {
    /// Its first edge starts here.
    pub fn source(network: &Network) -> &[u32] {
        &network.incoming.columns[..1]
    }
}

impl Sample for GraphSample {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let (Self { nodes, is_weighted, call }, (sources, targets)) =
            (self, data.edges(self.nodes));
        let weight = |edge| f64::from(scattered(edge) % 1000) / 1000.0;
        let weights = is_weighted.then(|| Vec::from_iter((0..sources.len()).map(weight)));
        let network = || Network::new(*nodes, &sources, &targets, weights.as_deref());
        call(&data.pool.install(network)?, &data.pool, user)
    }
}

/// The one family of a graph algorithm, whose sample has a node for that many values.
macro_rules! graph_families {
    ($values_per_node:literal, is_weighted: $is_weighted:literal, $call:expr) => {
        &[$crate::ops::Family {
            name: "any",
            sample: |values| {
                let (nodes, is_weighted) = (values / $values_per_node, $is_weighted);
                Box::new($crate::ops::network::GraphSample { nodes, is_weighted, call: $call })
            },
        }]
    };
}
pub(crate) use graph_families;
