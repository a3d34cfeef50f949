//! The forward pass, the backward pass and the optimiser's step, for any device.

use super::random::scrambled;
use super::{Layers, NO_LABEL, Optimizer, Schedule, Training};
use crate::tensor::{Csr, Element, Matrix, Result};

pub(super) const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;

/// The numbers that one epoch's steps read.
#[derive(Debug, Clone, Copy)]
pub(super) struct Constants<T> {
    /// What a value that survives the dropout is multiplied by.
    pub boost: T,
    pub one_over_labels: T,
    pub weight_decay: T,
    /// Both with Adam's corrections for its start at 0.
    pub rate: T,
    pub epsilon: T,
}

/// Values whose random number from the stream `seed` is below `threshold` are dropped.
#[derive(Debug, Clone, Copy)]
pub(super) struct Dropout {
    pub seed: u32,
    pub threshold: u32,
}

/// A step that changes its target value by value, or row by row, and reads one other operand.
pub(super) enum Step<'a, B> {
    /// The target becomes the other, with dropout.
    Copy(Dropout),
    /// Adds the other as a bias, and applies ReLU and dropout.
    Activate(Dropout),
    /// Adds the other as a bias. The target becomes the loss's gradient, and each row's loss is kept.
    CrossEntropy { losses: &'a mut B },
    /// Takes a gradient back through the activation, whose result is the other.
    Deactivate,
    /// Moves parameters against the other, their gradient. Only Adam has moments.
    Descend { moments: Option<&'a mut B>, decays: bool },
}

/// A matrix as it is stored, and whether its transpose is meant.
pub(super) struct Factor<'a, B> {
    pub values: &'a B,
    pub shape: (usize, usize),
    pub is_transposed: bool,
}

pub(super) trait Backend<'a, T: Element> {
    type Buffer;

    fn load(&mut self, values: Matrix<'a, T>) -> Result<Self::Buffer>;
    fn copy(&mut self, values: &[T]) -> Result<Self::Buffer>;
    /// With any contents.
    fn room(&mut self, len: usize) -> Result<Self::Buffer>;
    fn multiply(
        &mut self,
        a: Factor<'_, Self::Buffer>,
        b: Factor<'_, Self::Buffer>,
        out: &mut Self::Buffer,
    ) -> Result<()>;
    fn aggregate(
        &mut self,
        graph: &Csr<T>,
        x: &Self::Buffer,
        width: usize,
        out: &mut Self::Buffer,
    ) -> Result<()>;
    fn apply(
        &mut self,
        step: Step<'_, Self::Buffer>,
        target: &mut Self::Buffer,
        shape: (usize, usize),
        other: &Self::Buffer,
        constants: &Constants<T>,
    ) -> Result<()>;
    /// Waits for all steps so far.
    fn read(&mut self, buffer: &Self::Buffer, out: &mut [T]) -> Result<()>;
}

