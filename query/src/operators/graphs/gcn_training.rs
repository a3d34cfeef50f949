//! `train_gcn`: Kipf and Welling's two-layer network, as a loss on a tape.
//!
//! scores = softmax(S · dropout(relu(S · dropout(X) · W₁ + b₁)) · W₂ + b₂)

use std::ops::ControlFlow;
use std::sync::Arc;

use compute_bridge::graph::NO_CODE;
use compute_bridge::{
    Constant, Function, Method, Optimizer, Parameter, RowFunction, Tape, Var, hashed,
};
use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::common::{Result, exec_err};

use super::Call;
use super::gcn::refuse_nulls;
use super::model::{Layers, Model};
use super::neighbourhoods::Neighbourhoods;
use crate::operators::keys::KeyColumns;
use crate::types::tensor::{Real, Shape};
use crate::types::{OrFail, take};

const MOST_HIDDEN: usize = 1 << 16;
const MOST_EPOCHS: usize = 1 << 30;
/// [`Function::Hash`] gives whole numbers below this.
const HASHES: f64 = (1 << 24) as f64;

struct Network<'a, T: Real> {
    graph: &'a Neighbourhoods<T>,
    /// A class for each node, or `NO_CODE`.
    labels: &'a [u32],
    dropout: f64,
    seed: u32,
}

pub(super) fn train<T: Real>(call: &Call, graph: &Neighbourhoods<T>) -> Result<Vec<ArrayRef>> {
    let Call { engine, kernels, arguments, .. } = call;
    let given_labels = graph.nodes.column(2);
    let epochs = arguments.count("epochs", 200, 0..=MOST_EPOCHS)?;
    let optimizer = Optimizer {
        method: arguments.choice(
            "optimizer",
            &[("adam", Method::Adam), ("sgd", Method::Sgd { momentum: 0.0 })],
        )?,
        learning_rate: arguments.number("learning_rate", 0.01)?,
    };
    let (dropout, weight_decay) =
        (arguments.number("dropout", 0.5)?, arguments.number("weight_decay", 0.0005)?);
    let seed = arguments.count("seed", 0, 0..=u32::MAX as usize)? as u32;
    let classes = engine.in_parallel(|| {
        KeyColumns::joined(&[vec![given_labels.clone()]])?
            .codes(false, &engine.memory.open_account())
    })?;
    let layers = Layers {
        features: graph.width,
        hidden: arguments.count("hidden", 16, 1..=MOST_HIDDEN)?,
        classes: classes.first_rows.len(),
    };
    Shape::Matrix(layers.features + layers.classes, layers.hidden).within_limit()?;
    refuse_nulls(call, graph)?;
    if layers.classes == 0 {
        return exec_err!("train_gcn: no node has a label");
    } else if layers.features == 0 {
        return exec_err!("train_gcn: the vectors are empty");
    } else if dropout >= 1.0 {
        return exec_err!("train_gcn: dropout must be at least 0 and below 1");
    }
    let network = Network { graph, labels: &classes.of_row, dropout, seed };
    let trained = kernels.on_either_device(engine, |placement| {
        let parameter = |(at, start)| Parameter {
            start,
            weight_decay: if at == 0 { weight_decay } else { 0.0 },
        };
        let parameters =
            first_parameters::<T>(layers, seed).into_iter().enumerate().map(parameter).collect();
        let mut descent =
            engine.bridge.descent(parameters, (optimizer, epochs), placement, kernels.cancel());
        let (tape, progress, mut epoch) = (descent.tape(), engine.progress.reporter(epochs), 0);
        let mut report = |loss: f64| {
            epoch += 1;
            progress(epoch, loss);
            ControlFlow::Continue(())
        };
        descent.steps(&tape, network.loss(&tape), epochs, &mut report).or_fail()?;
        let (trained, decisions) = descent.finish().or_fail()?;
        kernels.note(decisions);
        Ok(trained)
    })?;
    let parameters =
        std::array::from_fn(|at| bytemuck::cast_slice::<_, T>(trained[at].bytes()).to_vec());
    if !parameters.iter().flatten().all(|value: &T| value.is_finite()) {
        return exec_err!(
            "train_gcn: the weights did not stay finite; look for a NaN or an infinity in x, or lower the learning_rate"
        );
    }
    Model {
        layers,
        parameters,
        labels: take(given_labels, &UInt32Array::from(classes.first_rows))?,
    }
    .columns()
}

