//! The rows of one call of `gemm`, as few and as large products as their shapes allow.

use std::borrow::Cow;
use std::collections::HashMap;

use compute_bridge::{Gemm, HostBuffer, Matrix};
use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::ColumnarValue;

use super::GemmFunction;
use crate::runtime::Kernels;
use crate::types::tensor::{Real, Shape, TensorType};
use crate::types::{OrFail, Tensors, build_column, dense_column, shared_buffer};

pub(super) struct Batch<'a, T: Real> {
    function: &'a GemmFunction,
    kernels: &'a Kernels,
    /// a, b and perhaps c.
    arguments: Vec<Tensors<T>>,
}

/// The rows whose a and b have the same shapes, which one kernel call serves.
struct Group {
    operands: [Shape; 2],
    result: Shape,
    rows: Vec<usize>,
}

impl<'a, T: Real> Batch<'a, T> {
    pub fn new(
        function: &'a GemmFunction,
        arguments: &[ColumnarValue],
        kernels: &'a Kernels,
    ) -> Result<Self> {
        let arguments = arguments
            .iter()
            .map(|argument| Tensors::of_argument("gemm", argument))
            .collect::<Result<_>>()?;
        Ok(Self { function, kernels, arguments })
    }

    pub fn multiply(&self, rows: usize, result: TensorType) -> Result<ArrayRef> {
        let groups = self.groups(rows)?;
        let mut products = groups
            .iter()
            .map(|group| self.multiply_group(group, rows))
            .collect::<Result<Vec<_>>>()?;
        if let [group] = &groups[..]
            && group.rows.len() == rows
        {
            return dense_column(
                result,
                group.result,
                rows,
                shared_buffer(products.remove(0)),
                None,
            );
        }
        let mut by_row = vec![None; rows];
        for (group, values) in groups.iter().zip(&products) {
            for (position, &row) in group.rows.iter().enumerate() {
                by_row[row] = Some((
                    group.result,
                    &values[position * group.result.len()..][..group.result.len()],
                ));
            }
        }
        build_column(
            result,
            by_row.iter().map(|row| Ok(row.map(|(shape, _)| shape))),
            |row, out| {
                by_row[row].into_iter().for_each(|(_, values)| out.copy_from_slice(values));
                Ok(())
            },
        )
    }

    /// Checks every row that has no NULL argument.
    fn groups(&self, rows: usize) -> Result<Vec<Group>> {
        if self.arguments.iter().all(|argument| argument.dense().is_some()) {
            return Ok(self
                .group_for(0)?
                .map(|group| Group { rows: (0..rows).collect(), ..group })
                .into_iter()
                .collect());
        }
        let (mut groups, mut positions) = (Vec::new(), HashMap::new());
        for row in 0..rows {
            if let Some(group) = self.group_for(row)? {
                let position = *positions.entry(group.operands).or_insert(groups.len());
                if position == groups.len() {
                    groups.push(group);
                }
                groups[position].rows.push(row);
            }
        }
        Ok(groups)
    }

    /// An empty group for the shapes of `row`, unless its result is NULL.
    fn group_for(&self, row: usize) -> Result<Option<Group>> {
        if self.arguments.iter().any(|argument| argument.is_null(row)) {
            return Ok(None);
        }
        let shape = |index: usize| match self.arguments.get(index) {
            Some(argument) => argument.get(row).map(|tensor| tensor.map(|tensor| tensor.shape)),
            None => Ok(None),
        };
        let (Some(a), Some(b)) = (shape(0)?, shape(1)?) else { return Ok(None) };
        let result =
            self.function.result_shape(a.known(), b.known(), shape(2)?.map(Shape::known))?;
        let result = result
            .fixed()
            .ok_or_else(|| internal_datafusion_err!("known shapes gave the product {result}"))?;
        Ok(Some(Group { operands: [a, b], result: result.within_limit()?, rows: Vec::new() }))
    }

    fn multiply_group(&self, group: &Group, all_rows: usize) -> Result<HostBuffer<T>> {
        let engine = &self.function.engine;
        let count_of =
            |side: usize| if self.arguments[side].is_constant() { 1 } else { group.rows.len() };
        let values = [
            self.values_of(0, group, count_of(0), all_rows)?,
            self.values_of(1, group, count_of(1), all_rows)?,
        ];
        let owners = [self.kernels.owner_of(&values[0]), self.kernels.owner_of(&values[1])];
        let operand = |side: usize| {
            // A vector is a row on the left and a column on the right, and its own transpose.
            let (rows, columns, transposed) = match group.operands[side] {
                Shape::Matrix(rows, columns) => (rows, columns, self.function.transposed[side]),
                vector => (1, vector.len(), side == 1),
            };
            let matrix = Matrix::batch(&values[side], count_of(side), rows, columns)
                .or_fail()?
                .owned_by(owners[side].as_ref());
            Ok::<_, datafusion::common::DataFusionError>(if transposed {
                matrix.transposed()
            } else {
                matrix
            })
        };
        let (a, b) = (operand(0)?, operand(1)?);
        let op = match group.operands[1] {
            // M·v has the values of vᵀ·Mᵀ, in which a column of vectors is one tall matrix.
            Shape::Vector(_) => Gemm::new(b.transposed(), a.transposed()),
            _ => Gemm::new(a, b),
        };
        let mut product = self.kernels.run(engine, &op.or_fail()?)?;

        if count_of(0).max(count_of(1)) < group.rows.len() {
            // Only c varies, so every row starts from the same product.
            let mut repeated =
                engine.bridge.allocate(product.len() * group.rows.len()).or_fail()?;
            repeated
                .iter_mut()
                .zip(product.iter().cycle())
                .for_each(|(slot, value)| *slot = *value);
            product = repeated;
        }
        self.add_c(group, &mut product)?;
        Ok(product)
    }

    /// The first `count` of the group's values on one side, end to end.
    fn values_of(
        &self,
        side: usize,
        group: &Group,
        count: usize,
        all_rows: usize,
    ) -> Result<Cow<'_, [T]>> {
        let argument = &self.arguments[side];
        if let Some((_, values)) =
            argument.dense().filter(|_| argument.is_constant() || count == all_rows)
        {
            return Ok(Cow::Borrowed(values));
        }
        let mut gathered = Vec::with_capacity(count * group.operands[side].len());
        for &row in &group.rows[..count] {
            gathered.extend_from_slice(argument.get(row)?.map_or(&[], |tensor| tensor.values));
        }
        Ok(Cow::Owned(gathered))
    }

    fn add_c(&self, group: &Group, products: &mut [T]) -> Result<()> {
        let Some(c) = self.arguments.get(2).filter(|_| !products.is_empty()) else { return Ok(()) };
        for (product, &row) in products.chunks_exact_mut(group.result.len()).zip(&group.rows) {
            let Some(addend) = c.get(row)? else { continue };
            for part in product.chunks_exact_mut(addend.values.len()) {
                part.iter_mut()
                    .zip(addend.values)
                    .for_each(|(value, &addend)| *value = (*value + addend).canonical());
            }
        }
        Ok(())
    }
}
