//! An aggregate of vectors, told as weights and the vectors that they scale.

use std::sync::LazyLock;

use compute_bridge::{FloatType, Function, Reduce};
use datafusion::common::DFSchema;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{Expr, lit};

use super::formula::{is_tensor, tensor_type};
use crate::exprs::as_call;
use crate::functions::aggregates::{ReduceTensors, Statistic, StatisticKind};
use crate::functions::{Elementwise, SimpleFunction};
use crate::operators::tensor::Summary;
use crate::planner::lowering::inspect::is_call_to;
use crate::types::tensor::Shape;

/// Each thread holds a few Gram matrices, which no budget counts.
const MOST_PRODUCTS: usize = 1 << 18;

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

/// An aggregate that follows from the Gram matrix of its terms.
pub(super) struct Summarising<'a> {
    pub summary: Summary<&'a Expr, &'a Expr>,
    pub terms: WeightedVectors<'a>,
}

impl<'a> WeightedVectors<'a> {
    /// Joining factors rounds otherwise, as a sum does in any case. An extreme stays exact.
    fn of(term: &'a Expr, is_summed: bool, columns: &DFSchema) -> Option<Self> {
        let (mut vectors, mut factors, float) =
            (term, Vec::new(), tensor_type(term, columns)?.dtype);
        while let Some((rest, factor @ (_, divides))) = outer_factor(vectors, columns)
            && tensor_type(vectors, columns)?.dtype == float
            && (is_summed || (factors.is_empty() && !divides))
        {
            vectors = rest;
            factors.push(factor);
        }
        Some(Self { vectors, factors, filter: None, float })
    }
}

impl<'a> Summarising<'a> {
    pub fn is_deferred(&self) -> bool {
        self.summary.is_deferred(self.terms.float, !self.terms.factors.is_empty())
    }

    pub fn of(aggregate: &'a Expr, columns: &DFSchema) -> Option<Self> {
        let Expr::AggregateFunction(call) = aggregate else { return None };
        let (function, arguments) = (call.func.inner(), &call.params.args[..]);
        let of_doubles = |vectors, factors| WeightedVectors {
            vectors,
            factors,
            filter: None,
            float: FloatType::F64,
        };
        let (summary, terms) =
            match (function.downcast_ref::<Statistic>().map(|it| it.kind), arguments) {
                (Some(StatisticKind::Covariance), [x]) => {
                    (Summary::Covariance, of_doubles(x, Vec::new()))
                }
                (
                    Some(StatisticKind::LeastSquares | StatisticKind::Ridge),
                    [x, y, penalty @ ..],
                ) if !is_tensor(y, columns) && !penalty.iter().any(Expr::any_column_refs) => {
                    (Summary::Ridge(penalty.first()), of_doubles(x, vec![(y, false)]))
                }
                (None, [term]) => {
                    let reduce = function.downcast_ref::<ReduceTensors>()?.reduce;
                    let terms = WeightedVectors::of(term, true, columns)?;
                    let [a, b] = as_outer_product(terms.vectors)?;
                    matches!(reduce, Reduce::Sum | Reduce::Mean).then_some(())?;
                    (
                        Summary::Products(b, reduce == Reduce::Mean),
                        WeightedVectors { vectors: a, ..terms },
                    )
                }
                _ => return None,
            };
        let width = |vectors: &Expr| match tensor_type(vectors, columns)?.shape {
            Shape::Vector(len) => len.filter(|&len| len > 0 && vectors.any_column_refs()),
            _ => None,
        };
        let products = width(terms.vectors)?
            .checked_mul(width(summary.second().unwrap_or(&terms.vectors))?)?;
        let terms = WeightedVectors { filter: call.params.filter.as_deref(), ..terms };
        (products <= MOST_PRODUCTS && !call.params.distinct).then_some(Self { summary, terms })
    }
}

/// The vectors that a kernel reads for `aggregate`.
pub(super) fn vectors_of<'a>(aggregate: &'a Expr, columns: &DFSchema) -> Vec<&'a Expr> {
    match Summarising::of(aggregate, columns) {
        Some(it) => [it.terms.vectors].into_iter().chain(it.summary.second().copied()).collect(),
        None => Vec::from_iter(Reduction::of(aggregate, columns).map(|it| it.terms.vectors)),
    }
}

impl<'a> Reduction<'a> {
    pub fn of(aggregate: &'a Expr, columns: &DFSchema) -> Option<Self> {
        let Expr::AggregateFunction(call) = aggregate else { return None };
        if Summarising::of(aggregate, columns).is_some() {
            return None;
        }
        let reduce = call.func.inner().downcast_ref::<ReduceTensors>().map(|it| it.reduce);
        let ([argument], false) = (&call.params.args[..], call.params.distinct) else {
            return None;
        };
        let tensor = tensor_type(argument, columns)?;
        let is_sum = matches!(reduce, Some(Reduce::Sum | Reduce::Mean));
        let WeightedVectors { vectors, factors, .. } =
            WeightedVectors::of(argument, is_sum, columns)?;
        // Matrices of an open size may differ in shape. A count reads no element, and so meets no error.
        let is_regular = matches!(tensor.shape, Shape::Vector(_)) || tensor.shape.fixed().is_some();
        let is_known =
            reduce.is_some() || (is_call_to::<Count>(aggregate) && argument.try_as_col().is_some());
        let (filter, float) = (call.params.filter.as_deref(), tensor.dtype);
        (is_known && is_regular && is_tensor(vectors, columns) && vectors.any_column_refs())
            .then_some(Self { reduce, terms: WeightedVectors { vectors, factors, filter, float } })
    }
}

/// The vectors whose outer product `expr` is.
fn as_outer_product(expr: &Expr) -> Option<[&Expr; 2]> {
    match as_call::<SimpleFunction>(expr)? {
        (function, [a, b]) if function.is("outer_product") => Some([a, b]),
        (function, [matrix]) if function.is("transpose") => {
            as_outer_product(matrix).map(|[a, b]| [b, a])
        }
        _ => None,
    }
}

/// If `expr` scales a tensor: that tensor, the scalar, and whether it divides.
fn outer_factor<'a>(expr: &'a Expr, columns: &DFSchema) -> Option<(&'a Expr, (&'a Expr, bool))> {
    static MINUS_ONE: LazyLock<Expr> = LazyLock::new(|| lit(-1f32));
    let (function, a, b) = match as_call(expr)? {
        (Elementwise { function: Function::Negate, .. }, [a]) => {
            (&Function::Multiply, a, &*MINUS_ONE)
        }
        (Elementwise { function, .. }, [a, b]) => (function, a, b),
        _ => return None,
    };
    match (function, is_tensor(a, columns), is_tensor(b, columns)) {
        (Function::Multiply | Function::Divide, true, false) => {
            Some((a, (b, *function == Function::Divide)))
        }
        (Function::Multiply, false, true) => Some((b, (a, false))),
        _ => None,
    }
}
