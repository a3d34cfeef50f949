//! The window function `group_softmax(score) OVER (PARTITION BY …)`.

use std::sync::Arc;

use compute_bridge::Scalar;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDFImpl};

use super::manual::Entry;

pub(super) const MANUAL: &[Entry] = &[Entry {
    call: "group_softmax(score) OVER (PARTITION BY …)",
    about: "Each row's share of its partition, as a DOUBLE. Large scores do not overflow, NULLs take no part, and a frame is ignored.",
    example: "SELECT g, group_softmax(score) OVER (PARTITION BY g) AS share\nFROM (VALUES ('a', 900), ('a', 900), ('b', 1)) t(g, score) ORDER BY g",
}];

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct GroupSoftmax(Signature);

impl GroupSoftmax {
    pub fn new() -> Self {
        Self(Signature::uniform(1, vec![DataType::Float64], Volatility::Immutable))
    }
}

/// Turns the scores of one group into weights. Those that are NULL take no part.
pub(crate) fn softmax_in_place(scores: &mut [f64], is_valid: impl Fn(usize) -> bool) {
    let valid = || (0..scores.len()).filter(|&at| is_valid(at));
    let largest = valid().map(|at| scores[at]).fold(f64::NEG_INFINITY, f64::max);
    let mut total = 0.0;
    for (at, score) in scores.iter_mut().enumerate() {
        *score = if is_valid(at) { (*score - largest).exp() } else { 0.0 };
        total += *score;
    }
    scores.iter_mut().for_each(|power| *power = (*power / total).canonical());
}

impl WindowUDFImpl for GroupSoftmax {
    fn name(&self) -> &str {
        "group_softmax"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs<'_>,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(WholePartition))
    }

    fn field(&self, call: WindowUDFFieldArgs<'_>) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(call.name(), DataType::Float64, true)))
    }
}

#[derive(Debug)]
struct WholePartition;

impl PartitionEvaluator for WholePartition {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let scores = arguments[0].as_primitive::<Float64Type>();
        let (mut weights, nulls): (_, Option<NullBuffer>) =
            (scores.values().to_vec(), scores.nulls().cloned());
        softmax_in_place(&mut weights, |at| scores.is_valid(at));
        Ok(Arc::new(Float64Array::new(weights.into(), nulls)))
    }
}
