//! Calls on random graphs, with a few edges into each node.

use rayon::ThreadPool;
use rayon::prelude::*;

use super::samples::{User, scrambled};
use crate::analytics::{Bfs, Network, PageRank, Sssp, Wcc};
use crate::chain::Single;
use crate::gcn::{Examples, Layers, Optimizer, Schedule, Training};
use crate::{Csr, Element, Matrix, Owner, PairProducts, Result};

const DEGREE: usize = 8;
const WIDTH: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(crate) enum GraphSample {
    PageRank,
    Bfs,
    Sssp,
    Wcc,
    PairProducts,
    Training,
}

impl GraphSample {
    pub fn with<T: Element, U: User>(
        self,
        nodes: usize,
        pool: &ThreadPool,
        user: U,
    ) -> Result<U::Output> {
        let edges = || (0..nodes * DEGREE).into_par_iter();
        let (sources, targets): (Vec<_>, Vec<_>) = pool.install(|| {
            edges().map(|edge| (scrambled(edge) % nodes as u32, (edge / DEGREE) as u32)).unzip()
        });
        let network =
            |weights| pool.install(|| Network::new(nodes, &sources, &targets, weights, false));
        let (owner, fraction): (Owner, _) =
            (std::sync::Arc::new(()), |at: usize| f64::from(scrambled(at) % 1000) / 1000.0);
        match self {
            Self::PageRank => user.take(&Single(PageRank::new(&network(None)?, 0.85, 10, 0.0)?)),
            Self::Bfs => user.take(&Single(Bfs::new(&network(None)?, sources[0] as usize)?)),
            Self::Wcc => user.take(&Single(Wcc(&network(None)?))),
            Self::Sssp => {
                let weights = Vec::from_iter((0..sources.len()).map(fraction));
                user.take(&Single(Sssp::new(&network(Some(&weights))?, sources[0] as usize)?))
            }
            Self::PairProducts => {
                let x = Vec::from_iter((0..nodes * WIDTH).map(|at| fraction(at) as f32));
                let x = Matrix::new(&x, nodes, WIDTH)?.owned_by(Some(&owner));
                user.take(&Single(PairProducts::new([x, x], [&targets, &sources])?))
            }
            Self::Training => {
                let graph = pool.install(|| {
                    Csr::from_entries((nodes, nodes), &targets, &sources, |_| Some(T::rounded(0.1)))
                })?;
                let x = Vec::from_iter((0..nodes * WIDTH).map(|at| T::rounded(fraction(at))));
                let labels = vec![1; nodes];
                let examples = Examples {
                    graph: [&graph; 2],
                    features: Matrix::new(&x, nodes, WIDTH)?.owned_by(Some(&owner)),
                    labels: &labels,
                };
                let layers = Layers { features: WIDTH, hidden: 16, classes: 8 };
                let schedule = Schedule {
                    epochs: 3,
                    learning_rate: 0.01,
                    dropout: 0.5,
                    weight_decay: 0.0,
                    optimizer: Optimizer::Adam,
                    seed: 0,
                };
                user.take(&Single(Training::new(
                    examples,
                    layers,
                    &layers.initial_parameters(0),
                    schedule,
                    &|_, _| {},
                )?))
            }
        }
    }
}
