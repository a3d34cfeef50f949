//! Training of a two-layer graph convolutional network, as Kipf and Welling describe it:
//!
//! scores = softmax(S · dropout(relu(S · dropout(X) · W₁ + b₁)) · W₂ + b₂)
//!
//! `epoch.rs` holds the mathematics once. `cpu.rs` and `gpu.rs` carry out its steps.

mod cpu;
mod epoch;
mod gpu;
mod random;
mod registration;

use self::random::scrambled;
pub(super) use self::registration::REGISTRATION;
use super::op::{Kernel, Op, Work};
use crate::backend::{DEEPEST_TILE, Job, Limits, Throttle};
use crate::tensor::{Csr, Element, Error, Input, Matrix, Result};

/// The label of a node that is not trained on.
pub const NO_LABEL: u32 = u32::MAX;

/// How a gradient changes the parameters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Optimizer {
    /// With β₁ = 0.9, β₂ = 0.999 and ε = 10⁻⁸.
    Adam,
    /// Plain gradient descent.
    Sgd,
}

/// The sizes of a network.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Layers {
    pub features: usize,
    pub hidden: usize,
    pub classes: usize,
}

impl Layers {
    /// Of W₁, b₁, W₂ and b₂. Parameters lie in that order, each row-major.
    pub fn lens(self) -> [usize; 4] {
        [self.features * self.hidden, self.hidden, self.hidden * self.classes, self.classes]
    }

    /// Glorot and Bengio's uniform weights, and biases of 0.
    pub fn initial_parameters<T: Element>(self, seed: u32) -> Vec<T> {
        let bound = |fan: usize| (6.0 / fan as f64).sqrt();
        let bounds =
            [bound(self.features + self.hidden), 0.0, bound(self.hidden + self.classes), 0.0];
        let bounds = bounds
            .into_iter()
            .zip(self.lens())
            .flat_map(|(bound, len)| std::iter::repeat_n(bound, len));
        let uniform = |position| {
            f64::from(scrambled(scrambled(seed, u32::MAX), position)) / 2f64.powi(31) - 1.0
        };
        (0..).zip(bounds).map(|(position, bound)| T::rounded(bound * uniform(position))).collect()
    }
}

/// How a network is trained.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Schedule {
    pub epochs: usize,
    pub learning_rate: f64,
    pub dropout: f64,
    /// The L2 penalty on W₁.
    pub weight_decay: f64,
    pub optimizer: Optimizer,
    /// Of the dropout.
    pub seed: u32,
}

/// What a network is trained on.
#[derive(Clone, Copy)]
pub struct Examples<'a, T> {
    /// S, and its transpose.
    pub graph: [&'a Csr<T>; 2],
    /// A row for each node.
    pub features: Matrix<'a, T>,
    /// A class for each node, or [`NO_LABEL`].
    pub labels: &'a [u32],
}

/// Is told the number of each epoch that has ended, and its mean cross-entropy before the step.
pub type Progress<'a> = &'a (dyn Fn(usize, f64) + Sync);

/// The parameters after training.
#[derive(Clone, Copy)]
pub struct Training<'a, T> {
    examples: Examples<'a, T>,
    layers: Layers,
    start: &'a [T],
    schedule: Schedule,
    progress: Progress<'a>,
}

impl<'a, T: Element> Training<'a, T> {
    /// Goes on from the parameters `start`.
    pub fn new(
        examples: Examples<'a, T>,
        layers: Layers,
        start: &'a [T],
        schedule: Schedule,
        progress: Progress<'a>,
    ) -> Result<Self> {
        let (Examples { graph, features: x, labels }, nodes) = (examples, examples.labels.len());
        let training = Self { examples, layers, start, schedule, progress };
        let fits = graph.iter().all(|graph| (graph.rows(), graph.column_count) == (nodes, nodes))
            && (x.count, x.rows, x.columns, x.transposed) == (1, nodes, layers.features, false)
            && !layers.lens().contains(&0)
            && start.len() == layers.lens().iter().sum::<usize>()
            && labels.iter().all(|&label| label == NO_LABEL || (label as usize) < layers.classes);
        let fault = if labels.iter().all(|&label| label == NO_LABEL) {
            "no node has a label"
        } else if layers.features == 0 {
            "the vectors are empty"
        } else if !fits {
            "the graph, features, labels and parameters differ in size"
        } else if !(0.0..1.0).contains(&schedule.dropout) {
            "dropout must be at least 0 and below 1"
        } else if ![schedule.learning_rate, schedule.weight_decay]
            .iter()
            .all(|rate| (0.0..f64::INFINITY).contains(rate))
        {
            "learning_rate and weight_decay must be finite numbers from 0"
        } else {
            return Ok(training);
        };
        Err(Error::Invalid(fault.into()))
    }

    /// About the memory that the CPU needs meanwhile.
    pub fn working_bytes(&self) -> usize {
        let Layers { features, hidden, classes } = self.layers;
        (self.examples.labels.len() * (features + 3 * hidden + 2 * classes + 2)
            + 4 * self.start.len())
            * size_of::<T>()
    }
}

impl<T: Element> Op for Training<'_, T> {
    type Output = T;
    type Variant = ();

    const NAME: &'static str = "gcn";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("gcn_rayon", "gcn_resident");
    const SHADERS: &'static [&'static str] = &[include_str!("steps.wgsl")];

    fn shape(&self) -> String {
        let (Layers { features, hidden, classes }, graph) = (self.layers, self.examples.graph[0]);
        format!(
            "{} nodes and {} edges, {features} → {hidden} → {classes}, {} epochs",
            graph.rows(),
            graph.columns.len(),
            self.schedule.epochs
        )
    }

    fn output_len(&self) -> usize {
        self.start.len()
    }

    fn work(&self) -> Work {
        let Layers { hidden, classes, .. } = self.layers;
        let graph = self.examples.graph[0];
        let epochs = self.schedule.epochs as f64;
        let gathered = 2 * graph.columns.len() * (hidden + classes) * size_of::<T>();
        Work {
            family: "any",
            flops: epochs * 4.0 * (graph.rows() * self.start.len()) as f64,
            bytes: epochs * (gathered + 3 * self.working_bytes()) as f64,
        }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        let Examples { graph, features, labels } = &self.examples;
        graph
            .iter()
            .flat_map(|graph| graph.inputs())
            .chain([Input::of(features), Input::new(labels, None), Input::new(self.start, None)])
            .collect()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        let (Layers { features, hidden, classes }, graph) = (self.layers, self.examples.graph[0]);
        let largest = (graph.rows() * features.max(hidden).max(classes).max(3))
            .max(graph.columns.len())
            .max(2 * self.start.len())
            .max(2 * graph.rows() * self.start.len() / DEEPEST_TILE);
        (largest * size_of::<T>() > limits.buffer_bytes(gpu::BUFFERS))
            .then_some("the network exceeds the GPU's buffers")
            .or(limits.loop_obstacle(classes * gpu::TURNS_PER_CLASS))
            .map(String::from)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [T]) {
        // Only cancelling makes it fail, which the caller sees for itself.
        let _ = epoch::train(self, &mut cpu::Host { throttle, labels: self.examples.labels }, out);
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [T]) -> Result<()> {
        job.with_host_threads(|job| {
            epoch::train(self, &mut gpu::GpuBackend::new(job, self.examples.labels)?, out)
        })
    }
}
