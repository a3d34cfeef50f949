//! PageRank, as iterated sparse products.

use rayon::prelude::*;

use super::network::{Network, graph_families};
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use super::spmm::{self, Reduce, Spmm};
use crate::backend::{Dispatch, Job, Limits, Region, Shader, Throttle};
use crate::tensor::{Dtype, Error, Input, Matrix, Result, steps};

const THREADS: usize = 256;
const NODES_PER_TASK: usize = 1 << 13;
/// In one submission, so that it stays short and convergence is noticed.
const MOST_EDGE_VISITS: usize = 1 << 29;
const MOST_ITERATIONS: usize = 32;
const ITERATIONS_BETWEEN_LOOKS: usize = 8;

/// The rank of each node. A node shares its rank by the weights of its outgoing edges, or, if they
/// weigh nothing, as a walk restarts.
#[derive(Debug, Clone, Copy)]
pub struct PageRank<'a> {
    network: &'a Network,
    damping: f64,
    iterations: usize,
    tolerance: f64,
    /// The chance that a walk restarts at each node. `None` is the same for all.
    restarts: Option<&'a [f64]>,
}

impl<'a> PageRank<'a> {
    /// It stops after `iterations`, or once one changes the ranks by less than `tolerance` in all.
    pub fn new(
        network: &'a Network,
        damping: f64,
        iterations: usize,
        tolerance: f64,
    ) -> Result<Self> {
        if !(0.0..=1.0).contains(&damping) {
            return Err(Error::Invalid(format!("damping must be from 0 to 1, not {damping}")));
        }
        if iterations >= u32::MAX as usize {
            return Err(Error::Invalid("PageRank takes under 2³² iterations".into()));
        }
        if network.incoming.weights.is_some() && network.shares().iter().any(|it| it.is_nan()) {
            return Err(Error::Invalid(
                "the weights of a node's edges must add up to 0, or to between 1e-300 and 1e300"
                    .into(),
            ));
        }
        Ok(Self { network, damping, iterations, tolerance, restarts: None })
    }

    /// Walks restart at each node by its chance in `restarts`, which add up to 1.
    pub fn personalised(self, restarts: &'a [f64]) -> Result<Self> {
        match restarts.len() == self.network.nodes() {
            true => Ok(Self { restarts: Some(restarts), ..self }),
            false => Err(Error::Invalid("each node needs its chance of a restart".into())),
        }
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<PageRank>(
    &[Dtype::F64],
    graph_families!(64, is_weighted: false, |network, _, user| user(&PageRank::new(network, 0.85, 10, 0.0)?)),
);

impl Op for PageRank<'_> {
    type Output = f64;
    type Variant = ();

    const NAME: &'static str = "pagerank";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("pagerank_rayon", "pagerank_products");
    const SHADERS: &'static [&'static str] = &[include_str!("pagerank.wgsl")];
    const MEETS_NAN: bool = false;

    fn shape(&self) -> String {
        format!(
            "{}, {}{} times",
            self.network.shape(),
            if self.tolerance > 0.0 { "up to " } else { "" },
            self.iterations
        )
    }

    fn output_len(&self) -> usize {
        self.network.nodes()
    }

