//! An aggregate of vectors, told as weights and the vectors that they scale.

use compute_bridge::{FloatType, Function, Reduce};
use datafusion::common::DFSchema;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::Expr;

use super::formula::{is_tensor, tensor_type};
use crate::exprs::as_call;
use crate::functions::Elementwise;
use crate::functions::aggregates::ReduceTensors;
use crate::planner::lowering::inspect::is_call_to;
use crate::types::tensor::Shape;

/// An aggregate of the form `reduce(a * vectors / b) FILTER (WHERE filter)`, with any number of such scalars.
pub(super) struct Reduction<'a> {
    /// `None` for a count.
    pub reduce: Option<Reduce>,
    pub terms: WeightedVectors<'a>,
}

#[derive(PartialEq)]
pub(super) struct WeightedVectors<'a> {
    pub vectors: &'a Expr,
    /// Each scalar, and whether it divides.
    pub factors: Vec<(&'a Expr, bool)>,
    pub filter: Option<&'a Expr>,
    pub float: FloatType,
}

impl<'a> Reduction<'a> {
    pub fn of(aggregate: &'a Expr, columns: &DFSchema) -> Option<Self> {
        let Expr::AggregateFunction(call) = aggregate else { return None };
        let reduce = call.func.inner().downcast_ref::<ReduceTensors>().map(|it| it.reduce);
        let ([argument], false) = (&call.params.args[..], call.params.distinct) else {
            return None;
        };
        let tensor = tensor_type(argument, columns)?;
        // Joining factors rounds otherwise, as a sum does in any case. An extreme stays exact.
        let is_sum = matches!(reduce, Some(Reduce::Sum | Reduce::Mean));
        let (mut vectors, mut factors) = (argument, Vec::new());
        while let Some((rest, factor @ (_, divides))) = outer_factor(vectors, columns)
            && tensor_type(vectors, columns)?.dtype == tensor.dtype
            && (is_sum || (factors.is_empty() && !divides))
        {
            vectors = rest;
            factors.push(factor);
        }
        // Matrices of an open size may differ in shape. A count reads no element, and so meets no error.
        let is_regular = matches!(tensor.shape, Shape::Vector(_)) || tensor.shape.fixed().is_some();
        let is_known =
            reduce.is_some() || (is_call_to::<Count>(aggregate) && argument.try_as_col().is_some());
        let (filter, float) = (call.params.filter.as_deref(), tensor.dtype);
        (is_known && is_regular && is_tensor(vectors, columns) && vectors.any_column_refs())
            .then_some(Self { reduce, terms: WeightedVectors { vectors, factors, filter, float } })
    }
}

/// If `expr` scales a tensor: that tensor, the scalar, and whether it divides.
fn outer_factor<'a>(expr: &'a Expr, columns: &DFSchema) -> Option<(&'a Expr, (&'a Expr, bool))> {
    let (Elementwise { function, .. }, [a, b]) = as_call(expr)? else { return None };
    match (function, is_tensor(a, columns), is_tensor(b, columns)) {
        (Function::Multiply | Function::Divide, true, false) => {
            Some((a, (b, *function == Function::Divide)))
        }
        (Function::Multiply, false, true) => Some((b, (a, false))),
        _ => None,
    }
}
