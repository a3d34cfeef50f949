//! Weakly connected components, by union and find on both devices.

use super::network::frontier::{self, LANES, THREADS, windows};
use super::network::{Network, connect, graph_families, inputs_of, upload};
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use crate::backend::{Dispatch, Job, Limits, Throttle};
use crate::tensor::{Dtype, Input, Result};

/// The smallest node that each node is connected with, by edges in either direction.
#[derive(Debug, Clone, Copy)]
pub struct Wcc<'a>(pub &'a Network);

pub(super) const REGISTRATION: Registration = Registration::of::<Wcc>(
    &[Dtype::U32],
    graph_families!(64, is_weighted: false, |network, _, user| user(&Wcc(network))),
);

impl Op for Wcc<'_> {
    type Output = u32;
    type Variant = ();

    const NAME: &'static str = "wcc";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("wcc_rayon", "wcc_hook_and_jump");
    const SHADERS: &'static [&'static str] = &[include_str!("wcc.wgsl")];
    const MEETS_NAN: bool = false;

    fn shape(&self) -> String {
        self.0.shape()
    }

    fn output_len(&self) -> usize {
        self.0.nodes()
    }

    fn work(&self) -> Work {
        self.0.work(1)
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        inputs_of(&self.0.incoming).into()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        self.0.obstacle(limits)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u32]) {
        connect(throttle, &self.0.incoming, |_, _| true, out);
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [u32]) -> Result<()> {
        let nodes = out.len();
        job.with_host_threads(|job| {
            (0..).zip(&mut *out).for_each(|(node, parent)| *parent = node);
            let (parents, flag) = (job.upload_all(out, None)?, job.scratch::<u32>(1)?);
            let [offsets, neighbours, _] = upload(job, &self.0.incoming)?;
            let dispatch = |hooks: bool, [first_edge, most_edges]: [usize; 2]| {
                Dispatch::new(
                    frontier::shader(Dtype::U32, Self::SHADERS).flag("HOOKS", hooks).outputs(2),
                    nodes.div_ceil(THREADS / if hooks { LANES } else { 1 }),
                    vec![nodes, first_edge, most_edges],
                    [&flag, &parents, &offsets, &neighbours].map(Clone::clone).into(),
                )
            };
            let hooks = windows(&self.0.incoming, LANES).map(|window| dispatch(true, window));
            let round: Vec<_> = hooks.chain([dispatch(false, [0, 0])]).collect();
            let mut has_changed = vec![1u32];
            while has_changed[0] != 0 {
                job.compute_list(round.clone(), 1, &mut has_changed)?;
            }
            job.read_into(&parents, out)
        })
    }
}
