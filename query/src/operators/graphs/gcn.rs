//! `train_gcn` and `predict_gcn`.

use compute_bridge::gcn::{Examples, Layers, Optimizer, Schedule, Training};
use compute_bridge::{Function, Matrix, Node, Program, Reduce};
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::common::{Result, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;

use super::Call;
use super::model::Model;
use super::neighbourhoods::Neighbourhoods;
use crate::functions::softmax_in_place;
use crate::operators::keys::KeyColumns;
use crate::types::build_column;
use crate::types::take;
use crate::types::tensor::{Real, Shape, TensorType};

const MOST_HIDDEN: usize = 1 << 16;
const MOST_EPOCHS: usize = 1 << 30;

fn features<'a, T: Real>(call: &Call, graph: &'a Neighbourhoods<T>) -> Result<Matrix<'a, T>> {
    if !graph.x.nulls.is_empty() {
        return exec_err!(
            "{}: a node's x is NULL; filter it out, or give it one with coalesce",
            call.arguments.function.name()
        );
    }
    graph.features(call)
}

pub(super) fn train<T: Real>(
    call: &Call,
    graph: &Neighbourhoods<T>,
    memory: &MemoryReservation,
) -> Result<Vec<ArrayRef>> {
    let Call { engine, kernels, arguments, .. } = call;
    let given_labels = graph.nodes.column(2);
    let schedule = Schedule {
        epochs: arguments.count("epochs", 200, 0..=MOST_EPOCHS)?,
        learning_rate: arguments.number("learning_rate", 0.01)?,
        dropout: arguments.number("dropout", 0.5)?,
        weight_decay: arguments.number("weight_decay", 0.0005)?,
        optimizer: arguments
            .choice("optimizer", &[("adam", Optimizer::Adam), ("sgd", Optimizer::Sgd)])?,
        seed: arguments.count("seed", 0, 0..=u32::MAX as usize)? as u32,
    };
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

    let start = layers.initial_parameters::<T>(schedule.seed);
    let progress = engine.progress.reporter(schedule.epochs);
    let both_ways = [&graph.graph, graph.reversed.as_ref().unwrap_or(&graph.graph)];
    let examples =
        Examples { graph: both_ways, features: features(call, graph)?, labels: &classes.of_row };
    let training = call.check(Training::new(examples, layers, &start, schedule, &progress))?;
    memory.try_grow(training.working_bytes())?;
    let trained = kernels.run(engine, &training)?;
    if !trained.iter().all(|value| value.is_finite()) {
        return exec_err!(
            "train_gcn: the weights did not stay finite; look for a NaN or an infinity in x, or lower the learning_rate"
        );
    }
    let mut rest = &trained[..];
    let parameters = layers.lens().map(|len| rest.split_off(..len).unwrap_or_default().to_vec());
    Model {
        layers,
        parameters,
        labels: take(given_labels, &UInt32Array::from(classes.first_rows))?,
    }
    .columns()
}

pub(super) fn predict<T: Real>(
    call: &Call,
    graph: &Neighbourhoods<T>,
    model: &RecordBatch,
) -> Result<Vec<ArrayRef>> {
    let Model {
        layers: Layers { features: width, hidden, classes },
        parameters: [w1, b1, w2, b2],
        labels,
    } = Model::<T>::read(model)?;
    if graph.x.rows == 0 {
        return Ok(RecordBatch::new_empty(call.schema.clone()).columns().to_vec());
    }
    if width != graph.width {
        return exec_err!(
            "predict_gcn: the model takes vectors of shape [{width}], but x has [{}]",
            graph.width
        );
    }
    let (mut program, mut data) =
        (Program::default(), vec![features(call, graph)?.into(), (&graph.graph).into()]);
    let mut x = program.push(Node::Vectors(0));
    for (weights, bias, inputs, outputs, relu) in
        [(&w1, &b1, width, hidden, true), (&w2, &b2, hidden, classes, false)]
    {
        data.push(call.check(Matrix::new(&weights[..], inputs, outputs))?.into());
        data.push(call.check(Matrix::new(&bias[..], 1, outputs))?.into());
        let [weights, bias] = [2, 1].map(|back| program.push(Node::Vectors(data.len() - back)));
        x = program.push(Node::Product([x, weights], false));
        x = program.push(Node::Reduce(Reduce::Sum, x, 1));
        x = program.push(Node::Apply(Function::Add, [x, bias]));
        x = if relu { program.push(Node::Apply(Function::Relu, [x; 2])) } else { x };
    }
    let logits = call.values_of::<T>((&program, x), &data)?;

    let (mut best, mut weights) = (Vec::new(), Vec::new());
    let shapes = (0..graph.x.rows).map(|_| Ok(Some(Shape::Vector(classes))));
    let scores = build_column::<T>(
        TensorType { dtype: T::FLOAT_TYPE, shape: Shape::Vector(None) },
        shapes,
        |row, out| {
            weights.clear();
            weights.extend(logits[row * classes..][..classes].iter().map(|logit| logit.widened()));
            softmax_in_place(&mut weights, |_| true);
            let first_largest =
                (0..classes).rev().max_by(|&a, &b| weights[a].total_cmp(&weights[b]));
            best.push(
                first_largest.filter(|&class| !weights[class].is_nan()).map(|class| class as u32),
            );
            out.iter_mut().zip(&weights).for_each(|(slot, &weight)| *slot = T::rounded(weight));
            Ok(())
        },
    )?;
    Ok(vec![graph.nodes.column(0).clone(), take(&labels, &UInt32Array::from(best))?, scores])
}
