//! Aggregates of vectors and matrices.

mod matrix_agg;
mod observations;
mod reduce;
mod sliding;
mod stack;
mod statistics;
mod totals;
mod wrapped;

use std::sync::Arc;

use compute_bridge::Reduce;
use datafusion::logical_expr::AggregateUDF;

pub(crate) use self::matrix_agg::MatrixAgg;
pub(crate) use self::reduce::ReduceTensors;
pub(crate) use self::sliding::{Sliding, Summary};
pub(crate) use self::statistics::Statistic;
pub(crate) use self::wrapped::{Accumulators, Made, with_accumulators, wrapped};
use crate::Engine;
use crate::manual::Topic;

pub(crate) const TOPICS: &[Topic] = &[
    ("Aggregates", &[reduce::MANUAL, stack::MANUAL, matrix_agg::MANUAL]),
    ("Statistics", &[statistics::MANUAL]),
];

pub(crate) fn all(engine: &Arc<Engine>) -> impl Iterator<Item = AggregateUDF> {
    let reductions = [Reduce::Sum, Reduce::Mean, Reduce::Min, Reduce::Max]
        .map(|reduce| ReduceTensors::new(reduce).into());
    reductions
        .into_iter()
        .chain([stack::Stack::new().into(), MatrixAgg::new(engine.clone()).into()])
        .chain(Statistic::all(engine).map(AggregateUDF::from))
}
