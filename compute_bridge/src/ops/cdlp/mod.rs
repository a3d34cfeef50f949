use rayon::prelude::*;

use super::network::{NODES_PER_TASK, Network};
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use crate::backend::Throttle;
use crate::tensor::Dtype;

/// Communities by label propagation. Each node starts with itself as its label. In each iteration all
/// take the commonest label at the other ends of their edges, or the smallest of several such.
#[derive(Debug, Clone, Copy)]
pub struct Cdlp<'a> {
    /// The graph.
    pub network: &'a Network,
    /// It stops sooner if nothing changes.
    pub iterations: usize,
}

pub(super) const REGISTRATION: Registration = Registration::of::<Cdlp>(&[Dtype::U32], &[]);

impl Op for Cdlp<'_> {
    type Output = u32;
    type Variant = ();

    const NAME: &'static str = "cdlp";
    const KERNELS: &'static [Kernel<()>] = &[Kernel { name: "cdlp_rayon", variant: None }];

    fn shape(&self) -> String {
        format!("{}, {} times", self.network.shape(), self.iterations)
    }

    fn output_len(&self) -> usize {
        self.network.nodes()
    }

    fn work(&self) -> Work {
        self.network.work(self.iterations)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, labels: &mut [u32]) {
        let mut before = Vec::new();
        (0..).zip(&mut *labels).for_each(|(node, label)| *label = node);
        for _ in 0..self.iterations {
            if before == labels {
                break;
            }
            before = labels.to_vec();
            let vote = |votes: &mut Vec<u32>, node: usize| {
                let neighbours =
                    self.network.incoming.row(node).iter().chain(self.network.outgoing().row(node));
                votes.clear();
                votes.extend(neighbours.map(|&other| before[other as usize]));
                votes.sort_unstable();
                votes
                    .chunk_by(u32::eq)
                    .rev()
                    .max_by_key(|same| same.len())
                    .map_or(before[node], |same| same[0])
            };
            labels.par_chunks_mut(NODES_PER_TASK).enumerate().for_each_init(
                Vec::new,
                |votes, (task, labels)| {
                    throttle.chunk(|| {
                        (task * NODES_PER_TASK..)
                            .zip(labels)
                            .for_each(|(node, label)| *label = vote(votes, node))
                    });
                },
            );
        }
    }
}
