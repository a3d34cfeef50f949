//! A trained network as rows: one for each hidden unit and for each class, with its weights and its bias.
//!
//! Users store these rows, so their form must never change.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int64Array, PrimitiveArray, RecordBatch, UInt32Array,
};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, exec_datafusion_err};

use crate::types::take;
use crate::types::tensor::{Real, Shape, TensorType};
use crate::types::{Tensors, build_column, convert};

/// The sizes of a network.
#[derive(Debug, Clone, Copy)]
pub(super) struct Layers {
    pub features: usize,
    pub hidden: usize,
    pub classes: usize,
}

pub(super) struct Model<T> {
    pub layers: Layers,
    /// W₁, b₁, W₂ and b₂.
    pub parameters: [Vec<T>; 4],
    /// The label of each class.
    pub labels: ArrayRef,
}

impl<T: Real> Model<T> {
    pub fn columns(&self) -> Result<Vec<ArrayRef>> {
        let Layers { features, hidden, classes } = self.layers;
        let units: Vec<_> =
            (0..hidden).map(|unit| (0, unit)).chain((0..classes).map(|unit| (1, unit))).collect();
        let shapes =
            units.iter().map(|&(layer, _)| Ok(Some(Shape::Vector([features, hidden][layer]))));
        let weights = build_column::<T>(
            TensorType { dtype: T::FLOAT_TYPE, shape: Shape::Vector(None) },
            shapes,
            |row, out| {
                let (layer, unit) = units[row];
                let column =
                    self.parameters[2 * layer][unit..].iter().step_by([hidden, classes][layer]);
                out.iter_mut().zip(column).for_each(|(slot, weight)| *slot = weight.canonical());
                Ok(())
            },
        )?;
        let class_of: UInt32Array =
            units.iter().map(|&(layer, unit)| (layer == 1).then_some(unit as u32)).collect();
        Ok(vec![
            Arc::new(Int64Array::from_iter_values(
                units.iter().map(|&(layer, _)| layer as i64 + 1),
            )),
            Arc::new(Int64Array::from_iter_values(units.iter().map(|&(_, unit)| unit as i64 + 1))),
            take(&self.labels, &class_of)?,
            weights,
            Arc::new(PrimitiveArray::<T::Arrow>::from_iter_values(
                self.parameters[1].iter().chain(&self.parameters[3]).map(|bias| bias.canonical()),
            )),
        ])
    }

    /// The rows may come in any order.
    pub fn read(rows: &RecordBatch) -> Result<Self> {
        let malformed = || {
            exec_datafusion_err!(
                "predict_gcn: the model does not have the rows of one train_gcn: a unit is missing, repeated or of another length"
            )
        };
        let [layer, unit] = [0, 1].map(|column| convert(rows.column(column), &DataType::Int64));
        let layer = layer?.as_primitive::<Int64Type>().clone();
        let unit = unit?.as_primitive::<Int64Type>().clone();
        let mut order: Vec<_> = layer.iter().zip(&unit).zip(0..).collect();
        order.sort_unstable();
        let hidden = order.iter().filter(|((layer, _), _)| *layer == Some(1)).count();
        let expected = |at: usize| {
            if at < hidden {
                (Some(1), Some(at as i64 + 1))
            } else {
                (Some(2), Some((at - hidden) as i64 + 1))
            }
        };
        if hidden == 0
            || hidden == order.len()
            || order.iter().enumerate().any(|(at, (place, _))| *place != expected(at))
        {
            return Err(malformed());
        }

        let weights = Tensors::<T>::new("predict_gcn", rows.column(3))?;
        let biases = Tensors::<T>::new("predict_gcn", rows.column(4))?;
        let units = order
            .iter()
            .map(|&(_, row)| weights.if_sound(row).zip(biases.if_sound(row)).ok_or_else(malformed));
        let units = units.collect::<Result<Vec<_>>>()?;
        let layers = Layers { features: units[0].0.len(), hidden, classes: units.len() - hidden };
        let layer = |units: &[(&[T], &[T])], inputs: usize| {
            let matrix = || {
                (0..inputs)
                    .flat_map(|input| units.iter().map(move |(weights, _)| weights[input]))
                    .collect()
            };
            units
                .iter()
                .all(|(weights, _)| weights.len() == inputs)
                .then(|| (matrix(), units.iter().map(|(_, bias)| bias[0]).collect()))
                .ok_or_else(malformed)
        };
        let first = layer(&units[..hidden], layers.features)?;
        let second = layer(&units[hidden..], hidden)?;
        let class_rows: UInt32Array = order[hidden..].iter().map(|&(_, row)| row as u32).collect();
        Ok(Self {
            layers,
            parameters: [first.0, first.1, second.0, second.1],
            labels: take(rows.column(2), &class_rows)?,
        })
    }
}