/// W₁, b₁, W₂ and b₂: Glorot and Bengio's uniform weights, and biases of 0.
fn first_parameters<T: Real>(
    Layers { features, hidden, classes }: Layers,
    seed: u32,
) -> Vec<Arc<Constant>> {
    let mut draws = (0..)
        .map(|position| f64::from(hashed(hashed(seed, u32::MAX), position)) / 2f64.powi(31) - 1.0);
    let layer = |(inputs, outputs): (usize, usize)| {
        let bound = (6.0 / (inputs + outputs) as f64).sqrt();
        let weights = draws.by_ref().take(inputs * outputs).map(|draw| bound * draw);
        [
            Constant::rounded(T::FLOAT_TYPE, weights, Some(outputs)),
            Constant::new(vec![T::zero(); outputs], Some(outputs)),
        ]
    };
    [(features, hidden), (hidden, classes)].into_iter().flat_map(layer).collect()
}

impl<T: Real> Network<'_, T> {
    /// The mean cross-entropy of the labelled nodes.
    fn loss<'t>(&self, tape: &'t Tape) -> Var<'t> {
        let Neighbourhoods { graph, reversed, .. } = self.graph;
        let spread = |x: Var<'t>| x.after_sparse([graph, reversed.as_ref().unwrap_or(graph)]);
        let (x, [w1, b1, w2, b2]) =
            (tape.constant(self.graph.constant()), [0, 1, 2, 3].map(|at| tape.parameter(at)));
        let projected = match x.entries() {
            Some(mut entries) => {
                entries.values = self.dropped(tape, entries.values, 0);
                entries.times(w1)
            }
            None => self.dropped(tape, x, 0).times(w1, false),
        };
        let hidden = self.dropped(tape, (spread(projected) + b1).map(Function::Relu), 1);
        let scores = spread(hidden.times(w2, false)) + b2;
        let numbers = |values: &mut dyn Iterator<Item = u32>, width| {
            tape.constant(&Constant::rounded(T::FLOAT_TYPE, values.map(f64::from), width))
        };
        let classes = b2.shape().width;
        let is_own = numbers(&mut (0..classes as u32), Some(classes))
            .apply(Function::Equal, numbers(&mut self.labels.iter().copied(), None));
        let likelihoods =
            scores.along_rows(RowFunction::LogSoftmax).masked(is_own).along_rows(RowFunction::Sum);
        let labelled = self.labels.iter().filter(|&&label| label != NO_CODE).count();
        likelihoods.total(self.labels.len()) * scores.number(-1.0 / labelled as f64)
    }

    /// `values` with dropout. Each one's draw is a hash of its row, its column and the step, and so the same on every device.
    fn dropped<'t>(&self, tape: &'t Tape, values: Var<'t>, layer: u32) -> Var<'t> {
        if self.dropout == 0.0 {
            return values;
        }
        let (shape, stream) = (values.shape(), hashed(self.seed, layer));
        let keys = |axis: u32, count: usize, width| {
            let keys = (0..count as u32).map(|at| f64::from(hashed(hashed(stream, axis), at) >> 8));
            tape.constant(&Constant::rounded(T::FLOAT_TYPE, keys, width))
        };
        let of_columns = keys(1, shape.width, shape.columns()).apply(Function::Hash, tape.steps());
        let draws = of_columns.apply(Function::Hash, keys(0, shape.rows, None));
        let is_kept =
            values.number((self.dropout * HASHES).floor() - 0.5).apply(Function::Less, draws);
        (values * values.number(1.0 / (1.0 - self.dropout))).masked(is_kept)
    }
}
