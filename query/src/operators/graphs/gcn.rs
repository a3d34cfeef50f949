//! `predict_gcn`.

use compute_bridge::{Function, Matrix, Node, Program, Reduce};
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::common::{Result, exec_err};

use super::Call;
use super::model::{Layers, Model};
use super::neighbourhoods::Neighbourhoods;
use crate::functions::softmax_in_place;
use crate::types::build_column;
use crate::types::take;
use crate::types::tensor::{Real, Shape, TensorType};

pub(super) fn refuse_nulls<T: Real>(call: &Call, graph: &Neighbourhoods<T>) -> Result<()> {
    if !graph.x.nulls.is_empty() {
        return exec_err!(
            "{}: a node's x is NULL; filter it out, or give it one with coalesce",
            call.arguments.function.name()
        );
    }
    Ok(())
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
    refuse_nulls(call, graph)?;
    let (mut program, mut data) =
        (Program::default(), vec![graph.features(call)?.into(), (&*graph.graph).into()]);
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