pub(super) fn train<'a, T: Element, D: Backend<'a, T>>(
    training: &Training<'a, T>,
    device: &mut D,
    out: &mut [T],
) -> Result<()> {
    let Training { examples, layers, schedule, .. } = *training;
    let Layers { features: f, hidden: h, classes: c } = layers;
    let n = examples.labels.len();
    let [graph, reversed] = examples.graph;
    let mut start = training.start;
    let mut parameters = Vec::new();
    let mut moments = Vec::new();
    let mut gradients = Vec::new();
    for len in layers.lens() {
        parameters.push(device.copy(start.split_off(..len).unwrap_or_default())?);
        moments.push(device.copy(&vec![T::zero(); 2 * len])?);
        gradients.push(device.room(len)?);
    }
    let x = device.load(examples.features)?;
    let ones = device.copy(&vec![T::one(); n])?;
    let mut kept = device.room(n * f)?;
    let mut hidden = device.room(n * h)?;
    let mut wide = device.room(n * h)?;
    let mut other_wide = device.room(n * h)?;
    let mut scores = device.room(n * c)?;
    let mut narrow = device.room(n * c)?;
    let mut losses = device.room(n)?;
    let mut loss = device.room(1)?;
    let labelled = examples.labels.iter().filter(|&&label| label != NO_LABEL).count();

    for epoch in 1..=schedule.epochs {
        let constants = &schedule.constants(epoch, labelled);
        device.apply(Step::Copy(schedule.dropout(epoch, 0)), &mut kept, (n, f), &x, constants)?;
        device.multiply(plain(&kept, n, f), plain(&parameters[0], f, h), &mut wide)?;
        device.aggregate(graph, &wide, h, &mut hidden)?;
        device.apply(
            Step::Activate(schedule.dropout(epoch, 1)),
            &mut hidden,
            (n, h),
            &parameters[1],
            constants,
        )?;
        device.multiply(plain(&hidden, n, h), plain(&parameters[2], h, c), &mut narrow)?;
        device.aggregate(graph, &narrow, c, &mut scores)?;
        device.apply(
            Step::CrossEntropy { losses: &mut losses },
            &mut scores,
            (n, c),
            &parameters[3],
            constants,
        )?;
        device.multiply(plain(&ones, 1, n), plain(&losses, n, 1), &mut loss)?;

        // From here on, `scores`, `narrow` and the wide buffers hold gradients.
        device.multiply(plain(&ones, 1, n), plain(&scores, n, c), &mut gradients[3])?;
        device.aggregate(reversed, &scores, c, &mut narrow)?;
        device.multiply(transposed(&hidden, n, h), plain(&narrow, n, c), &mut gradients[2])?;
        device.multiply(plain(&narrow, n, c), transposed(&parameters[2], h, c), &mut wide)?;
        device.apply(Step::Deactivate, &mut wide, (n, h), &hidden, constants)?;
        device.multiply(plain(&ones, 1, n), plain(&wide, n, h), &mut gradients[1])?;
        device.aggregate(reversed, &wide, h, &mut other_wide)?;
        device.multiply(transposed(&kept, n, f), plain(&other_wide, n, h), &mut gradients[0])?;

        for (which, len) in layers.lens().into_iter().enumerate() {
            let moments = (schedule.optimizer == Optimizer::Adam).then_some(&mut moments[which]);
            device.apply(
                Step::Descend { moments, decays: which == 0 },
                &mut parameters[which],
                (len, 1),
                &gradients[which],
                constants,
            )?;
        }
        let mut mean = [T::zero()];
        device.read(&loss, &mut mean)?;
        (training.progress)(epoch, mean[0].widened());
    }

    let mut out = out;
    parameters.iter().zip(layers.lens()).try_for_each(|(values, len)| {
        device.read(values, out.split_off_mut(..len).unwrap_or_default())
    })
}

fn plain<B>(values: &B, rows: usize, columns: usize) -> Factor<'_, B> {
    Factor { values, shape: (rows, columns), is_transposed: false }
}

fn transposed<B>(values: &B, rows: usize, columns: usize) -> Factor<'_, B> {
    Factor { is_transposed: true, ..plain(values, rows, columns) }
}

impl Schedule {
    fn dropout(&self, epoch: usize, layer: usize) -> Dropout {
        Dropout {
            seed: scrambled(self.seed, (2 * epoch + layer) as u32),
            threshold: (self.dropout * 2f64.powi(32)) as u32,
        }
    }

    fn constants<T: Element>(&self, epoch: usize, labelled: usize) -> Constants<T> {
        let [first, second] = BETAS.map(|beta| {
            if self.optimizer == Optimizer::Adam { 1.0 - beta.powf(epoch as f64) } else { 1.0 }
        });
        Constants {
            boost: T::rounded(1.0 / (1.0 - self.dropout)),
            one_over_labels: T::rounded(1.0 / labelled as f64),
            weight_decay: T::rounded(self.weight_decay),
            rate: T::rounded(self.learning_rate * second.sqrt() / first),
            epsilon: T::rounded(EPSILON * second.sqrt()),
        }
    }
}
