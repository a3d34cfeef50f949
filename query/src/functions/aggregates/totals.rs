//! Running element-wise totals: for many groups, and for one.

use std::marker::PhantomData;
use std::sync::Arc;

use compute_bridge::{FloatType, Reduce};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, UInt64Type};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::function::StateFieldsArgs;
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use crate::exprs::Summary;
use crate::types::tensor::{Real, Shape, TensorType};
use crate::types::{Tensor, Tensors, build_column};

/// The columns in which partial totals travel between partitions.
pub(super) fn state_fields(call: &StateFieldsArgs<'_>) -> Vec<FieldRef> {
    let field =
        |part, data_type| Arc::new(Field::new(format_state_name(call.name, part), data_type, true));
    let total = TensorType::of(call.return_type()).map(|it| in_f64(it).data_type());
    vec![field("total", total.unwrap_or(DataType::Null)), field("count", DataType::UInt64)]
}

/// Rounded on its way, a partial total could overflow, or lose what is left once another cancels it.
fn in_f64(result: TensorType) -> TensorType {
    TensorType { dtype: FloatType::F64, ..result }
}

#[derive(Debug, Clone)]
pub(crate) struct Total {
    shape: Shape,
    /// In f32 a sum of ones would stop growing at 2²⁴.
    values: Box<[f64]>,
    count: u64,
}

/// Each of `groups`, which `is_averaged` or else as it is.
fn column<S: Real>(
    tensor: TensorType,
    groups: &[Option<Total>],
    is_averaged: bool,
) -> Result<ArrayRef> {
    let shapes = groups.iter().map(|total| Ok(total.as_ref().map(|total| total.shape)));
    build_column(tensor, shapes, |group, out| {
        if let Some(total) = &groups[group] {
            let divisor = if is_averaged { total.count as f64 } else { 1.0 };
            out.iter_mut()
                .zip(&total.values)
                .for_each(|(slot, &value)| *slot = S::rounded(value / divisor).canonical());
        }
        Ok(())
    })
}

#[derive(Debug)]
pub(super) struct Totals<T> {
    function: &'static str,
    reduce: Reduce,
    result: TensorType,
    /// `None` until a group has a value.
    groups: Vec<Option<Total>>,
    values_held: usize,
    element: PhantomData<T>,
}

impl<T: Real> Totals<T> {
    pub fn new(function: &'static str, reduce: Reduce, result: TensorType) -> Self {
        Self { function, reduce, result, groups: Vec::new(), values_held: 0, element: PhantomData }
    }