    fn work(&self) -> Work {
        self.network.work(self.iterations + 1)
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        let lists = &self.network.incoming;
        let shares = Input::new(self.network.shares(), Some(&lists.owner));
        lists.inputs().into_iter().chain([shares]).collect()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        self.network.obstacle(limits).or_else(|| {
            (limits.buffer_bytes(8) < 2 * THREADS * 16)
                .then(|| "the GPU's buffers are too small".into())
        })
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, ranks: &mut [f64]) {
        let (nodes, shares) = (ranks.len(), self.network.shares());
        let (mut sent, mut received) = (vec![0.0; nodes], vec![0.0; nodes]);
        let (mut base, mut damping, mut restarts) = (1.0 / nodes as f64, 0.0, None::<&[f64]>);
        for iteration in 0..=self.iterations {
            let update = |(task, (ranks, sent)): (usize, (&mut [f64], &mut [f64]))| {
                let mut total = [0.0; 2];
                for ((node, old), sent) in (task * NODES_PER_TASK..).zip(ranks).zip(sent) {
                    let rank =
                        restarts.map_or(base, |it| base * it[node]) + damping * received[node];
                    total = [
                        total[0] + if shares[node] == 0.0 { rank } else { 0.0 },
                        total[1] + (rank - *old).abs(),
                    ];
                    (*old, *sent) = (rank, rank * shares[node]);
                }
                total
            };
            let totals: Vec<_> = ranks
                .par_chunks_mut(NODES_PER_TASK)
                .zip(sent.par_chunks_mut(NODES_PER_TASK))
                .enumerate()
                .map(update)
                .collect();
            let [dangling, change] =
                [0, 1].map(|which| totals.iter().map(|total| total[which]).sum::<f64>());
            if iteration == self.iterations
                || (iteration > 0 && change < self.tolerance)
                || throttle.cancel.is_set()
            {
                break;
            }
            throttle.cancel.report(iteration, self.iterations);
            (damping, restarts) = (self.damping, self.restarts);
            base = (1.0 - damping + damping * dangling) / restarts.map_or(nodes as f64, |_| 1.0);
            let product = Matrix::new(&sent, nodes, 1)
                .and_then(|sent| Spmm::new(&self.network.incoming, sent, Reduce::Sum));
            product.iter().for_each(|product| product.run_on_cpu(throttle, &mut received));
        }
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [f64]) -> Result<()> {
        let (nodes, lists) = (out.len(), &self.network.incoming);
        let shares = job.upload_all(self.network.shares(), Some(&lists.owner))?;
        let settings = [self.damping, 1.0 / nodes as f64, self.tolerance];
        let settings = job.as_kernel(|job| job.upload_all(&settings, None))?;
        let restarts = self.restarts.map_or(Ok(shares.clone()), |it| job.upload_all(it, None))?;
        let shader = Shader::new(Dtype::F64, Self::SHADERS).number("THREADS", THREADS);
        let shader = shader.flag("PERSONALISED", self.restarts.is_some()).outputs(3);
        let totals = job.scratch::<[f64; 2]>(2 * THREADS)?;
        let [ranks, sent, received] =
            [job.scratch::<f64>(nodes)?, job.scratch::<f64>(nodes)?, job.scratch::<f64>(nodes)?];
        let product = spmm::dispatches(job, lists, &sent, 1, &received)?;
        let iterate = |iteration: usize| {
            let update = Dispatch::new(
                shader.clone(),
                THREADS,
                vec![nodes, iteration],
                [&totals, &ranks, &sent, &received, &shares, &settings, &restarts]
                    .map(Clone::clone)
                    .into(),
            );
            product.iter().filter(move |_| iteration > 0).cloned().chain([update])
        };

        let most = if self.tolerance > 0.0 { ITERATIONS_BETWEEN_LOOKS } else { MOST_ITERATIONS };
        for batch in steps(
            self.iterations + 1,
            (MOST_EDGE_VISITS / (1 + lists.columns.len())).clamp(2, most),
        ) {
            job.compute(batch.clone().flat_map(iterate).collect())?;
            job.throttle().cancel.report(batch.end, self.iterations + 1);
            if self.tolerance > 0.0 {
                let mut halves = [[0.0f64; 2]; 2 * THREADS];
                job.read_into(&totals, &mut halves)?;
                // After convergence the change is 0, so this cannot stop before the shader does.
                if halves[(batch.end - 1) % 2 * THREADS..][..THREADS]
                    .iter()
                    .all(|[_, change]| *change == 0.0)
                    && batch.end > 1
                {
                    break;
                }
            }
        }
        job.download(&ranks, out, Region::span(0..nodes))
    }
}
