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