    /// A total for each row of `values`.
    fn of_each_row(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<Option<Total>>> {
        let mut each = self.emptied();
        let groups = Vec::from_iter(0..values[0].len());
        each.update_batch(values, &groups, filter, groups.len())?;
        Ok(each.groups)
    }

    fn emptied(&self) -> Self {
        Self::new(self.function, self.reduce, self.result)
    }

    /// The values of the only group, which start as zeros.
    pub fn only_total(&mut self, shape: Shape) -> Result<&mut [f64]> {
        self.groups.resize(1, None);
        Ok(&mut self.total_of(0, shape)?.values)
    }

    fn total_of(&mut self, group: usize, shape: Shape) -> Result<&mut Total> {
        let total = self.groups[group].get_or_insert_with(|| {
            self.values_held += shape.len();
            Total { shape, values: vec![self.reduce.identity(); shape.len()].into(), count: 0 }
        });
        if total.shape != shape {
            return exec_err!("{}: the shapes {} and {shape} differ", self.function, total.shape);
        }
        Ok(total)
    }

    fn add<S: Real>(&mut self, group: usize, tensor: Tensor<'_, S>, count: u64) -> Result<()> {
        let reduce = self.reduce;
        let total = self.total_of(group, tensor.shape)?;
        total.count += count;
        let pairs = total.values.iter_mut().zip(tensor.values.iter().map(|it| it.widened()));
        // A constant in each arm lets its loop vectorise.
        match reduce {
            Reduce::Min => pairs.for_each(|(kept, next)| *kept = Reduce::Min.combine(*kept, next)),
            Reduce::Max => pairs.for_each(|(kept, next)| *kept = Reduce::Max.combine(*kept, next)),
            _ => pairs.for_each(|(kept, next)| *kept = Reduce::Sum.combine(*kept, next)),
        }
        Ok(())
    }

    /// Adds each `(row, group, count)` of `column` that is not NULL.
    fn add_rows<S: Real>(
        &mut self,
        column: &ArrayRef,
        rows: impl Iterator<Item = (usize, usize, u64)>,
        groups: usize,
    ) -> Result<()> {
        self.groups.resize(groups, None);
        let tensors = Tensors::<S>::new(self.function, column)?;
        for (row, group, count) in rows {
            if let Some(tensor) = tensors.get(row)? {
                self.add(group, tensor, count)?;
            }
        }
        Ok(())
    }

    fn results(&self, groups: &[Option<Total>]) -> Result<ArrayRef> {
        column::<T>(self.result, groups, self.reduce == Reduce::Mean)
    }

    fn state_of(&self, groups: &[Option<Total>]) -> Result<Vec<ArrayRef>> {
        let counts = groups.iter().map(|total| total.as_ref().map_or(0, |total| total.count));
        Ok(vec![
            column::<f64>(in_f64(self.result), groups, false)?,
            Arc::new(UInt64Array::from_iter_values(counts)),
        ])
    }

    fn take(&mut self, emit_to: EmitTo) -> Vec<Option<Total>> {
        let taken = emit_to.take_needed(&mut self.groups);
        self.values_held -= taken.iter().flatten().map(|total| total.values.len()).sum::<usize>();
        taken
    }
}

impl<T: Real> Summary for Totals<T> {
    type Total = Total;

    fn of_rows(&self, values: &[ArrayRef]) -> Result<Vec<Option<Total>>> {
        self.of_each_row(values, None)
    }

    fn merge(&self, older: &Total, newer: &Total) -> Result<Total> {
        let mut both = Self { groups: vec![Some(older.clone())], ..self.emptied() };
        both.add(0, Tensor { shape: newer.shape, values: &newer.values[..] }, newer.count)?;
        Ok(both.groups.swap_remove(0).unwrap_or_else(|| older.clone()))
    }

    fn result(&self, total: Option<Total>) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.results(&[total])?, 0)
    }
}

impl<T: Real> GroupsAccumulator for Totals<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        let passes =
            |row: usize| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
        let rows = groups
            .iter()
            .enumerate()
            .filter(|&(row, _)| passes(row))
            .map(|(row, &group)| (row, group, 1));
        self.add_rows::<T>(&values[0], rows, group_count)
    }

    fn merge_batch(
        &mut self,
        state: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        let counts = state[1].as_primitive::<UInt64Type>();
        self.add_rows::<f64>(
            &state[0],
            groups.iter().enumerate().map(|(row, &group)| (row, group, counts.value(row))),
            group_count,
        )
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let groups = self.take(emit_to);
        self.results(&groups)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = self.take(emit_to);
        self.state_of(&groups)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.state_of(&self.of_each_row(values, filter)?)
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Option<Total>>() + self.values_held * size_of::<f64>()
    }
}

/// The total of all rows.
#[derive(Debug)]
pub(super) struct OneTotal<T>(pub Totals<T>);

impl<T: Real> Accumulator for OneTotal<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(state, &vec![0; state[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.groups.resize(1, None);
        ScalarValue::try_from_array(&self.0.results(&self.0.groups)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.groups.resize(1, None);
        self.0
            .state_of(&self.0.groups)?
            .iter()
            .map(|part| ScalarValue::try_from_array(part, 0))
            .collect()
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
