use super::Network;
use crate::ops::sample::{Sample, SampleData, SampleUser, scattered};
use crate::tensor::Result;

/// A call on a random graph.
pub(crate) struct GraphSample {
    pub nodes: usize,
    pub is_weighted: bool,
    /// Is given the graph, and a node that has an edge.
    pub call: fn(&Network, usize, &mut SampleUser<'_>) -> Result<()>,
}

impl Sample for GraphSample {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let (Self { nodes, is_weighted, call }, (sources, targets)) =
            (self, data.edges(self.nodes));
        let weight = |edge| f64::from(scattered(edge) % 1000) / 1000.0;
        let weights = is_weighted.then(|| Vec::from_iter((0..sources.len()).map(weight)));
        let network = || Network::new(*nodes, &sources, &targets, weights.as_deref(), false);
        call(&data.pool.install(network)?, sources[0] as usize, user)
    }
}
