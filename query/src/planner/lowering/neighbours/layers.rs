//! `gemm` and `relu` on an aggregate's result. They are taken into its node, and run as one chain.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use super::NeighbourAggregate;
use crate::exprs::as_call;
use crate::functions::{Elementwise, GemmFunction};
use crate::operators::neighbours::Layer;
use crate::planner::lowering::inspect::varies_between_calls;
use crate::types::tensor::{Shape, TensorType};

/// The position of the column that `expr` starts from, and the layers that it puts it through.
pub(super) fn peel<'a>(
    expr: &'a Expr,
    columns: &DFSchema,
) -> Option<(usize, Vec<Layer<&'a Expr>>)> {
    let tensor = |expr: &Expr| TensorType::of_list(&expr.get_type(columns).ok()?);
    let is_constant = |expr: &Expr| !expr.any_column_refs() && !varies_between_calls(expr);
    let (input, added) = match (expr, as_call::<GemmFunction>(expr), as_call::<Elementwise>(expr)) {
        (Expr::Column(column), ..) => {
            return Some((columns.maybe_index_of_column(column)?, Vec::new()));
        }
        (_, Some((gemm, [input, operands @ ..])), _) if operands.iter().all(is_constant) => {
            let multiply =
                Layer::Multiply { weights: operands.first()?, is_transposed: gemm.transposed[1] };
            let add = operands.get(1).map(|bias| Layer::Activate { bias: Some(bias), relu: false });
            (input, [multiply].into_iter().chain(add).collect())
        }
        (.., Some((it, [input]))) if it.function == compute_bridge::Function::Relu => {
            (input, vec![Layer::Activate { bias: None, relu: true }])
        }
        _ => return None,
    };
    let (from, to) = (tensor(input)?, tensor(expr)?);
    if !matches!(from.shape, Shape::Vector(_)) || from.dtype != to.dtype {
        return None;
    }
    let (position, mut layers) = peel(input, columns)?;
    match (layers.last_mut(), &added[..]) {
        (Some(Layer::Activate { relu, .. }), [Layer::Activate { .. }]) => *relu = true,
        _ => layers.extend(added),
    }
    Some((position, layers))
}

/// The aggregation below `plan`, with `plan` taken in, if that only renames and applies layers.
pub(crate) fn absorb(plan: &LogicalPlan) -> Option<NeighbourAggregate> {
    let node = NeighbourAggregate::at(plan.inputs().first()?)?;
    let outputs = match plan {
        LogicalPlan::SubqueryAlias(_) => node.outputs.clone(),
        LogicalPlan::Projection(projection) => {
            let substitute = |part: Expr| match &part {
                Expr::Column(column) => {
                    Ok(Transformed::yes(node.outputs[node.schema.index_of_column(column)?].clone()))
                }
                _ => Ok(Transformed::no(part)),
            };
            let output =
                |expr: &Expr| expr.clone().unalias_nested().data.transform_up(substitute).data();
            projection.expr.iter().map(output).collect::<Result<Vec<_>>>().ok()?
        }
        _ => return None,
    };
    let mut used = HashSet::new();
    let is_chain = |output| {
        peel(output, &node.aggregated).is_some_and(|(position, layers)| {
            used.insert(position) && (layers.is_empty() || node.term(position).is_some())
        })
    };
    outputs.iter().all(is_chain).then(|| NeighbourAggregate {
        outputs: outputs.clone(),
        schema: Arc::clone(plan.schema()),
        ..node.clone()
    })
}

impl NeighbourAggregate {
    /// The column of the nodes, and the aggregate of it, if another aggregation's kernel makes that
    /// column and nothing but this aggregate's kernel reads it. It then need not leave the device.
    pub(super) fn fed_column(&self) -> Option<(usize, usize)> {
        let inner = Self::at(&self.sides.nodes)?;
        let is_from_a_kernel = |&column: &usize| {
            peel(&inner.outputs[column], &inner.aggregated)
                .is_some_and(|(position, _)| inner.term(position).is_some())
        };
        let [fed] = (0..inner.outputs.len()).filter(is_from_a_kernel).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let column = inner.schema.qualified_field(fed).into();
        let reads = |expr: &Expr| expr.column_refs().contains(&column);
        let aggregate = self.aggregates.iter().position(reads)?;
        let term = self.term(self.groups.len() + aggregate)?;
        let dtype = |field: &Field| TensorType::of(field.data_type()).map(|tensor| tensor.dtype);
        let is_only_reader = term.feature.try_as_col() == Some(&column)
            && !term.weight.into_iter().chain(term.filter).any(reads)
            && self.definition().filter(|expr| reads(expr)).count() == 1
            && dtype(inner.schema.field(fed))
                == dtype(self.aggregated.field(self.groups.len() + aggregate));
        is_only_reader.then_some((fed, aggregate))
    }
}
