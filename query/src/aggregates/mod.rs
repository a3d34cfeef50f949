//! Aggregates of vectors and matrices.

mod matrix_agg;
mod reduce;
mod sliding;
mod stack;
mod totals;

use compute_bridge::Reduce;
use datafusion::logical_expr::AggregateUDF;

pub(crate) use self::matrix_agg::MatrixAgg;
pub(crate) use self::reduce::ReduceTensors;

pub(crate) fn all() -> impl Iterator<Item = AggregateUDF> {
    let reductions = [Reduce::Sum, Reduce::Mean, Reduce::Min, Reduce::Max]
        .map(|reduce| ReduceTensors::new(reduce).into());
    reductions.into_iter().chain([stack::Stack::new().into(), MatrixAgg::new(None).into()])
}
