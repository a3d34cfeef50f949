use rayon::prelude::*;

use super::network::Network;
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use crate::backend::Throttle;
use crate::tensor::Dtype;

/// A few hubs hold most of the work, so tasks are small.
const NODES_PER_TASK: usize = 64;

/// The local clustering coefficient: of the edges that could run between a node's neighbours, the
/// share that do. Neighbours are the other ends of its edges in either direction.
#[derive(Debug, Clone, Copy)]
pub struct Lcc<'a>(pub &'a Network);

impl Lcc<'_> {
    fn coefficient(&self, neighbours: &mut Vec<u32>, node: usize) -> f64 {
        neighbours.clear();
        neighbours.extend(
            self.0
                .incoming
                .row(node)
                .iter()
                .chain(self.0.outgoing().row(node))
                .filter(|&&other| other as usize != node),
        );
        neighbours.sort_unstable();
        neighbours.dedup();
        // Searching the longer list for each of the shorter keeps a hub from costing its whole length.
        let links = |&from: &u32| {
            let targets = self.0.outgoing().row(from as usize);
            let (short, long) = if targets.len() < neighbours.len() {
                (targets, &neighbours[..])
            } else {
                (&neighbours[..], targets)
            };
            short.iter().filter(|&&to| to != from && long.binary_search(&to).is_ok()).count()
        };
        let count = neighbours.len() as f64;
        if count < 2.0 {
            0.0
        } else {
            neighbours.iter().map(links).sum::<usize>() as f64 / (count * (count - 1.0))
        }
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<Lcc>(&[Dtype::F64], &[]);

impl Op for Lcc<'_> {
    type Output = f64;
    type Variant = ();

    const NAME: &'static str = "lcc";
    const KERNELS: &'static [Kernel<()>] = &[Kernel { name: "lcc_rayon", variant: None }];

    fn shape(&self) -> String {
        self.0.shape()
    }

    fn output_len(&self) -> usize {
        self.0.nodes()
    }

    fn work(&self) -> Work {
        self.0.work(1 + self.0.incoming.columns.len() / self.0.nodes().max(1))
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [f64]) {
        out.par_chunks_mut(NODES_PER_TASK).enumerate().for_each_init(
            Vec::new,
            |neighbours, (task, out)| {
                throttle.chunk(|| {
                    (task * NODES_PER_TASK..)
                        .zip(out)
                        .for_each(|(node, slot)| *slot = self.coefficient(neighbours, node))
                });
            },
        );
    }
}
